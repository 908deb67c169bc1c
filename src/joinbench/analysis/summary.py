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
    """One run, as `joinbench.run` returns it and `--json` prints it."""

    id: str
    """32 hex digits, unique across sites."""
    status: Status
    stage: str
    """The stage that it is in, or ended in."""
    fault: Fault | None
    """What kind of fault ended it."""
    error: str | None
    started_at: datetime
    """In UTC."""
    finished_at: datetime | None
    """For a crashed run, when that was noticed."""
    spec: dict[str, Any]
    """What was asked for, with sizes in bytes and durations in seconds."""
    site: str | None
    """Whose cluster it was."""
    labels: dict[str, str]
    source: str | None
    """The tool that it was imported from."""
    sweep_id: str | None
    runner: str | None
    device: str | None
    """`cpu` or `gpu`. It is `emulated` if a stand-in ran the GPU's kernels, and then no GPU is
    counted."""
    protection: str | None
    """What kept others off the cluster's ports."""
    queue_s: float | None
    """The part of `provision` that was spent in a queue. The queue is polled at a tenth of the time
    waited, between 0.25 and 10 s, so it can be that much too long."""
    cost: Cost | None
    left_rows: int | None
    """As counted on the workers, like `right_rows`."""
    right_rows: int | None
    input_bytes: int | None
    """The size of the input. For your own job, local files count as they are on disk, and other
    input as it is in memory. Input that is read again counts once, and data that a script scatters
    is not counted."""
    steps: list[Step]
    """A recording's, longest first. A benchmark's steps are in its results."""
    findings: list[JobFinding]
    """A recording's, with the largest saving first."""
    what_if: list[WhatIf]
    """A recording's time on other numbers of workers."""
    results: list[Result]
    """One for each operation and engine."""
    geometric_means: list[Result]
    """For TPC-H, one for each engine. Its `median_s` is the geometric mean."""
    starved: bool
    """Whether that is any result's bottleneck. The link figures are then not the network's."""
    set_aside: list[SetAside]
    """The rejected and the wrong samples."""
    suspects: list[Suspect]
    """The workers that an acceptance names."""
    limits: list[Limit]
    """Each that the spec sets. An acceptance also has one called `suspects`."""
    missed_limits: list[str]
    warnings: list[str]
    notes: list[str]
    """Choices that were made for you."""
    stages: list[Stage]
    nodes: list[MeasuredNode]
    """The hardware as it was delivered."""
    workers: list[Worker]
    links: list[Link]
    """`runs --json` leaves out this and the next two."""
    transfers: list[Transfer]
    readings: list[WorkerReading]
    """The raw figures of an acceptance."""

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
