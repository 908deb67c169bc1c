"""Each series' times, night by night, with its regressions marked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC
from itertools import groupby
from typing import Any

from joinbench.analysis.history import RAISED, Night, Series
from joinbench.report.html import charts
from joinbench.report.html.charts import Chart, axis, brief, colour, figure, lines
from joinbench.report.html.facts import count
from joinbench.report.html.page import Page, moment
from joinbench.report.html.verdict import SMALLER_CLUSTER, Finding, Tone
from joinbench.report.series import remedy
from joinbench.report.tables import seconds

MOST_PLOTTED = 40
MOST_LISTED = 1000
MOST_NIGHTS = 1000
RECENT_NIGHTS = 10
_TONES: dict[str, Tone] = {"ok": "good", "improvement": "good", **dict.fromkeys(RAISED, "bad")}
_SHADES = {"regression": charts.BAD, "improvement": charts.GOOD}


@dataclass(frozen=True)
class Shown:
    series: Series
    tone: Tone
    word: str
    remedy: str | None
    chart: Chart | None


def history_page(found: Sequence[Series]) -> Page:
    ordered = by_urgency(found)[:MOST_LISTED]
    raised = Counter(series.status for series in found if series.status in RAISED)
    judged = sum(series.status in _TONES for series in found)
    tone: Tone = "bad" if raised else "good" if judged else "plain"
    if raised:
        headline = f"{raised.total():,} of {len(found):,} series to look at: "
        headline += ", ".join(f"{number:,} {status}" for status, number in raised.items())
    elif judged:
        headline = f"No regression in the {judged:,} series with enough nights to judge"
    else:
        headline = "No series has enough nights to judge" if found else "No series yet"
    values = {
        "tone": tone,
        "headline": headline,
        "total": len(found),
        "shown": [_shown(series, at < MOST_PLOTTED) for at, series in enumerate(ordered)],
    }
    return Page("history.html", "History", values)


def series_page(series: Series) -> Page:
    recent = [(night, _word_of(night)) for night in reversed(series.nights[-RECENT_NIGHTS:])]
    return Page("series.html", series.title, {"shown": _shown(series, True), "recent": recent})


def by_urgency(found: Sequence[Series]) -> list[Series]:
    return sorted(found, key=lambda each: (each.status not in RAISED, each.status == "retired"))


def standing(series: Series) -> tuple[Tone, str]:
    return _TONES.get(series.status, "plain"), series.status.replace("-", " ")


def findings_by_run(found: Sequence[Series]) -> dict[str, list[Finding]]:
    """What was said of each run on its own night."""
    findings: dict[str, list[Finding]] = {}
    for series in found:
        timed = series.timed
        for night in timed:
            if series.loss and night.started_at >= series.loss.began.started_at:
                finding = Finding("bad", SMALLER_CLUSTER, f"{series.engine}: {series.loss.message}")
                findings.setdefault(night.run_id, []).append(finding)
            verdict = night.verdict
            if verdict is None or verdict.began is None or verdict.change is None:
                continue
            words = (
                f"{abs(verdict.change):.0%} {'slower' if verdict.change > 0 else 'less time'} "
                f"since {_day(timed[verdict.began])}. It took {seconds(verdict.baseline_s)} before."
            )
            if night is series.nights[-1] and series.status == verdict.status:
                words = series.message
            finding = Finding(_TONES[verdict.status], verdict.status, f"{series.engine}: {words}")
            findings.setdefault(night.run_id, []).append(finding)
    return findings


def _shown(series: Series, is_plotted: bool) -> Shown:
    return Shown(series, *standing(series), remedy(series), _trend(series) if is_plotted else None)


def _word_of(night: Night) -> str:
    return night.verdict.status.replace("-", " ") if night.verdict else "failed"


def _trend(series: Series) -> Chart:
    nights = series.nights[-MOST_NIGHTS:]
    timed = [night for night in nights if night.seconds]

    def points(own: list[Night], name: str, **style: Any) -> dict[str, Any]:
        return {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": [_when(night) for night in own],
            "y": [brief(night.seconds) for night in own],
            "hoverinfo": "skip",
        } | style

    def hover(own: list[Night]) -> dict[str, Any]:
        texts = [
            lines(moment(n.started_at), f"run {n.run_id[:8]}", n.seconds and seconds(n.seconds))
            for n in own
        ]
        return {"hovertext": texts, "hoverinfo": "text"}

    dot = 6 if len(timed) < 120 else 3
    usual = [brief(night.verdict.baseline_s if night.verdict else None) for night in timed]
    line = {"color": colour(0), "width": 1.5}
    data = [
        points(
            timed, "median", mode="lines+markers", line=line, marker={"size": dot}, **hover(timed)
        ),
        points(timed, "usual", mode="lines", y=usual, line={"color": charts.GREY, "dash": "dash"}),
    ]
    for status, shade in _SHADES.items():
        if marked := [night for night in timed if _word_of(night) == status]:
            symbol = "triangle-up" if status == "regression" else "triangle-down"
            data.append(
                points(marked, status, marker={"color": shade, "size": dot + 5, "symbol": symbol})
            )
    if failed := [night for night in nights if not night.seconds]:
        # In a strip of their own, since a failed run has no time, and 0 would be a claim.
        cross = {"color": charts.BAD, "symbol": "x", "size": 9}
        top = [0.5] * len(failed)
        data.append(points(failed, "failed", y=top, yaxis="y2", marker=cross, **hover(failed)))
    highest = max((night.seconds or 0 for night in timed), default=1)
    strip = {"domain": [0.9, 1], "range": [0, 1], "tickvals": [0.5], "ticktext": ["failed"]}
    shown = {"range": [0, brief(1.1 * highest)], "domain": [0, 0.88 if failed else 1]}
    layout = {
        "xaxis": {"type": "date", "anchor": "free", "position": 0},
        "yaxis": axis("seconds", visible=bool(timed), **shown),
        "yaxis2": strip | {"showgrid": False, "fixedrange": True, "anchor": "x"},
        "shapes": _spells(series, nights[0]),
    }
    title = count(len(nights), "run")
    if len(nights) < len(series.nights):
        title = f"The last {len(nights):,} of {len(series.nights):,} runs"
    return Chart(title, figure(data, 280, showlegend=True, **layout), wide=True)


def _spells(series: Series, first_shown: Night) -> list[dict[str, Any]]:
    """A band over each regression, from the night that it began, which may precede the alarm."""
    timed, bands = series.timed, []
    for is_raised, spell in groupby(timed, lambda night: _word_of(night) == "regression"):
        *_, last = spell
        if is_raised and last.verdict and last.started_at >= first_shown.started_at:
            began = max(timed[last.verdict.began or 0], first_shown, key=lambda n: n.started_at)
            band = {"x0": _when(began), "x1": _when(last), "y0": 0, "y1": 1, "yref": "paper"}
            paint = "rgba(217,69,61,0.1)"
            bands.append(band | {"layer": "below", "fillcolor": paint, "line": {"color": paint}})
    return bands


def _when(night: Night) -> str:
    return f"{night.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _day(night: Night) -> str:
    return _when(night)[:10]
