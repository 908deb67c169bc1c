"""The rows of the site's first page. `templates/index.js` filters, sorts and shows them."""

from typing import Any

from joinbench.analysis.history import Series
from joinbench.analysis.summary import Run
from joinbench.analysis.sweeps import Sweep
from joinbench.common.words import count, rate, seconds
from joinbench.measure.records import RunRecord
from joinbench.report import description
from joinbench.report.html.history_page import tone_and_word
from joinbench.report.html.page import moment
from joinbench.report.verdict import Outcome, leaderboards

Row = dict[str, Any]
_FILTERS = ("site", "hardware", "transport", "keywords")
_MOST_NODES = 64


def run_row(record: RunRecord, run: Run, verdict: Outcome) -> Row:
    ranked = leaderboards(run)
    # Engines do the same work, so the fastest speaks for the run. Operations do not.
    shown = ranked[0][0] if len(ranked) == 1 else None
    speed = shown and shown.throughput_bytes_per_s
    several = count(len(ranked), "operation") if ranked else None
    source = [f"from {run.source}"] if run.source else []
    labels = [f"{name}={value}" for name, value in run.labels.items()]
    others = [result.name for result in run.geometric_means or run.results if result is not shown]
    return {
        "id": record.id,
        "name": record.name,
        "detail": ", ".join([description.workload(run), *source, *labels]),
        "started": moment(record.started_at).removesuffix(" UTC"),
        "site": [record.site or "no site"],
        "hardware": description.hardware(record) or ["unknown"],
        "transport": description.transports(record) or ["unknown"],
        "workers": description.worker_count(record),
        "result": f"{shown.name} {seconds(shown.median_s)}" if shown else several,
        "others": ", ".join(dict.fromkeys(part for name in others for part in name.split("/"))),
        "seconds": sum(results[0].median_s or 0 for results in ranked) or None,
        "throughput": rate(speed) if speed else "" if ranked and not shown else None,
        "bytes_per_s": round(speed) if speed else None,
        "keywords": _keywords(record, run),
        "tone": verdict.tone,
        "status": verdict.word,
    }


def _keywords(record: RunRecord, run: Run) -> list[str]:
    """What a search finds a run by, though its row does not show it."""
    imported = ("imported", run.source) if run.source else ()
    kind, provider = run.spec["workload"]["kind"], run.spec["cluster"].get("provider")
    words = kind, run.status, *imported, provider, run.device, "tracked" * record.track
    nodes = (node.name for node in run.nodes[:_MOST_NODES])
    return sorted(set(filter(None, (*words, *description.settings(run), *nodes))))


def sweep_row(sweep: Sweep, verdict: Outcome, runs: list[Row]) -> Row:
    return _filters(runs) | {
        "id": sweep.id,
        "name": sweep.name,
        "detail": ", ".join(sweep.keys),
        "started": runs[0]["started"],
        "result": verdict.headline,
        "tone": verdict.tone,
        "status": verdict.word,
    }


def series_row(series: Series, runs: dict[str, Row]) -> Row:
    tone, word = tone_and_word(series)
    # A run that failed early never saw the hardware.
    nights = series.timed or series.nights
    return _filters([runs[night.run_id] for night in nights[-1:] if night.run_id in runs]) | {
        "id": series.id,
        "name": series.title,
        "detail": series.setting,
        "last run": moment(series.nights[-1].started_at).removesuffix(" UTC"),
        "result": series.message,
        "tone": tone,
        "status": word,
    }


def _filters(rows: list[Row]) -> Row:
    return {key: sorted({value for row in rows for value in row[key]}) for key in _FILTERS}
