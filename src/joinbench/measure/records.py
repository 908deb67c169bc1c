"""What a run measured, as plain values: workers make them, and the store keeps them as they are.

A figure that could not be measured is None, never 0. Summaries are derived, in `analysis`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from typing import Any, Literal

from joinbench.measure.metrics import ALWAYS_KNOWN, BUILT_IN
from joinbench.measure.worker_names import names_of
from joinbench.workloads.base import Answer, Inputs

Status = Literal["running", "completed", "failed", "cancelled", "crashed"]
Fault = Literal["bad-input", "wrong-answer", "deadline", "error"]
SampleStatus = Literal["rehearsal", "accepted", "rejected", "wrong", "unverified"]
"""`unverified` is for another tool's samples, and for a job whose output could not be checked."""
Memory = Literal["host", "device"]
FindingKind = Literal[
    "slow-function",
    "recomputed",
    "skew",
    "small-tasks",
    "spill",
    "transfer",
    "client",
    "few-partitions",
    "starved",
    "accelerate",
]
PROFILE_PERIOD_S = 0.01
_WORKER_AT = re.compile(r"(?<=\b[Ww]orker )\w+://[\w.:/\[\]-]*\d")


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    started_at: datetime
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Worker:
    """As the worker itself reports it, whatever the spec asked for."""

    address: str
    name: str | None = None
    """Dask's name for it. Earlier releases did not store this."""
    node: str
    threads: int
    protocol: str
    allocator: str
    cpu_model: str | None
    memory_limit_bytes: int | None
    node_memory_bytes: int
    spill_free_bytes: int
    node_cores: int | None = None
    """Those that its node's workers may run on, together."""
    cpu_quota: float | None = None
    """In cores: its share of its cgroup's. None if it has none, or `node_cores` is not known."""
    disk_bytes_per_s: float | None = None
    """Of writing to its spill folder. One worker of each node takes this, if a limit needs it."""
    nic: str | None = None
    """The driver of the network card that it listens on, or else that interface's name."""
    nic_bytes_per_s: float | None = None
    nic_mtu: int | None = None
    os: str | None = None
    gpu_model: str | None = None
    gpu_uuid: str | None = None
    gpu_driver: str | None = None
    gpu_memory_bytes: int | None = None
    rdma_devices: list[str] = field(default_factory=list)
    """Its node's InfiniBand adapters that have an active port."""
    ucx_transports: list[str] | None = None
    """What its UCX could use. None if it does not speak UCX."""
    versions: dict[str, str]
    ready_s: float | None = None
    """From asking for the cluster until it joined, less any time in a queue. None if attached."""
    late: bool = False
    """Whether it came after the run began, as a rule in place of one that died."""


@dataclass(frozen=True, kw_only=True)
class Link:
    """Data flows from `source` to `target`."""

    source: str
    target: str
    cold_s: float | None
    """The first fetch, which opens the connection."""
    bytes_per_s: float | None
    """Of large messages, while neither end does anything else. None if the pair was not sampled."""
    latency_s: float | None = None
    """To ask for a few bytes and get them."""
    first_bytes: int | None = None
    """The size of the first fetch."""
    transport: str | None = None
    """What carried large messages: `tcp`, `tls`, or as UCX names it, such as `ucx:rc_mlx5`."""


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """One figure of the link test: how long `target` took to fetch a message from `source`.

    Where they are the same worker, it is the cost of the protocol with no wire.
    """

    source: str
    target: str
    memory: Memory
    size_bytes: int
    together: bool
    """Whether all workers were fetching from each other at once."""
    seconds: float


@dataclass(frozen=True, kw_only=True)
class WorkerReading:
    """How one worker did in one test of an acceptance."""

    worker: str
    """Its address."""
    test: str
    round: int = 0
    together: bool = False
    """Whether all workers were at it at once."""
    bytes_per_s: float | None = None
    waited: float | None = None
    """The share of that time in which it could have run, and others had the cores."""
    fault: str | None = None
    """What it did, such as give a wrong answer."""
    accepted_bytes_per_s: float | None = None
    """What its host reached in the tracked run that accepted it."""


