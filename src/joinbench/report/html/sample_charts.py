"""Charts of a run's samples: their times, where the time went, and the memory that they took."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from joinbench.analysis.breakdown import median_sample
from joinbench.analysis.summary import Result, Run
from joinbench.measure.records import RunRecord, Sample
from joinbench.report.html import charts
from joinbench.report.html.charts import Chart, axis, brief, colour, figure, label, lines, rows
from joinbench.report.tables import seconds

MOST_WORKERS = 16
_GIB = 2**30
_SET_ASIDE = {
    "rehearsal": {"symbol": "circle-open", "color": charts.GREY},
    "rejected": {"symbol": "x", "color": charts.GREY},
    "wrong": {"symbol": "x", "color": charts.BAD},
}
PARTS = {"computing": colour(0), "waiting for data": colour(1), "other": charts.FAINT}


@dataclass(frozen=True)
class Split:
    """An average thread's seconds in a median sample, in the order of `PARTS`."""

    name: str
    seconds: tuple[float, float, float]


def median_position(record: RunRecord, result: Result) -> int | None:
    """Of the sample that the result's breakdown is taken from."""
    middle = median_sample(record.counted(result.name))
    return next((at for at, sample in enumerate(record.samples) if sample is middle), None)


def splits(record: RunRecord, run: Run) -> list[Split]:
    return [
        Split(result.name, _split(record, sample, list(sample.loads)))
        for result, sample in _median_samples(record, run)
    ]


def samples_chart(record: RunRecord, run: Run) -> Chart | None:
    timed = [sample for sample in record.samples if sample.seconds]
    if not timed:
        return None
    names = list(dict.fromkeys([*record.engines, *(sample.engine for sample in timed)]))
    medians = [result for result in run.results if result.median_s]
    data: list[dict[str, Any]] = [
        {
            "type": "bar",
            "orientation": "h",
            "x": [brief(result.median_s) for result in medians],
            "y": [names.index(result.name) for result in medians],
            "marker": {"color": [colour(names.index(r.name)) for r in medians], "opacity": 0.3},
            "hovertext": [lines(r.name, f"median {seconds(r.median_s)}") for r in medians],
            "hoverinfo": "text",
            "width": 0.6,
            "showlegend": False,
        }
    ]
    last = max(sample.repeat for sample in timed) or 1
    for status in dict.fromkeys(sample.status for sample in timed):
        own = [sample for sample in timed if sample.status == status]
        colours = {"color": [colour(names.index(sample.engine)) for sample in own]}
        data.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": status,
                "x": [brief(sample.seconds) for sample in own],
                # Each repeat is a little lower than the last, so that a drift shows as a slope.
                "y": [brief(names.index(s.engine) + 0.44 * (s.repeat / last - 0.5)) for s in own],
                "marker": {"size": 8, **_SET_ASIDE.get(status, colours)},
                "hovertext": [
                    lines(f"{s.engine}, repeat {s.repeat}", seconds(s.seconds), status) for s in own
                ],
                "hoverinfo": "text",
                # A rehearsal compiles kernels, and could dwarf the samples that count.
                "visible": "legendonly" if status == "rehearsal" and medians else True,
            }
        )
    layout = {"xaxis": axis("seconds", rangemode="tozero"), "yaxis": rows(names)}
    return Chart(
        "Time of each sample",
        figure(data, _height(len(names), 52), showlegend=len(data) > 2, **layout),
        "A bar is the median, and a dot one sample. Shorter is better.",
    )


def breakdown_charts(record: RunRecord, run: Run) -> Iterator[Chart]:
    if found := splits(record, run):
        yield Chart(
            "How an average thread spent the median sample",
            _stacked(found, 52),
            "“Other” is the rest of the clock: scheduling, spilling, or waiting for other tasks.",
        )
    for result, sample in _median_samples(record, run):
        if result.bottleneck and result.bottleneck.worker:
            names = charts.worker_names(record, list(sample.loads))
            each = [Split(names[worker], _split(record, sample, [worker])) for worker in names]
            busiest = sorted(each, key=lambda split: -split.seconds[0])[:MOST_WORKERS]
            note = (
                f"The {len(busiest)} busiest of {len(each):,}." if len(each) > MOST_WORKERS else ""
            )
            yield Chart(f"{result.name}, worker by worker", _stacked(busiest, 24), note)


