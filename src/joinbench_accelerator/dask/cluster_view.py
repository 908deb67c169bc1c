"""What can be learnt of the cluster and of the tables before any task has run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import dask
import numpy as np
import pyarrow.parquet as pq
from dask.system import CPU_COUNT
from dask.typing import Key
from distributed import Client, Future
from toolz import dissoc, merge

from joinbench_accelerator.dask.tables import (
    Table,
    is_streamed,
    local_bytes,
    origins_of,
    parquet_files,
    persisted_partitions,
)
from joinbench_accelerator.exchange.sharing import SHARING_SETTING, sharing_hosts
from joinbench_accelerator.internals.distributed import machine_bytes
from joinbench_accelerator.kernels.gpu.memory import total_bytes
from joinbench_accelerator.plan.sizes import Cluster, Placement, TableSize

Keys = tuple[Key, ...]
_SMALL_GPU_BYTES = 16 * 2**30
"""For one that cannot be asked."""
_MOST_FILES = 10_000
_TEXT_BYTES = 32
"""A guess at a value that has no fixed width."""


def cluster_of(client: Client | None, device: str) -> Cluster:
    workers = client.scheduler_info(n_workers=-1).get("workers") if client else None
    workers = workers or {"": {"nthreads": CPU_COUNT if device == "cpu" else 1}}
    threads = {address: worker["nthreads"] for address, worker in sorted(workers.items())}
    if device == "cpu":
        limits = {address: _host_bytes(worker) for address, worker in workers.items()}
    else:
        limits = _gpu_bytes(client, workers)
    thread_bytes = min(limits[at] / count for at, count in threads.items())
    may_share = device == "cpu" and dask.config.get(SHARING_SETTING, True)
    return Cluster(device, threads, thread_bytes, sharing_hosts(threads) if may_share else ())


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


class ClusterView:
    """The current client's cluster, asked about only if need be, and only once.

    Dask lowers an expression several times, and it must give the same tasks each time.
    """

    def __init__(self, device: str) -> None:
        client = current_client()
        self.name = client.id if client else ""
        self._device = device
        self._placements: dict[Keys, Placement | None] = {}
        self._files: dict[tuple[str, ...], tuple[int, int]] = {}

    @cached_property
    def cluster(self) -> Cluster:
        return cluster_of(current_client(), self._device)

    def sizes_of(self, tables: Sequence[Table]) -> list[TableSize]:
        self._look_up(merge(map(_persisted, tables)))
        return list(map(self.size_of, tables))

    def size_of(self, table: Table) -> TableSize:
        size = TableSize(table.npartitions, self._size_bytes(table), self._placement(table))
        origins = origins_of(table) if size.size_bytes is None else []
        sizes = (TableSize(origin.npartitions, self._size_bytes(origin)) for origin in origins)
        return replace(size, origins=tuple(sizes), is_streamed=is_streamed(table))

    def _look_up(self, tables: Mapping[Keys, list[Future[Any]]]) -> None:
        self._placements |= _placements(dissoc(tables, *self._placements))

    def _placement(self, table: Table) -> Placement | None:
        self._look_up(persisted := _persisted(table))
        return next(map(self._placements.__getitem__, persisted), None)

    def _size_bytes(self, table: Table) -> int | None:
        """Roughly, and before any filter."""
        if placement := self._placement(table):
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


@dataclass(frozen=True)
class SizesInView:
    """The `Sizes` of some tables."""

    view: ClusterView
    expressions: Sequence[Table]

    @property
    def has_client(self) -> bool:
        return bool(self.view.name)

    @property
    def cluster(self) -> Cluster:
        return self.view.cluster

    @cached_property
    def tables(self) -> list[TableSize]:
        return self.view.sizes_of(self.expressions)


def _rows_and_bytes(system: Any, paths: list[str]) -> tuple[int, int]:
    """Of all the files before compression, if they are like the largest."""
    sizes = [info.size for info in system.get_file_info(paths)]
    footer = pq.read_metadata(paths[np.argmax(sizes)], filesystem=system)
    groups = map(footer.row_group, range(footer.num_row_groups))
    scale = sum(sizes) / max(sizes)
    return int(scale * footer.num_rows), int(scale * sum(group.total_byte_size for group in groups))


def _persisted(table: Table) -> dict[Keys, list[Future[Any]]]:
    futures = persisted_partitions(table, or_derived=True)
    return {tuple(future.key for future in futures): futures} if futures else {}


def _placements(tables: Mapping[Keys, list[Future[Any]]]) -> dict[Keys, Placement | None]:
    """The scheduler is asked about them all at once."""
    if not tables or not (client := current_client()) or client.asynchronous:
        return dict.fromkeys(tables)
    holders = client.who_has(list(chain(*tables.values())))
    held = [key for key in holders if holders[key]]
    sizes = client.nbytes(held, summary=False) if held else {}

    def placement(keys: Keys) -> Placement | None:
        if not all(holders.get(key) for key in keys):
            return None
        # Of a partition's copies, a different one is taken in turn.
        workers = [sorted(holders[key])[n % len(holders[key])] for n, key in enumerate(keys)]
        return Placement(workers, [sizes[key] for key in keys])

    return {keys: placement(keys) for keys in tables}


def current_client() -> Client | None:
    with suppress(ValueError):
        client: Client = Client.current()
        return client
    return None
