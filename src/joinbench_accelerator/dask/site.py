"""What can be learnt of the cluster and of the tables before any task has run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from dask.system import CPU_COUNT
from dask.typing import Key
from distributed import Client, Future

from joinbench_accelerator.dask.tables import (
    Table,
    local_bytes,
    parquet_files,
    persisted_partitions,
)
from joinbench_accelerator.internals.distributed import machine_bytes
from joinbench_accelerator.kernels.gpu.memory import total_bytes
from joinbench_accelerator.plan.tuning import TUNING

_SLOTS_IN_MEMORY = 16
"""A slot's rows are held several times over as they are sent, matched and built."""
_SMALL_GPU_BYTES = 16 * 2**30
"""For one that cannot be asked."""
_MOST_FILES = 10_000
_TEXT_BYTES = 32
"""A guess at a value that has no fixed width."""


@dataclass(frozen=True)
class Cluster:
    threads: Mapping[str, int]
    """By worker."""
    thread_bytes: float
    """The memory of the thread that has least."""
    slot_bytes: float
    broadcast_bytes: float
    """The most of a side that is copied to every slot."""

    @property
    def all_threads(self) -> int:
        return sum(self.threads.values())

    @property
    def memory_bytes(self) -> float:
        return self.all_threads * self.thread_bytes

    @classmethod
    def of(cls, client: Client | None, device: str) -> "Cluster":
        workers = client.scheduler_info(n_workers=-1).get("workers") if client else None
        workers = workers or {"": {"nthreads": CPU_COUNT if device == "cpu" else 1}}
        threads = {address: worker["nthreads"] for address, worker in sorted(workers.items())}
        if device == "cpu":
            limits = {address: _host_bytes(worker) for address, worker in workers.items()}
        else:
            limits = _gpu_bytes(client, workers)
        thread_bytes = min(limits[address] / count for address, count in threads.items())
        slot_bytes = min(TUNING[device].slot_bytes, thread_bytes / _SLOTS_IN_MEMORY)
        broadcast_bytes = min(TUNING[device].broadcast_bytes, thread_bytes / 32)
        return cls(threads, thread_bytes, slot_bytes, broadcast_bytes)


def _host_bytes(worker: Mapping[str, Any]) -> int:
    return int(worker.get("memory_limit") or machine_bytes())


def _gpu_bytes(client: Client | None, workers: Mapping[str, Any]) -> dict[str, int]:
    """By worker. Dask has them from NVML, unless that is turned off or the GPU has no memory of
    its own. Then CUDA is asked.
    """
    # Not `worker["gpu"]`: a worker copies its start-up information before it starts NVML.
    sizes = {at: info.get("metrics", {}).get("gpu-memory-total") for at, info in workers.items()}
    unknown = [address for address, size_bytes in sizes.items() if not size_bytes]
    if not client:
        with suppress(ImportError, RuntimeError):
            sizes[""] = total_bytes()
    elif any(unknown) and not client.asynchronous:
        sizes |= client.run(total_bytes, workers=unknown, on_error="ignore")
    return {address: int(size_bytes or _SMALL_GPU_BYTES) for address, size_bytes in sizes.items()}


@dataclass(frozen=True)
class Placement:
    """Where a table's partitions are, or what they will be made from, and about how large.

    Knowing that, one task can take many of them. If they have moved by then, Dask fetches them as
    it would for any task.
    """

    workers: Sequence[str]
    sizes_bytes: Sequence[int]


class Site:
    """The current client's cluster, asked about only if need be, and only once.

    Dask lowers an expression several times, and it must give the same tasks each time.
    """

    def __init__(self, device: str) -> None:
        client = current_client()
        self.name = client.id if client else ""
        self._device = device
        self._placements: dict[tuple[Key, ...], Placement | None] = {}
        self._files: dict[tuple[str, ...], tuple[int, int]] = {}

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster.of(current_client(), self._device)

    def placement(self, table: Table) -> Placement | None:
        if not (futures := persisted_partitions(table, or_derived=True)):
            return None
        if (keys := tuple(future.key for future in futures)) not in self._placements:
            self._placements[keys] = _placement(futures)
        return self._placements[keys]

    def size_bytes(self, table: Table) -> int | None:
        """Roughly, and before any filter."""
        if placement := self.placement(table):
            return sum(placement.sizes_bytes)
        if not (parquet := parquet_files(table)):
            return local_bytes(table)
        system, paths, dtypes = parquet
        if not 0 < len(paths) <= _MOST_FILES:
            return None
        if (key := tuple(paths)) not in self._files:
            self._files[key] = _rows_and_bytes(system, paths)
        rows, stored_bytes = self._files[key]
        texts = sum(dtype.kind in "OSU" for dtype in dtypes)
        guess_bytes = rows * (8 * len(dtypes) + _TEXT_BYTES * texts)
        return max(guess_bytes, stored_bytes if texts else 0)


def _rows_and_bytes(system: Any, paths: list[str]) -> tuple[int, int]:
    """Of all the files before compression, if they are like the largest."""
    sizes = [info.size for info in system.get_file_info(paths)]
    footer = pq.read_metadata(paths[np.argmax(sizes)], filesystem=system)
    groups = map(footer.row_group, range(footer.num_row_groups))
    scale = sum(sizes) / max(sizes)
    return int(scale * footer.num_rows), int(scale * sum(own.total_byte_size for own in groups))


def _placement(futures: list[Future[Any]]) -> Placement | None:
    keys, client = [future.key for future in futures], current_client()
    holders = client.who_has(futures) if client and not client.asynchronous else {}
    if not client or not all(holders.get(key) for key in keys):
        return None
    sizes = client.nbytes(keys, summary=False)
    # Of a partition's copies, a different one is taken in turn.
    workers = [sorted(holders[key])[n % len(holders[key])] for n, key in enumerate(keys)]
    return Placement(workers, [sizes[key] for key in keys])


def current_client() -> Client | None:
    with suppress(ValueError):
        client: Client = Client.current()
        return client
    return None
