"""Findings about how a dask-jobqueue job's settings fit together."""

import re
import shutil
from collections.abc import Iterator

import psutil

from joinbench.advisor.jobqueue.config import Settings
from joinbench.advisor.jobqueue.job import JobqueueJob, job_script
from joinbench.advisor.model import Finding, error, note, size, warning
from joinbench.advisor.resources.checks import check_fit, check_walltime
from joinbench.advisor.resources.dialects import DIALECTS
from joinbench.advisor.resources.request import Request
from joinbench.advisor.worker_options import (
    MEMORY_SLACK,
    check_flags,
    check_lifetime,
    check_worker_memory,
)
from joinbench.clusters.batch import SYSTEMS
from joinbench.clusters.batch.keys import CPU_WORKER, GPU_WORKER, RENAMED
from joinbench.common.words import count

_REQUEST_KEYS = {
    "cores": ("job-cpu", "ncpus", "resource-spec", "cores"),
    "memory": ("job-mem", "mem", "resource-spec", "memory"),
    "nodes": ("resource-spec", "job-extra-directives"),
    "gpus": ("resource-spec", "job-extra-directives"),
    "queue": ("queue",),
    "account": ("account", "project"),
    "walltime": ("walltime",),
}
_HOW_TO_KEEP_ONE = (
    " A line that dask-jobqueue writes is changed by its own key, or dropped with "
    "job-directives-skip."
)
_SIZING_FLAGS = {"--nthreads": "cores", "--nworkers": "processes", "--memory-limit": "memory"}


def check_job(job: JobqueueJob) -> Iterator[Finding]:
    yield from _shape(job)
    yield from _worker(job)
    if re.search(r"^~|\$", logs := job.settings["log-directory"] or ""):
        yield warning(
            "log-directory",
            "Neither dask-jobqueue nor a directive expands ~ or $, so logs go to a new folder "
            f"that is literally named {logs}. Write the whole path.",
        )
    yield from _interface(job.settings)
    if not (request := job.request):
        yield note(job.settings.section, "plan does not read this system's directives.")
        return
    names = {meaning: _name(job, request, meaning) for meaning in _REQUEST_KEYS}
    for line, finding in request.faults:
        meanings = [meaning for meaning, option in request.given.items() if option.line == line]
        made = next((names[meaning] for meaning in meanings if meaning in names), finding.setting)
        advice = _HOW_TO_KEEP_ONE if finding.message.endswith("Keep one.") else ""
        yield Finding(finding.severity, job.key_of(line) or made, finding.message + advice)
    yield from check_walltime(request, names["walltime"], job.settings.written.get("walltime"))
    arguments = job.settings.holding("worker-extra-args")
    yield from check_lifetime(job.flags, arguments, request.walltime_s)
    yield from check_fit(request, names)
    yield from _belief(job, request, names)
    yield from _gpus(job, request)
    yield from _skips(job.settings)
    if request.system == "lsf" and not (job.settings["lsf-units"] or request.site.lsf_unit):
        yield from _lsf_units(job, request)


def _name(job: JobqueueJob, request: Request, meaning: str) -> str:
    """The key that the user must change, to change this part of the request."""
    option, keys = request.given.get(meaning), _REQUEST_KEYS[meaning]
    source_key = job.key_of(option.line) if option else None
    return source_key or next((key for key in keys if job.settings[key] is not None), keys[-1])


def _shape(job: JobqueueJob) -> Iterator[Finding]:
    cores, processes = job.cores, job.processes
    if processes > cores:
        yield warning(
            "processes",
            f"{processes} processes share {count(cores, 'core')}, so each is given --nthreads 0 "
            "and chooses for itself from the CPUs that it sees. cores is the total of a job: "
            f"raise it to {processes}, or lower processes.",
        )
    elif idle := cores % processes:
        yield warning(
            "processes",
            f"{cores} cores do not divide between {processes} processes: each gets "
            f"{count(cores // processes, 'thread')}, which leaves {idle} idle. Choose a divisor.",
        )
    source = job.settings.entries["processes"].source
    if processes > 1 and (source != "keyword" or not job.settings["processes"]):
        yield note(
            "processes",
            f"If you call adapt(), also pass processes={processes} as a keyword: only then does "
            "the cluster know which workers belong to which job.",
        )
    units = "memory is a whole job's, and without a unit it is bytes: write, say, 24GB."
    setting = "worker-extra-args" if "--memory-limit" in job.flags else "memory"
    yield from check_worker_memory(job.workers.limit_bytes, setting, units)


