"""A sweep or a comparison in words: its table, its outcome and its findings."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from toolz import groupby

from joinbench.analysis.differences import JOB_CODE
from joinbench.analysis.intervals import Ratio
from joinbench.analysis.summary import summarise
from joinbench.analysis.sweeps import WORKERS, Point, Sweep
from joinbench.common.words import UNKNOWN, rate, seconds
from joinbench.measure.records import RunRecord
from joinbench.report import markdown
from joinbench.report.changes import change_rows, edit_lines
from joinbench.report.tables import medians, settings_text, value_text
from joinbench.report.verdict import Outcome, Remark, Tone

GATE_TONES: dict[str, Tone] = {"pass": "good", "fail": "bad", "inconclusive": "warn"}
SPEED_UPS = "Speed-ups are of medians, against the first row with the same work; 95% intervals."
WIDEST = 2
"""An efficiency whose interval spans more than this factor is no headline."""


def run_line(record: RunRecord) -> str:
    run = summarise(record)
    outcome = ", ".join(medians(run)) if run.status == "completed" else run.status
    return f"{run.id[:8]}  {settings_text(record.sweep_point or {})}  {outcome}"


def point_rows(sweep: Sweep) -> list[dict[str, str]]:
    """In the order of `by_engine`."""
    has_ratios = any(point.reference is not None for point in sweep.points)
    return [
        {
            **{_heading(key, sweep): value_text(key, point.settings[key]) for key in sweep.keys},
            "work": point.name,
            "median": seconds(point.median_s),
            "throughput": rate(point.throughput_bytes_per_s),
            **({"speed-up": ratio_text(point.speedup)} if has_ratios else {}),
            **({"efficiency": _share(point.efficiency, not has_ratios)} if sweep.scaling else {}),
            **({"verdict": point.verdict or ""} if has_ratios else {}),
            **(_first_time(point) if "warmup.enabled" in sweep.keys else {}),
        }
        for point in by_engine(sweep.points)
    ]


def sweep_markdown(sweep: Sweep) -> str:
    """For Prefect's UI, whose tables are narrow."""
    rows = [
        {k: value for k, value in row.items() if k != "throughput"} for row in point_rows(sweep)
    ]
    parts = [
        f"## {markdown.plain(headline_of(sweep))}",
        markdown.table(rows),
        f"{SPEED_UPS} 2x is twice as fast." if any(point.speedup for point in sweep.points) else "",
        markdown.listed([*missing_ratios(sweep), *sweep_findings(sweep)]),
        markdown.table(change_rows(sweep.changes)),
        markdown.diff(edit_lines(sweep.edits)),
        f"Its plots: `joinbench report {(sweep.id or '')[:8]}`",
    ]
    return "\n\n".join(filter(None, parts))


def by_engine(points: Sequence[Point]) -> list[Point]:
    names = [point.name for point in points]
    return sorted(points, key=lambda point: names.index(point.name))


def sweep_outcome(sweep: Sweep, records: Sequence[RunRecord]) -> Outcome:
    headline, completed = headline_of(sweep), sum(run.status == "completed" for run in records)
    # A run that was stopped is made again when its sweep resumes.
    latest = {repr(run.sweep_point): run for run in records}.values()
    unfinished = sum(run.status != "completed" for run in latest)
    if sweep.failures:
        return Outcome("bad", f"{len(sweep.failures)} failed", headline)
    if sweep.missed_limits:
        return Outcome("bad", "missed a limit", headline)
    if unfinished:
        return Outcome("warn", f"{completed} of {completed + unfinished} runs completed", headline)
    if not all(point.verified for point in sweep.points):
        return Outcome("warn", "unverified", headline)
    if not _ends(sweep) and not any(point.speedup for point in sweep.points):
        return Outcome("warn", "not compared", headline)
    return Outcome("good", "verified", headline)


