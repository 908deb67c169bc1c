"""What is fixed of an exchange before any row is seen.

Which rows are in which bucket follows from this and from the rows alone, never from the workers
that there are or the order in which rows reach them. After losing a worker, Dask keeps what it has
made of some partitions, and takes the rest from a new attempt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from joinbench_accelerator.columns import Array, Block
from joinbench_accelerator.exchange.shards import by_hash, by_number
from joinbench_accelerator.kernels.base import RowFormat


@dataclass(frozen=True)
class ExchangeSpec:
    name: str
    form: RowFormat
    counts: tuple[int, ...]
    """How many partitions each table has. Tables share an exchange so that their keys meet."""
    slots: int
    buckets: int
    """To each slot."""
    bucket_bytes: float
    """The most that is worked on at once."""
    is_numbered: bool
    """Whether a row's last column is the number of its bucket, among those of all the slots."""

    def by_slot(self, blocks: Sequence[Block]) -> tuple[Block, Array]:
        if self.is_numbered:
            return self._by_number(blocks, np.repeat(range(self.slots), self.buckets))
        return by_hash(self.form, blocks, 1, self.slots)

    def by_bucket(self, blocks: Sequence[Block]) -> tuple[Block, Array]:
        """Of one slot's rows."""
        if self.is_numbered:
            return self._by_number(blocks, np.tile(range(self.buckets), self.slots))
        return by_hash(self.form, blocks, self.slots, self.buckets)

    def _by_number(self, blocks: Sequence[Block], ways: Array) -> tuple[Block, Array]:
        numbers: list[Any] = [block[-1] for block in blocks]
        return by_number(self.form, blocks, [column.values for column in numbers], ways)