def _worker(job: JobqueueJob) -> Iterator[Finding]:
    key, command = job.settings.holding("worker-extra-args"), job.settings["worker-command"]
    if command == CPU_WORKER or job.is_gpu:
        yield from check_flags(job.flags, key, is_gpu=job.is_gpu)
    for flag, owner in _SIZING_FLAGS.items():
        if flag in job.flags:
            yield warning(
                key,
                f"{flag} {job.flags[flag]} overrides what dask-jobqueue works out, but neither "
                f"the job's request nor scale() knows that. Set {owner} instead.",
            )
    if unknown := [flag for flag in _SIZING_FLAGS if "$" in job.flags.get(flag, "")]:
        message = f"The value of {' and '.join(unknown)} is known only when a job runs"
        yield note(key, f"{message}, so the figures that depend on it are left out.")
    if "--no-nanny" in job.flags and (job.workers.count or 0) > 1 and not job.is_gpu:
        yield error(
            key, "Several workers to a job need a nanny. Drop --no-nanny, or set processes: 1."
        )
    if not re.match(r"[\w.]+(\s|$)", command) or command == "dask_cuda.cli.dask_cuda_worker":
        module = GPU_WORKER if job.is_gpu else CPU_WORKER
        message = f"The job runs python -m {command}, and there is no such module."
        yield error("worker-command", f"{message} Write {module}.")
    elif command != CPU_WORKER and not job.is_gpu and job.workers.count == 1 < job.processes:
        yield warning(
            "worker-command",
            f"Only {CPU_WORKER} is given --nworkers, so a job starts one worker with 1/"
            f"{job.processes} of its cores and memory. Set processes: 1.",
        )


def _interface(settings: Settings) -> Iterator[Finding]:
    options = settings["scheduler-options"]
    has_own = "host" in options or "interface" in options
    interface = options.get("interface") if has_own else settings["interface"]
    if not interface or str(interface) in (known := psutil.net_if_addrs()):
        return
    key = "scheduler-options" if has_own else "interface"
    remedy = "Give scheduler-options its own interface or host, one that compute nodes can reach."
    lack = f"The scheduler binds to the interface {interface}, and this machine has only "
    lack += ", ".join(known)
    # Settings are often checked on a laptop, whose interfaces say nothing about the login node's.
    if settings.system in SYSTEMS and shutil.which(SYSTEMS[settings.system].submit):
        yield error(key, f"{lack}. {remedy}")
    else:
        yield note(key, f"{lack}. It cannot start where {interface} is missing. {remedy}")


def _belief(job: JobqueueJob, request: Request, names: dict[str, str]) -> Iterator[Finding]:
    """Dask sizes its workers from cores and memory, whatever the job is really given."""
    if request.nodes > 1:
        yield warning(
            names["nodes"],
            f"Each job takes {request.nodes} nodes, but its workers start only on the first. "
            "Ask for one, and for more jobs with scale(jobs=N).",
        )
    if array := request.given.get("array"):
        yield warning(
            job.key_of(array.line) or "name",
            f"{array} runs each job many times, with workers of the same name, which the "
            "scheduler turns away. Drop it, and ask for more jobs with scale(jobs=N).",
        )
    if request.cores and request.cores < job.cores and not request.is_whole_node:
        yield warning(
            names["cores"],
            f"Dask believes in {job.cores} cores, but {request.given.get('cores', 'the job')} asks "
            f"for {request.cores}, so its threads will compete. "
            f"Make {names['cores']} and cores agree.",
        )
    elif request.cores and request.cores > job.cores:
        message = f"A job asks for {request.cores} cores, and Dask uses {job.cores}."
        yield note(names["cores"], f"{message} Raise cores to use them all.")
    elif not request.cores and job.cores > 1 and not request.is_whole_node:
        how = "-pe NAME" if request.system == "sge" else "the directive for"
        yield note(
            "cores",
            f"Dask believes in {job.cores} cores, but the job asks for none. Unless the queue "
            f"gives whole nodes, add {how} {job.cores} to job-extra-directives.",
        )
    asked_bytes, believed = request.memory_bytes, f"Dask believes in {size(job.memory_bytes)}"
    if asked_bytes and asked_bytes * MEMORY_SLACK < job.memory_bytes:
        yield warning(
            names["memory"],
            f"{believed}, but {request.given['memory']} comes to {size(asked_bytes)}: the job is "
            f"killed before its workers spill. Make {names['memory']} and memory agree.",
        )
    elif asked_bytes and asked_bytes > job.memory_bytes * MEMORY_SLACK + 2**30:
        message = f"{believed}, and the job asks for {size(asked_bytes)}."
        yield note(names["memory"], f"{message} Raise memory to use it all.")
    elif "memory" in request.given:
        return
    elif request.system == "sge" and not job.settings["resource-spec"]:
        yield warning(
            "resource-spec",
            f"{believed}, but on SGE memory is not passed on, so the job gets the site's default. "
            "Name your site's resource in resource-spec, such as m_mem_free=4G for each slot.",
        )
    else:
        message = f"{believed}, but the job asks for no memory, and gets the site's default."
        yield note("memory", f"{message} Check that it is no less.")


