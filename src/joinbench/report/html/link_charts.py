"""The links between workers: a heat map of every pair, and bandwidth by the size of a message."""

from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from joinbench.measure.records import Link, RunRecord, Transfer
from joinbench.report.html import charts
from joinbench.report.html.charts import Chart, axis, brief, colour, figure
from joinbench.report.html.facts import count
from joinbench.report.tables import rate, seconds, size

SLOWEST_LISTED = 5
_MIB = 2**20
_MOST_WITH_FIGURES = 8
# From a slow link to a fast one. The dark end is the one to look at.
_SLOW_TO_FAST = [[0, "#7a1f1a"], [0.35, "#e8763a"], [0.7, "#f3dfa2"], [1, "#7cc5b0"]]


def link_charts(record: RunRecord) -> Iterator[Chart]:
    links = record.links
    if rates := _measured(links, lambda link: link.bytes_per_s, 1 / _MIB):
        yield _heat_map(record, "Bandwidth of each link", rates, "MiB/s", min)
    if between := [each for each in record.transfers if each.source != each.target]:
        yield _by_size(between)
    if latencies := _measured(links, lambda link: link.latency_s, 1000):
        yield _heat_map(record, "Latency of each link", latencies, "ms", max)
    if contacts := _measured(links, lambda link: link.cold_s, 1000):
        yield _heat_map(record, "First contact", contacts, "ms", max)


def slowest_links(record: RunRecord) -> list[dict[str, str]]:
    names = _names(record)
    slowest = sorted(record.links, key=lambda link: link.bytes_per_s or float("inf"))
    return [
        {
            "slowest links": f"{names[link.source]} → {names[link.target]}",
            "bandwidth": rate(link.bytes_per_s),
            "latency": _short_time(link.latency_s),
            "first contact": _short_time(link.cold_s),
            "transport": link.transport or seconds(None),
        }
        for link in slowest[:SLOWEST_LISTED]
    ]


def _short_time(value_s: float | None) -> str:
    return seconds(None) if value_s is None else f"{1000 * value_s:,.2f} ms"


def _names(record: RunRecord) -> dict[str, str]:
    ends = {end for link in record.links for end in (link.source, link.target)}
    return charts.worker_names(record, list(ends))


def _measured(
    links: list[Link], read: Callable[[Link], float | None], scale: float
) -> dict[tuple[str, str], float]:
    return {(k.source, k.target): value * scale for k in links if (value := read(k)) is not None}


def _heat_map(
    record: RunRecord,
    title: str,
    values: dict[tuple[str, str], float],
    unit: str,
    worse: Callable[[float, float], float],
) -> Chart:
    workers = _names(record)
    row_of, names = charts.shared_rows(workers)
    cells: list[list[float | None]] = [[None] * len(names) for _ in names]
    for (source, target), value in values.items():
        row, column = cells[row_of[source]], row_of[target]
        known = row[column]
        row[column] = brief(value if known is None else worse(known, value))
    # From zero, and to four times the usual delay, so that links that are alike look alike.
    top = max(values.values())
    heat = {
        "type": "heatmap",
        "z": cells,
        "zmin": 0,
        "zmax": brief(top if worse is min else max(top, 4 * median(values.values()))),
        "colorscale": _SLOW_TO_FAST,
        "reversescale": worse is max,
        "colorbar": {"title": {"text": unit}, "thickness": 10, "outlinewidth": 0},
        "x": [charts.text(name) for name in _distinct(names)],
        "y": [charts.text(name) for name in _distinct(names)],
        "hoverongaps": False,
        "hovertemplate": "%{y} → %{x}<br>%{z} " + unit + "<extra></extra>",
        **({"texttemplate": "%{z:,.3~r}"} if len(names) <= _MOST_WITH_FIGURES else {}),
        **({"xgap": 2, "ygap": 2} if len(names) <= 4 * _MOST_WITH_FIGURES else {}),
    }
    note = ""
    if len(names) < len(workers):
        note += f"{len(workers):,} workers share {len(names)} rows. A cell shows its worst link. "
    if unknown := len(workers) * (len(workers) - 1) - sum(a != b for a, b in values):
        note += f"It is unknown for {count(unknown, 'pair')}, left blank."
    layout = {
        "xaxis": axis("to", type="category", **charts.ticks(names, 12)),
        "yaxis": axis("from", type="category", **charts.rows(names, 12)),
    }
    note = note or "From the worker of each row to that of each column. Darker is worse."
    return Chart(title, figure([heat], 300 if len(names) <= 4 else 400, **layout), note.strip())


def _distinct(names: list[str]) -> list[str]:
    """Plotly merges categories that are equal."""
    return [name + " " * names[:at].count(name) for at, name in enumerate(names)]


def _by_size(transfers: list[Transfer]) -> Chart:
    groups: dict[tuple[str, bool], dict[int, list[float]]] = {}
    for each in transfers:
        if each.seconds > 0 and each.size_bytes:
            rates = groups.setdefault((each.memory, each.together), {})
            rates.setdefault(each.size_bytes, []).append(each.size_bytes / each.seconds)
    data: list[dict[str, Any]] = []
    for at, ((memory, together), rates) in enumerate(sorted(groups.items())):
        name = f"{memory}, {'all at once' if together else 'one pair at a time'}"
        points = [(each, median(rates[each]), rates[each]) for each in sorted(rates)]
        data.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": name,
                "x": [size_bytes for size_bytes, _, _ in points],
                "y": [brief(usual / _MIB) for _, usual, _ in points],
                "error_y": {
                    "array": [brief((max(every) - usual) / _MIB) for _, usual, every in points],
                    "arrayminus": [brief((usual - min(all_)) / _MIB) for _, usual, all_ in points],
                    "thickness": 1,
                },
                "line": {"color": colour(at), "dash": "dot" if together else "solid"},
                "hovertext": [
                    charts.lines(name, f"{size(n)} in {_short_time(n / usual)}", rate(usual))
                    for n, usual, _ in points
                ],
                "hoverinfo": "text",
            }
        )
    sizes = sorted({each for rates in groups.values() for each in rates})
    named = {"tickvals": sizes, "ticktext": [size(each).replace(".00", "") for each in sizes]}
    return Chart(
        "Bandwidth by the size of a message",
        figure(
            data, showlegend=True, xaxis=axis("message", type="log", **named), yaxis=axis("MiB/s")
        ),
        "The median pair, with whiskers to the slowest and the fastest.",
    )
