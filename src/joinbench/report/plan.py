"""A plan on the terminal. Findings come last, where the eye is. Users' text is never markup."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from joinbench.advisor.model import Plan, Proposal, Setting, duration, size
from joinbench.common.words import count

_COLOURS = {"error": "bold red", "warning": "yellow", "note": "dim"}
_TITLES = {"spec": "joinbench spec", "jobqueue": "dask-jobqueue settings", "script": "batch script"}
_MOST_DRAWN = 4


def print_plan(console: Console, plan: Plan) -> None:
    if plan.kind != "proposal":
        console.print(
            Text(_TITLES[plan.kind] + (f", for {plan.system}" if plan.system else ""), "bold")
        )
        console.print(Group(*_picture(plan), *_settings(plan)))
        same = "The equivalent" if plan.kind == "script" else "The same"
        script = "What it would ask for" if plan.kind == "spec" else "dask-jobqueue's job script"
        _code(console, script, plan.job_script)
        _code(console, f"{same} in Python", plan.python)
        _code(console, f"{same} in YAML", plan.yaml)
    if plan.proposal:
        _proposal(console, plan.proposal)
    if plan.kind != "proposal":
        console.print(Group(*_findings(plan)))


def _picture(plan: Plan) -> Iterator[RenderableType]:
    each = _worker(plan.threads_per_worker, plan.memory_per_worker_bytes)
    holder = count(plan.jobs or 0, "node" if plan.kind == "script" else "job")
    if plan.jobs and plan.array_jobs:
        holder = f"{count(plan.array_jobs, 'job')} of {count(plan.jobs // plan.array_jobs, 'node')}"
    holder = f"{holder}: " if plan.jobs else ""
    if plan.workers is None:
        yield Text(f"{holder}workers not known ({each})")
        return
    totals = [count(plan.workers, "worker")]
    if plan.threads_per_worker:
        totals.append(count(plan.workers * plan.threads_per_worker, "thread"))
    if plan.memory_per_worker_bytes:
        totals.append(size(plan.workers * plan.memory_per_worker_bytes))
    if plan.jobs and plan.gpus_per_job:
        totals.append(count(plan.jobs * plan.gpus_per_job, "GPU"))
    yield Text(f"{holder}{', '.join(totals)}\n")
    inside = plan.workers_per_job or plan.workers
    role = "process" if plan.kind == "script" else "worker"
    numbers = range(1, inside + 1) if inside <= _MOST_DRAWN else (1, 2, None, inside)
    lines = [f"{role} {number}: {each}" if number else "..." for number in numbers]
    yield Panel.fit(Text("\n".join(lines)), title=Text(_holder(plan)), title_align="left")
    for scaling in plan.scaling:
        gives = f"{count(scaling.jobs, 'job')}, {count(scaling.workers or 0, 'worker')}"
        yield Text(f"{scaling.call} gives {gives}")


def _worker(threads: int | None, memory_bytes: int | None) -> str:
    memory = size(memory_bytes) if memory_bytes else "memory not known"
    return f"{count(threads, 'thread') if threads else 'threads not known'}, {memory}"


def _holder(plan: Plan) -> str:
    if not plan.jobs:
        return "this machine" if plan.system == "local" else str(plan.system)
    asks = [
        plan.cores_per_job and count(plan.cores_per_job, "core"),
        plan.memory_per_job_bytes and size(plan.memory_per_job_bytes),
        plan.gpus_per_job and count(plan.gpus_per_job, "GPU"),
        plan.walltime_s and duration(plan.walltime_s),
    ]
    name = "each node" if plan.kind == "script" else "each job, on one node"
    return f"{name}: {', '.join(ask for ask in asks if ask)}".removesuffix(": ")


def _settings(plan: Plan) -> Iterator[RenderableType]:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("setting", no_wrap=True)
    for heading in ("value", "from"):
        table.add_column(heading, overflow="fold")
    unset = [setting for setting in plan.settings if _is_unset(setting)]
    for setting in plan.settings:
        if setting not in unset:
            where = setting.where and PurePath(setting.where).name
            source = f"{setting.source}, {where}" if where else setting.source
            value = "not set" if setting.value is None else str(setting.value)
            name = f"{setting.name} (required)" if setting.required else setting.name
            table.add_row(*map(Text, (name, value, source)))
    yield Text()
    yield table
    if unset:
        yield Text(f"Optional and not set: {', '.join(setting.name for setting in unset)}", "dim")


def _is_unset(setting: Setting) -> bool:
    return setting.value in (None, [], {}) and not setting.required


def _code(console: Console, heading: str, code: str | None) -> None:
    """Never wrapped, so that it can be copied."""
    if code:
        console.print(Text(f"\n{heading}", "bold"))
        console.print(Text(code.rstrip()), soft_wrap=True)


def _proposal(console: Console, proposal: Proposal) -> None:
    each = _worker(proposal.threads_per_worker, proposal.memory_per_worker_bytes)
    console.print(Text(f"\nProposal: {proposal.launch}", "bold"))
    console.print(Text(proposal.reason))
    shape = f"{count(proposal.jobs, 'job')}, {count(proposal.workers, 'worker')} ({each})"
    console.print(Text(f"{shape}, about {count(proposal.partitions, 'partition')}."))
    _code(console, "A place to start", proposal.python)


def _findings(plan: Plan) -> Iterator[RenderableType]:
    counts = Counter(finding.severity for finding in plan.findings)
    summary = ", ".join(count(number, severity) for severity, number in counts.items())
    yield Text(f"\nFindings: {summary or 'none'}", "bold")
    for finding in plan.findings:
        yield Text.assemble((finding.severity, _COLOURS[finding.severity]), f": {finding.setting}")
        yield Padding(Text(finding.message), (0, 0, 0, 2), expand=False)
