"""Each worker's hardware, settings and packages, as it reports them itself."""

import os
import platform
import shutil
import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from itertools import product

import distributed
import psutil
from distributed import Client

from joinbench.common.errors import BadInput
from joinbench.devices import CUDA_BUILDS, SHARE_THE_GPU
from joinbench.internals.distributed import machine_bytes
from joinbench.measure import gpu, hardware
from joinbench.measure.hardware import describe
from joinbench.measure.records import Worker

_PACKAGES = (
    *("dask", "distributed", "pandas", "numpy", "pyarrow", "numba", "llvmlite"),
    *("tornado", "msgpack", "cloudpickle", "lz4", "prefect", "prefect-dask", "joinbench"),
    *("dask-cuda", "cudf", "dask-cudf", "cudf-polars", "rmm", "ucxx", "distributed-ucxx", "cupy"),
)


def inspect_workers(
    client: Client, wants_gpu: bool, packages: Sequence[str] = (), times_disks: bool = False
) -> tuple[list[Worker], dict[str, str]]:
    """The workers, with their versions of `packages` too, and why any cannot use a GPU."""
    faults = client.run(gpu.gpu_fault) if wants_gpu else {}
    if wants_gpu:
        _refuse_taken_gpus(client)
    found = client.run(_describe, wants_gpu, packages)
    hardware.share_cores(found.values())
    if times_disks:
        # Workers on one node share its disk.
        chosen = list({facts["node"]: address for address, facts in found.items()}.values())
        for address, speed in client.run(hardware.disk_bytes_per_s, workers=chosen).items():
            found[address]["disk_bytes_per_s"] = speed
    workers = [Worker(**found[address]) for address in sorted(found)]
    return workers, {address: fault for address, fault in sorted(faults.items()) if fault}


def missing_modules(modules: Sequence[str]) -> list[str]:
    return [module for module in modules if find_spec(module) is None]


def versions(packages: Sequence[str] = ()) -> dict[str, str]:
    return _versions(map("".join, product([*_PACKAGES, *packages], CUDA_BUILDS)))


def described(worker: distributed.Worker) -> Callable[[], dict[str, object]]:
    """For a recording, which pickles this by value and must be quick."""
    facts = _facts(worker) | {"versions": _versions(_PACKAGES[:5])}
    return lambda: facts


def _versions(packages: Iterable[str]) -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def _refuse_taken_gpus(client: Client) -> None:
    """After the workers have opened their GPUs. The scheduler opens one to read cuDF graphs."""
    shut_out = [f"worker {at}" for at, is_out in client.run(gpu.is_taken).items() if is_out]
    if shut_out or client.run_on_scheduler(gpu.is_taken, "cudf"):
        who = shut_out[0] if shut_out else "the scheduler"
        raise BadInput(f"cluster.device: another process has the GPU of {who}. {SHARE_THE_GPU}")


def _describe(
    wants_gpu: bool, packages: Sequence[str], dask_worker: distributed.Worker
) -> dict[str, object]:
    on_gpu = gpu.describe_gpu(wants_gpu) or {}
    return _facts(dask_worker) | {"versions": versions(packages), **on_gpu}


def _facts(dask_worker: distributed.Worker) -> dict[str, object]:
    # In a pod, the host name and the memory limit are the pod's, and not its node's.
    pod_node = os.environ.get("JOINBENCH_NODE")
    return {
        "address": dask_worker.address,
        "name": str(dask_worker.name),
        "node": pod_node or socket.gethostname(),
        "threads": dask_worker.state.nthreads,
        "protocol": dask_worker.address.partition("://")[0],
        "allocator": "keep-heap" if os.environ.get("MALLOC_MMAP_MAX_") == "0" else "stock",
        "memory_limit_bytes": dask_worker.memory_manager.memory_limit or None,
        "node_memory_bytes": psutil.virtual_memory().total if pod_node else machine_bytes(),
        "spill_free_bytes": shutil.disk_usage(dask_worker.local_directory).free,
        "ucx_transports": _ucx_transports() if dask_worker.address.startswith("ucx") else None,
        **describe(dask_worker),
    }


def _ucx_transports() -> list[str]:
    import ucxx

    return sorted(ucxx.get_active_transports())
