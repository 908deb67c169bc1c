"""A long table against one a hundredth of its length, many rows to many.

The shape is that of https://blog.dask.org/2019/01/29/cudf-joins.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import exp

from joinbench.devices import Array, Device, Frame
from joinbench.workloads.answer import How, Side, keeps_unmatched
from joinbench.workloads.hashing import random_below, random_fractions
from joinbench.workloads.join.dataset import Generated, Pairs, numbers_in


@dataclass(frozen=True, kw_only=True)
class Blog(Generated):
    """Ids are drawn evenly from `rows` / 200 values, so an id has two right rows on average."""

    keys = ("id",)

    @property
    def _distinct(self) -> int:
        return max(self.rows // 200, 1)

    def table_rows(self, side: Side) -> int:
        return self.rows if side == "left" else max(self.rows // 100, 1)

    def records(self, side: Side, numbers: Array, device: Device) -> Frame:
        name = "x" if side == "left" else "y"
        values = random_fractions(numbers, self.seed, name)
        return device.frame({"id": self._ids(side, numbers), name: values})

    def pairs(self, index: int, count: int, device: Device) -> Iterator[Pairs]:
        xp = device.arrays
        right_ids = self._ids("right", xp.arange(self.table_rows("right"), dtype="int64"))
        by_id = xp.argsort(right_ids)
        partners = xp.bincount(right_ids, minlength=self._distinct)
        first = xp.cumsum(partners) - partners
        for numbers in numbers_in(self.rows, index, count, device):
            ids = self._ids("left", numbers)
            found, start = partners[ids], first[ids]
            yield Pairs(numbers[found == 0], None)
            for rank in range(int(found.max())):
                has = found > rank
                yield Pairs(numbers[has], by_id[start[has] + rank])
        # No right record is left over: the left table holds every id.

    def result_rows(self, how: How) -> int:
        partners = self.table_rows("right") / self._distinct
        return round(self.rows * (partners + exp(-partners) * keeps_unmatched(how, "left")))

    def _ids(self, side: Side, numbers: Array) -> Array:
        ids = random_below(self._distinct, numbers, self.seed, side)
        if side == "left":
            # One record in 200 takes its id in turn, which makes sure that none is missing.
            in_turn = numbers % 200 == 0
            ids[in_turn] = numbers[in_turn] // 200 % self._distinct
        return ids
