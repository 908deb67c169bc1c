"""What is fixed of an exchange before any row is seen.

Which rows are in which bucket follows from this and from the rows alone, never from the workers
that there are or the order in which rows reach them. After losing a worker, Dask keeps what it has
made of some partitions, and takes the rest from a new attempt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from joinbench_accelerator.columns import Array, Block
from joinbench_accelerator.exchange.shards import Role, by_hash, by_number
from joinbench_accelerator.kernels.base import RowFormat


class Stream(NamedTuple):
    """The rows of one table that travel in one way."""

    table: int
    role: Role = "hashed"


@dataclass(frozen=True)
class ExchangeSpec:
    name: str
    form: RowFormat
    counts: tuple[int, ...]
    """How many partitions each table has. Tables share an exchange so that their keys meet."""
    slots: int
    buckets: int
    """To each slot, unless its senders ask for another number."""
    bucket_bytes: float
    """The most that is worked on at once."""
    is_numbered: bool
    """Whether a row's last column is the number of its bucket, among those of all the slots."""
    may_share: bool
    """Whether workers of one host may pass rows through shared memory."""

    def by_slot(self, role: Role, blocks: Sequence[Block]) -> tuple[Block, Array]:
        """Copied rows are all in the first."""
        if self.is_numbered:
            return self._by_number(blocks, np.repeat(range(self.slots), self.buckets))
        return self._by_hash(role, blocks, 1, self.slots)

    def by_bucket(self, role: Role, blocks: Sequence[Block]) -> tuple[Block, Array]:
        """Likewise, of one slot's rows."""
        if self.is_numbered:
            return self._by_number(blocks, np.tile(range(self.buckets), self.slots))
        return self._by_hash(role, blocks, self.slots, self.buckets)

    def _by_hash(
        self, role: Role, blocks: Sequence[Block], used: int, ways: int
    ) -> tuple[Block, Array]:
        if role == "hashed":
            return by_hash(self.form, blocks, used, ways)
        return by_partition(self.form, blocks, used, ways if role == "spread" else 1)

    def _by_number(self, blocks: Sequence[Block], ways: Array) -> tuple[Block, Array]:
        numbers: list[Any] = [block[-1] for block in blocks]
        return by_number(self.form, blocks, [column.values for column in numbers], ways)


def by_partition(
    form: RowFormat, blocks: Sequence[Block], used: int, ways: int
) -> tuple[Block, Array]:
    """As `by_hash`, of the column after the keys: the partition that each row came from."""
    keys = form.keys
    blocks = [[block[keys], *block[:keys], *block[keys + 1 :]] for block in blocks]
    block, bounds = by_hash(RowFormat(form.device, 1), blocks, used, ways)
    block.insert(keys, block.pop(0))
    return block, bounds