def _gpus(job: JobqueueJob, request: Request) -> Iterator[Finding]:
    gpus, processes = request.gpus, job.processes
    if gpus is None:
        return
    if job.is_gpu and not gpus:
        yield warning(
            "worker-command",
            f"These are GPU workers, but the job asks {request.dialect.title} for no GPU. Unless "
            "the queue gives whole nodes, ask for them in job-extra-directives.",
        )
    elif job.is_gpu and gpus != processes:
        share = "the whole job's" if processes == 1 else f"1/{processes} of the job's"
        yield warning(
            "processes",
            f"A job starts one worker to each of its {count(gpus, 'GPU')}, and each is given "
            f"{share} cores and memory: {size(gpus * job.memory_bytes / processes)} in all, of "
            f"{size(job.memory_bytes)}. scale() miscounts them too. Set processes: {gpus}.",
        )
    elif gpus and not job.is_gpu and max(gpus, processes) > 1:
        yield note(
            "worker-command",
            "Ordinary workers are not told which GPU is theirs, so all use the first. For one "
            f"to each, set worker-command: dask_cuda.cli and processes: {gpus}.",
        )


def _skips(settings: Settings) -> Iterator[Finding]:
    key, prefix = settings.holding("job-directives-skip"), f"{DIALECTS[settings.system].prefix} "
    if not settings[key] or isinstance(settings[key], str):
        return
    script = job_script(settings, **{key: [] for pair in RENAMED.items() for key in pair})
    lines = [line for line in script.split("\n") if line.startswith(prefix)]
    for skip in settings.listed("job-directives-skip"):
        lost = [line.removeprefix(prefix) for line in lines if skip in line]
        unmeant = [line for line in lost if skip.strip() not in line.split()[0]]
        is_flag = re.fullmatch(r"-\w", skip.strip())
        if is_flag:
            unmeant = [line for line in lost if line.split()[0] != skip.strip()]
        if not lost:
            message = f"{skip!r} matches no line that dask-jobqueue writes, and only those"
            yield note(key, f"{message} can be skipped.")
        elif unmeant and not skip.startswith("#") and (is_flag or lost[1:]):
            meant = [line for line in lost if line not in unmeant] or lost
            yield warning(
                key,
                f"{key} matches any part of a line, so {skip!r} drops "
                f"{' and '.join(f'`{line}`' for line in lost)}. "
                f"Give more of the line, such as {prefix + meant[0]!r}.",
            )


def _lsf_units(job: JobqueueJob, request: Request) -> Iterator[Finding]:
    limit = request.options.get("-M")
    if not limit or job.key_of(limit.line):
        return
    in_mb = re.findall(r"-M \d+", job_script(job.settings, lsf_units="mb"))[0]
    yield warning(
        "lsf-units",
        f"lsf-units is not set and no lsf.conf here gives it, so kB is assumed: -M {limit.value}. "
        f"With lsf-units: mb it is {in_mb}. Set it to your site's LSF_UNIT_FOR_LIMITS.",
    )
