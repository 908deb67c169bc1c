"""The shape of a join's graph, which is fixed before any row is seen.

The work is divided among slots, each of which is one matching task. Partitions enter through
sources, each of which is one splitting task.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from math import ceil, prod
from typing import Any

from dask.system import CPU_COUNT
from dask.typing import Key
from distributed import Client, Future

from joinbench.internals.dask import Table, local_bytes, persisted_partitions
from joinbench.internals.distributed import machine_bytes
from joinbench.radix.backend import TUNING

_WIDEST_FANOUT = 40
_SLOTS_IN_MEMORY = 16
"""A slot's rows are held several times over as they are sent, matched and built."""
_SMALLEST_SLOT_BYTES = 4 * 2**20
_FEWEST_SLOTS = 8
_SMALL_GPU_BYTES = 16 * 2**30
_PARTITIONS_PER_THREAD = range(4, 9)


@dataclass(frozen=True)
class Cluster:
    threads: Mapping[str, int]
    """By worker."""
    thread_bytes: float
    """The memory of the thread that has least."""
    slot_bytes: float
    broadcast_bytes: float
    """The most of a side that is copied to every slot."""

    @classmethod
    def of(cls, client: Client | None, device: str) -> "Cluster":
        workers = client.scheduler_info(n_workers=-1).get("workers") if client else None
        workers = workers or {"": {"nthreads": CPU_COUNT if device == "cpu" else 1}}
        threads = {address: worker["nthreads"] for address, worker in sorted(workers.items())}
        thread_bytes = min(_memory_bytes(own, device) / own["nthreads"] for own in workers.values())
        slot_bytes = min(TUNING[device].slot_bytes, thread_bytes / _SLOTS_IN_MEMORY)
        broadcast_bytes = min(TUNING[device].broadcast_bytes, thread_bytes / 32)
        return cls(threads, thread_bytes, slot_bytes, broadcast_bytes)


def _memory_bytes(worker: Mapping[str, Any], device: str) -> int:
    if device == "cpu":
        return int(worker.get("memory_limit") or machine_bytes())
    # Dask reads this from NVML as a worker starts, unless its diagnostics are turned off.
    return int((worker.get("gpu") or {}).get("memory-total") or _SMALL_GPU_BYTES)


@dataclass(frozen=True)
class Placement:
    """Where a table's partitions are, or what they will be made from, and about how large.

    Knowing that, one task can take many of them. If they have moved by then, Dask fetches them as
    it would for any task.
    """

    workers: Sequence[str]
    """Each is empty if the partition is still with the client."""
    sizes_bytes: Sequence[int]


class Site:
    """The current client's cluster, asked about only if need be, and only once.

    Dask lowers an expression several times, and it must give the same tasks each time.
    """

    def __init__(self, device: str) -> None:
        client = _current_client()
        self.name = client.id if client else ""
        self._device = device
        self._placements: dict[tuple[Key, ...], Placement | None] = {}

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster.of(_current_client(), self._device)

    def placement(self, table: Table) -> Placement | None:
        if (size := local_bytes(table)) is not None:
            count = table.npartitions
            return Placement([""] * count, [size // count] * count)
        if not (futures := persisted_partitions(table, or_derived=True)):
            return None
        if (keys := tuple(future.key for future in futures)) not in self._placements:
            self._placements[keys] = _placement(futures)
        return self._placements[keys]


def _placement(futures: list[Future[Any]]) -> Placement | None:
    keys, client = [future.key for future in futures], _current_client()
    holders = client.who_has(futures) if client else {}
    if not client or not all(holders.get(key) for key in keys):
        return None
    sizes = client.nbytes(keys, summary=False)
    # Of a partition's copies, a different one is taken in turn.
    workers = [sorted(holders[key])[n % len(holders[key])] for n, key in enumerate(keys)]
    return Placement(workers, [sizes[key] for key in keys])


def _current_client() -> Client | None:
    """One that can be asked without awaiting."""
    with suppress(ValueError):
        client: Client = Client.current()
        return None if client.asynchronous else client
    return None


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
    may_spill: bool
    smaller: int | None
    """The side that seems to be at most half of the other, if one does."""

    @property
    def slots(self) -> int:
        return prod(self.fanouts)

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
            turns = defaultdict(lambda: spare, {w: cycle(own) for w, own in own_slots.items()})
            for number in range(count):
                if placement:
                    worker, size = placement.workers[number], placement.sizes_bytes[number]
                    slot = next(turns[worker])
                    source, filled = filling.get((worker, slot), (None, 0))
                    if source is None or filled + size > most_bytes:
                        source, filled = Source(slot, ([], [])), 0
                        sources.append(source)
                    filling[worker, slot] = source, filled + size
                else:
                    source = Source(number * self.slots // count, ([], []))
                    sources.append(source)
                source.partitions[side].append(number)
        return sources


def layout_of(site: Site, tables: Sequence[Table], partitions: int | None = None) -> Layout:
    """Unless the result's `partitions` are given, they are chosen too."""
    cluster, placements = site.cluster, list(map(site.placement, tables))
    threads, counts = sum(cluster.threads.values()), [table.npartitions for table in tables]
    known_bytes = sum(sum(own.sizes_bytes) for own in placements if own)
    # Of a table that is yet to be computed, all that is known is that each partition fits.
    unknown = [count for count, own in zip(counts, placements, strict=True) if not own]
    busy = min(threads, max(*counts, known_bytes // _SMALLEST_SLOT_BYTES, _FEWEST_SLOTS))
    slots = max([busy * ceil(known_bytes / cluster.slot_bytes / busy), busy, *unknown])
    is_local = all(own and not any(own.workers) for own in placements)
    if is_local and known_bytes < _SMALLEST_SLOT_BYTES:
        slots = 1
    fanouts = _fanouts(min(slots, partitions or slots))
    if partitions is None:
        fewest, most = (busy * _PARTITIONS_PER_THREAD[end] for end in (0, -1))
        partitions = prod(fanouts) * ceil(max(fewest, min(max(counts), most)) / prod(fanouts))
    may_spill = bool(unknown) or 4 * known_bytes > threads * cluster.thread_bytes
    sizes = counts if unknown else [sum(own.sizes_bytes) for own in placements if own]
    smaller = next((side for side in (0, 1) if 2 * sizes[side] <= sizes[1 - side]), None)
    return Layout(cluster, fanouts, partitions, placements, may_spill, smaller)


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
