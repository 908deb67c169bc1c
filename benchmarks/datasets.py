"""Shapes of join that only the studies need."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from joinbench.workloads.hashing import permute
from joinbench.workloads.join.dataset import Pairs, numbers_in, share_of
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


@dataclass(frozen=True, kw_only=True)
class Wide(Merge):
    """With seven payloads, made in few passes, for studies that have the making on the clock."""

    def records(self, side, numbers, device):
        columns = np.empty((8, len(numbers)), np.int64)
        factors = np.arange(1, 15, 2) + 16 * (side == "left")
        # Temporaries of this size come from the heap, and larger ones from fresh pages.
        for start in range(0, len(numbers), 4096):
            some, part = numbers[start : start + 4096], columns[:, start : start + 4096]
            part[0] = self._spell(
                some if side == "left" else self._right_keys(some, device), device
            )
            np.multiply.outer(factors, some, out=part[1:])
        return pd.DataFrame(columns.T, columns=["key", *"abcdefg"], copy=False)

    def partition(self, side, index, count, device):
        """Its keys are hashed, so they are in no order as it is."""
        share = share_of(self.table_rows(side), index, count)
        return self.records(side, np.arange(share.start, share.stop), device)


@dataclass(frozen=True, kw_only=True)
class WideSelective(Wide, Selective):
    """Both at once."""

    match_fraction: float = 1.0
