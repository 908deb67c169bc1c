"""This machine's GPUs, and a spec's GPU settings in the terms of what starts their workers.

GPUs are read through NVML, because a CUDA context made here would take memory from a worker.
"""

import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import pynvml
from dask.utils import format_bytes

from joinbench.common.extras import missing_extra
from joinbench.spec import ClusterSpec

_EXTRA = "gpu-cu12 or gpu-cu13"
# The rest is for CUDA contexts: the scheduler shares a GPU, to unpickle cuDF frames in graphs.
_POOL_SHARE = 0.8
_SPILL_SHARE = 0.8
# For a GPU that shares the host's memory, and so reports none. A pool grows as needed.
_SMALL_POOL_BYTES = 2**30


@dataclass(frozen=True)
class _Card:
    name: str
    """Its index or whole UUID, as dask-cuda wants it in CUDA_VISIBLE_DEVICES."""
    total_bytes: int | None
    free_bytes: int | None


def visible_gpus() -> int:
    """How many GPUs a process started from this one could use."""
    return len(_visible_cards())


def device_here(cluster: ClusterSpec) -> str:
    """`cpu` or `gpu`, for workers on this machine or on one like it."""
    if cluster.device != "auto":
        return cluster.device
    return "gpu" if visible_gpus() else "cpu"


def faults(cluster: ClusterSpec) -> list[str]:
    """Why this machine cannot run a local GPU cluster with these settings."""
    if sys.platform != "linux":
        return ["cluster.device: GPU workers run only on Linux. Use cpu, or attach to a cluster."]
    found = missing_extra("cluster.device: gpu", "cupy-cu12 or cupy-cu13", "cupy")
    if cluster.gpu.rmm_pool_size:
        found += missing_extra("cluster.gpu.rmm_pool_size: a pool", _EXTRA, "dask_cuda", "rmm")
    if cluster.protocol == "ucx":
        found += missing_extra("cluster.protocol: ucx between GPUs", _EXTRA, "dask_cuda")
    cards = _visible_cards()
    if not cards:
        chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
        where = "nvidia-smi" if chosen is None else f"CUDA_VISIBLE_DEVICES, which is {chosen!r}"
        return [f"cluster.device: no NVIDIA GPU is visible. Check {where}, or use cpu.", *found]
    if cluster.workers and cluster.workers > len(cards):
        found.append(
            f"cluster.workers: {cluster.workers} workers need a GPU each, and this machine shows "
            f"{len(cards)}. Lower it to {len(cards)}, or leave it unset."
        )
    return found + _memory_faults(cluster, cards[: cluster.workers])


def cluster_class() -> str:
    if find_spec("dask_cuda"):
        return "dask_cuda:LocalCUDACluster"
    return "joinbench.clusters.gpu_cluster:GpuCluster"


def cluster_options(cluster: ClusterSpec) -> dict[str, Any]:
    """The keywords that `cluster_class` takes beyond those of ``LocalCluster``."""
    cards = _visible_cards()[: cluster.workers]
    # In bytes, since dask-cuda takes a share of the wrong GPU: the first, or a MIG slice's parent.
    pool_bytes = _share_of_least(_POOL_SHARE, [card.free_bytes for card in cards])
    spill_bytes = _share_of_least(_SPILL_SHARE, [card.total_bytes for card in cards])
    names = [card.name for card in cards] or None
    spill_bytes = cluster.gpu.device_memory_limit or spill_bytes
    if not find_spec("dask_cuda"):
        return {"CUDA_VISIBLE_DEVICES": names, "device_memory_limit": spill_bytes}
    pool_bytes = cluster.gpu.rmm_pool_size or pool_bytes or _SMALL_POOL_BYTES
    return {
        "CUDA_VISIBLE_DEVICES": names,
        "rmm_pool_size": pool_bytes if find_spec("rmm") else None,
        "device_memory_limit": spill_bytes or "default",
        # None is not False: a False with no True turns the other transports on.
        **{f"enable_{name}": wanted for name, wanted in cluster.ucx},
    }


def worker_arguments(cluster: ClusterSpec) -> list[str]:
    """The same settings as flags of ``dask cuda worker``, for another machine's GPUs."""
    arguments = [
        *("--rmm-pool-size", str(cluster.gpu.rmm_pool_size or _POOL_SHARE)),
        *("--device-memory-limit", str(cluster.gpu.device_memory_limit or "default")),
    ]
    for name, wanted in cluster.ucx:
        if wanted is not None:
            arguments.append(f"--{'enable' if wanted else 'disable'}-{name}")
    return arguments


def _share_of_least(share: float, sizes_bytes: list[int | None]) -> int:
    return int(share * min((size for size in sizes_bytes if size is not None), default=0))


def _memory_faults(cluster: ClusterSpec, cards: list[_Card]) -> list[str]:
    found = []
    for key, state, sizes_bytes in (
        ("rmm_pool_size", "free", [card.free_bytes for card in cards]),
        ("device_memory_limit", "in all", [card.total_bytes for card in cards]),
    ):
        asked_bytes, least_bytes = getattr(cluster.gpu, key), _share_of_least(1, sizes_bytes)
        if asked_bytes and least_bytes and asked_bytes > least_bytes:
            found.append(
                f"cluster.gpu.{key}: {format_bytes(asked_bytes)} does not fit a GPU that has "
                f"{format_bytes(least_bytes)} {state}. Lower it, or leave it unset."
            )
    return found


def _visible_cards() -> list[_Card]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        return [_card(name, handle) for name, handle in _visible_handles().items()]
    except pynvml.NVMLError:
        return []
    finally:
        pynvml.nvmlShutdown()


def _visible_handles() -> dict[str, Any]:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    indexes = [str(index) for index in range(pynvml.nvmlDeviceGetCount())]
    entries = indexes if chosen is None else [entry.strip() for entry in chosen.split(",")]
    by_index = all(not entry.startswith(("GPU-", "MIG-")) for entry in entries)
    handles = {}
    for entry in entries:
        handle = _handle(entry, indexes)
        if handle is None:
            # As CUDA does, which is how -1 hides every GPU.
            break
        handles[entry if by_index else pynvml.nvmlDeviceGetUUID(handle)] = handle
    return handles


def _handle(entry: str, indexes: list[str]) -> Any:
    if entry in indexes:
        return pynvml.nvmlDeviceGetHandleByIndex(int(entry))
    if entry.startswith("MIG-"):
        return pynvml.nvmlDeviceGetHandleByUUID(entry)
    if entry.startswith("GPU-"):
        # CUDA takes the start of a UUID, and NVML does not.
        handles = [pynvml.nvmlDeviceGetHandleByIndex(int(index)) for index in indexes]
        matches = [each for each in handles if pynvml.nvmlDeviceGetUUID(each).startswith(entry)]
        return matches[0] if len(matches) == 1 else None
    return None


def _card(name: str, handle: Any) -> _Card:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError_NotSupported:
        return _Card(name, None, None)
    return _Card(name, memory.total, memory.free)
