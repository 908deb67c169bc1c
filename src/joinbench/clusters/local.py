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
from ipaddress import ip_address
from pathlib import Path
from socket import AF_INET
from typing import Any

import dask
import psutil

from joinbench.analysis.capacity import Capacity
from joinbench.clusters import cuda
from joinbench.clusters.allocation import current_allocation
from joinbench.clusters.comms import LOOPBACK_PORT
from joinbench.clusters.environment import KEEP_HEAP, worker_environment
from joinbench.clusters.faults import missing_interface, missing_ucx, too_much_memory
from joinbench.clusters.managed import ManagedProvider
from joinbench.clusters.packages import python_with
from joinbench.common import signals
from joinbench.common.deadline import Deadline
from joinbench.common.peers import can_tell_peers
from joinbench.internals.distributed import machine_bytes


class LocalProvider(ManagedProvider):
    on_this_machine = True

    def configure(self) -> None:
        spec = self.spec
        self.device = cuda.device_here(spec)
        self._allocation = allocation = current_allocation()
        self._memory_bytes = allocation.memory_bytes if allocation else machine_bytes()
        gpus = cuda.visible_gpus() if self.device == "gpu" else 0
        by_cores = max(allocation.cores // spec.threads_per_worker, 1) if allocation else 2
        self.workers = spec.workers or gpus or by_cores
        # UCX listens on every interface, whatever it is told.
        is_on_loopback = spec.protocol == "tcp" and _is_loopback(spec.interface)
        self._is_owners_only = is_on_loopback and can_tell_peers()

    @property
    def uses_tls(self) -> bool:
        wanted = not self._is_owners_only if self.spec.security is None else self.spec.security
        return wanted and self.spec.protocol == "tcp"

    @property
    def protection(self) -> str:
        return "loopback" if self._is_owners_only and not self.uses_tls else super().protection

    def notes(self) -> list[str]:
        notes = super().notes()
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
        faults += super().faults() + missing_ucx(spec) + missing_interface(spec.interface)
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
        return too_much_memory(self.spec)

    def capacity(self) -> Capacity | None:
        if self.device == "gpu":
            return None
        all_bytes = self._memory_bytes
        memory_bytes = min(self.workers * (self.spec.memory_limit or all_bytes), all_bytes)
        return Capacity(memory_bytes, shutil.disk_usage(scratch_root()).free)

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
            "protocol": self.protocol,
            **({"security": True} if self.uses_tls else {}),
            **({"interface": spec.interface} if spec.interface else {"host": "127.0.0.1"}),
            "dashboard_address": LOOPBACK_PORT,
            "worker_dashboard_address": LOOPBACK_PORT,
            **(cuda.cluster_options(spec) if self.device == "gpu" else {}),
        }

    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        if not self.child:
            packages = self.spec.packages
            self._boot(logs, imports, python_with(packages, deadline) if packages else None)
        assert self.child
        return self.child.address(deadline)

    def start_early(self, logs: Path, imports: list[str]) -> None:
        if not self.spec.packages:
            self._boot(logs, imports, None)

    def _boot(self, logs: Path, imports: list[str], python: Path | None) -> None:
        with signals.held():
            scratch = tempfile.mkdtemp(prefix="joinbench-", dir=scratch_root())
            # The child removes it if this process is killed, and this process if the child is.
            self.on_stop(lambda _: shutil.rmtree(scratch, ignore_errors=True))
        settings: dict[str, object] = {
            "class": self.cluster_class(),
            "options": self.options(),
            "scratch": scratch,
            "screens_peers": can_tell_peers(),
            "imports": imports,
        }
        # An earlier cluster in this process may have left its nanny's settings behind.
        env = {name: value for name, value in os.environ.items() if name not in KEEP_HEAP}
        env |= worker_environment(self.spec, self.device)
        if python and any(python.parents[1].glob("lib/*/site-packages/numba")):
            # Each Numba would discard the other's kernels from beside their source.
            env["NUMBA_CACHE_DIR"] = str(python.parents[1] / "kernels")
        self.asked_at = time.monotonic()
        module = "joinbench.clusters.local_process"
        self.start_child("The cluster", module, settings, env, logs / "cluster.log", python)


def _is_loopback(interface: str | None) -> bool:
    """Dask listens on an interface's first IPv4 address."""
    if not interface:
        return True
    known = psutil.net_if_addrs().get(interface, ())
    address = next((each.address for each in known if each.family == AF_INET), None)
    return address is not None and ip_address(address).is_loopback


def scratch_root() -> str:
    """Where workers spill."""
    path = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    path.mkdir(parents=True, exist_ok=True)
    return str(path)
