"""A run as users get it, in Python and as JSON. Every figure is derived from the raw samples."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from joinbench.analysis.cost import Cost, cost_of
from joinbench.analysis.disturbances import with_one_overlap
from joinbench.analysis.limits import Limit, limits_of
from joinbench.analysis.network import link_warnings
from joinbench.analysis.nodes import MeasuredNode, nodes_of
from joinbench.analysis.results import (
    Result,
    geometric_means,
    is_recording,
    is_starved,
    result_of,
    result_warnings,
)
from joinbench.analysis.suspects import Suspect, doubts, suspects_of
from joinbench.measure.records import (
    Fault,
    JobFinding,
    Link,
    RunRecord,
    Stage,
    Status,
    Step,
    Transfer,
    WhatIf,
    Worker,
    WorkerReading,
)
from joinbench.workloads import workload_of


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
    labels: dict[str, str]
    source: str | None
    sweep_id: str | None
    runner: str | None
    device: str | None
    protection: str | None
    queue_s: float | None
    cost: Cost | None
    left_rows: int | None
    right_rows: int | None
    input_bytes: int | None
    steps: list[Step]
    """This and the next two are a recording's. A benchmark's steps are in its results."""
    findings: list[JobFinding]
    what_if: list[WhatIf]
    results: list[Result]
    geometric_means: list[Result]
    """Of a suite with several operations, one for each engine."""
    starved: bool
    """Whether that is any result's bottleneck. The link figures are then not the network's."""
    set_aside: list[SetAside]
    suspects: list[Suspect]
    limits: list[Limit]
    missed_limits: list[str]
    warnings: list[str]
    notes: list[str]
    stages: list[Stage]
    nodes: list[MeasuredNode]
    workers: list[Worker]
    links: list[Link]
    transfers: list[Transfer]
    readings: list[WorkerReading]

    @property
    def is_recording(self) -> bool:
        return is_recording(self.spec)


def summarise(record: RunRecord) -> Run:
    results = [result_of(engine, record) for engine in record.engines]
    limits, starved = limits_of(record, results), is_starved(results)
    named = record.with_worker_names
    derived = {
        "error": record.error and named(record.error),
        "results": results,
        "geometric_means": geometric_means(results) if workload_of(record.spec).is_suite else [],
        "starved": starved,
        "nodes": nodes_of(record.first_workers),
        "cost": cost_of(record),
        "set_aside": [
            SetAside(
                sample.engine, sample.repeat, sample.status, sample.reason and named(sample.reason)
            )
            for sample in record.samples
            if sample.status in ("rejected", "wrong")
        ],
        "suspects": suspects_of(record),
        "limits": limits,
        "missed_limits": [limit.message for limit in limits if not limit.passed],
        "warnings": [
            *map(named, with_one_overlap(record.warnings)),
            *result_warnings(record, results),
            *link_warnings(record, starved),
            *doubts(record),
        ],
    }
    stored = {name: getattr(record, name) for name in Run.__dataclass_fields__.keys() - derived}
    return Run(**stored, **derived)  # type: ignore[arg-type]
