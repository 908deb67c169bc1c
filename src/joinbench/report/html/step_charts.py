"""Charts of a recording: its longest steps, and its time on other numbers of workers."""

from collections.abc import Iterator

from joinbench.analysis.summary import Run
from joinbench.common.words import count, seconds
from joinbench.report.html import charts
from joinbench.report.html.charts import Chart, axis, bars, colour, figure, lines, rows, whiskers
from joinbench.report.steps import MOST_STEPS, recorded_workers


def steps_chart(run: Run) -> Iterator[Chart]:
    steps = run.steps[:MOST_STEPS]
    data = [
        bars(
            name,
            [step.seconds for _, step in found],
            [at for at, _ in found],
            marker={"color": shade},
            hovertext=[lines(step.name, step.source, seconds(step.seconds)) for _, step in found],
            hoverinfo="text",
        )
        for name, shade, has_tasks in (("in tasks", colour(0), True), ("idle", colour(1), False))
        if (found := [each for each in enumerate(steps) if bool(each[1].tasks) == has_tasks])
    ]
    if data:
        names = rows([step.name for step in steps], below=[step.source for step in steps])
        drawn = figure(data, axis("seconds of threads"), names, 110 + 36 * len(steps))
        note = "In an idle step, every thread waited for the script."
        yield Chart("The longest steps", drawn, note * (not all(s.tasks for s in steps)), wide=True)


def what_if_chart(run: Run) -> Iterator[Chart]:
    if not run.what_if or not (time_s := run.results[0].median_s):
        return
    workers = recorded_workers(run)
    counts = sorted([workers, *(each.workers for each in run.what_if)])
    times = [each.seconds for each in run.what_if]
    spans = [(t.value or 0, t.low or 0, t.high or t.value or 0) for t in times]
    places = [counts.index(each.workers) for each in run.what_if]
    shown = {"hovertemplate": "%{x} s<extra></extra>"}
    data = [
        bars("recorded", [time_s], [counts.index(workers)], marker={"color": colour(0)}, **shown),
        bars("replayed", [], places, marker={"color": charts.FAINT}, **shown)
        | whiskers("x", spans),
    ]
    names = rows([count(each, "worker") for each in counts])
    drawn = figure(data, axis("seconds"), names, 110 + 34 * len(counts), barmode="overlay")
    yield Chart("The job's time", drawn, "A line spans the range.")
