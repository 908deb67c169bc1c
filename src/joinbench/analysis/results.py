"""From a run's samples to the figures of each result, and reasons not to lean on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import mean, median, stdev

from joinbench.analysis.bottleneck import Bottleneck, find_bottleneck
from joinbench.analysis.breakdown import Breakdown, breakdown_of, median_sample
from joinbench.analysis.cost import hourly_rate
from joinbench.analysis.memory import memory_of
from joinbench.measure.records import RunRecord
from joinbench.workloads import workload_of

NOISY_SPREAD = 0.1
SHORTEST_S = 0.1
FEWEST_SAMPLES = 3


@dataclass(frozen=True, kw_only=True)
class Result:
    """The figures of one operation on one engine. One that was ever wrong has none."""

    engine: str | None
    operation: str | None
    verified: bool
    input_bytes: int | None
    samples_s: list[float]
    median_s: float | None = None
    first_s: float | None = None
    """The rehearsal, which pays for whatever is cold."""
    spread: float | None = None
    """The samples' standard deviation, as a share of their mean."""
    throughput_bytes_per_s: float | None = None
    rows_out: int | None = None
    plan: str | None = None
    spilled: bool = False
    bottleneck: Bottleneck | None = None
    breakdown: Breakdown | None = None
    """Of the median sample, as are the next two."""
    above_idle_bytes: int | None = None
    """The most memory that a worker took, inputs included, beyond what it holds anyway."""
    total_above_idle_bytes: int | None = None
    worker_hours: float | None = None
    """Of one median sample, as is `money`."""
    money: float | None = None

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.operation, self.engine)))


def result_of(engine: str, record: RunRecord) -> Result:
    samples = record.counted(engine)
    case = workload_of(record.spec).case_of(engine)
    empty = Result(
        engine=case.engine,
        operation=case.operation,
        verified=False,
        input_bytes=record.input_bytes,
        samples_s=[],
    )
    if not (middle := median_sample(samples)):
        return empty
    times_s = [sample.seconds for sample in samples if sample.seconds]
    median_s = median(times_s)
    rehearsals = [s for s in record.samples if (s.engine, s.status) == (engine, "rehearsal")]
    above_bytes = [own.above_idle_bytes for own in memory_of(middle, record)]
    hours, rate = median_s / 3600, hourly_rate(record)
    return replace(
        empty,
        above_idle_bytes=max(above_bytes, default=None),
        total_above_idle_bytes=sum(above_bytes) if above_bytes else None,
        worker_hours=len(record.first_workers) * hours or None,
        money=None if rate is None else rate * hours,
        verified=all(sample.status == "accepted" for sample in samples),
        samples_s=times_s,
        median_s=median_s,
        first_s=rehearsals[0].seconds if rehearsals else None,
        spread=stdev(times_s) / mean(times_s) if len(times_s) > 1 else None,
        throughput_bytes_per_s=record.input_bytes / median_s if record.input_bytes else None,
        rows_out=middle.rows_out,
        plan=middle.plan,
        spilled=any(breakdown_of(sample).spilled for sample in samples if sample.loads),
        bottleneck=find_bottleneck(samples, record),
        breakdown=breakdown_of(middle) if middle.loads else None,
    )


def is_starved(results: list[Result]) -> bool:
    return any(own.bottleneck and own.bottleneck.kind == "starved" for own in results)


def result_warnings(record: RunRecord, results: list[Result]) -> Iterator[str]:
    more = workload_of(record.spec).advice.more_data
    for result in results:
        if result.median_s is None:
            continue
        if result.median_s < SHORTEST_S:
            yield (
                f"{result.name} took under {SHORTEST_S} s, which times Dask's scheduling more "
                f"than the work. Use {more}."
            )
        elif (result.spread or 0) > NOISY_SPREAD:
            yield (
                f"{result.name} is noisy: its samples vary by {result.spread:.0%}. "
                f"Stop other work on these machines, or use {more} and repeats."
            )
        if result.spilled:
            yield f"{result.name} spilled, so its time includes moving data out and back."
        if result.engine == "dask-broadcast" and result.plan != "broadcast":
            yield f"Dask would not broadcast this join, and ran a {result.plan} join instead."
    if any(0 < len(result.samples_s) < FEWEST_SAMPLES for result in results):
        yield f"Under {FEWEST_SAMPLES} samples say little about noise. Use more repeats."
    if any(sample.other_tasks for sample in record.samples if sample.status == "accepted"):
        yield "The cluster was running other tasks too. Measure it when it is idle."