_BuiltInMetrics: Any = make_dataclass(
    "_BuiltInMetrics",
    [
        (name, metric.type) if name in ALWAYS_KNOWN else (name, metric.type | None, None)
        for name, metric in BUILT_IN.items()
    ],
    frozen=True,
    kw_only=True,
)


@dataclass(frozen=True, kw_only=True)
class WorkerMetrics(_BuiltInMetrics):  # type: ignore[misc]
    """One worker's part in one sample. It has a field for each of our own metrics."""

    other_metrics: dict[str, int | float | None] | None = None
    """Those that other packages add."""
    gpu_health: dict[str, Any] | None = None
    """Its GPU's clocks, throttling and ECC state as the clock stopped."""

    def value(self, name: str) -> float | None:
        return (vars(self) if name in BUILT_IN else self.other_metrics or {}).get(name)

    @property
    def denied_s(self) -> float:
        """How long its threads could have run, and were not let."""
        return self.denied_with(self.cpu_wait_s)

    def denied_with(self, cpu_wait_s: float | None) -> float:
        """Some kernels count a throttled thread as waiting for a core."""
        return float(max(cpu_wait_s or 0, self.throttled_s or 0) + (self.steal_s or 0))


@dataclass(frozen=True, kw_only=True)
class Step:
    """What one line of a job has the cluster do, whichever tasks Dask fuses that into."""

    name: str
    """The call, with the function that it was given."""
    source: str | None
    """Its file and line, as `etl.py:22`."""
    seconds: float
    """The time of all threads together. A step without tasks is time in which they waited for the
    script."""
    tasks: int
    """The tasks that it had a part in."""
    times_computed: int
    """How often its partitions were computed, on average."""


@dataclass(frozen=True, kw_only=True)
class JobFinding:
    kind: FindingKind
    source: str | None
    seconds: float
    """The time by the clock that a cure would save."""
    message: str
    """The cause and the cure."""


@dataclass(frozen=True)
class Range:
    """All are None if it cannot be told, and `high` alone if it has no bound."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def times(self, factor: float) -> "Range":
        return Range(*(amount and amount * factor for amount in vars(self).values()))


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    workers: int
    seconds: Range
    worker_hours: Range = Range()


@dataclass(frozen=True, kw_only=True)
class SourceFile:
    """A file of the user's job, with its secrets removed and its lines where they were."""

    name: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Computation:
    """A time in which the cluster had work. Its totals count tasks that a trace leaves out, too."""

    start_s: float
    stop_s: float
    """Both are on the clock of its trace's tasks."""
    idle_s: float
    """How long the cluster had waited for the script before it."""
    tasks: int
    compute_s: float


@dataclass(frozen=True, kw_only=True)
class Sample:
    engine: str
    """The name of its `Case`: an engine, an operation, or both."""
    repeat: int
    """From 1. An engine's rehearsal, which compiles its kernels and is not counted, is 0."""
    status: SampleStatus
    reason: str | None = None
    """Why it was rejected, how it was wrong, or what was not checked."""
    seconds: float | None = None
    verify_s: float | None = None
    plan: str | None = None
    rows_out: int | None = None
    checksum: str | None = None
    sums: str | None = None
    """Its answer's `stored_details`."""
    other_tasks: int | None = None
    """Tasks of the cluster's other users that were running as the clock started."""
    other_tasks_s: float | None = None
    """The time of the workers' threads that other users' tasks took while the clock ran."""
    stalled_s: float | None = None
    """How long no thread of the whole cluster computed, while data was on its way."""
    input_bytes: int | None = None
    """What a user's own job was seen to read."""
    steps: list[Step] = field(default_factory=list)
    """Longest first."""
    loads: dict[str, WorkerMetrics] = field(default_factory=dict)
    """By worker address."""

    @property
    def answer(self) -> Answer:
        return Answer.from_stored(self.rows_out, self.checksum, self.sums)


