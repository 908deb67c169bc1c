"""A long table with three keys of very different counts, against a table of each key's values.

The shapes are those of the join task of https://github.com/duckdblabs/db-benchmark.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from joinbench.common.errors import BadInput
from joinbench.devices import Array, Device, Frame
from joinbench.workloads.answer import How, Side, keeps_unmatched
from joinbench.workloads.hashing import permute, random_below, random_fractions
from joinbench.workloads.join.dataset import Generated, Pairs, numbers_in

SMALL, MEDIUM, BIG = range(3)
_FEWEST_VALUES = 10
"""With fewer, a tenth of a key's values could not be left unshared."""


@dataclass(frozen=True, kw_only=True)
class H2O(Generated):
    """`id1` to `id3` are the small, medium and big key as integers; `id4` to `id6` as strings.

    A key with n values takes ranks 0 to n - 1 on the left. On the right its last tenth is moved up
    past n, so that 90% are shared. A shuffle of the ranks gives the ids.
    """

    size: ClassVar[int]
    """Of the right table, which has one row to each value of that key, and the smaller keys too."""
    is_on_text: ClassVar[bool] = False
    rows_per_value: ClassVar[tuple[int, int, int]] = (10**6, 10**3, 1)

    def __post_init__(self) -> None:
        fewest = _FEWEST_VALUES * self.rows_per_value[SMALL]
        if self.rows < fewest:
            raise BadInput(
                f"workload.rows is {self.rows:,}, but the h2o datasets need at least {fewest:,}, "
                f"since their smallest table has a row to every {self.rows_per_value[SMALL]:,}. "
                "Raise it, or use the dataset merge or blog."
            )

    @property
    def keys(self) -> tuple[str, ...]:
        return (f"id{self.size + (4 if self.is_on_text else 1)}",)

    def table_rows(self, side: Side) -> int:
        return self.rows if side == "left" else self._values(self.size)

    def order(self, side: Side, positions: Array, device: Device) -> Array:
        return permute(self.table_rows(side), positions, device, self.seed, side)

    def records(self, side: Side, numbers: Array, device: Device) -> Frame:
        sizes = range(BIG + 1 if side == "left" else self.size + 1)
        ids = [self._ids(side, size, numbers, device) for size in sizes]
        columns = {f"id{size + 1}": ids[size] for size in sizes}
        columns |= {f"id{size + 4}": device.to_text("id", ids[size]) for size in sizes}
        name = "v1" if side == "left" else "v2"
        columns[name] = 100 * random_fractions(numbers, self.seed, name)
        return device.frame(columns)

    def pairs(self, index: int, count: int, device: Device) -> Iterator[Pairs]:
        shared = self._shared(self.size)
        for numbers in numbers_in(self.rows, index, count, device):
            ranks = self._ranks(self.size, numbers)
            yield Pairs(numbers[ranks < shared], ranks[ranks < shared])
            yield Pairs(numbers[ranks >= shared], None)
        for numbers in numbers_in(self.table_rows("right"), index, count, device):
            yield Pairs(None, numbers[numbers >= shared])

    def result_rows(self, how: How) -> int:
        values, shared = self._values(self.size), self._shared(self.size)
        from_left = self.rows if keeps_unmatched(how, "left") else self.rows * shared // values
        return from_left + (values - shared) * keeps_unmatched(how, "right")

    def _values(self, size: int) -> int:
        return self.rows // self.rows_per_value[size]

    def _shared(self, size: int) -> int:
        return self._values(size) - self._values(size) // 10

    def _ranks(self, size: int, numbers: Array) -> Array:
        """The first records take each rank in turn, so that none is missing. The rest draw one."""
        values = self._values(size)
        ranks = random_below(values, numbers, self.seed, "rank", size)
        ranks[numbers < values] = numbers[numbers < values]
        return ranks

    def _ids(self, side: Side, size: int, numbers: Array, device: Device) -> Array:
        ranks, values, shared = self._ranks(size, numbers), self._values(size), self._shared(size)
        if side == "right":
            ranks += (ranks >= shared) * (values - shared)
        ids = permute(2 * values - shared, ranks, device, self.seed, "id", size) + 1
        # R's integers have 32 bits, and db-benchmark reads them so.
        return ids.astype("int32") if 2 * self.rows < 2**31 else ids


class Small(H2O):
    size = SMALL


class Medium(H2O):
    size = MEDIUM


class MediumOnText(Medium):
    is_on_text = True


class Big(H2O):
    size = BIG
