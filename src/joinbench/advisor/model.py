"""What `plan` finds out. These fields are its JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal

from joinbench.common import words

Launch = Literal["local-cluster", "jobqueue-login-node", "jobqueue-in-job", "dask-mpi"]


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning", "note"]
    setting: str
    message: str
    """What will happen, then what to do."""


def error(setting: str, message: str) -> Finding:
    """It cannot run."""
    return Finding("error", setting, message)


def warning(setting: str, message: str) -> Finding:
    """It runs, but very likely not as meant."""
    return Finding("warning", setting, message)


def note(setting: str, message: str) -> Finding:
    return Finding("note", setting, message)


@dataclass(frozen=True)
class Setting:
    name: str
    value: Any
    source: Literal["keyword", "yaml", "environment", "script", "default"]
    where: str | None = None
    """The file, variable or line that it came from."""
    required: bool = False


@dataclass(frozen=True)
class Scaling:
    call: str
    jobs: int
    workers: int | None


@dataclass(frozen=True)
class Proposal:
    launch: Launch
    reason: str
    jobs: int
    workers: int
    threads_per_worker: int
    memory_per_worker_bytes: int
    partitions: int
    python: str


@dataclass
class Plan:
    """A figure that the file does not settle is None."""

    kind: Literal["spec", "jobqueue", "script", "proposal"]
    system: str | None
    """The batch system, or the spec's provider."""
    jobs: int | None = None
    array_jobs: int | None = None
    """Of a script that is a job array: how many copies of it run at once."""
    workers: int | None = None
    threads_per_worker: int | None = None
    memory_per_worker_bytes: int | None = None
    workers_per_job: int | None = None
    gpus_per_job: int | None = None
    """These three are what a job asks the batch system for."""
    cores_per_job: int | None = None
    memory_per_job_bytes: int | None = None
    walltime_s: int | None = None
    scaling: list[Scaling] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    job_script: str | None = None
    python: str | None = None
    yaml: str | None = None
    findings: list[Finding] = field(default_factory=list)
    proposal: Proposal | None = None


def size(number_bytes: float) -> str:
    """Settings are mostly round numbers."""
    return words.size(number_bytes).replace(".00", "")


def duration(time_s: float) -> str:
    if time_s >= 7200 and time_s % 3600 == 0:
        return words.count(int(time_s // 3600), "hour")
    if time_s % 60 == 0 or time_s >= 600:
        return words.count(round(time_s / 60), "minute")
    return words.count(round(time_s), "second")
