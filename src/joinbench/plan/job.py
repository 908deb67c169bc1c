"""One dask-jobqueue job: the workers that it starts, and what it asks the batch system for."""

import re
import shlex
from dataclasses import dataclass
from math import ceil

from dask.utils import format_bytes, parse_bytes
from dask_jobqueue.lsf import lsf_detect_units
from distributed.deploy.utils import nprocesses_nthreads

from joinbench.plan.directives import PREFIXES
from joinbench.plan.layers import Settings
from joinbench.plan.model import Scaling
from joinbench.plan.rendering import job_script
from joinbench.plan.request import Request, read_request
from joinbench.plan.worker_line import Workers, flags_of, gpu_workers_of, workers_of

CPU_WORKER = "distributed.cli.dask_worker"


@dataclass(frozen=True)
class Job:
    settings: Settings
    script: str
    request: Request | None
    """None for a system whose directives are not read."""
    flags: dict[str, str]
    """From `worker-extra-args`. They come last on the worker's line, and so win."""

    @property
    def cores(self) -> int:
        return int(self.settings["cores"])

    @property
    def memory_bytes(self) -> int:
        return int(parse_bytes(self.settings["memory"]))

    @property
    def processes(self) -> int:
        """The workers that dask-jobqueue believes a job to hold."""
        return int(self.settings["processes"] or nprocesses_nthreads(self.cores)[0])

    @property
    def is_gpu(self) -> bool:
        return "cuda" in self.settings["worker-command"]

    @property
    def workers(self) -> Workers:
        """What the worker's line starts: dask-jobqueue's own flags, and then the user's."""
        request, processes = self.request, self.processes
        own = {
            "--nthreads": str(self.cores // processes),
            "--memory-limit": str(as_rounded(self.memory_bytes / processes)),
        }
        memory_bytes = request.memory_bytes if request else None
        if self.is_gpu:
            gpus = request.held_gpus if request else None
            return gpu_workers_of(own | self.flags, gpus, memory_bytes)
        if self.settings["worker-command"] == CPU_WORKER:
            own["--nworkers"] = str(processes)
        return workers_of(own | self.flags, request.held_cores if request else None, memory_bytes)

    def key_of(self, line: int) -> str | None:
        """The key whose text is on this line of the script, unless dask-jobqueue wrote it."""
        text = self.script.split("\n")[line - 1].strip()
        for key, prefix in (
            ("job-extra-directives", f"{PREFIXES[self.settings.system]} "),
            ("job-script-prologue", ""),
        ):
            lines = "\n".join(prefix + item for item in self.settings.listed(key)).split("\n")
            if text in map(str.strip, lines):
                return self.settings.holding(key)
        return None


def describe(settings: Settings) -> Job:
    script, request = job_script(settings), None
    if settings.system in PREFIXES:
        unit = (settings["lsf-units"] or lsf_detect_units()) if settings.system == "lsf" else "k"
        request = read_request(settings.system, script, re.sub("[^mgtpez]", "k", unit[0].lower()))
    # dask-jobqueue joins the arguments without quoting them, and the shell splits them again.
    words = shlex.split(" ".join(settings.listed("worker-extra-args")))
    return Job(settings, script, request, flags_of(words))


def as_rounded(memory_bytes: float) -> int:
    """dask-jobqueue writes a worker's limit with two decimals."""
    return int(parse_bytes(format_bytes(memory_bytes)))  # type: ignore[arg-type]


def scalings(processes: int, workers_per_job: int | None, asked: int | None) -> list[Scaling]:
    """The two calls that people confuse, for the same number."""
    number = asked or 10
    jobs = ceil(number / processes)
    return [
        Scaling(f"scale({number})", jobs, workers_per_job and jobs * workers_per_job),
        Scaling(f"scale(jobs={number})", number, workers_per_job and number * workers_per_job),
    ]
