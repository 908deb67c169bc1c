"""A sweep: scaling curves against the ideal, and ratios with their intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from math import ceil

from toolz import groupby

from joinbench.analysis.intervals import Ratio
from joinbench.analysis.sweeps import WORKERS, Point, Sweep, summarise_sweep
from joinbench.common.words import listed, rate, seconds
from joinbench.measure.records import RunRecord
from joinbench.report import sweeps
from joinbench.report.description import hardware, transports
from joinbench.report.html import charts
from joinbench.report.html.charts import Chart, axis, colour, figure, lines, scatter, whiskers
from joinbench.report.html.page import Page, PageLink, moment
from joinbench.report.sweeps import by_engine, point_name, ratio_text
from joinbench.report.tables import settings_text, value_text

MOST_PLOTTED = 60
MOST_CURVES = 16
MOST_LISTED = 500
MOST_FINDINGS = 8
"""Of each kind, but for warnings and differences."""
_SHADES = {"faster": charts.GOOD, "slower": charts.BAD, "no difference shown": charts.GREY}


def sweep_page(records: Sequence[RunRecord]) -> Page:
    sweep = summarise_sweep(records)
    found = [*sweeps.missing_ratios(sweep), *sweeps.scaling_findings(sweep)]
    found += sweeps.sweep_findings(sweep)
    values = {
        "sweep": sweep,
        "verdict": sweeps.sweep_outcome(sweep, records),
        "findings": [
            finding
            for label, alike in groupby(lambda each: each.label, found).items()
            for finding in alike[
                : MOST_LISTED if label in ("warning", "differs") else MOST_FINDINGS
            ]
        ],
        "facts": {
            "sweep": (sweep.id or "")[:8],
            "started": moment(records[0].started_at),
            **({"site": records[0].site} if records[0].site else {}),
            "runs": len(records),
            "hardware": listed(each for run in records for each in hardware(run)),
            "transport": listed(each for run in records for each in transports(run)),
        },
        "scaling": list(_scaling_charts(sweep)),
        "ratios": list(_ratio_charts(sweep)),
        "points": _rows(sweep),
        "runs": [
            {
                "run": PageLink("runs", run.id),
                "started": moment(run.started_at),
                "settings": settings_text(run.sweep_point or {}),
                "status": run.status,
            }
            for run in records[:MOST_LISTED]
        ],
    }
    return Page("sweep.html", f"{sweep.name}, sweep {(sweep.id or '')[:8]}", values)


def _rows(sweep: Sweep) -> list[dict[str, str]]:
    shown = replace(sweep, points=sweep.points[:MOST_LISTED])
    rows = sweeps.point_rows(shown)
    references = [point.reference for point in sweep.points]
    for row, point in zip(rows, by_engine(shown.points), strict=True):
        # These have no speed-up, but not for want of samples.
        if point.reference is None:
            word = "reference" if point.settings in references else "other work"
            row |= {key: word for key in row if key.endswith("speed-up")}
    return rows


def _scaling_charts(sweep: Sweep) -> Iterator[Chart]:
    curves = sweeps.scaling_curves(sweep)
    if not curves:
        return
    counts = sorted({point.workers or 0 for curve in curves for point in curve})
    times, shares, dashed = [], [], {"dash": "dash", "width": 1}
    of_engine = charts.colours_of(curve[0].name for curve in curves)
    for at, curve in enumerate(curves[:MOST_CURVES]):
        shade = of_engine[curve[0].name] if len(of_engine) == len(curves) else colour(at)
        name, x = charts.text(point_name(sweep, curve[0], but=WORKERS)), [p.workers for p in curve]
        hover, medians_s = [_hover(sweep, p) for p in curve], [p.median_s for p in curve]
        ideal_s, solid = [_ideal_s(sweep, curve[0], p) for p in curve], {"color": shade}
        line = scatter(name, x, medians_s, hover, mode="lines+markers", line=solid)
        ideal = scatter("ideal", x, ideal_s, mode="lines", line=solid | dashed, showlegend=False)
        line["legendgroup"] = ideal["legendgroup"] = str(at)
        times += [line, ideal]
        shares.append(line | whiskers("y", [_span(point.efficiency) for point in curve]))
    ends, grey = [counts[0], counts[-1]], dashed | {"color": charts.GREY}
    shares.append(scatter("ideal", ends, [1, 1], mode="lines", line=grey))
    workers = axis("workers", type="log", tickvals=counts[:: ceil(len(counts) / 12)])
    time, ideal_is = axis("seconds", rangemode="tozero"), "each worker keeps its rate"
    if sweep.scaling == "strong":
        time = charts.log_axis("seconds", [seconds for line in times for seconds in line["y"]])
        ideal_is = "twice the workers take half the time"
    more = f" The first {MOST_CURVES} of {len(curves)} curves." if len(curves) > MOST_CURVES else ""
    note = f"Dashed lines are the ideal, where {ideal_is}.{more}"
    yield Chart("Time", figure(times, workers, time, 360), note)
    efficiency = axis("efficiency", tickformat=".0%", rangemode="tozero")
    note = "Throughput of each worker, against that with the fewest. Whiskers are 95% intervals."
    yield Chart("Efficiency", figure(shares, workers, efficiency, 360), note)


def _ideal_s(sweep: Sweep, first: Point, point: Point) -> float:
    more_workers = (point.workers or 1) / (first.workers or 1)
    if first.input_bytes and point.input_bytes:
        return first.median_s * point.input_bytes / first.input_bytes / more_workers
    return first.median_s / more_workers if sweep.scaling == "strong" else first.median_s


def _ratio_charts(sweep: Sweep) -> Iterator[Chart]:
    ordered = by_engine(sweep.points)
    kinds = {"Speed-up": [(p, p.speedup) for p in ordered if p.speedup]}
    if "warmup.enabled" in sweep.keys:
        firsts = [(p, p.first_speedup) for p in ordered if p.first_speedup]
        kinds["Speed-up of the first time"] = firsts
    for title, every in kinds.items():
        if not (pairs := every[:MOST_PLOTTED]):
            continue
        data = []
        for verdict, shade in _SHADES.items():
            if of_verdict := {
                at: pair for at, pair in enumerate(pairs) if pair[1].verdict == verdict
            }:
                hover = [_hover(sweep, *pair) for pair in of_verdict.values()]
                dots = scatter(verdict, [], of_verdict, hover, marker={"color": shade, "size": 9})
                data.append(
                    dots | whiskers("x", [_span(ratio) for _, ratio in of_verdict.values()])
                )
        values = [
            ", ".join([p.name, *(value_text(key, p.settings.get(key)) for key in sweep.keys)])
            for p, _ in pairs
        ]
        one = {"type": "line", "x0": 1, "x1": 1, "y0": 0, "y1": 1, "yref": "paper"}
        ends = [end for _, ratio in pairs for end in (ratio.low, ratio.high)]
        times = charts.log_axis("times as fast", [1, *ends], "x")
        names, height = charts.rows(values, MOST_PLOTTED), 110 + 30 * len(pairs)
        shapes = [one | {"line": {"color": charts.GREY, "width": 1}}]
        against = listed(settings_text(point.reference or {}) for point, _ in pairs)
        note = f"Ratios of medians against {against}, with 95% intervals."
        note += f" The first {len(pairs)} of {len(every)}." if len(every) > len(pairs) else ""
        yield Chart(title, figure(data, times, names, height, shapes=shapes), note)


def _span(ratio: Ratio | None) -> tuple[float, ...] | None:
    return astuple(ratio) if ratio else None


def _hover(sweep: Sweep, point: Point, ratio: Ratio | None = None) -> str:
    speed = point.throughput_bytes_per_s
    figures = (seconds(point.median_s), speed and rate(speed), ratio and ratio_text(ratio))
    return lines(point_name(sweep, point), *figures)
