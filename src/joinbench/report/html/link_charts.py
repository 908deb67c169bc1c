"""The links between workers: a heat map of every pair, and bandwidth by the size of a message."""

from collections.abc import Iterator
from statistics import median

from toolz import groupby

from joinbench.common.words import UNKNOWN, count, rate, short_time, size
from joinbench.measure.records import RunRecord, Transfer
from joinbench.report.html import charts
from joinbench.report.html.charts import Chart, axis, brief, colour, figure, lines, scatter

SLOWEST_LISTED = 5
_MIB = 2**20
_MOST_WITH_FIGURES = 8
# From a slow link to a fast one, and ever lighter.
_SLOW_TO_FAST = [[0, "#7a1f1a"], [0.35, "#e8763a"], [0.7, "#f3cf8e"], [1, "#fbf1d3"]]


def link_charts(record: RunRecord) -> Iterator[Chart]:
    yield from _heat_map(record, "Bandwidth of each link", "bytes_per_s")
    if between := [each for each in record.transfers if each.source != each.target]:
        yield _by_size(between)
    yield from _heat_map(record, "Latency of each link", "latency_s")
    yield from _heat_map(record, "First contact", "cold_s")


def slowest_links(record: RunRecord) -> list[dict[str, str]]:
    names = _names(record)
    slowest = sorted(record.links, key=lambda link: link.bytes_per_s or float("inf"))
    return [
        {
            "slowest links": f"{names[link.source]} → {names[link.target]}",
            "bandwidth": rate(link.bytes_per_s),
            "latency": short_time(link.latency_s),
            "first contact": short_time(link.cold_s),
            "transport": link.transport or UNKNOWN,
        }
        for link in slowest[:SLOWEST_LISTED]
    ]


def _names(record: RunRecord) -> dict[str, str]:
    return charts.worker_names(record, (end for k in record.links for end in (k.source, k.target)))


def _heat_map(record: RunRecord, title: str, field: str) -> Iterator[Chart]:
    """Of one field of the links, if any has it."""
    is_rate = field == "bytes_per_s"
    unit, scale, worse = ("MiB/s", 1 / _MIB, min) if is_rate else ("ms", 1000, max)
    values = {
        (link.source, link.target): value * scale
        for link in record.links
        if (value := getattr(link, field)) is not None
    }
    if not values:
        return
    workers = _names(record)
    row_of, names = charts.shared_rows(workers)
    cells: list[list[float | None]] = [[None] * len(names) for _ in names]
    for (source, target), value in values.items():
        row, column = cells[row_of[source]], row_of[target]
        known = row[column]
        row[column] = brief(value if known is None else worse(known, value))
    # From zero, and to four times the usual delay, so that links that are alike look alike.
    top = max(*values.values(), 0 if is_rate else 4 * median(values.values()))
    # Plotly merges categories that are equal.
    labels = [charts.text(name) + " " * names[:at].count(name) for at, name in enumerate(names)]
    heat = charts.heat_map(cells, top, axis(unit), x=labels, y=labels, hoverongaps=False) | {
        "colorscale": _SLOW_TO_FAST,
        "reversescale": not is_rate,
        "hovertemplate": "%{y} → %{x}<br>%{z} " + unit + "<extra></extra>",
        **({"texttemplate": "%{z:,.3~r}"} if len(names) <= _MOST_WITH_FIGURES else {}),
        **({"xgap": 2, "ygap": 2} if len(names) <= 4 * _MOST_WITH_FIGURES else {}),
    }
    note = "From the worker of each row to that of each column. Darker is worse. "
    if len(names) < len(workers):
        note += f"{len(workers):,} workers share {len(names)} rows. A cell shows its worst link. "
    if unknown := len(workers) * (len(workers) - 1) - sum(a != b for a, b in values):
        note += f"It is unknown for {count(unknown, 'pair')}, left blank."
    x = axis("to", type="category", **charts.ticks(names, 12))
    y = axis("from", type="category", **charts.rows(names, 12))
    yield Chart(title, figure([heat], x, y, 300 if len(names) <= 4 else 400), note.strip())


def _by_size(transfers: list[Transfer]) -> Chart:
    timed = [each for each in transfers if each.seconds > 0 and each.size_bytes]
    data, kinds = [], groupby(lambda each: (each.memory, each.together), timed)
    for at, ((memory, together), of_kind) in enumerate(sorted(kinds.items())):
        name = f"{memory}, {'all at once' if together else 'one pair at a time'}"
        by_size, spans, hover = groupby(lambda each: each.size_bytes, of_kind), [], []
        for size_bytes in sorted(by_size):
            rates = [size_bytes / each.seconds for each in by_size[size_bytes]]
            usual = median(rates)
            spans.append([each / _MIB for each in (usual, min(rates), max(rates))])
            took = f"{size(size_bytes)} in {short_time(size_bytes / usual)}"
            hover.append(lines(name, took, rate(usual)))
        style = {"color": colour(at), "dash": "dot" if together else "solid"}
        line = scatter(name, sorted(by_size), [], hover, mode="lines+markers", line=style)
        data.append(line | charts.whiskers("y", spans))
    sizes = sorted({each.size_bytes for each in timed})
    labels = [size(each).replace(".00", "") for each in sizes]
    x = axis("message", type="log", tickvals=sizes, ticktext=labels)
    note = "The median pair, with whiskers to the slowest and the fastest."
    return Chart("Bandwidth by the size of a message", figure(data, x, axis("MiB/s")), note)
