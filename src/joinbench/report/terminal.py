"""Runs, sweeps and series on the terminal. Users' text is never read as Rich's markup."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import TYPE_CHECKING

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from toolz import partition_all

from joinbench.analysis.changes import Edit
from joinbench.analysis.history import RAISED, Series
from joinbench.analysis.summary import Run
from joinbench.analysis.sweeps import Sweep
from joinbench.common.words import size
from joinbench.report.acceptance import reading_rows, suspect_rows
from joinbench.report.changes import change_rows, edit_lines
from joinbench.report.description import overview
from joinbench.report.series import remedy, tone_of
from joinbench.report.steps import step_rows_of, what_if_note, what_if_rows
from joinbench.report.sweeps import (
    GATE_TONES,
    SPEED_UPS,
    missing_ratios,
    point_rows,
    sweep_findings,
)
from joinbench.report.tables import (
    ALARMS,
    TEXT_COLUMNS,
    Marked,
    grid_rows,
    hardware_rows,
    limit_rows,
    median_sample_note,
    medians,
    result_rows,
    time_rows,
    usage_rows,
)
from joinbench.report.verdict import Remark, checks, comparisons, faults, outcome, remarks

if TYPE_CHECKING:
    from joinbench.advisor.prediction import Forecast

_STYLES = {"good": "green", "warn": "yellow", "bad": "bold red", "plain": "dim"}
_GUTTER = 2


def print_run(console: Console, run: Run) -> None:
    status = _status(run)
    if status.plain != run.status:
        status.plain = f"{run.status}, {status.plain}"
    _line(console, (run.spec["name"], "bold"), f"  run {run.id[:8]}  ", status)
    for line in overview(run):
        _line(console, line)
    if run.is_recording:
        _print_recording(console, run)
        return
    if grid := grid_rows(run):
        console.print()
        _print_figures(console, grid)
        _print_findings(console, [*checks(run), *comparisons(run)])
    elif any(result.samples_s for result in run.results) or run.fault == "wrong-answer":
        console.print("", _table(result_rows(run)))
    if not grid and (rows := time_rows(run)):
        _line(console, ("\nWhere the time went, summed over workers, in the median sample", "bold"))
        _print_figures(console, rows)
        _line(console, (f"{median_sample_note(run)}\n", "dim"))
        _line(console, ("What one sample took: on the fullest worker, and in all", "bold"))
        _print_figures(console, usage_rows(run))
    if not grid and (rows := step_rows_of(run)):
        _line(console, ("The longest steps of the median sample", "bold"))
        console.print(_table(rows), "")
    if rows := reading_rows(run):
        _line(console, ("What the workers reached in each test", "bold"))
        _print_figures(console, rows)
    if rows := suspect_rows(run):
        console.print(_table(rows), "")
    if rows := limit_rows(run):
        if hardware := hardware_rows(run):
            console.print(_table(hardware), "")
        console.print(_table(rows), "")
    rejected = [
        Remark("warn", "rejected", f"a sample of {sample.engine}: {sample.reason}.")
        for sample in run.set_aside
        if sample.status == "rejected"
    ]
    notes = [Remark("plain", "note", note) for note in run.notes]
    _print_findings(console, [*remarks(run), *rejected, *notes, *faults(run)])


def _print_recording(console: Console, run: Run) -> None:
    """What to change comes last, where it stays on the screen."""
    if rows := step_rows_of(run):
        _line(console, ("\nThe longest steps", "bold"))
        console.print(_table(rows))
    if rows := what_if_rows(run):
        _line(console, ("\nWhat if", "bold"))
        console.print(_table(rows))
        _line(console, (what_if_note(run), "dim"))
    _line(console, (f"\n{outcome(run).headline}.", "bold"))
    notes = [Remark("plain", "note", note) for note in run.notes]
    _print_findings(console, [*remarks(run), *notes, *faults(run)])


def print_runs(console: Console, runs: Sequence[Run]) -> None:
    rows: list[dict[str, str | Text]] = [
        {
            "id": run.id[:8],
            "started": f"{run.started_at.astimezone():%Y-%m-%d %H:%M}",
            "name": Text(run.spec["name"]),
            "status": _status(run),
            "median times": "\n".join(medians(run)),
        }
        for run in runs
    ]
    console.print(_table(rows) if rows else "No runs yet. Make one with: joinbench run")


def print_sweep(console: Console, sweep: Sweep) -> None:
    title = f"  sweep {sweep.id[:8]}" if sweep.id else ""
    scaling = f"  {sweep.scaling} scaling" if sweep.scaling else ""
    _line(console, (sweep.name, "bold"), title, scaling)
    # Before the table, whose times a reader would otherwise compare.
    _print_findings(console, missing_ratios(sweep))
    if sweep.points:
        console.print(_table(point_rows(sweep)))
    if any(point.speedup for point in sweep.points):
        _line(console, (f"{SPEED_UPS}\n", "dim"))
    if sweep.changes:
        console.print("", _table(change_rows(sweep.changes)), "")
    _print_edits(console, sweep.edits, "")
    _print_findings(console, sweep_findings(sweep))
    if sweep.gate:
        _line(console, (f"gate: {sweep.gate}", _STYLES[GATE_TONES[sweep.gate]]))


def print_forecast(console: Console, forecast: "Forecast") -> None:
    from joinbench.report.forecast import forecast_rows

    data = f"{forecast.scale:g} times the data of {forecast.like[:8]}"
    data += f": {size(forecast.input_bytes)}" * bool(forecast.input_bytes)
    _line(console, (f"At {data}, on workers like its own", "bold"))
    for prediction in forecast.predictions:
        console.print("", _table(forecast_rows(forecast, prediction)))
    console.print()
    found = [
        Remark(
            "warn" if finding.severity == "warning" else "plain", finding.setting, finding.message
        )
        for finding in forecast.findings
    ]
    _print_findings(console, found)


def print_series(console: Console, found: Sequence[Series]) -> None:
    """Trouble comes last, where it stays on the screen."""
    for series in sorted(found, key=lambda each: each.status in RAISED):
        status = (series.status, _STYLES[tone_of(series.status)])
        heading = Text.assemble(status, "  ", (series.title, "bold"), f"  series {series.id}")
        console.print(heading, soft_wrap=True)
        _print_indented(console, series.setting, series.message)
        _print_edits(console, series.edits, "    ")
        _print_indented(console, remedy(series))


def _print_indented(console: Console, *lines: str | None) -> None:
    for line in filter(None, lines):
        if console.is_terminal:
            console.print(Padding(Text(line), (0, 0, 0, 2), expand=False))
        else:
            _line(console, f"  {line}")


def _print_edits(console: Console, edits: Sequence[Edit], indent: str) -> None:
    for line in edit_lines(edits):
        _line(console, indent, (line, {"-": "red", "+": "green"}.get(line[0], "bold")))


def _print_findings(console: Console, found: Iterable[Remark]) -> None:
    """Trouble comes last here too."""
    for tone, label, text, _ in sorted(found, key=lambda each: each.tone == "bad"):
        _line(console, (f"{label}: ", _STYLES[tone]), text)


def _status(run: Run) -> Text:
    """For a run that completed but is not shown in green, why not."""
    tone, word, _ = outcome(run)
    return Text(word if run.status == "completed" and tone != "good" else run.status, _STYLES[tone])


def _line(console: Console, *parts: str | Text | tuple[str, str]) -> None:
    """In a log it stays one line, which a search can find."""
    console.print(Text.assemble(*parts), soft_wrap=not console.is_terminal)


def _print_figures(console: Console, rows: Sequence[Mapping[str, str]]) -> None:
    """In as many tables as it takes for no name or figure to be broken."""
    first, *others = rows[0]
    widths = {name: max(cell_len(name), *(cell_len(row[name]) for row in rows)) for name in rows[0]}
    for tables in range(1, len(others) + 1):
        groups = list(partition_all(ceil(len(others) / tables), others))
        widest = max(sum(widths[name] + _GUTTER for name in group) for group in groups)
        if widths[first] + widest <= console.width:
            break
    for group in groups:
        console.print(_table([{name: row[name] for name in (first, *group)} for row in rows]), "")


def _table(rows: Sequence[Mapping[str, str | Text]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, heading in enumerate(rows[0]):
        is_figure = at > 0 and heading not in TEXT_COLUMNS
        table.add_column(Text(heading), justify="right" if is_figure else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row.values()))
    return table


def _cell(text: str | Text) -> Text:
    tone = text.tone if isinstance(text, Marked) else "bad" if text in ALARMS else None
    return Text(str(text), _STYLES[tone]) if tone else Text.assemble(text)
