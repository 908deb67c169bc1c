"""Faults of a spec that several providers look for. Each starts with the key to change."""

import psutil
from dask.utils import format_bytes

from joinbench.common.extras import missing_extra
from joinbench.internals.distributed import machine_bytes
from joinbench.spec import ClusterSpec

UCX_EXTRA = "ucx-cu12 or ucx-cu13"


def unused_settings(spec: ClusterSpec, device: str) -> list[str]:
    """Those that would have no effect."""
    unset, faults = ClusterSpec(), []
    if spec.address:
        faults.append("cluster.address: only the provider attach takes an address.")
    if device == "cpu" and spec.gpu != unset.gpu:
        faults.append("cluster.gpu: these workers use no GPU. Set cluster.device to gpu.")
    if spec.ucx != unset.ucx and spec.protocol != "ucx":
        faults.append("cluster.ucx: these switches need protocol ucx.")
    elif spec.ucx.nvlink and device == "cpu":
        faults.append("cluster.ucx.nvlink: NVLink needs GPU workers. Set cluster.device to gpu.")
    elif spec.ucx.rdmacm and spec.ucx.infiniband is False:
        faults.append("cluster.ucx.rdmacm: it needs InfiniBand, which cluster.ucx turns off.")
    return faults


def missing_ucx(spec: ClusterSpec) -> list[str]:
    if spec.protocol != "ucx":
        return []
    return missing_extra("cluster.protocol: ucx", UCX_EXTRA, "ucxx", "distributed_ucxx")


def missing_interface(
    name: str | None, key: str = "cluster.interface", remedy: str = ""
) -> list[str]:
    if not name or name in (known := psutil.net_if_addrs()):
        return []
    return [
        f"{key}: the scheduler runs on this machine, which has no {name}, only "
        f"{', '.join(known)}.{remedy}"
    ]


def too_much_memory(spec: ClusterSpec) -> list[str]:
    """For workers on this machine, or on one like it."""
    if (spec.memory_limit or 0) <= machine_bytes():
        return []
    return [
        "cluster.memory_limit: Dask ignores a worker's limit above this machine's "
        f"{format_bytes(machine_bytes())}. Lower it, or leave it out."
    ]
