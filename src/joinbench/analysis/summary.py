"""A run as users get it, in Python and as JSON. Every figure is derived from the raw samples."""

from dataclasses import dataclass, replace
from datetime import datetime
from statistics import mean, median, stdev
from typing import Any

from joinbench.analysis.bottleneck import Bottleneck, find_bottleneck
from joinbench.analysis.breakdown import Breakdown, breakdown_of, median_sample
from joinbench.analysis.cost import Cost, cost_of
from joinbench.analysis.limits import missed_limits
from joinbench.analysis.network import link_doubts
from joinbench.measure.records import (
    Fault,
    Link,
    RunRecord,
    Stage,
    Status,
    Transfer,
    Worker,
)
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
    """Of the median sample."""

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.operation, self.engine)))


@dataclass(frozen=True)
class SetAside:
    """A sample that does not count."""

    engine: str
    repeat: int
    status: str
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str
    status: Status
    stage: str
    """The stage that it is in, or ended in."""
    fault: Fault | None
    error: str | None
    started_at: datetime
    finished_at: datetime | None
    spec: dict[str, Any]
    site: str | None
    source: str | None
    sweep_id: str | None
    runner: str | None
    device: str | None
    protection: str | None
    queue_s: float | None
    cost: Cost | None
    left_rows: int | None
    right_rows: int | None
    results: list[Result]
    set_aside: list[SetAside]
    missed_limits: list[str]
    warnings: list[str]
    notes: list[str]
    stages: list[Stage]
    workers: list[Worker]
    links: list[Link]
    transfers: list[Transfer]


def summarise(record: RunRecord) -> Run:
    results = [_result(engine, record) for engine in record.engines]
    derived = {
        "results": results,
        "cost": cost_of(record),
        "set_aside": [
            SetAside(sample.engine, sample.repeat, sample.status, sample.reason)
            for sample in record.samples
            if sample.status in ("rejected", "wrong")
        ],
        "missed_limits": missed_limits(record, results),
        "warnings": record.warnings + _doubts(record, results) + list(link_doubts(record)),
    }
    stored = {name: getattr(record, name) for name in Run.__dataclass_fields__.keys() - derived}
    return Run(**stored, **derived)  # type: ignore[arg-type]


def _result(engine: str, record: RunRecord) -> Result:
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
    return replace(
        empty,
        verified=all(sample.status == "accepted" for sample in samples),
        samples_s=times_s,
        median_s=median_s,
        first_s=next(
            (s.seconds for s in record.samples if (s.engine, s.status) == (engine, "rehearsal")),
            None,
        ),
        spread=stdev(times_s) / mean(times_s) if len(times_s) > 1 else None,
        throughput_bytes_per_s=record.input_bytes / median_s if record.input_bytes else None,
        rows_out=middle.rows_out,
        plan=middle.plan,
        spilled=any(breakdown_of(sample).spilled for sample in samples if sample.loads),
        bottleneck=find_bottleneck(samples, record),
        breakdown=breakdown_of(middle) if middle.loads else None,
    )


def _doubts(record: RunRecord, results: list[Result]) -> list[str]:
    """Reasons not to lean on the figures, each with what to do about it."""
    doubts, more = [], workload_of(record.spec).advice.more_data
    for result in results:
        if result.median_s is None:
            continue
        if result.median_s < SHORTEST_S:
            doubts.append(
                f"{result.name} took under {SHORTEST_S} s, which times Dask's scheduling more "
                f"than the work. Use {more}."
            )
        elif (result.spread or 0) > NOISY_SPREAD:
            doubts.append(
                f"{result.name} is noisy: its samples vary by {result.spread:.0%}. "
                f"Stop other work on these machines, or use {more} and repeats."
            )
        if result.spilled:
            doubts.append(f"{result.name} spilled, so its time includes moving data out and back.")
        if result.engine == "dask-broadcast" and result.plan != "broadcast":
            doubts.append(
                f"Dask would not broadcast this join, and ran a {result.plan} join instead."
            )
    if any(0 < len(result.samples_s) < FEWEST_SAMPLES for result in results):
        doubts.append(f"Under {FEWEST_SAMPLES} samples say little about noise. Use more repeats.")
    if any(sample.other_tasks for sample in record.samples if sample.status == "accepted"):
        doubts.append("The cluster was running other tasks too. Measure it when it is idle.")
    return doubts
