"""The workers that a batch script's commands start, and findings about how it starts them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from joinbench.advisor.model import Finding, error, note, size, warning
from joinbench.advisor.resources.request import Request
from joinbench.advisor.scripts.commands import Command
from joinbench.advisor.scripts.demands import check_demand, check_side_by_side
from joinbench.advisor.scripts.launchers import LAUNCHERS, times
from joinbench.advisor.scripts.statements import UNKNOWN
from joinbench.advisor.worker_options import (
    Workers,
    check_flags,
    check_lifetime,
    check_spilling,
    gpu_workers_of,
    parse_options,
    workers_of,
)
from joinbench.common.words import count

_SHARES_RANKS = re.compile(r"\bdask_mpi\b|\bSLURMRunner\b")
_MAKES_CLUSTER = re.compile(r"\b(\w+Cluster|Client)\(")
_SUBMITS_JOBS = re.compile(r"\b(SLURM|PBS|LSF|SGE|Moab)Cluster\(")
_KNOWS_RANK = re.compile(r"mpi4py|SLURM_PROCID|OMPI_COMM_WORLD_RANK|PMI_RANK|torch\.distributed")
_ARRAY_INDEX = re.compile(r"ARRAY_TASK_ID|PBS_ARRAY_?I|LSB_JOBINDEX|SGE_TASK_ID")
_SPREADS = re.compile(rf"(?m)^[^#\n]*\b({'|'.join(map(re.escape, LAUNCHERS))}|dask.ssh)\b")
_WAYS = (
    "To spread one program over the nodes, call dask_mpi.initialize() first in it, or start "
    "it once and let dask-jobqueue submit the workers."
)


def workers_started(
    commands: list[Command], request: Request, script: str
) -> tuple[Workers | None, list[Finding]]:
    """Over all commands of one job. None if they start none, but leave that to a program."""
    findings: list[Finding] = []
    groups = [
        (each, workers) for each in commands if (workers := _started(each, request, findings))
    ]
    if commands and all(command.kind == "unread" for command in commands):
        groups = groups or [(commands[0], _unread(commands[0], findings))]
    total = _together(groups, findings) if groups else None
    excesses = [finding for command in commands for finding in check_demand(command, request)]
    # By srun's --overlap, or SLURM_OVERLAP, steps share their cores.
    waits = [] if "overlap" in script.lower() else list(check_side_by_side(commands, request))
    if total and (waits or any(finding.severity == "error" for finding in excesses)):
        total = replace(total, count=None)
    return total, [*excesses, *waits, *findings, *_whole_script(commands, request, script)]


def _started(command: Command, request: Request, findings: list[Finding]) -> Workers | None:
    """The workers of all its copies."""
    if command.kind == "unread":
        return _unread(command, findings) if command.launcher else None
    flags, source = parse_options(command.arguments)[0], command.source or ""
    is_gpu, copies = command.kind == "gpu-worker", command.placement.copies
    if command.kind == "dask-mpi":
        has_scheduler = not {"--no-scheduler", "--inclusive-workers"} & set(flags)
        copies = _ranks(command, int(has_scheduler), "dask-mpi", findings)
        is_gpu = "CUDAWorker" in flags.get("--worker-class", "")
        flags |= _overridden(flags.get("--worker-options", ""))
    elif command.kind != "python":
        findings += check_flags(flags, "dask worker", is_gpu=is_gpu)
    elif (shares := _SHARES_RANKS.search(source)) and shares[0] == "SLURMRunner":
        copies, flags = _ranks(command, 2, "SLURMRunner", findings), _overridden(source)
    elif shares and "initialize" in source:
        copies, flags = _ranks(command, 2, "initialize()", findings), _initialize_flags(source)
        is_gpu = "CUDAWorker" in source
    else:
        findings += _copies(command)
        return None
    findings += check_spilling(flags.get("--local-directory"), "--local-directory")
    findings += check_lifetime(flags, "--lifetime", request.walltime_s)
    each = _each(command, flags, is_gpu, request, findings)
    if not command.runs_once:
        copies = None
        findings.append(_left_out(command, "is in a loop, a condition or a function"))
    elif command.placement.copies is None:
        findings.append(_left_out(command, "is started a number of times known only when it runs"))
    return replace(each, count=times(copies, each.count))


def _each(
    command: Command, flags: dict[str, str], is_gpu: bool, request: Request, findings: list[Finding]
) -> Workers:
    """The workers of one copy."""
    place, memory_bytes = command.placement, request.memory_bytes or None
    if is_gpu:
        each = gpu_workers_of(flags, place.gpus, memory_bytes)
    else:
        each = workers_of(flags, place.cores, memory_bytes)
    extra = parse_options(command.arguments)[1] if command.kind.endswith("worker") else []
    if any("$" in word for word in extra):
        findings.append(_left_out(command, "has arguments that are known only when it runs"))
        return Workers()
    if extra and not is_gpu and "--preload" not in flags:
        message = f"On line {command.line}, workers exit at once on a word that follows no option."
        findings.append(error("dask worker", f"{message} Look for a space in a value."))
    if each.count == 0 and flags.get("--nworkers", "").startswith("-"):
        message = f"--nworkers {flags['--nworkers']} leaves none of {place.cores} cores a worker."
        findings.append(error("dask worker", f"{message} Give a number above 0."))
    if (each.count or 0) > 1 and "--no-nanny" in flags and command.kind == "worker":
        findings.append(error("dask worker", "Several workers need a nanny. Drop --no-nanny."))
    for figure, flag in ((each.count, "--nworkers"), (each.threads, "--nthreads")):
        if figure is None and "$" in flags.get(flag, ""):
            findings.append(_left_out(command, f"gives {flag} a value known only when it runs"))
        elif figure is None:
            seen = "GPUs" if is_gpu and flag == "--nworkers" else "cores"
            why = f"depends on the {seen} that it sees, which the script does not settle"
            findings.append(_left_out(command, why))
    limit = flags.get("--memory-limit", "auto")
    if limit == "auto" and ceil((place.copies or 2) / (place.nodes or request.nodes)) > 1:
        message = f"On line {command.line}, each process sets its limit as if it had the job's "
        message += "memory to itself, and it shares a node. Give it a memory limit."
        findings.append(note("--memory-limit", message))
        return replace(each, limit_bytes=None)
    if memory_bytes and (each.limit_bytes or 0) > memory_bytes:
        message = f"Dask lowers --memory-limit {limit} to the {size(memory_bytes)} that the job"
        findings.append(warning("--memory-limit", f"{message} has. It is each worker's: lower it."))
        return replace(each, limit_bytes=memory_bytes)
    if each.limit_bytes is None and limit != "auto":
        findings.append(_left_out(command, "gives no memory limit that plan can work out"))
    return each


def _initialize_flags(source: str) -> dict[str, str]:
    """The keywords of dask-mpi's `initialize`, as the flags that mean the same."""
    call = max(
        re.findall(r"(?s)\binitialize\(((?:[^()]|\([^()]*\))*)", source), key=len, default=""
    )
    flags = {"--nthreads": "1"}
    for name in ("nthreads", "memory_limit"):
        flag = f"--{name.replace('_', '-')}"
        if found := re.search(rf"\b{name}\s*=\s*([^,]*)", call):
            literal = re.fullmatch(r"""["']([\w. ]+)["']|([\d.e_]+)""", found[1].strip())
            flags[flag] = (literal[1] or literal[2]) if literal else UNKNOWN
        elif "**" in call:
            flags[flag] = UNKNOWN
    return flags


