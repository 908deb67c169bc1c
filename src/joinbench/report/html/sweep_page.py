"""A sweep: scaling curves against the ideal, and ratios with their intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from joinbench.analysis.intervals import Ratio
from joinbench.analysis.sweeps import WORKERS, Point, Sweep, summarise_sweep
from joinbench.measure.records import RunRecord
from joinbench.report.html import charts, facts
from joinbench.report.html.charts import Chart, axis, brief, colour, figure, lines
from joinbench.report.html.page import Page
from joinbench.report.html.verdict import LONGEST_TEXT, Finding, RunVerdict, Tone
from joinbench.report.sweeps import by_engine, point_rows, ratio_text
from joinbench.report.tables import rate, seconds, settings_text, value_text

MOST_PLOTTED = 60
MOST_CURVES = 16
MOST_LISTED = 500
MOST_FINDINGS = 8
WIDEST = 2
"""An efficiency whose interval spans more than this factor is no headline."""
_SHADES = {"faster": charts.GOOD, "slower": charts.BAD, "no difference shown": charts.GREY}
_IDEAL = {"type": "scatter", "mode": "lines", "hoverinfo": "skip"}


def sweep_page(records: Sequence[RunRecord]) -> Page:
    sweep = summarise_sweep(records)
    values = {
        "sweep": sweep,
        "verdict": _judge(sweep, records),
        "started_at": records[0].started_at,
        "site": records[0].site,
        "hardware": facts.listed(each for run in records for each in facts.hardware(run)),
        "transport": facts.listed(each for run in records for each in facts.transports(run)),
        "scaling": list(_scaling_charts(sweep)),
        "ratios": list(_ratio_charts(sweep)),
        "points": _rows(sweep),
        "runs": [(run, settings_text(run.sweep_point or {})) for run in records[:MOST_LISTED]],
        "run_count": len(records),
    }
    return Page("sweep.html", f"{sweep.name}, sweep {(sweep.id or '')[:8]}", values)


def _rows(sweep: Sweep) -> list[dict[str, str]]:
    shown = replace(sweep, points=sweep.points[:MOST_LISTED])
    rows = point_rows(shown)
    references = [point.reference for point in sweep.points]
    for row, point in zip(rows, by_engine(shown.points), strict=True):
        # These have no speed-up, but not for want of samples.
        if point.reference is None:
            word = "reference" if point.settings in references else "other work"
            row |= {key: word for key in row if key.endswith("speed-up")}
    return rows


def _judge(sweep: Sweep, records: Sequence[RunRecord]) -> RunVerdict:
    findings = [Finding("warn", "no ratio", why) for why in sweep.incomparable[:MOST_FINDINGS]]
    findings += [
        Finding("bad", "failed", f"{settings_text(each.settings)}: {each.error}"[:LONGEST_TEXT])
        for each in sweep.failures[:MOST_FINDINGS]
    ]
    findings += [Finding("bad", "missed", limit) for limit in sweep.missed_limits[:MOST_FINDINGS]]
    findings += [
        Finding("plain", "scaling", _efficiency_text(sweep, curve))
        for curve in _curves(sweep)[:MOST_FINDINGS]
    ]
    findings += [Finding("plain", "differs", str(each)) for each in sweep.differences]
    findings += [
        Finding("warn", "warning", each[:LONGEST_TEXT]) for each in sweep.warnings[:MOST_LISTED]
    ]
    completed = sum(record.status == "completed" for record in records)
    tone: Tone = "good"
    if sweep.failures or sweep.missed_limits:
        tone, word = "bad", f"{len(sweep.failures)} failed" if sweep.failures else "missed a limit"
    elif completed < len(records):
        tone, word = "warn", f"{completed} of {len(records)} runs completed"
    elif not all(point.verified for point in sweep.points):
        tone, word = "warn", "unverified"
    elif not _ends(sweep) and not any(point.speedup for point in sweep.points):
        tone, word = "warn", "not compared"
    else:
        word = "verified"
    return RunVerdict(tone, word, _headline(sweep), findings)


def _headline(sweep: Sweep) -> str:
    if not sweep.points:
        return "No run of this sweep completed"
    if ends := _ends(sweep):
        return _scaling_headline(sweep, ends)
    compared = [(point.speedup, point) for point in sweep.points if point.speedup]
    if not compared:
        if sweep.incomparable:
            return "The settings did different work, so their times have no ratio"
        has_pair = any(point.reference is not None for point in sweep.points)
        return "Too few samples to compare" if has_pair else "Only one setting has times"
    ratio, best = max(compared, key=lambda pair: pair[0].low)
    if ratio.verdict != "faster":
        ratio, best = min(compared, key=lambda pair: pair[0].high)
    reference = settings_text(best.reference or {})
    if ratio.verdict == "no difference shown":
        low, high = min(r.low for r, _ in compared), max(r.high for r, _ in compared)
        return f"No difference shown from {reference}, within {low:.2f}x to {high:.2f}x"
    where = f"{best.name} with {settings_text(best.settings)}"
    return f"{where} was {ratio.verdict} than with {reference}: {ratio_text(ratio)}"


def _ends(sweep: Sweep) -> list[Point]:
    return [curve[-1] for curve in _curves(sweep) if curve[-1].efficiency]


def _scaling_headline(sweep: Sweep, ends: list[Point]) -> str:
    """Of one curve, the first to reach the most workers. The findings have the others."""
    end = max(ends, key=lambda point: point.workers or 0)
    assert end.efficiency
    ratio, name = end.efficiency, _name(sweep, end, but=WORKERS)
    start = f"{str(sweep.scaling).capitalize()} scaling to {end.workers} workers"
    which = f" for {name}" if len(ends) > 1 else ""
    if ratio.high > WIDEST * ratio.low:
        span = f"{ratio.low:.0%} to {ratio.high:.0%}"
        return f"{start}: nothing shown{which}, as it may be {span} of the ideal"
    return f"{start}: {ratio.value:.0%} of the ideal{which}"


def _curves(sweep: Sweep) -> list[list[Point]]:
    """Points that differ only in their workers, from the fewest."""
    found: dict[str, list[Point]] = {}
    for point in sweep.points if sweep.scaling else ():
        if point.workers:
            found.setdefault(_name(sweep, point, but=WORKERS), []).append(point)
    curves = [sorted(curve, key=lambda point: point.workers or 0) for curve in found.values()]
    return [curve for curve in curves if len(curve) > 1]


def _name(sweep: Sweep, point: Point, but: str = "") -> str:
    keys = [key for key in sweep.keys if key != but]
    values = [
        f"{key.rpartition('.')[2]}={value_text(key, point.settings.get(key))}" for key in keys
    ]
    return ", ".join([point.name, *values])


def _efficiency_text(sweep: Sweep, curve: list[Point]) -> str:
    first, last = curve[0], curve[-1]
    ratio = last.efficiency
    share = f"{ratio.value:.0%} ({ratio.low:.0%} to {ratio.high:.0%})" if ratio else "unknown"
    held = f" Its bottleneck there is {last.bottleneck}." if last.bottleneck else ""
    name = _name(sweep, last, but=WORKERS)
    return f"{name}: from {first.workers} to {last.workers} workers, efficiency is {share}.{held}"


def _scaling_charts(sweep: Sweep) -> Iterator[Chart]:
    curves = _curves(sweep)
    if not curves:
        return
    counts = sorted({point.workers or 0 for curve in curves for point in curve})
    times: list[dict[str, Any]] = []
    shares: list[dict[str, Any]] = []
    for at, curve in enumerate(curves[:MOST_CURVES]):
        name, first = _name(sweep, curve[0], but=WORKERS), curve[0]
        line = {
            "type": "scatter",
            "mode": "lines+markers",
            "name": charts.text(name),
            "legendgroup": str(at),
            "x": [point.workers for point in curve],
            "line": {"color": colour(at)},
            "hovertext": [_hover(sweep, point) for point in curve],
            "hoverinfo": "text",
        }
        times.append(line | {"y": [brief(point.median_s) for point in curve]})
        ideal = {"x": line["x"], "y": [brief(_ideal_s(sweep, first, point)) for point in curve]}
        dashed = {"line": {"color": colour(at), "dash": "dash", "width": 1}, "showlegend": False}
        times.append(_IDEAL | ideal | dashed | {"name": "ideal", "legendgroup": str(at)})
        shares.append(line | _with_intervals("y", [point.efficiency for point in curve]))
    flat = {"name": "ideal", "x": [counts[0], counts[-1]], "y": [1, 1]}
    shares.append(_IDEAL | flat | {"line": {"color": charts.GREY, "dash": "dash", "width": 1}})
    workers = axis("workers", type="log", tickvals=counts[:: ceil(len(counts) / 12)])
    is_strong = sweep.scaling == "strong"
    time = axis(
        "seconds", **({"type": "log", "dtick": "D2"} if is_strong else {"rangemode": "tozero"})
    )
    if is_strong:
        time["minorloglabels"] = "complete"
    ideal_is = "twice the workers take half the time" if is_strong else "each worker keeps its rate"
    more = f" The first {MOST_CURVES} of {len(curves)} curves." if len(curves) > MOST_CURVES else ""
    yield Chart(
        "Time",
        figure(times, 360, xaxis=workers, yaxis=time, showlegend=True),
        f"Dashed lines are the ideal, where {ideal_is}.{more}",
    )
    efficiency = axis("efficiency", tickformat=".0%", rangemode="tozero")
    yield Chart(
        "Efficiency",
        figure(shares, 360, xaxis=workers, yaxis=efficiency, showlegend=True),
        "Throughput of each worker, against that with the fewest. Whiskers are 95% intervals.",
    )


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
        data = [
            {
                "type": "scatter",
                "mode": "markers",
                "name": verdict,
                "y": own,
                "marker": {"color": shade, "size": 9},
                "hovertext": [_hover(sweep, pairs[at][0], pairs[at][1]) for at in own],
                "hoverinfo": "text",
                **_with_intervals("x", [pairs[at][1] for at in own]),
            }
            for verdict, shade in _SHADES.items()
            if (own := [at for at, (_, ratio) in enumerate(pairs) if ratio.verdict == verdict])
        ]
        values = [
            ", ".join([p.name, *(value_text(key, p.settings.get(key)) for key in sweep.keys)])
            for p, _ in pairs
        ]
        one = {"type": "line", "x0": 1, "x1": 1, "y0": 0, "y1": 1, "yref": "paper"}
        layout = {
            "xaxis": axis("times as fast", type="log", ticksuffix="x", minorloglabels="complete"),
            "yaxis": charts.rows(values, MOST_PLOTTED),
            "shapes": [one | {"line": {"color": charts.GREY, "width": 1}}],
        }
        against = facts.listed(settings_text(point.reference or {}) for point, _ in pairs)
        note = f"Ratios of medians against {against}, with 95% intervals."
        note += f" The first {len(pairs)} of {len(every)}." if len(every) > len(pairs) else ""
        yield Chart(title, figure(data, 110 + 30 * len(pairs), showlegend=True, **layout), note)


def _with_intervals(along: str, ratios: Sequence[Ratio | None]) -> dict[str, Any]:
    return {
        along: [ratio and brief(ratio.value) for ratio in ratios],
        f"error_{along}": {
            "array": [ratio and brief(ratio.high - ratio.value) for ratio in ratios],
            "arrayminus": [ratio and brief(ratio.value - ratio.low) for ratio in ratios],
            "thickness": 1.5,
        },
    }


def _hover(sweep: Sweep, point: Point, ratio: Ratio | None = None) -> str:
    speed = point.throughput_bytes_per_s
    figures = (seconds(point.median_s), speed and rate(speed), ratio and ratio_text(ratio))
    return lines(_name(sweep, point), *figures)
