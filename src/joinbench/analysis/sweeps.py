"""What a sweep, or a comparison of two runs, shows: ratios with intervals, and scaling."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any, Literal

from joinbench.analysis.changes import Changes, Edit, StepChange, changes_between
from joinbench.analysis.comparability import not_in_effect, unlike_work
from joinbench.analysis.differences import Difference, differences, version_differences
from joinbench.analysis.gate import Gate, GateResult, judge, overall, unjudged
from joinbench.analysis.input_size import differ_in_size
from joinbench.analysis.intervals import Ratio, noise_of, ratio_of, rounds_to_show
from joinbench.analysis.merged_warnings import merged_warnings
from joinbench.analysis.results import Result, throughput
from joinbench.analysis.summary import Run, summarise
from joinbench.measure.records import RunRecord

MOST_ROUNDS = 100
WORTH_SEEING = 1.1
"""An interval that holds a change by this factor, and also no change, has settled nothing."""
WORKERS = "cluster.workers"
SIDE = "side"
"""The one key of a comparison's points, `A` and `B`."""

_Labelled = tuple[dict[str, Any], RunRecord]
"""A run, and the settings that it stands for."""


@dataclass(frozen=True, kw_only=True)
class Point:
    """One engine or operation, at one choice of the varied keys."""

    settings: dict[str, Any]
    name: str
    run_ids: list[str]
    verified: bool
    workers: int | None
    input_bytes: int | None
    medians_s: list[float]
    """One for each run."""
    median_s: float
    throughput_bytes_per_s: float | None
    first_s: float | None
    """The median time of the rehearsals, which alone pay for cold links."""
    bottleneck: str | None
    reference: dict[str, Any] | None = None
    """The settings of the first point that did the same work. None for that point itself."""
    speedup: Ratio | None = None
    """The reference's median over this one. None with no reference, or too few samples."""
    verdict: Literal["faster", "slower", "no difference shown"] | None = None
    first_speedup: Ratio | None = None
    efficiency: Ratio | None = None
    """Throughput per worker, against that with the fewest workers and otherwise like settings."""


@dataclass(frozen=True)
class Failure:
    settings: dict[str, Any]
    run_id: str
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Sweep:
    id: str | None
    """None for a comparison of two runs that were made apart."""
    name: str
    keys: list[str]
    scaling: Literal["strong", "weak"] | None
    """Where the workers vary: whether the data stays the same, or grows with them."""
    interleaved: bool
    incomparable: list[str]
    """Why some settings have no speed-up against the first."""
    points: list[Point]
    differences: list[Difference]
    """Between the two sides of a comparison. In a sweep, the versions that are not the first's."""
    changes: list[StepChange]
    """From A to B in a comparison, as are the `edits`."""
    edits: list[Edit]
    failures: list[Failure]
    missed_limits: list[str]
    warnings: list[str]
    gate: Gate | None
    """Of a comparison with a limit on how much slower B may be."""
    gates: list[GateResult]


@dataclass(frozen=True)
class _Measured:
    point: Point
    results: list[Result]
    record: RunRecord
    """Of its first run."""


def summarise_sweep(records: Sequence[RunRecord], max_slowdown: float | None = None) -> Sweep:
    """From the runs of one sweep, oldest first."""
    counted, failures = [], []
    sizes: dict[str, int] = {}
    for record in records:
        settings, fault = record.sweep_point or {}, None
        if record.status == "completed":
            fault = not_in_effect(record, settings) or _resized(record, settings, sizes)
        if fault or record.status == "failed":
            failures.append(Failure(settings, record.id, fault or record.error))
        elif record.status == "completed":
            counted.append((settings, record))
    every = [(record.sweep_point or {}, record) for record in records]
    return _summarise(every, counted, failures, records[0].sweep_id, max_slowdown)


def compare_runs(first: RunRecord, second: RunRecord, max_slowdown: float | None = None) -> Sweep:
    """By the samples that each has, however it ended."""
    sides = [({SIDE: "A"}, first), ({SIDE: "B"}, second)]
    return _summarise(sides, sides, [], None, max_slowdown)


