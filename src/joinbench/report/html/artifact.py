"""A run's verdict and plots as Markdown, for Prefect's UI.

That UI runs no script of ours, and Plotly needs a browser to make an image, so these few bars are
filled into an SVG template.
"""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from joinbench.analysis.summary import Run
from joinbench.common.words import rate, seconds
from joinbench.measure.records import RunRecord
from joinbench.report import markdown
from joinbench.report.acceptance import reading_rows, suspect_rows
from joinbench.report.description import workload
from joinbench.report.html import charts
from joinbench.report.html.page import templates
from joinbench.report.html.sample_charts import PARTS, split_title, splits, which_sample
from joinbench.report.steps import step_rows_of, what_if_note, what_if_rows
from joinbench.report.tables import grid_rows, hardware_rows, limit_rows
from joinbench.report.verdict import findings, outcome

MOST_DOTS = 100
MOST_LINKS = 6


@dataclass(frozen=True)
class Bar:
    name: str
    parts: Sequence[tuple[float, str]]
    """Lengths, with their colours."""
    caption: str
    dots: Sequence[float] = ()


def verdict_markdown(record: RunRecord, run: Run) -> str:
    parts = [
        f"## {markdown.plain(outcome(run).headline)}",
        markdown.plain(f"{record.name}: {workload(run)}."),
        markdown.listed(findings(run)),
        *(markdown.table(rows(run)) for rows in (suspect_rows, limit_rows, reading_rows)),
        markdown.table(hardware_rows(run) if run.limits else []),
        markdown.table(grid_rows(run) or step_rows_of(run)),
        markdown.table(what_if_rows(run)),
        what_if_note(run) if run.what_if else "",
        *_plots(record, run),
        f"The whole report: `joinbench report {record.id[:8]}`",
    ]
    return "\n\n".join(filter(None, parts))


def _plots(record: RunRecord, run: Run) -> Iterator[str]:
    shades = charts.result_colours(record)
    if medians := [
        Bar(
            result.name,
            [(result.median_s, shades[result.name])],
            seconds(result.median_s),
            result.samples_s[:MOST_DOTS],
        )
        for result in run.results
        if result.median_s and not run.is_recording
    ]:
        yield _image("Median time, and each sample", medians)
    if threads := [
        Bar(
            split.name,
            list(zip(split.seconds, PARTS.values(), strict=True)),
            seconds(split.sample.seconds) if run.is_recording else which_sample(split.sample),
        )
        for split in splits(record)
    ]:
        yield _image(split_title(run), threads, PARTS)
    rates = sorted((k.bytes_per_s, k.source, k.target) for k in record.links if k.bytes_per_s)
    if slowest := rates[:MOST_LINKS]:
        names = charts.worker_names(record, [end for link in slowest for end in link[1:]])
        links = [
            Bar(f"{names[source]} → {names[target]}", [(speed, charts.colour(2))], rate(speed))
            for speed, source, target in slowest
        ]
        yield _image(f"The slowest links, of {len(rates):,} measured", links)


def _image(title: str, bars: list[Bar], legend: dict[str, str] | None = None) -> str:
    longest = max(max(sum(length for length, _ in bar.parts), *bar.dots, 0) for bar in bars)
    template = templates().get_template("bars.svg")
    drawn = template.render(title=title, bars=bars, longest=longest, legend=legend or {})
    return f"![{title}](data:image/svg+xml;base64,{b64encode(drawn.encode()).decode()})"
