"""What is fixed of an exchange before any row is seen.

Which rows are in which partition of the result follows from this and from the rows alone, never
from the workers that there are or the order in which rows reach them. After losing a worker, Dask
keeps what it has made of some partitions, and takes the rest from a new attempt.
"""

from dataclasses import dataclass
from math import ceil

from joinbench.radix.layout import FEWEST_SLOTS, SMALLEST_SLOT_BYTES, Layout
from joinbench.radix.schema import Schema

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
        return cls(name, schema, counts, partitions, slots, buckets, cluster.slot_bytes)
