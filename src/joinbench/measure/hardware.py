"""What a worker was really given: its cores, its network card, its disk and its system."""

import asyncio
import os
import platform
import re
import socket
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import psutil

from joinbench.measure.cpu import quotas

if TYPE_CHECKING:
    from distributed import Worker

DISK_TEST_BYTES, DISK_TEST_S = 2**29, 2.0
"""The disk test stops at whichever comes first."""
_BLOCK_BYTES = 2**25


def describe(worker: "Worker") -> dict[str, Any]:
    """Fields of a worker's record, once `share_cores` has been over them."""
    tightest = min(quotas(), default=None)
    has_affinity = hasattr(os, "sched_getaffinity")
    return {
        "cpu_model": _cpu_model(),
        "cpus": sorted(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1)),
        # Every container calls its own cgroup by the same path.
        "quota": tightest and (tightest.cores, tightest.cgroup.stat().st_ino),
        "os": _system(),
        "rdma_devices": _rdma_devices(),
        **_network_card(worker.ip),
    }


def share_cores(workers: Collection[dict[str, Any]]) -> None:
    """Workers on a node may have the same cores, and be under one quota."""
    cpus = defaultdict[str, set[int]](set)
    for worker in workers:
        cpus[worker["node"]].update(worker.pop("cpus"))
    sharing = Counter((worker["node"], worker["quota"][1]) for worker in workers if worker["quota"])
    for worker in workers:
        node, quota = worker["node"], worker.pop("quota")
        worker["node_cores"] = len(cpus[node])
        worker["cpu_quota"] = quota[0] / sharing[node, quota[1]] if quota else None


async def disk_bytes_per_s(dask_worker: "Worker") -> float | None:
    """Of writing to the spill folder, as far as the device. None if it takes no file."""
    with suppress(OSError):
        return await asyncio.to_thread(_time_writes, dask_worker.local_directory)
    return None


def _time_writes(folder: str) -> float:
    # Some file systems compress, and the file has no name, so that a kill leaves none.
    block = os.urandom(_BLOCK_BYTES)
    with tempfile.TemporaryFile(dir=folder) as file:
        start, seconds = perf_counter(), 0.0
        while file.tell() < DISK_TEST_BYTES and seconds < DISK_TEST_S:
            file.write(block)
            file.flush()
            os.fsync(file.fileno())
            seconds = perf_counter() - start
        return file.tell() / seconds


def _network_card(host: str) -> dict[str, Any]:
    """Of the interface that has the worker's address."""
    with suppress(OSError):
        ip = socket.getaddrinfo(host, None)[0][4][0]
        for name, stats in psutil.net_if_stats().items():
            if any(entry.address == ip for entry in psutil.net_if_addrs().get(name, ())):
                driver = Path("/sys/class/net", name, "device/driver")
                return {
                    "nic": driver.resolve().name if driver.exists() else name,
                    "nic_bytes_per_s": stats.speed * 1e6 / 8 or None,
                    "nic_mtu": stats.mtu,
                }
    return {}


def _system() -> str:
    kernel = f"{platform.system()} {platform.release()}"
    with suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {kernel}"
    return kernel


def _rdma_devices() -> list[str]:
    """Not Ethernet adapters that could do RoCE: nearly all can, and few networks are set up to."""
    found = set()
    for port in Path("/sys/class/infiniband").glob("*/ports/*"):
        with suppress(OSError):
            state, layer = ((port / name).read_text() for name in ("state", "link_layer"))
            if "ACTIVE" in state and "InfiniBand" in layer:
                found.add(port.parents[1].name)
    return sorted(found)


def _cpu_model() -> str | None:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return platform.processor() or None
