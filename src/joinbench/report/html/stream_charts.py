"""The task stream: each task as a bar or, where they are too many to see, how busy workers were."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from toolz import groupby

from joinbench.analysis.results import is_recording
from joinbench.common.words import count, seconds
from joinbench.measure.records import RunRecord, Trace
from joinbench.report.html import charts
from joinbench.report.html.charts import Chart, axis, bars, colour, figure, label, lines, rows

MOST_BARS = 3000
MOST_WORKERS_WITH_BARS = 32
SLICES = 200
_NAMED = len(charts.COLOURS)
_OTHER = "other tasks"
_NOT_COMPUTE = {"transfer": charts.FAINT, "disk": charts.BAD, _OTHER: charts.GREY}
_IDLE = "rgba(201,176,32,0.14)"

Gap = tuple[float, float]


class Span(NamedTuple):
    start_s: float
    stop_s: float
    worker: str
    kind: str
    """The task's name while it computes, else `transfer` or `disk`."""
    computing: bool


def stream_charts(record: RunRecord, trace: Trace) -> Iterator[Chart]:
    sample, spans = record.samples[trace.sample], _spans(trace)
    if sample.loads and all(load.spilled_bytes == 0 for load in sample.loads.values()):
        # Dask calls any access to its store that takes over 5 ms a use of the disk.
        spans = [span for span in spans if span.computing or span.kind != "disk"]
    if not spans:
        return
    # A worker that ran nothing has a row too: that is worth seeing.
    names = charts.worker_names(record, [*sample.loads, *{span.worker for span in spans}])
    kept, ran = len(trace.task_stream), sum(load.tasks for load in sample.loads.values())
    note = count(kept, "task") if kept >= ran else f"The first {kept:,} of {ran:,} tasks"
    last_s = max(span.stop_s for span in spans)
    end_s = max(last_s, sample.seconds or 0)
    gaps = _gaps(spans, end_s if kept >= ran else last_s)
    if is_recording(record.spec):
        note += ", from the job's start. In a gap, the cluster waited for the script."
        end_s, first = (end_s if kept >= ran else last_s), "script"
    else:
        note += f" of repeat {sample.repeat}" if sample.repeat else " of the rehearsal"
        note += f", which took {seconds(sample.seconds)}." if sample.seconds else "."
        note, first = note + _outside_tasks(gaps, last_s), "planning"
    bands = _bands(gaps, end_s, first)
    if sample.status in ("rejected", "wrong"):
        note += f" This sample was {sample.status}."
    if len(spans) <= MOST_BARS and len(names) <= MOST_WORKERS_WITH_BARS:
        drawn = _bars(spans, names, end_s)
        drawn["layout"]["shapes"] = bands
        yield Chart(sample.engine, drawn, note, wide=True, hint="Drag to zoom.")
        return
    computing = [span for span in spans if span.computing]
    edges = np.linspace(0, end_s or 1, SLICES + 1)
    yield Chart(
        f"{sample.engine}: how busy each worker was",
        _busy_map(record, computing, names, edges),
        f"{note} They are too many to draw one by one.",
    )
    running = _running(computing, edges)
    running["layout"]["shapes"] = bands
    yield Chart(f"{sample.engine}: what was running", running)


def _gaps(spans: list[Span], end_s: float) -> list[Gap]:
    """The times in which no worker computed or moved anything. `spans` are in order."""
    gaps, busy_until_s = [], 0.0
    for start_s, stop_s in [*((span.start_s, span.stop_s) for span in spans), (end_s, end_s)]:
        if start_s > busy_until_s:
            gaps.append((busy_until_s, start_s))
        busy_until_s = max(busy_until_s, stop_s)
    return gaps


def _outside_tasks(gaps: list[Gap], last_s: float) -> str:
    before_s = sum(stop for start, stop in gaps if start == 0)
    after_s = sum(stop - start for start, stop in gaps if start >= last_s)
    total_s = sum(stop - start for start, stop in gaps)
    parts = {
        "before the first, in planning and sending the graph": before_s,
        "between them": total_s - before_s - after_s,
        # A stream that starts with a task is timed from that task.
        "after the last" if before_s else "before or after them, as in planning": after_s,
    }
    told = [f"{seconds(time_s)} {when}" for when, time_s in parts.items() if time_s >= 0.0005]
    return f" Outside tasks: {'; '.join(told)}." if told else ""


def _bands(gaps: list[Gap], end_s: float, first: str) -> list[charts.Values]:
    """Over the gaps that are wide enough to see. `first` names one that precedes all tasks."""
    wide = [(start, stop) for start, stop in gaps if stop - start >= end_s / SLICES]
    return [
        {"x0": start, "x1": stop, "y0": 0, "y1": 1, "yref": "paper", "type": "rect"}
        | {"layer": "below", "fillcolor": _IDLE, "line": {"width": 0}}
        | {"name": "outside tasks", "legendgroup": "outside", "showlegend": at == 0}
        | ({"label": {"text": first}} if start == 0 and stop > end_s / 4 else {})
        for at, (start, stop) in enumerate(wide)
    ]


