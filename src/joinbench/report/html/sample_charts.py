"""Charts of a run's samples: their times, where the time went, and the memory that they took."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from toolz import groupby

from joinbench.analysis.breakdown import median_sample
from joinbench.analysis.summary import Run
from joinbench.common.words import listed, seconds
from joinbench.measure.records import RunRecord, Sample
from joinbench.report.html import charts
from joinbench.report.html.charts import (
    Chart,
    axis,
    bars,
    brief,
    colour,
    figure,
    lines,
    rows,
    scatter,
)
from joinbench.report.tables import median_sample_note

MOST_WORKERS = 16
MOST_TOLD = 3
"""Of more median samples, only their labels say which they are."""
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
    sample: Sample


def split_title(run: Run) -> str:
    return f"How an average thread spent {'the job' if run.is_recording else 'the median sample'}"


def which_sample(sample: Sample) -> str:
    return f"repeat {sample.repeat}: {seconds(sample.seconds)}"


def splits(record: RunRecord) -> list[Split]:
    return [_split(name, record, sample, sample.loads) for name, sample in _medians(record).items()]


def samples_chart(record: RunRecord, run: Run) -> Iterator[Chart]:
    timed = [sample for sample in record.samples if sample.seconds]
    if all(sample.status == "rehearsal" for sample in timed):
        return
    names = list(dict.fromkeys([*record.engines, *(sample.engine for sample in timed)]))
    medians = {result.name: result.median_s for result in run.results if result.median_s}
    at, shades = list(map(names.index, medians)), charts.result_colours(record)
    hover = [lines(name, f"median {seconds(median_s)}") for name, median_s in medians.items()]
    bar = bars("median", medians.values(), at, hovertext=hover, hoverinfo="text", showlegend=False)
    data = [bar | {"marker": {"color": [shades[name] for name in medians], "opacity": 0.3}}]
    last = max(sample.repeat for sample in timed) or 1
    for status, of_status in groupby(lambda sample: sample.status, timed).items():
        # Each repeat is a little lower than the last, so that a drift shows as a slope.
        y = [names.index(s.engine) + 0.44 * (s.repeat / last - 0.5) for s in of_status]
        hover = [
            lines(f"{s.engine}, repeat {s.repeat}", seconds(s.seconds), status) for s in of_status
        ]
        style = _SET_ASIDE.get(status, {"color": [shades[s.engine] for s in of_status]})
        dots = scatter(
            status, [brief(s.seconds) for s in of_status], y, hover, marker={"size": 8} | style
        )
        # A rehearsal compiles kernels, and could dwarf the samples that count.
        data.append(dots | {"visible": "legendonly" if status == "rehearsal" and medians else True})
    time, has_legend = axis("seconds", rangemode="tozero"), len(data) > 2 or not medians
    drawn = figure(data, time, rows(names), _height(len(names), 52), showlegend=has_legend)
    note = "A bar is the median, and a dot one sample. Shorter is better."
    yield Chart("Time of each sample", drawn, note)


def breakdown_charts(record: RunRecord, run: Run) -> Iterator[Chart]:
    if found := splits(record):
        awaited = "the script or other tasks" if run.is_recording else "other tasks"
        note = f"“Other” is the rest of the clock: scheduling, spilling, or waiting for {awaited}."
        below = [] if run.is_recording else [which_sample(split.sample) for split in found]
        drawn = _stacked(found, 52, below)
        which = median_sample_note(run, 0 if found[MOST_TOLD:] else None)
        yield Chart(split_title(run), drawn, f"{which} {note}".strip())
    blamed = {each.name for each in run.results if each.bottleneck and each.bottleneck.worker}
    for result, sample in _medians(record).items():
        if result in blamed:
            names = charts.worker_names(record, sample.loads)
            each = [_split(name, record, sample, [worker]) for worker, name in names.items()]
            busiest = sorted(each, key=lambda split: -split.seconds[0])[:MOST_WORKERS]
            note = f"In repeat {sample.repeat}, which took {seconds(sample.seconds)}."
            note += f" The {len(busiest)} busiest of {len(each):,}." * bool(each[MOST_WORKERS:])
            yield Chart(f"{result}, worker by worker", _stacked(busiest, 24), note)


def memory_charts(record: RunRecord) -> Iterator[Chart]:
    kinds = [("Peak memory", "peak_host_bytes", "memory_limit_bytes")]
    if record.device == "gpu":
        kinds += [("Peak GPU memory", "peak_device_bytes", "gpu_memory_bytes")]
    engines = charts.engines_of(record)
    for title, field, limit in kinds:
        peaks: dict[str, dict[str, int]] = {}
        for sample in record.samples:
            for worker, load in sample.loads.items():
                if (peak := getattr(load, field)) is not None:
                    of_worker, engine = peaks.setdefault(worker, {}), engines[sample.engine]
                    of_worker[engine] = max(peak, of_worker.get(engine, 0))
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
            "name": charts.label(name),
            "x": list(range(len(names))),
            "y": [None if size is None else brief(size / _GIB) for size in sizes],
            "hovertext": [lines(worker, name) for worker in names.values()],
            "hovertemplate": "%{hovertext}<br>%{y} GiB<extra></extra>",
        }

    shades = charts.colours_of(charts.engines_of(record).values())
    measured = {engine for of_worker in peaks.values() for engine in of_worker}
    data = [
        series(engine, [peaks[worker].get(engine) for worker in names])
        | {"type": "bar", "marker": {"color": shade}}
        for engine, shade in shades.items()
        if engine in measured
    ]
    note = "The most that its process held at any time, inputs included."
    if others := [engine for engine in shades if engine not in measured]:
        note += f" It is not measured for {listed(others)}."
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
    x, y = charts.ticks(list(names.values())), axis("GiB", rangemode="tozero")
    return Chart(title, figure(data, x, y, 240, bargap=0.35), note)


def _medians(record: RunRecord) -> dict[str, Sample]:
    """Of the results whose workers were measured."""
    found = {name: median_sample(record.counted(name)) for name in record.engines}
    return {name: sample for name, sample in found.items() if sample and sample.loads}


def _split(name: str, record: RunRecord, sample: Sample, workers: Collection[str]) -> Split:
    threads = sum(record.threads_of(workers).values())
    compute_s = sum(sample.loads[worker].compute_s for worker in workers) / threads
    wait_s = sum(sample.loads[worker].wait_s for worker in workers) / threads
    other_s = max((sample.seconds or 0) - compute_s - wait_s, 0)
    return Split(name, (compute_s, wait_s, other_s), sample)


def _stacked(found: list[Split], row_height: int, below: Sequence[str] = ()) -> charts.Values:
    data = [
        bars(
            part,
            [split.seconds[at] for split in found],
            range(len(found)),
            marker={"color": shade},
            hovertext=[lines(split.name, part) for split in found],
            hovertemplate="%{hovertext}: %{x} s<extra></extra>",
        )
        for at, (part, shade) in enumerate(PARTS.items())
    ]
    names = rows([split.name for split in found], below=below)
    return figure(data, axis("seconds"), names, _height(len(found), row_height), barmode="stack")


def _height(count: int, row_height: int) -> int:
    return min(110 + count * row_height, 700)
