"""One run on one screen, and the list of runs. Users' text is never read as Rich's markup."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from joinbench.analysis.summary import Run
from joinbench.report.tables import medians, network_gains, rate, result_rows, time_rows
from joinbench.workloads import workload_of
from joinbench.workloads.base import Inputs

_COLOURS = {"completed": "green", "running": "blue", "cancelled": "yellow", "WRONG": "bold red"}
_COLOURS |= {"failed": "red", "crashed": "red", "missed a limit": "red", "unverified": "yellow"}
_WORDS = {"engine", "checked", "plan", "id", "started", "name", "status", "median times"}
_WORDS |= {"operation", "work", "verdict"}
"""Columns that are not figures."""


def print_run(console: Console, run: Run) -> None:
    for part in _parts(run):
        console.print(part, soft_wrap=isinstance(part, Text) and not console.is_terminal)


def print_runs(console: Console, runs: Sequence[Run]) -> None:
    rows = [
        {
            "id": run.id[:8],
            "started": f"{run.started_at.astimezone():%Y-%m-%d %H:%M}",
            "name": run.spec["name"],
            "status": _caveat(run) or run.status,
            "median times": "\n".join(medians(run)),
        }
        for run in runs
    ]
    console.print(table(rows) if rows else "No runs yet. Make one with: joinbench run")


def _caveat(run: Run) -> str | None:
    """Why a run that completed is not shown in green."""
    if run.status != "completed":
        return None
    if run.missed_limits:
        return "missed a limit"
    return None if run.results and all(each.verified for each in run.results) else "unverified"


def _parts(run: Run) -> Iterator[RenderableType]:
    caveat = _caveat(run)
    status = (f"{run.status}, {caveat}" if caveat else run.status, _COLOURS[caveat or run.status])
    yield Text.assemble((run.spec["name"], "bold"), f"  run {run.id[:8]}  ", status)
    yield from (
        Text(line) for line in (_workload(run), _cluster(run), _links(run), _cost(run)) if line
    )
    if any(result.samples_s for result in run.results) or run.fault == "wrong-answer":
        yield Text()
        yield table(result_rows(run))
    if rows := time_rows(run):
        yield Text("\nWhere the time went, summed over workers, in the median sample", "bold")
        yield table(rows)
        yield Text()
    for result in run.results:
        if cause := result.bottleneck:
            yield Text.assemble(f"{result.name}: ", (cause.kind, "bold"), f". {cause.message}")
    if gains := network_gains(run):
        yield Text(gains)
    for sample in run.set_aside:
        if sample.status == "rejected":
            yield labelled("rejected", f"a sample of {sample.engine}: {sample.reason}.", "yellow")
    yield from (labelled("note", note, "dim") for note in run.notes)
    yield from (labelled("warning", warning, "yellow") for warning in run.warnings)
    yield from (labelled("missed", limit, "red") for limit in run.missed_limits)
    if run.error:
        yield labelled(f"{run.status} in {run.stage}", run.error, _COLOURS[run.status])


def _workload(run: Run) -> str:
    origin = f"Imported from {run.source}, site {run.site}: " if run.source else ""
    size_bytes = run.results[0].input_bytes if run.results else None
    made = Inputs(input_bytes=size_bytes, left_rows=run.left_rows, right_rows=run.right_rows)
    return origin + workload_of(run.spec).describe(made)


def _cluster(run: Run) -> str:
    workers = [worker for worker in run.workers if not worker.late]
    if not workers:
        return ""
    kinds = Counter(
        (worker.gpu_model if run.device == "gpu" else worker.cpu_model) or "unknown"
        for worker in workers
    )
    counts = (
        _count(len(workers), f"{(run.device or '').upper()} worker".strip()),
        _count(sum(worker.threads for worker in workers), "thread"),
        _count(len({worker.node for worker in workers}), "node"),
    )
    return f"{', '.join(counts)} ({', '.join(kinds)}), over {workers[0].protocol}"


def _links(run: Run) -> str:
    rates = [link.bytes_per_s for link in run.links if link.bytes_per_s]
    colds_s = [link.cold_s for link in run.links if link.cold_s]
    latencies_s = [link.latency_s for link in run.links if link.latency_s]
    carriers = sorted({k.transport for k in run.links if k.transport and ":" in k.transport})
    parts = [f"slowest {rate(min(rates))}"] if rates else []
    parts += [f"latency up to {1000 * max(latencies_s):.1f} ms"] if latencies_s else []
    parts += [f"first contact up to {1000 * max(colds_s):.0f} ms"] if colds_s else []
    parts += [f"over {', '.join(carriers)}"] if carriers else []
    count = _count(len(run.links), "link") + (" warmed" if colds_s else "")
    return f"{count}: {', '.join(parts)}" if parts else ""


def _cost(run: Run) -> str:
    """Left out where nobody pays: on this machine's CPUs, with no price."""
    cost = run.cost
    if not cost or (
        run.spec["cluster"]["provider"] == "local" and not (cost.gpu_hours or cost.money)
    ):
        return ""
    parts = [f"{cost.worker_hours:.3g} worker-hours"]
    parts += [f"{cost.gpu_hours:.3g} GPU-hours"] if cost.gpu_hours else []
    parts += [f"{cost.money:,.2f} {cost.currency}"] if cost.money is not None else []
    queued = "" if run.queue_s is None else f", after {run.queue_s:,.0f} s in the queue"
    return f"Used {', '.join(parts)}{queued}"


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def labelled(label: str, text: str, style: str) -> Text:
    return Text.assemble((f"{label}: ", style), text)


def table(rows: Sequence[dict[str, str]]) -> Table:
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in rows[0]:
        drawn.add_column(heading, justify="left" if heading in _WORDS else "right", overflow="fold")
    for row in rows:
        drawn.add_row(
            *(
                Text(cell, _COLOURS.get(cell, "") if key != "name" else "")
                for key, cell in row.items()
            )
        )
    return drawn
