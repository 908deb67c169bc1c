"""A job's steps and its what-if, the same wherever they are shown."""

from collections.abc import Callable, Sequence
from textwrap import shorten

from joinbench.analysis.changes import line_at
from joinbench.analysis.summary import Run
from joinbench.common.words import UNKNOWN, count, hours, number, seconds
from joinbench.measure.records import Range, Step

MOST_STEPS = 8
MOST_OF_A_RESULT = 4
_LEAST_SHARE = 0.005
_LONGEST_LINE = 120


def step_rows_of(
    run: Run, most: int | None = None, code: dict[str, list[str]] | None = None
) -> list[dict[str, str]]:
    """A recording's, or each result's in turn. A column that would tell nothing is left out."""
    results = [result for result in run.results if result.steps]
    if run.is_recording or not results[1:]:
        steps = run.steps or (results[0].steps if results else [])
        rows = _step_rows(steps, most or MOST_STEPS, code or {})
    else:
        rows = [
            {"engine": "" if at else result.name} | row
            for result in results
            for at, row in enumerate(_step_rows(result.steps, most or MOST_OF_A_RESULT, code or {}))
        ]
    told = {heading for row in rows for heading, cell in row.items() if cell not in ("", "1x")}
    return [{heading: cell for heading, cell in row.items() if heading in told} for row in rows]


def _step_rows(
    steps: Sequence[Step], most: int, code: dict[str, list[str]]
) -> list[dict[str, str]]:
    """The longest, and one row for all the others."""
    total_s = sum(step.seconds for step in steps)
    named = min(most - 1, sum(step.seconds >= _LEAST_SHARE * total_s for step in steps))
    shown, others = (steps, []) if len(steps) <= named + 1 else (steps[:named], steps[named:])

    def row(name: str, line: str, of: Sequence[Step], computed: str) -> dict[str, str]:
        time_s, tasks = sum(step.seconds for step in of), sum(step.tasks for step in of)
        return {
            "step": name,
            "line": line,
            "thread time": seconds(time_s),
            "share": f"{time_s / total_s:.0%}" if total_s else UNKNOWN,
            "tasks": number(tasks) if tasks else "none",
            "computed": computed,
            "code": shorten(line_at(line, code), _LONGEST_LINE, placeholder=" …"),
        }

    rows = [
        row(step.name, step.source or "", [step], f"{step.times_computed}x" * bool(step.tasks))
        for step in shown
    ]
    return [*rows, row(count(len(others), "other step"), "", others, "")] if others else rows


def what_if_rows(run: Run) -> list[dict[str, str]]:
    """With the recording itself in its place among them."""
    if not run.what_if or not (time_s := run.results[0].median_s):
        return []
    workers = recorded_workers(run)
    rows = {workers: (f"{workers:,}, as recorded", Range(time_s), Range(workers * time_s / 3600))}
    for each in run.what_if:
        rows[each.workers] = number(each.workers), each.seconds, each.worker_hours
    return [
        {
            "workers": name,
            "time": _rough_seconds(time.value or 0),
            "range": _span(time, _rough_seconds),
            "worker-hours": hours(used.value or 0),
            "their range": _span(used, hours),
        }
        for _, (name, time, used) in sorted(rows.items())
    ]


def recorded_workers(run: Run) -> int:
    return sum(not worker.late for worker in run.workers)


def what_if_note(run: Run) -> str:
    note = "The recorded tasks, replayed on workers like these, each with cores of its own."
    if len(run.nodes) == 1:
        note += " More workers on this one machine would be near the upper end."
    if any(each.seconds.high is None for each in run.what_if):
        note += " Where there is no upper end, the workers would spill."
    return note


def _rough_seconds(time_s: float) -> str:
    """To the digits that an estimate has."""
    return f"{time_s:.3g} s" if time_s < 100 else f"{time_s:,.0f} s"


def _span(span: Range, text: Callable[[float], str]) -> str:
    if span.low is None:
        return ""
    low = text(span.low)
    return (
        f"{low} or more" if span.high is None else f"{low.removesuffix(' s')} to {text(span.high)}"
    )