def busy_threads(spans: list[Span], edges: NDArray[Any]) -> NDArray[Any]:
    """How many of the spans were under way, on average, between each edge and the next."""

    def time_since(moments: list[float]) -> NDArray[Any]:
        ordered = np.sort(moments)
        passed = np.searchsorted(ordered, edges)
        total: NDArray[Any] = passed * edges - np.concatenate([[0], np.cumsum(ordered)])[passed]
        return total

    done_s = time_since([s.start_s for s in spans]) - time_since([s.stop_s for s in spans])
    at_once: NDArray[Any] = np.diff(done_s) / np.diff(edges)
    return at_once


def _spans(trace: Trace) -> list[Span]:
    """Only the kinds of task that took longest keep their names: there are few colours."""
    spent_s: Counter[str] = Counter()
    for task in trace.task_stream:
        for what, start, stop in task.get("spans", ()):
            if what == "compute":
                spent_s[task["name"]] += stop - start
    named = {name for name, _ in spent_s.most_common(_NAMED)}
    spans = []
    for task in trace.task_stream:
        for what, start, stop in task.get("spans", ()):
            if what == "compute":
                kind = task["name"] if task["name"] in named else _OTHER
            else:
                kind = "disk" if what.startswith("disk") else "transfer"
            spans.append(Span(start, stop, task["worker"], kind, what == "compute"))
    return sorted(spans)


def _by_kind(spans: list[Span]) -> Iterator[tuple[str, str, list[Span]]]:
    kinds = groupby(lambda span: span.kind, spans)
    named = [kind for kind in kinds if kind not in _NOT_COMPUTE]
    for kind in [*named, *(kind for kind in _NOT_COMPUTE if kind in kinds)]:
        yield kind, _NOT_COMPUTE.get(kind) or colour(named.index(kind)), kinds[kind]


def _bars(spans: list[Span], names: dict[str, str], end_s: float) -> charts.Values:
    # Threads were not recorded, so a task takes the first track of its worker that is free.
    free_at: dict[str, list[float]] = {worker: [] for worker in names}
    track: dict[int, int] = {}
    for span in spans:
        if span.computing:
            ends = free_at[span.worker]
            at = next((at for at, end in enumerate(ends) if end <= span.start_s), len(ends))
            ends[at : at + 1], track[id(span)] = [span.stop_s], at
    row = {worker: at for at, worker in enumerate(names)}

    def place(span: Span) -> tuple[float, float]:
        if not span.computing:
            return row[span.worker] + 0.33, 0.16
        height = 0.64 / len(free_at[span.worker])
        return row[span.worker] - 0.42 + (track[id(span)] + 0.5) * height, height

    data = [
        bars(
            label(kind),
            [span.stop_s - span.start_s for span in of_kind],
            [round(place(span)[0], 3) for span in of_kind],
            base=[round(span.start_s, 6) for span in of_kind],
            width=[round(place(span)[1], 3) for span in of_kind],
            customdata=[charts.brief(1000 * (span.stop_s - span.start_s)) for span in of_kind],
            hovertemplate=lines(kind) + "<br>%{customdata} ms<extra></extra>",
            marker={"color": shade, "line": {"width": 0.4, "color": "rgba(60,66,80,0.45)"}},
        )
        for kind, shade, of_kind in _by_kind(spans)
    ]
    tracks = sum(max(len(ends), 1) for ends in free_at.values())
    height = min(130 + max(40 * len(names), 12 * tracks), 760)
    time = axis("seconds", range=[0, 1.01 * end_s])
    workers = rows(list(names.values()), MOST_WORKERS_WITH_BARS)
    return figure(data, time, workers, height, barmode="overlay")


def _busy_map(
    record: RunRecord, spans: list[Span], names: dict[str, str], edges: NDArray[Any]
) -> charts.Values:
    row_of, row_names = charts.shared_rows(names)
    by_row, cells = groupby(lambda span: row_of[span.worker], spans), []
    for row, workers in groupby(row_of.get, row_of).items():
        share = busy_threads(by_row.get(row, []), edges) / sum(record.threads_of(workers).values())
        cells.append(np.rint(100 * share).astype(int).tolist())
    heat = charts.heat_map(cells, 100, {"ticksuffix": "%"}, x=edges.round(6).tolist()) | {
        "colorscale": [[0, "rgba(59,125,216,0.04)"], [1, "rgba(59,125,216,1)"]],
        "hovertemplate": "%{z}% busy at %{x:.3f} s<extra></extra>",
    }
    return figure([heat], axis("seconds"), rows(row_names, 16), 380)


def _running(spans: list[Span], edges: NDArray[Any]) -> charts.Values:
    data = [
        {
            "type": "scatter",
            "name": label(kind),
            "x0": edges[1] / 2,
            "dx": edges[1],
            "y": busy_threads(of_kind, edges).round(2).tolist(),
            "stackgroup": "threads",
            "mode": "lines",
            "line": {"width": 0, "color": shade},
            "fillcolor": shade,
        }
        for kind, shade, of_kind in _by_kind(spans)
    ]
    return figure(data, axis("seconds", range=[0, edges[-1]]), axis("threads"), 380)
