"""One dask-jobqueue job: the workers that it starts, and what it asks the batch system for."""

import shlex
import warnings
from dataclasses import dataclass
from math import ceil
from pkgutil import resolve_name
from typing import Any

import dask
from dask.utils import format_bytes

from joinbench.advisor.jobqueue.config import Settings
from joinbench.advisor.model import Scaling
from joinbench.advisor.quantities import dask_bytes
from joinbench.advisor.rendering import CLASSES
from joinbench.advisor.resources.dialects import DIALECTS
from joinbench.advisor.resources.nodes import Site
from joinbench.advisor.resources.request import Request, read_request
from joinbench.advisor.worker_options import Workers, gpu_workers_of, parse_options, workers_of
from joinbench.clusters.batch.keys import CPU_WORKER
from joinbench.internals.distributed import usual_layout

# A job makes its log folder as soon as it is described, so it is given one that exists.
_ROOT = "/./././."


@dataclass(frozen=True)
class JobqueueJob:
    settings: Settings
    script: str
    request: Request | None
    """None for a system whose directives are not read."""
    flags: dict[str, str]
    """From `worker-extra-args`. They come last on the worker's line, and so win."""
    cores: int
    memory_bytes: int
    processes: int
    """These three are what dask-jobqueue believes a job to hold."""

    @property
    def is_gpu(self) -> bool:
        return "cuda" in self.settings["worker-command"]

    @property
    def workers(self) -> Workers:
        """What the worker's line starts: dask-jobqueue's own flags, and then the user's."""
        request, processes = self.request, self.processes
        computed = {
            "--nthreads": str(self.cores // processes),
            "--memory-limit": str(as_rounded(self.memory_bytes / processes)),
        }
        memory_bytes = request.memory_bytes if request else None
        if self.is_gpu:
            gpus = request.held_gpus if request else None
            return gpu_workers_of(computed | self.flags, gpus, memory_bytes)
        if self.settings["worker-command"] == CPU_WORKER:
            computed["--nworkers"] = str(processes)
        return workers_of(
            computed | self.flags, request.held_cores if request else None, memory_bytes
        )

    def key_of(self, line: int) -> str | None:
        """The key whose text is on this line of the script, unless dask-jobqueue wrote it."""
        text = self.script.split("\n")[line - 1].strip()
        for key, prefix in (
            ("job-extra-directives", f"{DIALECTS[self.settings.system].prefix} "),
            ("job-script-prologue", ""),
        ):
            lines = "\n".join(prefix + item for item in self.settings.listed(key)).split("\n")
            if text in map(str.strip, lines):
                return self.settings.holding(key)
        return None


def describe(settings: Settings, site: Site) -> JobqueueJob:
    script, request, cores = job_script(settings), None, settings["cores"]
    if settings.system in DIALECTS:
        lsf_unit = str(settings["lsf-units"] or site.lsf_unit or "k")[0].lower()
        request = read_request(settings.system, script, site, lsf_unit)
    # dask-jobqueue joins the arguments without quoting them, and the shell splits them again.
    flags, _ = parse_options(shlex.split(" ".join(settings.listed("worker-extra-args"))))
    processes = settings["processes"] or usual_layout(cores)[0]
    memory_bytes = dask_bytes(settings["memory"]) or 0
    return JobqueueJob(settings, script, request, flags, cores, memory_bytes, processes)


def job_script(settings: Settings, **changes: Any) -> str:
    """A `JobqueueJob` that is never started opens no socket, unlike a cluster."""
    values = {key: entry.value for key, entry in settings.entries.items()}
    values |= {key.replace("_", "-"): value for key, value in changes.items()}
    logs = values["log-directory"]
    values["log-directory"] = None if logs is None else _ROOT
    # dask-jobqueue takes this only as a keyword.
    has_no_nanny = settings["nanny"] is False and settings.entries["nanny"].source == "keyword"
    job_class = resolve_name(f"dask_jobqueue:{CLASSES[settings.section]}").job_cls
    with warnings.catch_warnings(), dask.config.set({"jobqueue": {settings.section: values}}):
        warnings.simplefilter("ignore")
        job = job_class("tcp://SCHEDULER:8786", name="NAME", nanny=not has_no_nanny)
    return str(job.job_script()).replace(_ROOT, str(logs))


def as_rounded(memory_bytes: float) -> int | None:
    """dask-jobqueue writes a worker's limit with two decimals."""
    return dask_bytes(format_bytes(memory_bytes))  # type: ignore[arg-type]


def scalings(processes: int, workers_per_job: int | None, asked: int | None) -> list[Scaling]:
    """The two calls that people confuse, for the same number."""
    number = asked or 10
    jobs = ceil(number / processes)
    return [
        Scaling(f"scale({number})", jobs, workers_per_job and jobs * workers_per_job),
        Scaling(f"scale(jobs={number})", number, workers_per_job and number * workers_per_job),
    ]
