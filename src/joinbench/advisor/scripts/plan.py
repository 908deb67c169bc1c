"""The plan of a batch script, in the terms of the equivalent dask-jobqueue settings."""

import codecs
from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

from joinbench.advisor.jobqueue.config import over_defaults
from joinbench.advisor.jobqueue.job import as_rounded, job_script, scalings
from joinbench.advisor.model import Finding, Plan, error, note, warning
from joinbench.advisor.rendering import as_python, as_yaml
from joinbench.advisor.resources.checks import check_fit, check_walltime
from joinbench.advisor.resources.dialects import DIALECTS
from joinbench.advisor.resources.directives import system_of
from joinbench.advisor.resources.nodes import Node, survey
from joinbench.advisor.resources.request import Request, read_request
from joinbench.advisor.scripts.commands import Command, read_commands
from joinbench.advisor.scripts.launchers import times
from joinbench.advisor.scripts.workers import workers_started
from joinbench.advisor.worker_options import MEMORY_SLACK, Workers, check_worker_memory
from joinbench.clusters.batch.keys import GPU_WORKER
from joinbench.common.files import text_of
from joinbench.common.sizes import exact_size
from joinbench.internals.distributed import usual_layout

_MEANINGS = ("nodes", "cores", "memory", "gpus", "queue", "walltime")
_CARRIED = ("qos", "constraint", "reservation", "exclusive")
_ASSUMED_LSF_UNIT = "m"
_PREFIXES = ", ".join(dialect.prefix for dialect in DIALECTS.values())
_NO_DIRECTIVES = f"There is no directive ({_PREFIXES}), so Slurm's defaults are assumed."
_MEANING_OF_KEY = {"processes": "tasks", "project": "account"}


def plan_script(content: bytes, folder: Path, workers: int | None, node: Node) -> Plan:
    text = text_of(content, "replace")
    named = system_of(text)
    system, site = named or "slurm", survey(node, named or "")
    request = read_request(system, text, site, site.lsf_unit or _ASSUMED_LSF_UNIT)
    _fill_from_node(request)
    names = {
        name: request.given[name].flag if name in request.given else name for name in _MEANINGS
    }
    plan = Plan("script", system)
    plan.findings = [
        *(_saving(content, system) if named else [note("script", _NO_DIRECTIVES)]),
        *(finding for _, finding in request.faults),
        *check_walltime(request, names["walltime"]),
        *check_fit(request, names),
    ]
    _forget_unknown(request)
    commands = read_commands(text, request, folder)
    started, findings = workers_started(commands, request, text)
    _fill_in(plan, request, started, commands)
    plan.findings += [*findings, *_left_open(request, started)]
    plan.findings += _overbooked(plan, request, started, names["memory"])
    is_gpu = any(command.kind == "gpu-worker" for command in commands)
    if is_gpu and not request.gpus:
        plan.gpus_per_job = None
    if not (processes := plan.workers_per_job):
        plan.jobs, plan.workers = (None, None) if workers else (plan.jobs, plan.workers)
        return plan
    plan.scaling = scalings(processes, processes, workers)
    if workers:
        plan.jobs, plan.workers = plan.scaling[0].jobs, plan.scaling[0].workers
        plan.array_jobs = None
    cores = request.held_cores or request.cores or processes * (plan.threads_per_worker or 1)
    values = _equivalent(request, max(cores, processes), processes, is_gpu)
    settings = over_defaults(system, values, "script")
    for key in values:
        option = request.given.get(_MEANING_OF_KEY.get(key, key))
        where = f"line {option.line}" if option else None
        plan.settings.append(replace(settings.entries[key], where=where))
    plan.python, plan.yaml = as_python(system, values, plan.jobs or 1), as_yaml(system, values)
    plan.job_script = job_script(settings) if request.memory_bytes else None
    return plan