def _resized(record: RunRecord, settings: dict[str, Any], sizes: dict[str, int]) -> str | None:
    """An attached cluster may gain or lose workers between runs. `sizes` has the earlier ones."""
    cluster = repr([each for each in settings.items() if each[0].startswith(("cluster", SIDE))])
    has = len(record.first_workers)
    had = sizes.setdefault(cluster, has)
    return None if has == had else f"The cluster's workers went from {had} to {has} between runs."


def _summarise(
    every: Sequence[_Labelled],
    counted: Sequence[_Labelled],
    failures: list[Failure],
    sweep_id: str | None,
    max_slowdown: float | None,
) -> Sweep:
    settings = [point for point, _ in every]
    distinct = [point for at, point in enumerate(settings) if point not in settings[:at]]
    runs = {record.id: summarise(record) for _, record in counted}
    measured = [each for point in distinct for each in _measure(point, every, counted, runs)]
    bases = [_reference(each, measured) for each in measured]
    points = [_compared(each, base, measured) for each, base in zip(measured, bases, strict=True)]
    is_pair = len(distinct) == 2 and SIDE in distinct[0]
    sides = [
        next(r for of_point, r in (*counted, *every) if of_point == point) for point in distinct
    ]
    gates = _gates(every, measured, bases, max_slowdown) if max_slowdown else []
    changes = _changes(distinct, counted) if is_pair else Changes([], [])
    return Sweep(
        id=sweep_id,
        name=every[0][1].name,
        keys=list(distinct[0]),
        scaling=_scaling(points),
        interleaved=sweep_id is not None,
        incomparable=list(dict.fromkeys(_incomparable(measured, points))),
        points=points,
        differences=differences(*sides) if is_pair else version_differences(sides),
        changes=changes.steps,
        edits=changes.edits,
        failures=failures,
        missed_limits=[
            f"Run {run.id[:8]}: {miss}"
            for run in runs.values()
            if run.status == "completed"
            for miss in run.missed_limits
        ],
        warnings=[
            *_design_warnings(points, list(runs.values()), sweep_id is not None),
            # A gate says this in its own terms.
            *([] if max_slowdown else filter(None, map(_inconclusive, measured, bases))),
            *merged_warnings({run.id: run.warnings for run in runs.values()}),
        ],
        gate=overall(gates) if max_slowdown else None,
        gates=gates,
    )


def _changes(sides: Sequence[dict[str, Any]], counted: Sequence[_Labelled]) -> Changes:
    before, after = ([run for settings, run in counted if settings == side] for side in sides)
    return changes_between(before, after, after[0].engines) if before and after else Changes([], [])


def _gates(
    every: Sequence[_Labelled],
    measured: Sequence[_Measured],
    bases: Sequence[_Measured | None],
    max_slowdown: float,
) -> list[GateResult]:
    """One for all that either set out to run, so that nothing passes by not being measured."""
    of_b = [record for settings, record in every if settings[SIDE] == "B"]
    pairs = {
        candidate.point.name: (base, candidate)
        for candidate, base in zip(measured, bases, strict=True)
        if base
    }
    # Where the engine is what differs, A's is judged under the name of B's.
    renamed = {base.point.name for base, _ in pairs.values()} - pairs.keys()
    names = [name for _, record in every for name in record.engines if name not in renamed]
    found = []
    for name in dict.fromkeys(names or ["B"]):
        if any(
            (sample.engine, sample.status) == (name, "wrong")
            for run in of_b
            for sample in run.samples
        ):
            found.append(GateResult(name, "fail", None, "B gave a wrong answer."))
        elif name not in pairs:
            found.append(unjudged(name, "A and B do not both have times of this same work."))
        elif not all(side.point.verified for side in pairs[name]):
            found.append(unjudged(name, "A or B has times for which joinbench checked no answer."))
        else:
            before_s, after_s = _times_s(*pairs[name])
            found.append(judge(name, before_s, after_s, max_slowdown))
    return found


