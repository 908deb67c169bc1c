"""The rows of the site's first page. `templates/index.js` filters, sorts and shows them."""

from collections.abc import Iterable
from typing import Any

from joinbench.analysis.history import Series
from joinbench.analysis.summary import Run
from joinbench.analysis.sweeps import Sweep
from joinbench.measure.records import RunRecord
from joinbench.report.html import facts
from joinbench.report.html.history_page import standing
from joinbench.report.html.page import moment
from joinbench.report.html.verdict import RunVerdict
from joinbench.report.tables import rate, seconds

_FILTERS = ("site", "hardware", "transport")


def run_row(record: RunRecord, run: Run, verdict: RunVerdict) -> dict[str, Any]:
    timed = [result for result in run.results if result.median_s]
    best = min(timed, key=lambda result: result.median_s or 0, default=None)
    # Engines do the same work, so the fastest speaks for the run. Operations do not.
    shown = best if best and (best.engine or len(timed) == 1) else None
    speed = shown and shown.throughput_bytes_per_s
    several = facts.count(len(timed), "operation") if timed else None
    return {
        "name": record.name,
        "detail": facts.workload(record) + (f", from {record.source}" if record.source else ""),
        "started": moment(record.started_at).removesuffix(" UTC"),
        "site": [record.site or "no site"],
        "hardware": facts.hardware(record) or ["unknown"],
        "transport": facts.transports(record) or ["unknown"],
        "workers": facts.workers(record),
        "result": f"{shown.name} {seconds(shown.median_s)}" if shown else several,
        "throughput": rate(speed) if speed else "" if timed and not shown else None,
        "bytes_per_s": round(speed) if speed else None,
        "tone": verdict.tone,
        "status": verdict.word,
    }


def sweep_row(sweep: Sweep, verdict: RunVerdict, runs: list[dict[str, Any]]) -> dict[str, Any]:
    return _filters(runs) | {
        "name": sweep.name,
        "detail": ", ".join(sweep.keys),
        "started": runs[0]["started"],
        "result": verdict.headline,
        "tone": verdict.tone,
        "status": verdict.word,
    }


def series_row(series: Series, runs: dict[str, dict[str, Any]]) -> dict[str, Any]:
    tone, word = standing(series)
    # A run that failed early never saw the hardware.
    nights = series.timed or series.nights
    return _filters(runs[night.run_id] for night in nights[-1:] if night.run_id in runs) | {
        "name": series.title,
        "detail": series.setting,
        "last run": moment(series.nights[-1].started_at).removesuffix(" UTC"),
        "result": series.message,
        "tone": tone,
        "status": word,
    }


def _filters(runs: Iterable[dict[str, Any]]) -> dict[str, Any]:
    rows = list(runs)
    return {key: sorted({value for row in rows for value in row[key]}) for key in _FILTERS}