def missing_ratios(sweep: Sweep) -> list[Remark]:
    return [Remark("warn", "no ratio", why) for why in sweep.incomparable]


def sweep_findings(sweep: Sweep) -> Iterator[Remark]:
    for each in sweep.failures:
        which = f"{settings_text(each.settings)}, run {each.run_id[:8]}"
        yield Remark("bad", "failed", f"{which}: {each.error}")
    yield from (Remark("bad", "missed", limit) for limit in sweep.missed_limits)
    for difference in sweep.differences:
        if difference.what != JOB_CODE or not sweep.edits:
            yield Remark("plain", "differs", str(difference))
    yield from (Remark("warn", "warning", warning) for warning in sweep.warnings)
    for gate in sweep.gates:
        yield Remark(GATE_TONES[gate.gate], gate.gate, f"{gate.name}: {gate.message}")


def scaling_findings(sweep: Sweep) -> Iterator[Remark]:
    for first, *_, last in scaling_curves(sweep):
        ratio, name = last.efficiency, point_name(sweep, last, but=WORKERS)
        share = f"{ratio.value:.0%} ({ratio.low:.0%} to {ratio.high:.0%})" if ratio else "unknown"
        held = f" Its bottleneck there is {last.bottleneck}." if last.bottleneck else ""
        span = f"from {first.workers} to {last.workers} workers"
        yield Remark("plain", "scaling", f"{name}: {span}, efficiency is {share}.{held}")


def scaling_curves(sweep: Sweep) -> list[list[Point]]:
    """Points that differ only in their workers, from the fewest."""
    scaled = [point for point in sweep.points if sweep.scaling and point.workers]
    curves = groupby(lambda point: point_name(sweep, point, but=WORKERS), scaled).values()
    return [sorted(curve, key=attrgetter("workers")) for curve in curves if len(curve) > 1]


def point_name(sweep: Sweep, point: Point, but: str = "") -> str:
    keys = [key for key in sweep.keys if key != but]
    values = [
        f"{key.rpartition('.')[2]}={value_text(key, point.settings.get(key))}" for key in keys
    ]
    return ", ".join([point.name, *values])


def ratio_text(ratio: Ratio | None) -> str:
    return f"{ratio.value:.2f}x ({ratio.low:.2f}-{ratio.high:.2f})" if ratio else UNKNOWN


def _first_time(point: Point) -> dict[str, str]:
    return {"first time": seconds(point.first_s), "its speed-up": ratio_text(point.first_speedup)}


def _share(ratio: Ratio | None, with_interval: bool) -> str:
    if not ratio:
        return UNKNOWN
    interval = f" ({ratio.low:.0%}-{ratio.high:.0%})"
    return f"{ratio.value:.0%}{interval if with_interval and ratio.low < ratio.high else ''}"


def _heading(key: str, sweep: Sweep) -> str:
    last = key.rpartition(".")[2]
    is_clear = last != "enabled" and sum(each.endswith(f".{last}") for each in sweep.keys) == 1
    return last if is_clear else key


def headline_of(sweep: Sweep) -> str:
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
    return [curve[-1] for curve in scaling_curves(sweep) if curve[-1].efficiency]


def _scaling_headline(sweep: Sweep, ends: list[Point]) -> str:
    """Of one curve, the first to reach the most workers. The findings have the others."""
    end = max(ends, key=lambda point: point.workers or 0)
    assert end.efficiency
    ratio, name = end.efficiency, point_name(sweep, end, but=WORKERS)
    start = f"{str(sweep.scaling).capitalize()} scaling to {end.workers} workers"
    which = f" for {name}" if len(ends) > 1 else ""
    if ratio.high > WIDEST * ratio.low:
        span = f"{ratio.low:.0%} to {ratio.high:.0%}"
        return f"{start}: nothing shown{which}, as it may be {span} of the ideal"
    return f"{start}: {ratio.value:.0%} of the ideal{which}"
