"""Each series' times, night by night, with its regressions marked."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby, pairwise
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
MOST_TAB_STOPS = 30
"""Among a plot's unmarked runs."""
_TICKS = 3
_OF_RUNS = "runs"
"""Tells `plots.js` that a plot's points lead to runs."""
_TAB_STOP = "tab stop"
"""Tells `plots.js` which marks the keyboard reaches."""
_MARKERS = {
    "regression": {"color": charts.BAD, "symbol": "triangle-up"},
    "improvement": {"color": charts.GOOD, "symbol": "triangle-down"},
}

Places = dict[str, int | str]
"""Of runs along a plot's axis, by their ids."""


@dataclass(frozen=True)
class SeriesView:
    series: Series
    tone: Tone
    word: str
    remedy: str | None
    chart: Chart | None


def runs_to_open(found: Sequence[Series]) -> list[str]:
    """Those that a page of its own holds too: each that began a spell, other marks, the rest."""
    firsts, others, unmarked = [], [], []
    for series in by_urgency(found)[:MOST_PLOTTED]:
        for word, spell in groupby(series.nights[-MOST_NIGHTS:], _word_of):
            first, *rest = spell
            if word in (*_MARKERS, "failed"):
                firsts.append(first)
                others += rest
            else:
                unmarked += [first, *rest]
    ranked = (
        sorted(nights, key=lambda night: night.started_at, reverse=True)
        for nights in (firsts, others, unmarked)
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
        headline += ", ".join(
            count(number, status) if status == "regression" else f"{number:,} {status}"
            for status, number in raised.items()
        )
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


def _trend(series: Series, link_to: Callable[[str], str | None]) -> Chart:
    """`link_to` gives the link to a run, if there is one."""
    nights = series.nights[-MOST_NIGHTS:]
    x, places = _time_axis(nights)
    dots = partial(_dots, link_to, places)
    timed = [night for night in nights if night.seconds]
    dot = 6 if len(timed) < 120 else 3
    usual = [night.verdict.baseline_s if night.verdict else None for night in timed]
    solid, dashed = {"color": colour(0), "width": 1.5}, {"color": charts.GREY, "dash": "dash"}
    data = [
        dots("median", timed, mode="lines+markers", line=solid, marker={"size": dot})
        | ({"meta": _TAB_STOP} if len(timed) <= MOST_TAB_STOPS else {}),
        scatter("usual", [places[n.run_id] for n in timed], usual, mode="lines", line=dashed),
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
    y = axis("seconds", visible=bool(timed), **shown)
    title, bands = count(len(nights), "run"), _bands(series, nights[0], places)
    note = "Choose a point to open its run." if any(link_to(n.run_id) for n in nights) else ""
    if len(nights) < len(series.nights):
        title = f"The last {len(nights):,} of {len(series.nights):,} runs"
    x |= {"anchor": "free", "position": 0}
    drawn = figure(data, x, y, 280, yaxis2=strip, shapes=bands, meta=_OF_RUNS)
    return Chart(title, drawn, note, wide=True)


def _time_axis(nights: list[Night]) -> tuple[charts.Values, Places]:
    """By the clock if runs come about evenly. If they come in bursts, one step for each."""
    times = [night.started_at for night in nights]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    span = times[-1] - times[0]
    if gaps and min(gaps) < max(span / len(gaps) / 2, timedelta(minutes=1)):
        at = sorted({round(len(gaps) * step / (_TICKS - 1)) for step in range(_TICKS)})
        shown = [_time_text(times[each]).replace(" ", "<br>") for each in at]
        margin = max(len(gaps) / 12, 0.5)
        ends = [-margin, len(gaps) + margin]
        x = axis("run by run, UTC", tickvals=at, ticktext=shown, tickangle=0, range=ends)
        x["ticklabeloverflow"] = "allow"
        return x, {night.run_id: place for place, night in enumerate(nights)}
    # Left to itself, Plotly shows a single night to the thousandth of a second.
    spare = max(span / 40, min(gaps) / 2) if gaps else timedelta(hours=12)
    days = [_time_text(times[0] - spare), _time_text(times[-1] + spare)]
    places: Places = {night.run_id: _time_text(night.started_at) for night in nights}
    return axis("UTC", type="date", range=days), places


def _dots(
    link_to: Callable[[str], str | None],
    places: Places,
    name: str,
    nights: list[Night],
    **style: Any,
) -> charts.Values:
    hover = [
        lines(moment(n.started_at), f"run {n.run_id[:8]}", n.seconds and seconds(n.seconds))
        for n in nights
    ]
    x = [places[night.run_id] for night in nights]
    style["customdata"] = [link_to(night.run_id) for night in nights]
    return scatter(name, x, [night.seconds for night in nights], hover, **style)


def _bands(series: Series, first_shown: Night, places: Places) -> list[dict[str, Any]]:
    """A band over each regression, from the night that it began, which may precede the alarm."""
    timed, bands, first = series.timed, [], places[first_shown.run_id]
    for is_raised, spell in groupby(timed, lambda night: _word_of(night) == "regression"):
        *_, last = spell
        if is_raised and last.verdict and last.started_at >= first_shown.started_at:
            began = max(timed[last.verdict.began or 0], first_shown, key=lambda n: n.started_at)
            ends = {"x0": places.get(began.run_id, first), "x1": places.get(last.run_id, first)}
            band = ends | {"y0": 0, "y1": 1, "yref": "paper"}
            paint = "rgba(217,69,61,0.1)"
            bands.append(band | {"layer": "below", "fillcolor": paint, "line": {"color": paint}})
    return bands


def _time_text(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