def _overridden(options: str) -> dict[str, str]:
    """Flags that a worker's keywords, which plan does not read, would replace."""
    names = re.findall("nthreads|memory_limit", options)
    return {f"--{name.replace('_', '-')}": UNKNOWN for name in names}


def _together(groups: list[tuple[Command, Workers]], findings: list[Finding]) -> Workers:
    counts = [workers.count for _, workers in groups]
    if waited := [command for command, _ in groups[:-1] if not command.in_background]:
        findings.append(_left_out(waited[0], "has no & and so ends before the next workers start"))
    total = None if waited or None in counts else sum(filter(None, counts))
    threads = {workers.threads for _, workers in groups}
    limits = {workers.limit_bytes for _, workers in groups}
    if len(threads) > 1 or len(limits) > 1:
        findings.append(_left_out(groups[-1][0], "starts workers that differ from those before it"))
    return Workers(
        total,
        threads.pop() if len(threads) == 1 else None,
        limits.pop() if len(limits) == 1 else None,
    )


def _unread(command: Command, findings: list[Finding]) -> Workers:
    findings.append(_left_out(command, "runs a program or shell code that plan does not read"))
    return Workers()


def _left_out(command: Command, why: str) -> Finding:
    message = f"Line {command.line} {why}, so the figures that depend on that are left out."
    return note(command.launcher or "script", message)


