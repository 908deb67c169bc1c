"""Workers that dask-mpi starts on the nodes of an allocation, beside a scheduler on this one."""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import psutil
from distributed.system import MEMORY_LIMIT

from joinbench.clusters import cuda, worker_logs
from joinbench.clusters.allocation import Allocation, current_allocation
from joinbench.clusters.base import Leftover
from joinbench.clusters.hpc import Hpc, interface_faults, tls_variables
from joinbench.clusters.local import memory_faults
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError
from joinbench.common.extras import missing_extra

_MODULE = "dask_mpi.cli"
_PATIENCE_S = 3.0


class Mpi(Hpc):
    _launcher: subprocess.Popen[bytes] | None = None

    @cached_property
    def _allocation(self) -> Allocation | None:
        return current_allocation()

    @property
    def section_security(self) -> bool | None:
        return self.spec.mpi.security

    @cached_property
    def device(self) -> str:
        return cuda.device_here(self.spec)

    @cached_property
    def _workers_per_rank(self) -> int:
        """dask-cuda starts a worker for each GPU that it sees. Nodes are taken to be alike."""
        return (cuda.visible_gpus() if self.device == "gpu" else 0) or 1

    @property
    def _nodes(self) -> int:
        return self._allocation.nodes if self._allocation else 1

    @cached_property
    def workers(self) -> int:
        if self.spec.workers:
            return self.spec.workers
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
        faults += interface_faults("cluster.interface", self.spec.interface)
        faults += memory_faults(self.spec)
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

    @property
    def _ranks(self) -> int:
        return self.workers // self._workers_per_rank

    def _command(self) -> list[str]:
        spec = self.spec
        node_bytes = self._allocation.memory_bytes if self._allocation else MEMORY_LIMIT
        memory_bytes = spec.memory_limit or node_bytes // math.ceil(self.workers / self._nodes)
        options: dict[str, Any] = {
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
            "death_timeout": 60,
        }
        if self.device == "gpu":
            options |= cuda.cluster_options(spec.model_copy(update={"workers": None}))
            del options["CUDA_VISIBLE_DEVICES"]
        return [
            *shlex.split(spec.mpi.launcher),
            *("-n", str(self._ranks)),
            # Launchers differ in which variables they pass on, and in how they are told to.
            *("env", *(f"{name}={value}" for name, value in self.worker_environment().items())),
            *(sys.executable, "-P", "-m", _MODULE, "--no-scheduler"),
            *("--scheduler-file", str(self.scheduler_file)),
            *("--protocol", self.protocol),
            *(("--interface", spec.interface) if spec.interface else ()),
            *("--nthreads", str(spec.threads_per_worker)),
            *("--memory-limit", str(memory_bytes)),
            *(("--worker-class", "dask_cuda.CUDAWorker") if self.device == "gpu" else ()),
            *("--worker-options", json.dumps(options)),
        ]

    def worker_environment(self) -> dict[str, str]:
        env = super().worker_environment()
        if self.uses_tls:
            # dask-mpi has no flags for these.
            env |= tls_variables("WORKER", *self.tls_files)
        return env

    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        options = self.scheduler_options(deadline, self.spec.interface)
        options["scheduler_file"] = str(self.scheduler_file)
        _, address = self.start_scheduler(deadline, logs, options)
        self._log = logs / "mpi.log"
        with self._log.open("ab") as log:
            self._launcher = subprocess.Popen(
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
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

    def stop(self, deadline: Deadline) -> None:
        self.stop_child(deadline)
        launcher, self._launcher = self._launcher, None
        if launcher:
            try:
                launcher.wait(min(deadline.remaining_s, _PATIENCE_S))
            except subprocess.TimeoutExpired:
                _end(psutil.Process(launcher.pid))
                launcher.wait()
        self.remove_folder()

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