def _fill_in(
    plan: Plan, request: Request, started: Workers | None, commands: list[Command]
) -> None:
    """The figures. Without a command that starts workers, they are dask-jobqueue's equivalent."""
    nodes, copies = request.known_nodes, None if "array" in request.unknown else request.array_jobs
    plan.cores_per_job, plan.memory_per_job_bytes = request.cores, request.memory_bytes or None
    plan.gpus_per_job, plan.walltime_s = request.gpus, request.walltime_s
    if started:
        workers = tasks = started.count
        plan.threads_per_worker, plan.memory_per_worker_bytes = started.threads, started.limit_bytes
        if workers and not any(command.kind.endswith("worker") for command in commands):
            # Ranks that are the scheduler or the client keep their share of the node.
            tasks = max(workers, *(command.placement.copies or 1 for command in commands))
        plan.workers_per_job = ceil(tasks / nodes) if tasks and nodes else None
        plan.cores_per_job = request.cores if nodes else None
    elif request.unknown & {"nodes", "tasks", "cores"}:
        workers = None
    else:
        nodes, cores = request.nodes, request.cores or 1
        processes = ceil((request.tasks or 0) / nodes) or usual_layout(cores)[0]
        workers, plan.workers_per_job = request.tasks or processes * nodes, processes
        plan.threads_per_worker = max(cores // processes, 1)
        if request.memory_bytes:
            plan.memory_per_worker_bytes = as_rounded(request.memory_bytes / processes)
    plan.jobs = times(nodes, copies)
    plan.workers = times(workers, copies)
    plan.array_jobs = copies if "array" in request.given else None


def _forget_unknown(request: Request) -> None:
    """A node's cores, and memory by the core, follow from how the tasks are shared out."""
    if request.unknown & {"tasks", "cores"} or (request.tasks and not request.known_tasks):
        request.cores = None
    cores_are_open = request.unknown - {"array"}
    if "memory" in request.unknown or (cores_are_open and request.is_memory_per_core):
        request.memory_bytes = None


def _fill_from_node(request: Request) -> None:
    """`--mem=0`, `--exclusive` and tasks with no count of nodes depend on what a node has."""
    node = request.node
    if request.memory_bytes == 0:
        request.memory_bytes = node.memory_bytes or 0
    if "exclusive" in request.options and not request.cores:
        request.cores = node.cores
    if not (request.is_spread and request.tasks and request.cores and node.cores):
        return
    if 0 < (on_node := node.cores * request.tasks // request.cores) < request.tasks:
        request.nodes = ceil(request.tasks / on_node)
        request.given["nodes"] = request.given["tasks"]
        request.cores = request.cores * on_node // request.tasks
        if request.memory_bytes and request.is_memory_per_core:
            request.memory_bytes = request.memory_bytes * on_node // request.tasks


def _saving(content: bytes, system: str) -> Iterator[Finding]:
    severity = error if system == "slurm" else warning
    if b"\r" in content:
        why = "sbatch refuses it" if system == "slurm" else "its commands will be misread"
        yield severity(
            "line endings", f"The file has Windows line endings, so {why}. Run dos2unix on it."
        )
    if content.startswith(codecs.BOM_UTF8):
        message = "The file starts with a byte-order mark, which hides its #! line."
        yield severity("#!", f"{message} Save it as UTF-8 without one.")
    elif system == "slurm" and not content.startswith(b"#!"):
        yield error("#!", "sbatch refuses a script unless its first line is such as #!/bin/bash.")


def _left_open(request: Request, started: Workers | None) -> Iterator[Finding]:
    memory, name = request.given.get("memory"), request.dialect.title
    if not started:
        message = "No command starts workers itself, so the figures are those of the equivalent"
        yield note("script", f"{message} dask-jobqueue settings. Your program may start others.")
    elif request.held_cores and not request.cores and not request.is_whole_node:
        message = "The script asks for no cores, and is taken to get all of each node's."
        yield note("cores", f"{message} Many sites give one: say how many you mean.")
    if not memory or request.memory_bytes == 0:
        amount = "all of the node's memory" if memory else "no memory, and gets the site's default"
        yield note("memory", f"The script asks for {amount}. dask-jobqueue needs it as a number.")
    elif request.system == "lsf" and not request.site.lsf_unit and memory.value[-1:].isdigit():
        message = f"{memory} is read as MB for a node. Its unit and scope depend on lsf.conf"
        yield note(memory.flag, f"{message}: write the unit, such as 16GB.")
    if "walltime" not in request.given:
        yield note("walltime", "The script gives no walltime, so the queue's default applies.")
    if not request.known_nodes and not request.unknown:
        message = f"{name} may spread the {request.tasks} tasks over several nodes."
        figures = "The figures of a node are left out" if started else "The figures assume one"
        yield note("nodes", f"{message} {figures}: say how many you mean.")


def _overbooked(
    plan: Plan, request: Request, started: Workers | None, memory: str
) -> Iterator[Finding]:
    units = f"Check the unit: {request.dialect.title} takes a bare number as "
    units += "MB." if request.system in ("slurm", "lsf") else "bytes."
    yield from check_worker_memory(plan.memory_per_worker_bytes, memory, units)
    on_node = ceil((started.count or 0) / request.nodes) if started and request.known_nodes else 0
    limits_bytes = on_node * (plan.memory_per_worker_bytes or 0)
    if request.memory_bytes and limits_bytes > MEMORY_SLACK * request.memory_bytes:
        yield warning(
            "--memory-limit",
            f"The limit is each worker's, and {on_node} of them add up to more than "
            f"{request.given['memory']}: the job is killed before they spill. Lower it.",
        )
    threads = on_node * (plan.threads_per_worker or 1)
    if request.cores and threads > request.cores and "exclusive" not in request.options:
        message = f"A node runs {threads} worker threads, and asks for {request.cores} cores."
        yield warning("--nthreads", f"{message} Start fewer workers or threads, or ask for more.")


def _equivalent(request: Request, cores: int, processes: int, is_gpu: bool) -> dict[str, Any]:
    system, given, gpus = request.system, request.given, request.gpus
    memory = exact_size(request.memory_bytes) if request.memory_bytes else None
    values: dict[str, Any] = {"cores": cores, "memory": memory, "processes": processes}
    account = "account" if system in ("slurm", "pbs") else "project"
    for key, meaning in (("queue", "queue"), (account, "account"), ("walltime", "walltime")):
        if meaning in given:
            values[key] = given[meaning].value
    extra = [
        f"--{name}={option.value}".rstrip("=")
        for name, option in request.options.items()
        if name in _CARRIED
    ]
    if system == "slurm" and gpus:
        option = given["gpus"]
        extra.append(f"--gres={option.value if option.name == 'gres' else f'gpu:{gpus}'}")
    elif system == "pbs" and gpus:
        amount = f":mem={ceil(request.memory_bytes / 2**20)}mb" if request.memory_bytes else ""
        values["resource-spec"] = f"select=1:ncpus={cores}{amount}:ngpus={gpus}"
    elif system == "lsf":
        values["lsf-units"] = f"{request.site.lsf_unit or _ASSUMED_LSF_UNIT}b"
        extra += [f'-gpu "num={gpus}"'] if gpus else []
    elif system == "sge":
        extra += [f"-pe {given['cores'].value}"] if "cores" in given else []
        asked = [f"{given[m].name}={given[m].value}" for m in ("memory", "gpus") if m in given]
        values |= {"resource-spec": ",".join(asked)} if asked else {}
    values |= {"job-extra-directives": extra} if extra else {}
    return values | ({"worker-command": GPU_WORKER} if is_gpu else {})
