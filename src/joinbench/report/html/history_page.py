"""Each series' times, night by night, with its regressions marked."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby
from typing import Any

from joinbench.analysis.history import RAISED, Night, Series
from joinbench.analysis.summary import summarise
from joinbench.common.words import count, seconds
from joinbench.measure.records import RunRecord
from joinbench.report.html import charts
from joinbench.report.html.charts import Chart, axis, brief, colour, figure, lines, scatter
from joinbench.report.html.page import Page, PageLink, moment
from joinbench.report.series import findings_by_run, remedy, tone_of
from joinbench.report.tables import result_rows
from joinbench.report.verdict import Remark, Tone, findings, outcome

MOST_PLOTTED = 40
MOST_LISTED = 1000
MOST_NIGHTS = 1000
MOST_OPENED = 500
RECENT_NIGHTS = 10
_TAB_STOP = "tab stop"
"""Tells `plots.js` which marks the keyboard reaches."""
_MARKERS = {
    "regression": {"color": charts.BAD, "symbol": "triangle-up"},
    "improvement": {"color": charts.GOOD, "symbol": "triangle-down"},
}


@dataclass(frozen=True)
class SeriesView:
    series: Series
    tone: Tone
    word: str
    remedy: str | None
    chart: Chart | None


def runs_to_open(found: Sequence[Series]) -> list[str]:
    """Those with a mark that a page of its own holds too: first each that began a spell."""
    firsts, others = [], []
    for series in by_urgency(found)[:MOST_PLOTTED]:
        for word, spell in groupby(series.nights[-MOST_NIGHTS:], _word_of):
            if word in (*_MARKERS, "failed"):
                first, *rest = spell
                firsts.append(first)
                others += rest
    ranked = (
        sorted(nights, key=lambda n: n.started_at, reverse=True) for nights in (firsts, others)
    )
    return list(dict.fromkeys(night.run_id for nights in ranked for night in nights))[:MOST_OPENED]


def series_by_run(found: Sequence[Series]) -> dict[str, list[PageLink]]:
    links = defaultdict(list)
    for series in found:
        link = PageLink("series", series.id, series.title)
        for night in series.nights:
            links[night.run_id].append(link)
    return links


def history_page(found: Sequence[Series], records: Iterable[RunRecord] = ()) -> Page:
    """The marks of these runs open their verdicts."""
    history, links = findings_by_run(found), series_by_run(found)
    nights = [_opened(record, history.get(record.id, ()), links[record.id]) for record in records]
    places = {night["id"]: f"#run-{night['id']}" for night in nights}
    ordered = by_urgency(found)[:MOST_LISTED]
    raised = Counter(series.status for series in found if series.status in RAISED)
    judged = sum(tone_of(series.status) != "plain" for series in found)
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
        "shown": [
            _shown(series, _trend(series, places.get) if at < MOST_PLOTTED else None)
            for at, series in enumerate(ordered)
        ],
        "nights": nights,
    }
    return Page("history.html", "History", values)


def _opened(record: RunRecord, history: Sequence[Remark], series: list[PageLink]) -> dict[str, Any]:
    run = summarise(record)
    return {
        "id": record.id,
        "started": moment(record.started_at),
        "verdict": outcome(run, history),
        "findings": findings(run, history),
        "results": result_rows(run),
        "series": series,
    }


def series_page(series: Series) -> Page:
    """For a site, where every run has a page."""
    chart = _trend(series, lambda run_id: f"../{PageLink('runs', run_id).path}")
    recent = [
        {
            "run": PageLink("runs", night.run_id),
            "started": moment(night.started_at),
            "median": seconds(night.seconds),
            "verdict then": _word_of(night),
        }
        for night in reversed(series.nights[-RECENT_NIGHTS:])
    ]
    return Page("series.html", series.title, {"shown": _shown(series, chart), "recent": recent})


def by_urgency(found: Sequence[Series]) -> list[Series]:
    return sorted(found, key=lambda each: (each.status not in RAISED, each.status == "retired"))


def tone_and_word(series: Series) -> tuple[Tone, str]:
    return tone_of(series.status), series.status.replace("-", " ")


def _shown(series: Series, chart: Chart | None) -> SeriesView:
    return SeriesView(series, *tone_and_word(series), remedy(series), chart)


def _word_of(night: Night) -> str:
    return night.verdict.status.replace("-", " ") if night.verdict else "failed"


def _trend(series: Series, place_of: Callable[[str], str | None]) -> Chart:
    """`place_of` gives the link to a run, if there is one."""
    dots = partial(_dots, place_of)
    nights = series.nights[-MOST_NIGHTS:]
    timed = [night for night in nights if night.seconds]
    dot = 6 if len(timed) < 120 else 3
    usual = [night.verdict.baseline_s if night.verdict else None for night in timed]
    solid, dashed = {"color": colour(0), "width": 1.5}, {"color": charts.GREY, "dash": "dash"}
    data = [
        dots("median", timed, mode="lines+markers", line=solid, marker={"size": dot}),
        scatter("usual", map(_when, timed), usual, mode="lines", line=dashed),
    ]
    for status, marker in _MARKERS.items():
        if marked := [night for night in timed if _word_of(night) == status]:
            data.append(dots(status, marked, meta=_TAB_STOP, marker=marker | {"size": dot + 5}))
    if failed := [night for night in nights if not night.seconds]:
        # In a strip of their own, since a failed run has no time, and 0 would be a claim.
        cross = {"color": charts.BAD, "symbol": "x", "size": 9}
        crosses = dots("failed", failed, meta=_TAB_STOP, yaxis="y2", marker=cross)
        data.append(crosses | {"y": [0.5] * len(failed)})
    highest = max((night.seconds or 0 for night in timed), default=1)
    strip = {"domain": [0.9, 1], "range": [0, 1], "tickvals": [0.5], "ticktext": ["failed"]}
    strip |= {"showgrid": False, "fixedrange": True, "anchor": "x"}
    shown = {"range": [0, brief(1.1 * highest)], "domain": [0, 0.88 if failed else 1]}
    first, last = nights[0].started_at, nights[-1].started_at
    # Left to itself, Plotly shows a single night to the thousandth of a second.
    margin = max((last - first) / 40, timedelta(hours=12))
    days = [_time_text(first - margin), _time_text(last + margin)]
    x = axis("UTC", type="date", anchor="free", position=0, range=days)
    y = axis("seconds", visible=bool(timed), **shown)
    title, bands = count(len(nights), "run"), _bands(series, nights[0])
    note = "Choose a mark to open its run." if any(place_of(n.run_id) for n in nights) else ""
    if len(nights) < len(series.nights):
        title = f"The last {len(nights):,} of {len(series.nights):,} runs"
    return Chart(title, figure(data, x, y, 280, yaxis2=strip, shapes=bands), note, wide=True)


def _dots(
    place_of: Callable[[str], str | None], name: str, nights: list[Night], **style: Any
) -> charts.Values:
    hover = [
        lines(moment(n.started_at), f"run {n.run_id[:8]}", n.seconds and seconds(n.seconds))
        for n in nights
    ]
    style["customdata"] = [place_of(night.run_id) for night in nights]
    return scatter(name, map(_when, nights), [night.seconds for night in nights], hover, **style)


def _bands(series: Series, first_shown: Night) -> list[dict[str, Any]]:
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
    return _time_text(night.started_at)


def _time_text(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
