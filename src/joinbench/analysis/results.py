"""From a run's samples to the figures of each result, and reasons not to lean on them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean, mean, median, stdev
from typing import Any, Literal

from toolz import groupby

from joinbench.analysis.bottleneck import Bottleneck, find_bottleneck
from joinbench.analysis.breakdown import Breakdown, breakdown_of, median_sample
from joinbench.analysis.comparability import is_verified
from joinbench.analysis.cost import hourly_rate
from joinbench.analysis.disturbances import other_tasks_warning
from joinbench.analysis.memory import memory_of
from joinbench.common.words import listed
from joinbench.engines import ONE_MACHINE
from joinbench.measure.records import RunRecord, Step
from joinbench.workloads import workload_of

NOISY_SPREAD = 0.1
SHORTEST_S = 0.1
FEWEST_SAMPLES = 3
MOST_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class Result:
    """The figures of one operation on one engine. One that was ever wrong has none."""

    engine: str | None
    operation: str | None
    """The array operation or the TPC-H query."""
    verified: bool
    """Whether it has samples, and each gave the answer that it was checked against."""
    checked_against: Literal["known answer", "other samples"] = "known answer"
    """Agreeing with other samples is the weaker check."""
    input_bytes: int | None
    samples_s: list[float]
    """The accepted samples."""
    median_s: float | None = None
    first_s: float | None = None
    """The first rehearsal that was not rejected. It pays for whatever is cold."""
    spread: float | None = None
    """The samples' standard deviation, as a share of their mean."""
    throughput_bytes_per_s: float | None = None
    """The bytes of the inputs over the median."""
    rows_out: int | None = None
    plan: str | None = None
    """The join that really ran."""
    spilled: bool = False
    """Whether any sample spilled."""
    bottleneck: Bottleneck | None = None
    breakdown: Breakdown | None = None
    """Where the time went in the median sample."""
    above_idle_bytes: int | None = None
    """The most memory that a worker took in that sample, inputs included, beyond what it holds when
    idle."""
    total_above_idle_bytes: int | None = None
    """The same, over all workers."""
    worker_hours: float | None = None
    """The cost of one median sample, as is `money`."""
    money: float | None = None
    steps: list[Step] = field(default_factory=list)
    """Of the median sample, longest first."""
    median_sample_repeat: int | None = None
    median_sample_s: float | None = None
    """Of an even number of samples, it is the faster of the two that `median_s` lies between."""

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.operation, self.engine)))


def is_recording(spec: Mapping[str, Any]) -> bool:
    return bool(spec["workload"].get("kind") == "recording")


def stage_name(stage: str, spec: Mapping[str, Any]) -> str:
    """For a reader. The stage that takes the samples is stored as `join`, whatever the work."""
    return "measure" if stage == "join" and spec["workload"].get("kind") != "join" else stage


def result_of(engine: str, record: RunRecord) -> Result:
    samples = record.counted(engine)
    case = (workload := workload_of(record.spec)).case_of(engine)
    empty = Result(
        engine=case.engine,
        operation=case.operation,
        verified=False,
        checked_against="known answer" if workload.has_known_answer else "other samples",
        input_bytes=record.input_bytes,
        samples_s=[],
    )
    if not (middle := median_sample(samples)):
        return empty
    times_s = [sample.seconds for sample in samples if sample.seconds]
    median_s = median(times_s)
    rehearsals = [s for s in record.samples if (s.engine, s.status) == (engine, "rehearsal")]
    above_bytes = [memory.above_idle_bytes for memory in memory_of(middle, record)]
    hours, rate = median_s / 3600, hourly_rate(record)
    return replace(
        empty,
        above_idle_bytes=max(above_bytes, default=None),
        total_above_idle_bytes=sum(above_bytes) if above_bytes else None,
        worker_hours=len(record.first_workers) * hours or None,
        money=None if rate is None else rate * hours,
        verified=all(map(is_verified, samples)),
        samples_s=times_s,
        median_s=median_s,
        first_s=rehearsals[0].seconds if rehearsals else None,
        spread=stdev(times_s) / mean(times_s) if len(times_s) > 1 else None,
        throughput_bytes_per_s=throughput(record, median_s),
        rows_out=middle.rows_out,
        plan=middle.plan,
        steps=middle.steps,
        median_sample_repeat=middle.repeat,
        median_sample_s=middle.seconds,
        spilled=any(breakdown_of(sample).spilled for sample in samples if sample.loads),
        # A recording has its findings instead.
        bottleneck=None if is_recording(record.spec) else find_bottleneck(samples, record),
        breakdown=breakdown_of(middle) if middle.loads else None,
    )


def throughput(record: RunRecord, seconds: float) -> float | None:
    is_known = workload_of(record.spec).has_throughput
    return record.input_bytes / seconds if record.input_bytes and is_known else None


def geometric_means(results: Sequence[Result]) -> list[Result]:
    """One for each engine that has times for all of several operations.

    Its `median_s` is the geometric mean of the medians. Its samples are those of the repeats,
    scaled to have that as their median.
    """
    found = []
    for engine, of_engine in groupby(lambda result: result.engine, results).items():
        if of_engine[1:] and all(result.samples_s for result in of_engine):
            repeats_s = list(
                map(geometric_mean, zip(*(r.samples_s for r in of_engine), strict=False))
            )
            mean_s = geometric_mean(result.median_s for result in of_engine)
            found.append(
                Result(
                    engine=engine,
                    operation=None,
                    verified=all(result.verified for result in of_engine),
                    input_bytes=of_engine[0].input_bytes,
                    samples_s=[each * mean_s / median(repeats_s) for each in repeats_s],
                    median_s=mean_s,
                )
            )
    return found


def is_starved(results: list[Result]) -> bool:
    return any(result.bottleneck and result.bottleneck.kind == "starved" for result in results)


def result_warnings(record: RunRecord, results: list[Result]) -> Iterator[str]:
    if is_recording(record.spec):
        return
    more = workload_of(record.spec).advice.more_data
    timed = [result for result in results if result.median_s is not None]
    short = [result for result in timed if (result.median_s or 0) < SHORTEST_S]
    noisy = [
        result for result in timed if result not in short and (result.spread or 0) > NOISY_SPREAD
    ]
    for name, _ in _named([result for result in short if result.engine not in ONE_MACHINE]):
        yield (
            f"{name} took under {SHORTEST_S} s, which times Dask's scheduling more than the work. "
            f"Use {more}."
        )
    for name, spread in _named(noisy):
        yield (
            f"{name} is noisy: its samples vary by {spread}. "
            f"Stop other work on these machines, or use {more} and repeats."
        )
    for name, _ in _named([result for result in timed if result.spilled]):
        yield f"{name} spilled, so its time includes moving data out and back."
    for result in timed:
        if result.engine == "dask-broadcast" and result.plan != "broadcast":
            yield f"Dask would not broadcast this join, and ran a {result.plan} join instead."
    if any(0 < len(result.samples_s) < FEWEST_SAMPLES for result in results):
        yield f"Under {FEWEST_SAMPLES} samples say little about noise. Use more repeats."
    yield from other_tasks_warning(record, record.engines)
    yield from dict.fromkeys(
        s.reason for s in record.samples if s.status == "unverified" and s.reason
    )


def _named(results: Sequence[Result]) -> list[tuple[str, str]]:
    """With their spreads. Many are named together."""
    if len(results) <= MOST_NAMED:
        return [(result.name, f"{result.spread or 0:.0%}") for result in results]
    widest = max(result.spread or 0 for result in results)
    return [(f"Each of {listed(result.name for result in results)}", f"up to {widest:.0%}")]