def memory_charts(record: RunRecord) -> Iterator[Chart]:
    kinds = [("Peak memory", "peak_host_bytes", "memory_limit_bytes")]
    if record.device == "gpu":
        kinds += [("Peak GPU memory", "peak_device_bytes", "gpu_memory_bytes")]
    for title, field, limit in kinds:
        peaks: dict[str, dict[str, int]] = {}
        for sample in record.samples:
            for worker, load in sample.loads.items():
                if (peak := getattr(load, field)) is not None:
                    own = peaks.setdefault(worker, {})
                    own[sample.engine] = max(peak, own.get(sample.engine, 0))
        if peaks:
            limits = {worker.address: getattr(worker, limit) for worker in record.workers}
            yield _memory_chart(record, f"{title} of each worker", peaks, limits)


def _memory_chart(
    record: RunRecord, title: str, peaks: dict[str, dict[str, int]], limits: dict[str, int | None]
) -> Chart:
    fullest = sorted(peaks, key=lambda worker: -max(peaks[worker].values()))[:MOST_WORKERS]
    names = charts.worker_names(record, fullest)

    def series(name: str, sizes: list[int | None]) -> dict[str, Any]:
        return {
            "name": label(name),
            "x": list(range(len(names))),
            "y": [None if size is None else brief(size / _GIB) for size in sizes],
            "hovertext": [lines(worker, name) for worker in names.values()],
            "hovertemplate": "%{hovertext}<br>%{y} GiB<extra></extra>",
        }

    data = [
        series(engine, [peaks[worker].get(engine) for worker in names])
        | {"type": "bar", "marker": {"color": colour(at)}}
        for at, engine in enumerate(record.engines)
    ]
    note = "The most that its process held in any sample, inputs included."
    if shares := [max(peaks[w].values()) / most for w in peaks if (most := limits.get(w))]:
        note += f" The fullest reached {max(shares):.0%} of its limit."
        dash = {"symbol": "line-ew-open", "size": 22, "color": charts.BAD, "line": {"width": 2}}
        limit = series("limit", [limits.get(worker) for worker in names])
        # A limit that is far away would flatten the bars.
        limit["visible"] = True if max(shares) > 0.25 else "legendonly"
        data.append(limit | {"type": "scatter", "mode": "markers", "marker": dash})
    if len(peaks) > len(names):
        note += f" These are the {len(names)} fullest of {len(peaks):,} workers."
    if unknown := len(limits.keys() - peaks.keys()):
        note += f" It is unknown for {unknown:,} more."
    layout = {"xaxis": charts.ticks(list(names.values())), "yaxis": axis("GiB", rangemode="tozero")}
    return Chart(title, figure(data, 240, showlegend=True, bargap=0.35, **layout), note)


def _median_samples(record: RunRecord, run: Run) -> Iterator[tuple[Result, Sample]]:
    for result in run.results:
        at = median_position(record, result)
        if at is not None and record.samples[at].loads:
            yield result, record.samples[at]


def _split(record: RunRecord, sample: Sample, workers: list[str]) -> tuple[float, float, float]:
    known = {worker.address: worker.threads for worker in record.workers}
    threads = sum(known.get(worker, 1) for worker in workers)
    compute_s = sum(sample.loads[worker].compute_s for worker in workers) / threads
    wait_s = sum(sample.loads[worker].wait_s for worker in workers) / threads
    return compute_s, wait_s, max((sample.seconds or 0) - compute_s - wait_s, 0)


def _stacked(found: list[Split], row_height: int) -> charts.Figure:
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": part,
            "x": [brief(split.seconds[at]) for split in found],
            "y": list(range(len(found))),
            "width": 0.6,
            "marker": {"color": shade},
            "hovertext": [lines(split.name, part) for split in found],
            "hovertemplate": "%{hovertext}: %{x} s<extra></extra>",
        }
        for at, (part, shade) in enumerate(PARTS.items())
    ]
    layout = {"xaxis": axis("seconds"), "yaxis": rows([split.name for split in found])}
    return figure(data, _height(len(found), row_height), barmode="stack", **layout)


def _height(count: int, row_height: int) -> int:
    return min(110 + count * row_height, 700)
