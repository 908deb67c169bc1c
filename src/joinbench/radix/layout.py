"""The shape of a join's graph, which is fixed before any row is seen.

The work is divided among slots, each of which is one matching task. Partitions enter through
sources, each of which is one splitting task.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from math import ceil, prod
from typing import Any

import dask.dataframe as dd
from dask.system import CPU_COUNT
from distributed import Client, Future

from joinbench.internals.dask import persisted_partitions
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

    @classmethod
    def of(cls, client: Client | None, device: str) -> "Cluster":
        workers = client.scheduler_info(n_workers=-1).get("workers") if client else None
        workers = workers or {"": {"nthreads": CPU_COUNT if device == "cpu" else 1}}
        threads = {address: worker["nthreads"] for address, worker in sorted(workers.items())}
        thread_bytes = min(_memory_bytes(own, device) / own["nthreads"] for own in workers.values())
        slot_bytes = min(TUNING[device].slot_bytes, thread_bytes / _SLOTS_IN_MEMORY)
        return cls(threads, thread_bytes, slot_bytes)


def _memory_bytes(worker: Mapping[str, Any], device: str) -> int:
    if device == "cpu":
        return int(worker.get("memory_limit") or machine_bytes())
    # Dask reads this from NVML as a worker starts, unless its diagnostics are turned off.
    return int((worker.get("gpu") or {}).get("memory-total") or _SMALL_GPU_BYTES)


@dataclass(frozen=True)
class Persisted:
    """A table that the workers already hold.

    Knowing where its partitions are and how large, one task can take many of them. If they have
    moved by then, Dask fetches them as it would for any task.
    """

    futures: Sequence[Future[Any]]
    workers: Sequence[str]
    sizes_bytes: Sequence[int]

    @property
    def npartitions(self) -> int:
        return len(self.futures)

    @classmethod
    def of(cls, table: dd.DataFrame, client: Client | None) -> "Persisted | None":
        if client is None or client.asynchronous or not (futures := persisted_partitions(table)):
            return None
        keys = [future.key for future in futures]
        holders = client.who_has(futures)
        if not all(holders.get(key) for key in keys):
            return None
        sizes = client.nbytes(keys, summary=False)
        # Of a partition's copies, a different one is taken in turn.
        workers = [sorted(holders[key])[n % len(holders[key])] for n, key in enumerate(keys)]
        return cls(futures, workers, [sizes[key] for key in keys])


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
    cuts: int
    """Partitions of the result to each slot."""
    may_spill: bool

    @property
    def slots(self) -> int:
        return prod(self.fanouts)

    def digit(self, slot: int, stage: int) -> int:
        return slot // prod(self.fanouts[:stage]) % self.fanouts[stage]

    def with_digit(self, slot: int, stage: int, digit: int) -> int:
        return slot + (digit - self.digit(slot, stage)) * prod(self.fanouts[:stage])

    def sources(self, tables: Sequence[Any]) -> list[Source]:
        """Given each side as a `Persisted`, or else as anything with `npartitions`."""
        seats = [worker for worker, count in self.cluster.threads.items() for _ in range(count)]
        own_slots = defaultdict(list)
        for slot, worker in enumerate(islice(cycle(seats), self.slots)):
            own_slots[worker].append(slot)
        spare = cycle(range(self.slots))
        most_bytes = 1.5 * self.cluster.slot_bytes

        sources: list[Source] = []
        filling: dict[tuple[str, int], tuple[Source, int]] = {}
        for side, table in enumerate(tables):
            turns = defaultdict(lambda: spare, {w: cycle(own) for w, own in own_slots.items()})
            for number in range(table.npartitions):
                if isinstance(table, Persisted):
                    worker, size = table.workers[number], table.sizes_bytes[number]
                    slot = next(turns[worker])
                    source, filled = filling.get((worker, slot), (None, 0))
                    if source is None or filled + size > most_bytes:
                        source, filled = Source(slot, ([], [])), 0
                        sources.append(source)
                    filling[worker, slot] = source, filled + size
                else:
                    source = Source(number * self.slots // table.npartitions, ([], []))
                    sources.append(source)
                source.partitions[side].append(number)
        return sources


def layout_of(cluster: Cluster, tables: Sequence[Any]) -> Layout:
    threads = sum(cluster.threads.values())
    partitions = max(table.npartitions for table in tables)
    persisted_bytes = sum(
        sum(table.sizes_bytes) for table in tables if isinstance(table, Persisted)
    )
    # Of a table that is yet to be computed, all that is known is that each partition fits.
    unknown = [table.npartitions for table in tables if not isinstance(table, Persisted)]
    busy = min(threads, max(partitions, persisted_bytes // _SMALLEST_SLOT_BYTES, _FEWEST_SLOTS))
    rounds = ceil(persisted_bytes / cluster.slot_bytes / busy)
    fanouts = _fanouts(max([busy * rounds, busy, *unknown]))
    fewest, most = (busy * _PARTITIONS_PER_THREAD[end] for end in (0, -1))
    cuts = ceil(max(fewest, min(partitions, most)) / prod(fanouts))
    may_spill = bool(unknown) or 4 * persisted_bytes > threads * cluster.thread_bytes
    return Layout(cluster, fanouts, cuts, may_spill)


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
