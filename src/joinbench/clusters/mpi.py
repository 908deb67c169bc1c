"""Workers that dask-mpi starts on the nodes of an allocation, beside a scheduler on this one."""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from joinbench.clusters import cuda, worker_logs
from joinbench.clusters.allocation import current_allocation
from joinbench.clusters.base import Leftover
from joinbench.clusters.comms import LOOPBACK_PORT, tls_variables
from joinbench.clusters.environment import worker_environment, worker_flags
from joinbench.clusters.faults import missing_interface, too_much_memory
from joinbench.clusters.hpc import Hpc
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError
from joinbench.common.extras import missing_extra
from joinbench.internals.distributed import machine_bytes

_MODULE = "dask_mpi.cli"
_PATIENCE_S = 3.0


class Mpi(Hpc):
    _launcher: subprocess.Popen[bytes] | None = None

    def configure(self) -> None:
        spec = self.spec
        self.device, self.section_security = cuda.device_here(spec), spec.mpi.security
        self._allocation = current_allocation()
        self._nodes = self._allocation.nodes if self._allocation else 1
        # dask-cuda starts a worker for each GPU that it sees. Nodes are taken to be alike.
        self._workers_per_rank = (cuda.visible_gpus() if self.device == "gpu" else 0) or 1
        self.workers = spec.workers or self._default_workers()
        self._ranks = self.workers // self._workers_per_rank

    def _default_workers(self) -> int:
        if self.device == "gpu":
            return self._nodes * self._workers_per_rank
        if not self._allocation:
            return 2
        per_node = max(self._allocation.cores // self.spec.threads_per_worker, 1)
        return min(self._allocation.slots, self._nodes * per_node)

    def faults(self) -> list[str]:
        faults = super().faults()
        if self.workers % self._workers_per_rank:
            faults.append(
                f"cluster.workers: each rank starts a worker on each of its node's "
                f"{self._workers_per_rank} GPUs. Give a multiple of that, or leave it unset."
            )
        elif self.device == "gpu" and self._allocation and self._ranks > self._nodes:
            faults.append(
                f"cluster.workers: {self.workers} workers need a GPU each, and the allocation has "
                f"{self._nodes * self._workers_per_rank}. Lower it, or leave it unset."
            )
        return faults

    def machine_faults(self) -> list[str]:
        faults = super().machine_faults()
        faults += missing_extra("cluster.provider: mpi", "hpc", "dask_mpi", "mpi4py")
        faults += missing_interface(self.spec.interface) + too_much_memory(self.spec)
        if self.device == "gpu":
            faults += cuda.faults(self.spec.model_copy(update={"workers": None}))
        if not shutil.which(launcher := shlex.split(self.spec.mpi.launcher)[0]):
            faults.append(
                f"cluster.mpi.launcher: there is no {launcher} on PATH. Load your site's MPI "
                "module, or name another launcher, such as srun."
            )
        if any(os.environ.get(name, "1") != "1" for name in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")):
            faults.append(
                "cluster.provider: mpi starts the ranks itself, and this is one of several. "
                "Run joinbench once, without mpirun or srun before it."
            )
        return faults

    def notes(self) -> list[str]:
        notes = super().notes()
        if self._allocation:
            notes.insert(0, f"The workers were sized from {self._allocation}.")
        return notes

    def render(self) -> str:
        return shlex.join(self._command()) + "\n"

    def _command(self) -> list[str]:
        spec = self.spec
        node_bytes = self._allocation.memory_bytes if self._allocation else machine_bytes()
        memory_bytes = spec.memory_limit or node_bytes // math.ceil(self.workers / self._nodes)
        options: dict[str, Any] = {
            "dashboard": False,
            "dashboard_address": LOOPBACK_PORT,
            "death_timeout": 60,
        }
        if self.device == "gpu":
            options |= cuda.cluster_options(spec.model_copy(update={"workers": None}))
            del options["CUDA_VISIBLE_DEVICES"]
        env = worker_environment(spec, self.device)
        if self.tls_files:
            # dask-mpi has no flags for these.
            env |= tls_variables(*self.tls_files, roles=["worker"])
        return [
            *shlex.split(spec.mpi.launcher),
            *("-n", str(self._ranks)),
            # Launchers differ in which variables they pass on, and in how they are told to.
            *("env", *(f"{name}={value}" for name, value in env.items())),
            *(sys.executable, "-P", "-m", _MODULE, "--no-scheduler"),
            *("--scheduler-file", str(self.scheduler_file)),
            *("--protocol", self.protocol),
            *worker_flags(spec, memory_bytes),
            *(("--worker-class", "dask_cuda.CUDAWorker") if self.device == "gpu" else ()),
            *("--worker-options", json.dumps(options)),
        ]

    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        options = self.scheduler_options(deadline, self.spec.interface)
        options["scheduler_file"] = str(self.scheduler_file)
        _, address = self.start_scheduler(logs, options).address(deadline).split()
        self._log = logs / "mpi.log"
        with self._log.open("ab") as log:
            self._launcher = subprocess.Popen(
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.on_stop(self._end_ranks)
        return address

    def check(self) -> None:
        if self._launcher and self._launcher.poll() is not None:
            raise JoinbenchError("\n".join(self.diagnose()))

    def diagnose(self) -> list[str]:
        if not self._launcher:
            return []
        if idle := self.idle_end():
            return idle
        lines, code = worker_logs.tail([self._log]), self._launcher.poll()
        if cause := worker_logs.known_cause(lines):
            return [f"A rank {cause} The log is {self._log}"]
        if code is None:
            return []
        if any("not enough slots" in line for line in lines):
            return [
                f"MPI has not enough slots for {self._ranks} ranks. "
                "Lower cluster.workers, or ask for more tasks in the allocation."
            ]
        launcher = shlex.split(self.spec.mpi.launcher)[0]
        return [
            f"{launcher} exited with {code}: {worker_logs.last_words(lines) or 'it said nothing'}. "
            f"The log is {self._log}"
        ]

    def _end_ranks(self, deadline: Deadline) -> None:
        assert self._launcher
        # The scheduler tells its workers to end.
        self.stop_child(deadline)
        try:
            self._launcher.wait(min(deadline.remaining_s, _PATIENCE_S))
        except subprocess.TimeoutExpired:
            _end(psutil.Process(self._launcher.pid))
            self._launcher.wait()
        self._launcher = None

    def leftovers(self) -> list[Leftover]:
        """Those on this node. A launcher that is ended takes its other ranks with it."""
        label = {_MODULE, str(self.scheduler_file)}
        ours = [
            process
            for process in psutil.process_iter(["cmdline"])
            if label <= set(process.info["cmdline"] or ())
        ]
        processes = [Leftover(f"MPI process {each.pid}", partial(_end, each)) for each in ours]
        return processes + super().leftovers()


def _end(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        process.terminate()
        for survivor in psutil.wait_procs(family, _PATIENCE_S)[1]:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()
