"""The shape of a join's graph, which is fixed before any row is seen.

The work is divided among slots, each of which is one matching task. Partitions enter through
sources, each of which is one splitting task.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from math import ceil, prod

from joinbench_accelerator.plan.query import SIDES
from joinbench_accelerator.plan.sizes import Cluster, Sizes, TableSize, Weight
from joinbench_accelerator.plan.tuning import TUNING

_WIDEST_FANOUT = 40
_SMALLEST_SLOT_BYTES = 4 * 2**20
_FEWEST_SLOTS = 8
_PARTITIONS_PER_THREAD = range(4, 9)
_P2P_SLOTS_TO_SHARE_OUT = 64
"""So that a cluster that has grown or shrunk since the join was written is still evenly used."""
_P2P_PARTITIONS_PER_SLOT = 4
_P2P_BUCKETS_PER_PARTITION = 2


@dataclass(frozen=True)
class Source:
    slot: int
    partitions: tuple[list[int], list[int]]
    """Of each side."""


@dataclass(frozen=True)
class SlotLayout:
    cluster: Cluster
    tables: Sequence[TableSize]
    fanouts: tuple[int, ...]
    """How many ways each stage splits its rows."""
    partitions: int
    """Of the result. The slots take them in turn."""
    weights: tuple[Weight, ...] | None = None
    """Set if the order of rows must not depend on which columns are computed."""
    is_as_dask: bool = False
    """Whether the result has Dask's own partitions, with their rows in the same order."""

    def as_dask(self) -> "SlotLayout":
        """Those are made in one stage."""
        return replace(self, fanouts=(min(self.slots, _WIDEST_FANOUT),), is_as_dask=True)

    def recounted(self, counts: Sequence[int]) -> "SlotLayout":
        """Dask's optimiser may change how many partitions a table has, as after `set_index`."""
        tables = [
            table if table.partitions == count else replace(table, partitions=count, placement=None)
            for table, count in zip(self.tables, counts, strict=True)
        ]
        return replace(self, tables=tables)

    @property
    def slots(self) -> int:
        return prod(self.fanouts)

    @property
    def sizes_bytes(self) -> list[int | None]:
        return [table.size_bytes for table in self.tables]

    @property
    def known_bytes(self) -> int:
        return sum(filter(None, self.sizes_bytes))

    @property
    def may_spill(self) -> bool:
        return None in self.sizes_bytes or 4 * self.known_bytes > self.cluster.memory_bytes

    @property
    def smaller(self) -> int | None:
        """The side that seems to be at most half of the other, if one does."""
        is_known = None not in self.sizes_bytes
        sizes = [table.known_bytes if is_known else table.partitions for table in self.tables]
        return next((side for side in SIDES if 2 * sizes[side] <= sizes[1 - side]), None)

    def cuts(self, slot: int) -> int:
        return len(range(slot, self.partitions, self.slots))

    def digit(self, slot: int, stage: int) -> int:
        return slot // prod(self.fanouts[:stage]) % self.fanouts[stage]

    def with_digit(self, slot: int, stage: int, digit: int) -> int:
        return slot + (digit - self.digit(slot, stage)) * prod(self.fanouts[:stage])

    @cached_property
    def sources(self) -> list[Source]:
        seats = [worker for worker, count in self.cluster.threads.items() for _ in range(count)]
        slots_of = defaultdict(list)
        for slot, worker in enumerate(islice(cycle(seats), self.slots)):
            slots_of[worker].append(slot)
        spare = cycle(range(self.slots))
        most_bytes = 1.5 * self.cluster.slot_bytes

        sources: list[Source] = []
        filling: dict[tuple[str, int], tuple[Source, int]] = {}
        for side, table in enumerate(self.tables):
            if not (placement := table.placement):
                groups = _groups(table)
                made = [Source(n * self.slots // groups, ([], [])) for n in range(groups)]
                for number in range(table.partitions):
                    made[number * groups // table.partitions].partitions[side].append(number)
                sources += made
                continue
            turns = defaultdict(lambda: spare, {at: cycle(slots) for at, slots in slots_of.items()})
            for number in range(table.partitions):
                worker, size = placement.workers[number], placement.sizes_bytes[number]
                slot = next(turns[worker])
                source, filled = filling.get((worker, slot), (None, 0))
                if source is None or filled + size > most_bytes:
                    source, filled = Source(slot, ([], [])), 0
                    sources.append(source)
                filling[worker, slot] = source, filled + size
                source.partitions[side].append(number)
        return sources

    @property
    def pieces(self) -> int:
        """How many tasks a shuffle takes to pass rows on."""
        return len(self.sources) * self.fanouts[0] + self.slots * sum(self.fanouts[1:])

    @property
    def p2p_partitions(self) -> int:
        """Of the result: as many as either table has, or more if they are known to be large."""
        most = max(table.partitions for table in self.tables)
        fewest = min(self.cluster.all_threads, most) * _PARTITIONS_PER_THREAD[0]
        return max(most, ceil(self.known_bytes / self.cluster.slot_bytes), fewest)

    @property
    def p2p_slots_and_buckets(self) -> tuple[int, int]:
        """The buckets are to each slot. As in Dask, each bucket is a partition of the result."""
        cluster, partitions = self.cluster, self.partitions
        threads, tuning = cluster.all_threads, TUNING[cluster.device]
        rounds = min(partitions // _P2P_PARTITIONS_PER_SLOT, _P2P_SLOTS_TO_SHARE_OUT) // threads
        slots = min(threads * max(rounds, 1), partitions, tuning.most_slots)
        if None not in self.sizes_bytes:
            # Every worker sends to each that has a slot, however few rows there are.
            slots = min(slots, max(self.known_bytes // _SMALLEST_SLOT_BYTES, _FEWEST_SLOTS))
        if self.is_as_dask:
            buckets = ceil(partitions / slots)
            return ceil(partitions / buckets), buckets
        wanted = _P2P_BUCKETS_PER_PARTITION * partitions, 2 * self.known_bytes / cluster.slot_bytes
        return slots, min(ceil(max(wanted) / slots), tuning.most_buckets)


def layout_of(sizes: Sizes, partitions: int | None) -> SlotLayout:
    """Unless the result's `partitions` are given, they are chosen too."""
    cluster, tables = sizes.cluster, sizes.tables
    most, known_bytes = max(t.partitions for t in tables), sum(t.size_bytes or 0 for t in tables)
    placements = [table.placement for table in tables if table.placement]
    # Of a table that is yet to be computed, all that is sure is that each partition fits.
    lazy = [_groups(table) for table in tables if not table.placement]
    busy = min(cluster.all_threads, max(most, known_bytes // _SMALLEST_SLOT_BYTES, _FEWEST_SLOTS))
    held_bytes = sum(sum(placement.sizes_bytes) for placement in placements)
    slots = max([busy * ceil(held_bytes / cluster.slot_bytes / busy), busy, *lazy])
    if all(table.size_bytes is not None for table in tables) and not placements:
        slots = min(slots, known_bytes // _SMALLEST_SLOT_BYTES + 1)
    fanouts = _fanouts(min(slots, partitions or slots))
    if partitions is None:
        low, high = (busy * _PARTITIONS_PER_THREAD[end] for end in (0, -1))
        partitions = prod(fanouts) * ceil(max(low, min(most, high)) / prod(fanouts))
    return SlotLayout(cluster, tables, fanouts, partitions)


def _groups(table: TableSize) -> int:
    """Partitions that are yet to be made are taken together only if they are very small."""
    if table.size_bytes is None:
        return table.partitions
    return min(table.partitions, table.size_bytes // (2 * _SMALLEST_SLOT_BYTES) + 1)


def _fanouts(slots: int) -> tuple[int, ...]:
    """The fewest stages that reach nearly this many slots. A stage takes slots x fanout tasks."""
    stages = 1
    while _WIDEST_FANOUT**stages < slots:
        stages += 1
    fanouts = []
    for remaining in range(stages, 0, -1):
        fanouts.append(round(slots ** (1 / remaining)))
        slots //= fanouts[-1]
    return tuple(fanouts)
