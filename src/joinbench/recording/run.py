"""A recording as a run: kept up to date in the store while the job goes on."""

import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.metadata import version
from typing import Any
from uuid import uuid4

from joinbench.analysis.findings import findings_of
from joinbench.analysis.what_if import what_if
from joinbench.measure.hardware import share_cores
from joinbench.measure.metrics import BUILT_IN
from joinbench.measure.records import (
    PROFILE_PERIOD_S,
    Fault,
    RunRecord,
    Sample,
    Status,
    Trace,
    Worker,
    WorkerMetrics,
)
from joinbench.measure.steps.ledger import Ledger
from joinbench.measure.steps.timeline import Timeline, Update
from joinbench.recording.sources import Sources
from joinbench.single_run.causes import warning_on_error
from joinbench.spec import Spec
from joinbench.store.database import Database
from joinbench.store.recovery import RunWriter

ENGINE = "dask"
_SAVE_PERIOD_S = 3
_EXPIRY = timedelta(days=7)
"""Of a run from another home. Its job may go for long without a cluster, and so without a save."""
_NO_CLUSTER = (
    "The job made no distributed Client, so there was no cluster to record. Dask's threads and "
    "processes show nothing: add `client = dask.distributed.Client()` at its start."
)


class RecordedRun:
    """No method raises. What goes wrong becomes one of the run's warnings."""

    def __init__(
        self, name: str, job: dict[str, str], track: bool, sources: Sources, began_at: float
    ) -> None:
        """`job` names the `script`, `module` or `address`, if it is not a block."""
        spec = Spec().model_dump(mode="json")
        spec.update(name=name, track=track, repeats=1)
        spec["workload"] |= {"kind": "recording", "rows": None, "recording": job}
        spec["cluster"] |= {"provider": "attach"}
        self.record = RunRecord(
            id=uuid4().hex,
            name=name,
            site=None,
            track=track,
            spec=spec,
            version=version("joinbench"),
            host=socket.gethostname(),
            started_at=datetime.fromtimestamp(began_at, UTC),
            stage="job",
            engines=[ENGINE],
            torn_down=True,
        )
        self.timeline = Timeline(Ledger(sources.source_of), began_at)
        self.failure: str | None = None
        """The error that ended the job, and where."""
        self._sources, self._saved_at = sources, 0.0
        self._writer: RunWriter | None = None
        self._warning = partial(warning_on_error, self._warn)

    def store_in(self, opened: Callable[[], Database]) -> None:
        with self._warning("This recording is not stored"):
            self._writer = RunWriter(opened(), self.record)
            self._save()

    def add(self, update: Update) -> None:
        with self._warning("Part of the job could not be recorded"):
            self._warn(update.get("warning"))
            if failure := update.get("failure"):
                kind, path, line = failure
                self.failure = kind + (f" at {self._sources.source_of(path, line)}" if path else "")
            self.timeline.add(update)
            if update.get("cluster") in self.timeline.used:
                self._add_workers([each["totals"]["worker"] for each in update["workers"].values()])
            if time.monotonic() > self._saved_at + _SAVE_PERIOD_S:
                self._sum_up()
                self._save()

    def end(self, ended_at: float, status: Status, error: str | None = None) -> None:
        record, timeline = self.record, self.timeline
        with self._warning("The recording could not be summed up"):
            timeline.close()
            seconds = ended_at - timeline.began_at
            self._sum_up()
            sample = Sample(
                engine=ENGINE,
                repeat=1,
                status="unverified",
                seconds=seconds,
                steps=record.steps,
                loads=self._loads(),
            )
            periods = {
                stack: round(s / PROFILE_PERIOD_S) for stack, s in timeline.profile_s.items()
            }
            trace = Trace(
                task_stream=timeline.traced,
                profile={stack: count for stack, count in periods.items() if count},
                computations=timeline.computations,
            )
            record.samples, record.traces = [sample], [trace]
            self._warn(None if timeline.has_had_cluster or record.warnings else _NO_CLUSTER)
        fault: Fault | None = "error" if status == "failed" else None
        record.status, record.fault, record.error = status, fault, error
        record.finished_at = datetime.fromtimestamp(ended_at, UTC)
        is_whole = status == "completed" and "address" not in record.spec["workload"]["recording"]
        with self._warning("Other sizes of cluster could not be worked out"):
            record.what_if = what_if(record) if is_whole else []
        with self._warning("This recording is not stored"):
            self._save()
            if self._writer:
                self._writer.close()
                self._warn(self._writer.trouble)

    def _add_workers(self, described: list[dict[str, Any]]) -> None:
        """One that takes the place of another is late. One that makes the cluster larger is not."""
        workers = self.record.workers
        share_cores(described := [dict(facts) for facts in described])
        known = {worker.address for worker in workers}
        for facts in (each for each in described if each["address"] not in known):
            workers.append(Worker(**facts, late=len(self.record.first_workers) >= len(described)))

    def _loads(self) -> dict[str, WorkerMetrics]:
        timeline, found = self.timeline, {}
        unknown = dict.fromkeys(("transfer_s", "serialize_s", "transfer_bytes"), 0)
        for address in sorted({*timeline.loads, *timeline.readouts}):
            totals, load = timeline.readouts.get(address, {}), timeline.loads[address]
            figures = unknown | {name: totals[name] for name in BUILT_IN.keys() & totals.keys()}
            figures |= {name: load[name] for name in ("tasks", "compute_s", "task_input_bytes")}
            figures["wait_s"] = timeline.ledger.waited_s[address]
            found[address] = WorkerMetrics(
                **{name: BUILT_IN[name].number(value) for name, value in figures.items()}
            )
        return found

    def _sum_up(self) -> None:
        record, ledger = self.record, self.timeline.ledger
        record.steps, record.input_bytes = ledger.steps(), ledger.input_bytes
        record.findings = findings_of(self.timeline, self._loads(), record.workers)
        record.code, record.code_checksum = self._sources.files(), self._sources.checksum

    def _save(self) -> None:
        is_running = self.record.status == "running"
        self.record.expires_at = datetime.now(UTC) + _EXPIRY if is_running else None
        if self._writer:
            self._writer.save()
        self._saved_at = time.monotonic()

    def _warn(self, warning: str | None) -> None:
        if warning and warning not in self.record.warnings and len(self.record.warnings) < 20:
            self.record.warnings.append(warning)