def _ranks(command: Command, taken: int, what: str, findings: list[Finding]) -> int | None:
    """Those that start workers. `taken` ranks do not: the scheduler's, and perhaps the client's."""
    setting, ranks = command.launcher or "dask-mpi", command.placement.copies
    if ranks is None:
        return None
    where, workers = f"Line {command.line} runs {what}", max(ranks - taken, 0)
    takers = "the scheduler takes" if taken == 1 else "the scheduler and the client take"
    if not workers:
        message = f"{where} on {count(ranks, 'rank')}: {takers} "
        message += f"{'the only rank' if ranks == 1 else 'both'}, and there is no worker."
        remedy = f"Start at least {taken + 1}, as in mpirun -np {taken + 4} for 4 workers."
        findings.append(error(setting, f"{message} {remedy}"))
    elif taken:
        message = f"{where} on {ranks} ranks: {takers} {taken}, which leaves"
        findings.append(note(setting, f"{message} {count(workers, 'worker')}."))
    return workers


def _copies(command: Command) -> Iterator[Finding]:
    source, copies = command.source or "", command.placement.copies
    if copies == 1 or not command.launcher:
        return
    if _KNOWS_RANK.search(source) and not _MAKES_CLUSTER.search(source):
        return
    how_often = f"{copies} times" if copies else "once to a rank"
    unread = " The program could not be read, to check." if command.source is None else ""
    yield warning(
        str(command.launcher),
        f"On line {command.line}, {command.launcher} runs {command.program} {how_often}: each copy "
        f"does all the work, with a cluster of its own. Drop {command.launcher} to run it once. "
        f"{_WAYS}{unread}",
    )


def _whole_script(commands: list[Command], request: Request, script: str) -> Iterator[Finding]:
    sources = "\n".join(command.source or "" for command in commands)
    has_python = {command.kind for command in commands} - {"unread"} == {"python"}
    array = request.given.get("array")
    if array and has_python and not _ARRAY_INDEX.search(script + sources):
        yield warning(
            array.flag,
            f"{array} runs the whole script once for each index, and nothing reads the index, so "
            "every copy does the same work. Drop the array, or give each its own input.",
        )
    # What plan cannot read may use the other nodes.
    is_alone = [c.placement.copies == 1 and c.kind != "unread" for c in commands]
    spreads = _SPREADS.search(script) or "SSHCluster" in sources or not all(is_alone)
    if (request.known_nodes or 1) > 1 and commands and not spreads:
        option = request.given.get("nodes") or request.given["tasks"]
        yield warning(
            option.flag,
            f"The job takes {request.nodes} nodes, but its commands run only on the first, and "
            f"the others stay idle. Ask for one. {_WAYS}",
        )
    if _SUBMITS_JOBS.search(sources):
        yield note(
            "python",
            "The program submits its workers as jobs of their own, so this job needs room only "
            "for the scheduler and the client, and a walltime longer than theirs.",
        )
    if not commands:
        yield note("script", "No command was found that starts Python or Dask.")