@dataclass(frozen=True, kw_only=True)
class Trace:
    """The bulky part of a sample."""

    sample: int = 0
    """The position of its sample in the run."""
    task_stream: list[dict[str, Any]]
    """Timed from the start of the clock. Earlier releases timed it from the first task."""
    profile: dict[str, int]
    """For how many of `PROFILE_PERIOD_S` each call stack was seen, as ``outer;inner``."""
    computations: list[Computation] = field(default_factory=list)
    """Of a recording. Its tasks then say which they are of, when they were submitted, and which
    others they needed: `computation`, `submitted_s`, and `needs` as positions in the stream."""


@dataclass(kw_only=True)
class RunRecord:
    """Fields are filled in as the stages end. Lists only ever grow."""

    id: str
    name: str
    site: str | None
    track: bool
    spec: dict[str, Any]
    version: str
    host: str
    started_at: datetime
    finished_at: datetime | None = None
    expires_at: datetime | None = None
    """If the run is still `running` by then, every deadline has passed, so its process is gone."""
    status: Status = "running"
    stage: str = "start"
    fault: Fault | None = None
    error: str | None = None
    flow_run_id: str | None = None
    runner: str | None = None
    device: str | None = None
    place: dict[str, str] | None = None
    protection: str | None = None
    queue_s: float | None = None
    torn_down: bool = False
    source: str | None = None
    """None for a run made here. Else the tool whose file it was imported from."""
    sweep_id: str | None = None
    sweep_point: dict[str, Any] | None = None
    """The keys that its sweep varies, with their values in this run."""
    engines: list[str] = field(default_factory=list)
    """The names of its cases, as in `Sample.engine`."""
    left_rows: int | None = None
    right_rows: int | None = None
    left_partitions: int | None = None
    right_partitions: int | None = None
    input_bytes: int | None = None
    code_checksum: str | None = None
    expected_rows: int | None = None
    expected_checksum: str | None = None
    notes: list[str] = field(default_factory=list)
    """Choices made on the user's behalf."""
    warnings: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    """This and the next two are a recording's. Unlike other lists, they are replaced as it goes."""
    findings: list[JobFinding] = field(default_factory=list)
    what_if: list[WhatIf] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    workers: list[Worker] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    readings: list[WorkerReading] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    code: list[SourceFile] = field(default_factory=list)
    """Like the traces, it is read only when it is asked for."""

    @property
    def inputs(self) -> Inputs:
        return Inputs(**{name: getattr(self, name) for name in Inputs.__dataclass_fields__})

    @property
    def labels(self) -> dict[str, str]:
        return self.spec.get("labels") or {}

    @property
    def first_workers(self) -> list[Worker]:
        """The cluster as it was when the run began."""
        return [worker for worker in self.workers if not worker.late]

    @property
    def gpus_used(self) -> int:
        return len({w.gpu_uuid for w in self.first_workers}) if self.device == "gpu" else 0

    def threads_of(self, addresses: Iterable[str]) -> dict[str, int]:
        """One for a worker that was never inspected."""
        known = {worker.address: worker.threads for worker in self.workers}
        return {address: known.get(address, 1) for address in addresses}

    def worker_names(self) -> dict[str, str]:
        return names_of(self.workers)

    def worker_name(self, address: str) -> str:
        """As in the plots, and with what it takes to go and look at the hardware."""
        worker = next((each for each in reversed(self.workers) if each.address == address), None)
        if worker is None:
            return address
        name = self.worker_names()[address]
        if worker.name == address:
            name = name.replace(address.rpartition("://")[2], address, 1)
        details = ", ".join(filter(None, (address * (worker.name != address), worker.gpu_uuid)))
        return f"{name} ({details})" if details else name

    def with_worker_names(self, text: str) -> str:
        """For a message from the cluster, which has only their addresses."""

        def named(found: re.Match[str]) -> str:
            if not any(worker.name and worker.address == found[0] for worker in self.workers):
                return found[0]
            return self.worker_name(found[0]).removeprefix("worker ")

        return _WORKER_AT.sub(named, text)

    def counted(self, engine: str) -> list[Sample]:
        """The samples that its figures are of. One wrong answer discredits all of its times."""
        of_engine = [sample for sample in self.samples if sample.engine == engine]
        if any(sample.status == "wrong" for sample in of_engine):
            return []
        return [sample for sample in of_engine if sample.status in ("accepted", "unverified")]
