"""The shape of a join's graph, which is fixed before any row is seen.

The work is divided among slots, each of which is one matching task. Partitions enter through
sources, each of which is one splitting task.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from math import ceil, prod

import numpy as np

from joinbench_accelerator.dask.site import Cluster, Placement, Site
from joinbench_accelerator.dask.tables import Table
from joinbench_accelerator.plan.strategy import Weight, is_broadcast, is_uneven

_WIDEST_FANOUT = 40
SMALLEST_SLOT_BYTES = 4 * 2**20
FEWEST_SLOTS = 8
PARTITIONS_PER_THREAD = range(4, 9)


@dataclass(frozen=True)
class Source:
    slot: int
    partitions: tuple[list[int], list[int]]
    """Of each side."""


@dataclass(frozen=True)
class Layout:
    cluster: Cluster
    fanouts: tuple[int, ...]
    """How many ways each stage splits its rows."""
    partitions: int
    """Of the result. The slots take them in turn."""
    placements: Sequence[Placement | None]
    sizes_bytes: Sequence[int | None]
    may_spill: bool
    smaller: int | None
    """The side that seems to be at most half of the other, if one does."""
    weights: tuple[Weight, ...] | None = None
    """Set if the order of rows must not depend on which columns are computed."""
    is_as_dask: bool = False
    """Whether the result has Dask's own partitions: see `as_dask`."""

    def as_dask(self) -> "Layout":
        """Those are made in one stage."""
        return replace(self, fanouts=(min(self.slots, _WIDEST_FANOUT),), is_as_dask=True)

    @property
    def slots(self) -> int:
        return prod(self.fanouts)

    @property
    def is_at_widest(self) -> bool:
        return self.fanouts[0] == _WIDEST_FANOUT

    @property
    def known_bytes(self) -> int:
        return sum(own or 0 for own in self.sizes_bytes)

    def cuts(self, slot: int) -> int:
        return len(range(slot, self.partitions, self.slots))

    def digit(self, slot: int, stage: int) -> int:
        return slot // prod(self.fanouts[:stage]) % self.fanouts[stage]

    def with_digit(self, slot: int, stage: int, digit: int) -> int:
        return slot + (digit - self.digit(slot, stage)) * prod(self.fanouts[:stage])

    def sources(self, counts: Sequence[int]) -> list[Source]:
        """Given how many partitions each side has."""
        seats = [worker for worker, count in self.cluster.threads.items() for _ in range(count)]
        own_slots = defaultdict(list)
        for slot, worker in enumerate(islice(cycle(seats), self.slots)):
            own_slots[worker].append(slot)
        spare = cycle(range(self.slots))
        most_bytes = 1.5 * self.cluster.slot_bytes

        sources: list[Source] = []
        filling: dict[tuple[str, int], tuple[Source, int]] = {}
        for side, (count, placement) in enumerate(zip(counts, self.placements, strict=True)):
            if not placement:
                groups = _groups(count, self.sizes_bytes[side])
                made = [Source(n * self.slots // groups, ([], [])) for n in range(groups)]
                for number in range(count):
                    made[number * groups // count].partitions[side].append(number)
                sources += made
                continue
            turns = defaultdict(lambda: spare, {w: cycle(own) for w, own in own_slots.items()})
            for number in range(count):
                worker, size = placement.workers[number], placement.sizes_bytes[number]
                slot = next(turns[worker])
                source, filled = filling.get((worker, slot), (None, 0))
                if source is None or filled + size > most_bytes:
                    source, filled = Source(slot, ([], [])), 0
                    sources.append(source)
                filling[worker, slot] = source, filled + size
                source.partitions[side].append(number)
        return sources

    def broadcast_side(self, counts: Sequence[int]) -> int | None:
        """If the sizes that are already known leave nothing for a survey to decide."""
        if (small := self.smaller) is None or self.is_as_dask:
            return None
        small_bytes, large = self.sizes_bytes[small], self.placements[1 - small]
        if small_bytes is None or large is None:
            return None
        loads = np.zeros(self.slots)
        for source in self.sources(counts):
            loads[source.slot] += sum(large.sizes_bytes[n] for n in source.partitions[1 - small])
        fits = is_broadcast(small_bytes, loads.sum(), self.slots, self.cluster.broadcast_bytes)
        return small if fits and not is_uneven(loads) else None

    def pieces(self, counts: Sequence[int]) -> int:
        """How many tasks a shuffle takes to pass rows on."""
        return len(self.sources(counts)) * self.fanouts[0] + self.slots * sum(self.fanouts[1:])


def layout_of(site: Site, tables: Sequence[Table], partitions: int | None = None) -> Layout:
    """Unless the result's `partitions` are given, they are chosen too."""
    cluster, placements = site.cluster, list(map(site.placement, tables))
    counts, sizes = [table.npartitions for table in tables], list(map(site.size_bytes, tables))
    threads, known_bytes = cluster.all_threads, sum(own or 0 for own in sizes)
    # Of a table that is yet to be computed, all that is sure is that each partition fits.
    lazy = [_groups(counts[side], sizes[side]) for side in (0, 1) if not placements[side]]
    busy = min(threads, max(*counts, known_bytes // SMALLEST_SLOT_BYTES, FEWEST_SLOTS))
    held_bytes = sum(sum(own.sizes_bytes) for own in placements if own)
    slots = max([busy * ceil(held_bytes / cluster.slot_bytes / busy), busy, *lazy])
    if None not in sizes and not any(placements):
        slots = min(slots, known_bytes // SMALLEST_SLOT_BYTES + 1)
    fanouts = _fanouts(min(slots, partitions or slots))
    if partitions is None:
        fewest, most = (busy * PARTITIONS_PER_THREAD[end] for end in (0, -1))
        partitions = prod(fanouts) * ceil(max(fewest, min(max(counts), most)) / prod(fanouts))
    may_spill = None in sizes or 4 * known_bytes > cluster.memory_bytes
    weights = counts if None in sizes else [own or 0 for own in sizes]
    smaller = next((side for side in (0, 1) if 2 * weights[side] <= weights[1 - side]), None)
    return Layout(cluster, fanouts, partitions, placements, sizes, may_spill, smaller)


def _groups(partitions: int, size_bytes: int | None) -> int:
    """Partitions that are yet to be made are taken together only if they are very small."""
    if size_bytes is None:
        return partitions
    return min(partitions, size_bytes // (2 * SMALLEST_SLOT_BYTES) + 1)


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