def _measure(
    settings: dict[str, Any],
    every: Sequence[_Labelled],
    counted: Sequence[_Labelled],
    runs: dict[str, Run],
) -> list[_Measured]:
    """As within a run, an engine that was ever wrong with these settings has no figures."""
    samples = (
        sample for of_point, record in every if of_point == settings for sample in record.samples
    )
    wrong = {sample.engine for sample in samples if sample.status == "wrong"}
    by_name: dict[str, list[tuple[RunRecord, Result]]] = {}
    for record in (record for of_point, record in counted if of_point == settings):
        for result in runs[record.id].results:
            if result.samples_s and result.name not in wrong:
                by_name.setdefault(result.name, []).append((record, result))
    found = []
    for name, pairs in by_name.items():
        results = [result for _, result in pairs]
        medians_s, firsts_s = [median(each.samples_s) for each in results], _firsts_s(results)
        kinds = Counter(result.bottleneck.kind for result in results if result.bottleneck)
        run, input_bytes = pairs[0][0], results[0].input_bytes
        point = Point(
            settings=settings,
            name=name,
            run_ids=[run.id for run, _ in pairs],
            verified=all(result.verified for result in results),
            workers=len(run.first_workers) or run.spec["cluster"]["workers"],
            input_bytes=input_bytes,
            medians_s=medians_s,
            median_s=median(medians_s),
            throughput_bytes_per_s=throughput(run, median(medians_s)),
            first_s=median(firsts_s) if firsts_s else None,
            bottleneck=kinds.most_common(1)[0][0] if kinds else None,
        )
        found.append(_Measured(point, results, run))
    return found


def _reference(subject: _Measured, measured: Sequence[_Measured]) -> _Measured | None:
    """What it is set against: its like, at the first settings that did the same work."""
    settings = subject.point.settings
    first = next(
        each.point.settings
        for each in measured
        if each.point.settings == settings or not unlike_work(each.record, subject.record, settings)
    )
    if first == settings:
        return None
    there = {each.point.name: each for each in measured if each.point.settings == first}
    here = {each.point.name for each in measured if each.point.settings == settings}
    # Where the engine is what varies, there is none of the same name. Operations differ in work.
    if here.isdisjoint(there):
        operation = subject.results[0].operation
        return next(
            (each for each in there.values() if each.results[0].operation == operation), None
        )
    return there.get(subject.point.name)


def _compared(subject: _Measured, base: _Measured | None, measured: Sequence[_Measured]) -> Point:
    point = replace(subject.point, efficiency=_efficiency(subject, measured))
    if not base:
        return point
    speedup = _ratio(*_times_s(base, subject))
    return replace(
        point,
        reference=base.point.settings,
        speedup=speedup,
        verdict=speedup.verdict if speedup else None,
        first_speedup=_ratio(_firsts_s(base.results), _firsts_s(subject.results)),
    )


def _incomparable(measured: Sequence[_Measured], points: Sequence[Point]) -> Iterator[str]:
    compared = [point.settings for point in points if point.reference is not None]
    for each, point in zip(measured, points, strict=True):
        first, current = measured[0].point.settings, point.settings
        # In weak scaling the work differs by design, and efficiency is the figure.
        is_scaled = point.efficiency and _curve(point)[1] == _curve(points[0])[1]
        if current != first and current not in compared and not is_scaled:
            why = (
                "; ".join(unlike_work(measured[0].record, each.record, current))
                or "other operations"
            )
            both = f"{_text(first)} and {_text(current)}"
            yield f"{both} did different work, so have no ratio: {why}."


