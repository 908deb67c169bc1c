"""A cluster on this machine: `LocalCluster`, or on GPUs the class that `cuda` chooses.

It lives in a child process (`local_process`). There the scheduler does not share an interpreter
with Prefect, the nanny's MALLOC_* settings do not leak into the caller, and workers do not import
the caller's script again.
"""

import os
import platform
import shutil
import tempfile
import time
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from socket import AF_INET
from typing import Any

import dask
import psutil
from dask.utils import format_bytes
from distributed import Security
from distributed.system import MEMORY_LIMIT

from joinbench.analysis.capacity import Capacity
from joinbench.clusters import cuda
from joinbench.clusters.allocation import Allocation, current_allocation
from joinbench.clusters.base import TLS_NOTE, Provider, idle_settings
from joinbench.clusters.environment import KEEP_HEAP, worker_environment
from joinbench.common.child import GRACE_S, Child
from joinbench.common.deadline import Deadline
from joinbench.common.extras import missing_extra
from joinbench.spec import ClusterSpec

LOOPBACK = "127.0.0.1"


class Local(Provider):
    on_this_machine = True
    _child: Child | None = None

    @cached_property
    def device(self) -> str:
        return cuda.device_here(self.spec)

    @cached_property
    def workers(self) -> int:
        if asked := self.spec.workers or (cuda.visible_gpus() if self.device == "gpu" else 0):
            return asked
        if self._allocation:
            return max(self._allocation.cores // self.spec.threads_per_worker, 1)
        return 2

    @cached_property
    def _allocation(self) -> Allocation | None:
        return current_allocation()

    @property
    def _memory_bytes(self) -> int:
        return self._allocation.memory_bytes if self._allocation else MEMORY_LIMIT

    @property
    def _is_on_loopback(self) -> bool:
        """UCX listens on every interface, whatever it is told."""
        spec = self.spec
        return spec.protocol == "tcp" and (not spec.interface or _is_loopback(spec.interface))

    @property
    def _uses_tls(self) -> bool:
        wanted = not self._is_on_loopback if self.spec.security is None else self.spec.security
        return wanted and self.spec.protocol == "tcp"

    def notes(self) -> list[str]:
        notes = [TLS_NOTE] if self._uses_tls else []
        if not (allocation := self._allocation):
            return notes
        notes.append(f"The workers were sized from {allocation}.")
        if (threads := self.workers * self.spec.threads_per_worker) > allocation.cores:
            notes.append(f"Their {threads} threads are more than its cores, so they take turns.")
        if allocation.nodes > 1:
            notes.append(
                f"It has {allocation.nodes} nodes. Set cluster.provider to mpi to use all."
            )
        return notes

    def faults(self) -> list[str]:
        spec = self.spec
        faults = cuda.faults(spec) if self.device == "gpu" else []
        if faults and spec.device == "auto":
            faults.append("cluster.device: auto found a GPU. Set it to cpu to do without.")
        faults += idle_settings(spec, self.device)
        if spec.protocol == "ucx":
            extra = "ucx-cu12 or ucx-cu13"
            faults += missing_extra("cluster.protocol: ucx", extra, "ucxx", "distributed_ucxx")
        if spec.interface and spec.interface not in (known := psutil.net_if_addrs()):
            faults.append(
                f"cluster.interface: this machine has no {spec.interface}, only {', '.join(known)}."
            )
        if spec.allocator == "keep-heap" and platform.libc_ver()[0] != "glibc":
            faults.append("cluster.allocator: keep-heap needs glibc, which this system lacks.")
        if self.workers * 2**27 > self._memory_bytes:
            whose = "this allocation" if self._allocation else "this machine"
            faults.append(
                f"cluster.workers: at 128 MiB each, {whose} has memory for "
                f"{self._memory_bytes // 2**27} idle workers, not {self.workers}."
            )
        return faults

    def machine_faults(self) -> list[str]:
        return memory_faults(self.spec)

    def capacity(self) -> Capacity | None:
        if self.device == "gpu":
            return None
        all_bytes = self._memory_bytes
        memory_bytes = min(self.workers * (self.spec.memory_limit or all_bytes), all_bytes)
        return Capacity(memory_bytes, shutil.disk_usage(_scratch()).free)

    def render(self) -> str:
        keywords = "".join(f"    {name}={value!r},\n" for name, value in self.options().items())
        return f"{self.cluster_class().replace(':', '.')}(\n{keywords})\n"

    def cluster_class(self) -> str:
        return cuda.cluster_class() if self.device == "gpu" else "distributed:LocalCluster"

    def options(self) -> dict[str, Any]:
        spec = self.spec
        return {
            "n_workers": self.workers,
            "threads_per_worker": spec.threads_per_worker,
            # Dask's own default is a share by cores, which is all of the memory on small machines.
            "memory_limit": spec.memory_limit or self._memory_bytes // self.workers,
            **(
                {"protocol": "tls", "security": True}
                if self._uses_tls
                else {"protocol": spec.protocol}
            ),
            **({"interface": spec.interface} if spec.interface else {"host": LOOPBACK}),
            # With None, both would listen on every interface.
            "dashboard_address": f"{LOOPBACK}:0",
            "worker_dashboard_address": f"{LOOPBACK}:0",
            **(cuda.cluster_options(spec) if self.device == "gpu" else {}),
        }

    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        if not self._child:
            self.head_start(logs, imports)
        assert self._child
        return self._child.address(deadline)

    def head_start(self, logs: Path, imports: list[str]) -> None:
        self.protection, credentials = "loopback" if self._is_on_loopback else "none", None
        if self._uses_tls:
            self.protection, self.security = "tls", Security.temporary()
            credentials = self.security.get_tls_config_for_role("worker")
        settings = {
            "class": self.cluster_class(),
            "options": self.options(),
            "credentials": credentials,
            "scratch": _scratch(),
            "imports": imports,
        }
        # An earlier cluster in this process may have left its nanny's settings behind.
        env = {name: value for name, value in os.environ.items() if name not in KEEP_HEAP}
        env |= worker_environment(self.spec, self.device)
        self.asked_at = time.monotonic()
        self._child = Child(
            "The cluster", "joinbench.clusters.local_process", settings, env, logs / "cluster.log"
        )

    def stop(self, deadline: Deadline) -> None:
        if self._child:
            self._child.stop(min(deadline.remaining_s, GRACE_S))
        self._child = None


def memory_faults(spec: ClusterSpec) -> list[str]:
    """For workers on this machine, or on one like it."""
    if (spec.memory_limit or 0) <= MEMORY_LIMIT:
        return []
    return [
        "cluster.memory_limit: Dask ignores a worker's limit above this machine's "
        f"{format_bytes(MEMORY_LIMIT)}. Lower it, or leave it out."
    ]


def _is_loopback(interface: str) -> bool:
    """Dask listens on an interface's first IPv4 address."""
    known = psutil.net_if_addrs().get(interface, ())
    address = next((each.address for each in known if each.family == AF_INET), None)
    return address is not None and ip_address(address).is_loopback


def _scratch() -> str:
    """Where workers spill."""
    path = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    path.mkdir(parents=True, exist_ok=True)
    return str(path)
