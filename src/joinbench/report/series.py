"""The verdicts of `check`, in words and as JSON."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC
from typing import Any

from joinbench.analysis.history import RAISED, Series, change_text
from joinbench.common.words import seconds
from joinbench.report.changes import edit_lines
from joinbench.report.verdict import SMALLER_CLUSTER, Remark, Tone

_LINES_IN_ALERT = 12


def tone_of(status: str) -> Tone:
    return "bad" if status in RAISED else "good" if status in ("ok", "improvement") else "plain"


def series_json(series: Series) -> dict[str, Any]:
    timed = series.timed
    same = ("id", "site", "name", "engine", "setting", "status", "message", "differences")
    return {name: getattr(series, name) for name in same} | {
        "changes": series.changes,
        "edits": series.edits,
        "input_bytes": timed[-1].input_bytes if timed else None,
        "imported": series.imported,
        "nights": len(timed),
        "missed_limits": series.missed_limits,
        "last_run": series.nights[-1].run_id,
        "last_s": timed[-1].seconds if timed else None,
        "baseline_s": series.verdict.baseline_s,
        "change": series.verdict.change,
        "began_at": series.began and series.began.started_at,
        "began_run": series.began and series.began.run_id,
        "before_run": series.before_id,
    }


def remedy(series: Series) -> str | None:
    if series.status == "regression":
        return f"If this is the new normal: joinbench check --accept {series.id}"
    if series.status in ("failing", "overdue"):
        return f"If it is no longer run: joinbench check --retire {series.id}"
    return None


def alert_text(series: Series) -> str:
    """Without the limits that were missed, which have alerts of their own."""
    edited = ["The code that changed:", *edit_lines(series.edits, _LINES_IN_ALERT)]
    parts = [
        replace(series, missed_limits=[]).message,
        *edited * bool(series.edits),
        remedy(series),
    ]
    return ("\n" if series.edits else " ").join(filter(None, parts))


def findings_by_run(found: Sequence[Series]) -> dict[str, list[Remark]]:
    """What was said of each run on its own night."""
    findings: defaultdict[str, list[Remark]] = defaultdict(list)
    for series in found:
        timed = series.timed
        for night in timed:
            if series.loss and night.started_at >= series.loss.began.started_at:
                text = f"{series.engine}: {series.loss.message}"
                findings[night.run_id].append(Remark("bad", SMALLER_CLUSTER, text, series.engine))
            verdict = night.verdict
            if verdict is None or verdict.began is None or verdict.change is None:
                continue
            began, newest = timed[verdict.began], timed[verdict.newest or 0]
            change, usual = change_text(verdict.change), seconds(night.usual_s_for(newest))
            day = f"{began.started_at.astimezone(UTC):%Y-%m-%d} UTC"
            words = f"{change} since {day}. It took {usual} before."
            if not newest.took_as_long_as(began):
                words = f"{change} than the {usual} that it took before {day}."
            if newest is not night:
                words = f"It took {seconds(night.seconds)}. Run {newest.run_id[:8]}: {words}"
            if night is series.nights[-1] and series.status == verdict.status:
                words = series.message
            text = f"{series.engine}: {words}"
            finding = Remark(tone_of(verdict.status), verdict.status, text, series.engine)
            if newest is not night and verdict.status == "regression":
                finding = finding._replace(tone="warn", label="earlier nights")
            findings[night.run_id].append(finding)
    return findings