def _efficiency(subject: _Measured, measured: Sequence[_Measured]) -> Ratio | None:
    alike = [each for each in measured if _curve(each.point) == _curve(subject.point)]
    if WORKERS not in subject.point.settings or len({each.point.workers for each in alike}) < 2:
        return None
    fewest = min(alike, key=lambda each: each.point.workers or 0)
    if fewest is subject:
        return Ratio(1, 1, 1)
    speedup = _ratio(*_times_s(fewest, subject))
    # The size of a user's job is not known, but its answer tells whether it stayed the same.
    unknown = not subject.record.input_bytes and not unlike_work(fewest.record, subject.record, ())
    shares = [
        (one.point.input_bytes or unknown) / (one.point.workers or 1) for one in (subject, fewest)
    ]
    return speedup.times(shares[0] / shares[1]) if speedup and all(shares) else None


def _curve(point: Point) -> tuple[str, dict[str, Any]]:
    return point.name, point.settings | {WORKERS: None}


def _scaling(points: Sequence[Point]) -> Literal["strong", "weak"] | None:
    """None unless some curve has really run on two sizes of cluster."""
    if not (scaled := next((point for point in points if point.efficiency), None)):
        return None
    sizes_bytes = [point.input_bytes or 0 for point in points if _curve(point) == _curve(scaled)]
    return "weak" if differ_in_size(sizes_bytes) else "strong"


def _times_s(*sides: _Measured) -> list[list[float]]:
    """Samples of one run share its cluster and its minute, so only whole runs are independent."""
    if any(len(side.results) > 1 for side in sides):
        return [side.point.medians_s for side in sides]
    return [side.results[0].samples_s for side in sides]


def _ratio(over_s: Sequence[float], under_s: Sequence[float]) -> Ratio | None:
    is_enough = over_s and under_s and len(over_s) + len(under_s) > 2
    return ratio_of(over_s, under_s) if is_enough else None


def _firsts_s(results: Sequence[Result]) -> list[float]:
    return [result.first_s for result in results if result.first_s]


def _text(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def _inconclusive(subject: _Measured, base: _Measured | None) -> str | None:
    """What a comparison that showed no difference could have missed, and what would show it."""
    ratio = base and _ratio(*_times_s(base, subject))
    if not base or not ratio or ratio.verdict != "no difference shown":
        return None
    if max(ratio.high, 1 / ratio.low) < WORTH_SEEING:
        return None
    factor = max(ratio.value, 1 / ratio.value, WORTH_SEEING)
    more = range(len(subject.results) + 1, MOST_ROUNDS + 1)
    rounds = rounds_to_show(factor, noise_of(*_times_s(base, subject)), more)
    remedy = (
        f"About {rounds} rounds would show a difference of {factor:.2f}x."
        if rounds
        else f"Even {MOST_ROUNDS} rounds would not show {factor:.2f}x: quieten the machines first."
    )
    return (
        f"{subject.point.name} with {_text(subject.point.settings)} may be anything "
        f"from {ratio.low:.2f}x "
        f"to {ratio.high:.2f}x as fast: no difference within that could have been seen. {remedy}"
    )


def _design_warnings(
    points: Sequence[Point], runs: Sequence[Run], is_interleaved: bool
) -> Iterator[str]:
    if not is_interleaved and any(point.speedup for point in points):
        yield "These runs were not interleaved: whatever else changed between them is in the ratio."
    single = {_text(point.settings) for point in points if len(point.run_ids) < 2}
    if len(single) > 1 and any(point.speedup or point.efficiency for point in points):
        remedy = "Use more --rounds." if is_interleaved else "Compare two specs to cover that."
        yield (
            "With one run a side, an interval covers the noise among its samples, and not that "
            f"between runs. {remedy}"
        )
    for run in runs:
        if run.status != "completed":
            yield f"Run {run.id[:8]} is {run.status}: its times are those that it had checked."
    if not all(point.verified for point in points):
        yield "Some of these times are unverified: their answer was not checked."
    placed = {(len(run.workers), frozenset(w.node for w in run.workers)) for run in runs}
    if is_interleaved and len(placed) > len({count for count, _ in placed}):
        yield "Not all runs had the same nodes, so a slow node may be in a ratio."
