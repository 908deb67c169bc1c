"""What is fixed of an exchange before any row is seen.

Which rows are in which partition of the result follows from this and from the rows alone, never
from the workers that there are or the order in which rows reach them. After losing a worker, Dask
keeps what it has made of some partitions, and takes the rest from a new attempt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from joinbench_accelerator.columns import Array, Block
from joinbench_accelerator.exchange.shards import by_hash
from joinbench_accelerator.frames.schema import Schema
from joinbench_accelerator.plan.layout import FEWEST_SLOTS, SMALLEST_SLOT_BYTES, Layout
from joinbench_accelerator.plan.strategy import Weight
from joinbench_accelerator.radix import as_dask

_SLOTS_TO_SHARE_OUT = 64
"""So that a cluster that has grown or shrunk since the join was written is still evenly used."""
_PARTITIONS_PER_SLOT = 4
_BUCKETS_PER_PARTITION = 2


@dataclass(frozen=True)
class Job:
    name: str
    schema: Schema
    counts: tuple[int, ...]
    """How many partitions each side has."""
    partitions: int
    slots: int
    buckets: int
    """To each slot."""
    bucket_bytes: float
    """The most that is matched at once."""
    weights: Sequence[Weight] | None
    is_as_dask: bool
    """Then each bucket is a partition of the result, whose number is a row's last column."""
    is_retyped: bool = False
    """Whether `schema` has the types that the partitions were found to have."""

    @classmethod
    def of(cls, schema: Schema, layout: Layout, name: str, counts: tuple[int, ...]) -> "Job":
        cluster, partitions, known_bytes = layout.cluster, layout.partitions, layout.known_bytes
        threads, tuning = cluster.all_threads, schema.tuning
        rounds = min(partitions // _PARTITIONS_PER_SLOT // threads, _SLOTS_TO_SHARE_OUT // threads)
        slots = min(threads * max(rounds, 1), partitions, tuning.most_slots)
        if None not in layout.sizes_bytes:
            # Every worker sends to each that has a slot, however few rows there are.
            slots = min(slots, max(known_bytes // SMALLEST_SLOT_BYTES, FEWEST_SLOTS))
        wanted = max(_BUCKETS_PER_PARTITION * partitions, 2 * known_bytes / cluster.slot_bytes)
        buckets = min(ceil(wanted / slots), tuning.most_buckets)
        if layout.is_as_dask:
            buckets = ceil(partitions / slots)
            slots = ceil(partitions / buckets)
        rest = cluster.slot_bytes, layout.weights, layout.is_as_dask
        return cls(name, schema, counts, partitions, slots, buckets, *rest)

    def by_slot(self, blocks: Sequence[Block]) -> tuple[Block, Array]:
        if self.is_as_dask:
            return self._by_partition(blocks, np.repeat(range(self.slots), self.buckets))
        return by_hash(self.schema, blocks, self.schema.keys, 1, self.slots)

    def by_bucket(self, blocks: Sequence[Block]) -> tuple[Block, Array]:
        """Of one slot's rows."""
        if self.is_as_dask:
            return self._by_partition(blocks, np.tile(range(self.buckets), self.slots))
        return by_hash(self.schema, blocks, self.schema.keys, self.slots, self.buckets)

    def _by_partition(self, blocks: Sequence[Block], ways: Array) -> tuple[Block, Array]:
        numbers: list[Any] = [block[-1] for block in blocks]
        return as_dask.scatter(self.schema, blocks, [column.values for column in numbers], ways)
