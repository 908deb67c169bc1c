"""One run as it goes on: its record, saved at every step, and whoever is watching."""

import shutil
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Self
from uuid import uuid4

from joinbench.analysis.comparability import answer_change
from joinbench.clusters.base import Owner, get_provider
from joinbench.common import home
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput, DeadlinePassed, WrongAnswer
from joinbench.common.progress import Progress
from joinbench.measure.records import Fault, RunRecord, Stage
from joinbench.single_run.causes import EXPLAINED, stopper, storable, warning_on_error
from joinbench.workloads import workload_of

if TYPE_CHECKING:
    from joinbench.single_run.preflight import Checked
    from joinbench.store.database import Database

Tell = Callable[[str], object]
Watcher = Callable[[RunRecord, str, str], None]
"""Told the record, the stage under way, and what that stage is doing."""

_FAULTS: dict[type[Exception], Fault] = {
    BadInput: "bad-input",
    WrongAnswer: "wrong-answer",
    DeadlinePassed: "deadline",
}
_DEADLINES = {
    "start": "provision",
    "inspect": "provision",
    "accept": "join",
    "answer": "generate",
    "store": "teardown",
}
"""Stages that go by another's deadline."""
_EXPIRY_MARGIN = timedelta(minutes=15)
_DOING = {
    "start": "start Prefect",
    "provision": "provision the cluster",
    "inspect": "inspect the workers",
    "warmup": "warm up every link",
    "accept": "test every worker",
    "generate": "make the data",
    "answer": "work out the answer",
    "join": "{verb} and verify",
    "store": "store",
    "teardown": "tear down",
}


def stage_in_words(stage: str, run: RunRecord) -> str:
    return _DOING[stage].format(verb=workload_of(run.spec).verb)


class Journal:
    def __init__(self, checked: "Checked", database: "Database", *watchers: Watcher) -> None:
        # Here, so that workers that unpickle the flow do not load SQLAlchemy.
        from joinbench.store.recovery import RunWriter, live_runs

        self.checked, self.spec = checked, checked.spec
        self.run = RunRecord(
            id=uuid4().hex,
            name=self.spec.name,
            site=self.spec.site,
            track=self.spec.track,
            spec=self.spec.model_dump(mode="json"),
            version=version("joinbench"),
            host=socket.gethostname(),
            started_at=datetime.now(UTC),
        )
        cluster = self.spec.cluster
        self.provider = get_provider(cluster.provider)(cluster, Owner(self.run.id, self.spec.name))
        self.give_up_s: float | None = None
        """Take no more samples after one that is slower than this."""
        self.dask_report: Path | None = None
        """Where to write Dask's own performance report, if one is wanted."""
        self.logs = home.folder("logs", self.run.id[:8])
        self.watchers, self._live_runs = list(watchers), live_runs
        self.writer = RunWriter(database, self.run)
        self._stage, self._database = self.run.stage, database
        self.progress = Progress(self._stage)
        """Of the stage under way."""

    @contextmanager
    def stage(self, name: str) -> Iterator[Deadline]:
        started_at, start = datetime.now(UTC), time.perf_counter()
        self._stage = name
        if self.run.status == "running":
            self.run.stage = name
        try:
            with Progress(name) as self.progress:
                yield self.step(name)
        finally:
            seconds = time.perf_counter() - start
            self.run.stages.append(Stage(name=name, started_at=started_at, seconds=seconds))

    def step(self, stage: str, doing: str = "") -> Deadline:
        """Save all that is known so far, and start a piece of work under `stage`'s deadline."""
        setting = _DEADLINES.get(stage, stage)
        seconds = getattr(self.spec.deadlines, setting)
        self.run.expires_at = datetime.now(UTC) + timedelta(seconds=seconds) + _EXPIRY_MARGIN
        self.save()
        self.show(doing)
        return Deadline(f"deadlines.{setting}", seconds)

    def show(self, doing: str = "") -> None:
        self.progress.doing = stage_in_words(self._stage, self.run) + f" ({doing})" * bool(doing)
        for watcher in self.watchers:
            # The terminal or the pipe may have gone with the signal. Rich exits on a broken pipe.
            with suppress(OSError, SystemExit):
                watcher(self.run, self._stage, doing)

    def save(self) -> None:
        self.writer.save()

    def warn(self, *warnings: str) -> None:
        self.run.warnings += [warning for warning in warnings if warning not in self.run.warnings]

    def warn_of_other_runs(self) -> None:
        for other in set(self._live_runs()) - {self.run.id}:
            self.warn(f"Run {other[:8]} went on at the same time: each may have slowed the other.")

    def acceptances_before(self) -> Iterator[RunRecord]:
        return self._database.acceptances_before(self.run)

    def warn_of_changed_answer(self) -> None:
        is_due = self.run.track and not self.checked.workload.has_known_answer
        if is_due and (before := self._database.night_before(self.run)):
            self.warn(*filter(None, [answer_change(before, self.run)]))

    def warning_on_error(self, consequence: str) -> AbstractContextManager[None]:
        return warning_on_error(self.warn, consequence)

    @contextmanager
    def outcome(self) -> Iterator[None]:
        """Record how the enclosed work ends, unless the run has ended already."""
        try:
            yield
        except BaseException as error:
            self._end(error)
            raise
        self._end(None)

    @contextmanager
    def recording(self, tell: Tell) -> Iterator[Self]:
        """Around the whole run. `tell` hears of it if the database does not have all of it."""
        try:
            with self.outcome():
                yield self
        finally:
            self.close()
            if self.writer.trouble:
                tell(self.writer.trouble)

    def close(self) -> None:
        self.run.finished_at, self.run.expires_at = datetime.now(UTC), None
        try:
            self.save()
        finally:
            self.writer.close()
        if self.run.status != "failed":
            shutil.rmtree(self.logs, ignore_errors=True)

    def _end(self, error: BaseException | None) -> None:
        run = self.run
        if run.status != "running":
            return
        if error is None:
            run.status = "completed"
        elif not isinstance(error, Exception):
            run.status, run.error = "cancelled", f"Stopped by {stopper(error)}."
        else:
            run.status, run.fault = "failed", _FAULTS.get(type(error), "error")
            text = "\n".join([self._explain(error), *getattr(error, "__notes__", ())])
            run.error = storable(text)
        self.save()

    def _explain(self, error: Exception) -> str:
        if isinstance(error, EXPLAINED):
            return str(error)
        log = self.logs / "error.log"
        log.write_text("".join(traceback.format_exception(error)), errors="replace")
        return f"{type(error).__name__}: {error} (the whole error is in {log})"
