"""Two shapes of join that only the race in `joins.py` needs."""

from dataclasses import dataclass

from joinbench.workloads.hashing import permute
from joinbench.workloads.join.dataset import Pairs, numbers_in
from joinbench.workloads.join.merge import Merge


@dataclass(frozen=True, kw_only=True)
class TwoKeys(Merge):
    """The key is cut into two columns."""

    keys = ("key", "key2")

    def records(self, side, numbers, device):
        frame = super().records(side, numbers, device)
        return frame.assign(key=frame["key"] // 2**20, key2=frame["key"] % 2**20)


@dataclass(frozen=True, kw_only=True)
class Selective(Merge):
    """The right table has the keys of 3% of the left's rows, and no others."""

    match_fraction: float = 1.0

    def table_rows(self, side):
        return self.rows if side == "left" else self.rows * 3 // 100

    def order(self, side, positions, device):
        return permute(self.table_rows(side), positions, device, self.seed, side)

    def pairs(self, index, count, device):
        for numbers in numbers_in(self.rows, index, count, device):
            matched = numbers < self.table_rows("right")
            yield Pairs(numbers[matched], numbers[matched])
            yield Pairs(numbers[~matched], None)

    def result_rows(self, how):
        return self.table_rows("left" if how in ("left", "outer") else "right")
