"""Keep a run safe from a database that is down, and from its own process being killed.

While a run lives it holds a lock in the home. A run that the database would not take has a backup
there too. Every command starts by storing the backups, and marking the runs whose process is gone.
"""

import os
import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from joinbench.analysis.results import stage_name
from joinbench.common import home
from joinbench.common.errors import BadInput
from joinbench.common.files import write_whole
from joinbench.measure.records import RunRecord, Sample
from joinbench.store import schema
from joinbench.store.connect import DatabaseError
from joinbench.store.database import Database

_Attempt = tuple[int, Sample]
"""The sample under way, after the position that it will have in its run."""


class RunWriter:
    """Writes one run, for as long as it lasts."""

    def __init__(self, database: Database, run: RunRecord) -> None:
        self.run = run
        self.trouble: str | None = None
        """What to tell the user, while the database is behind."""
        self._database, self._retention = database, trace_retention()
        self._backup = _backup_folder(database) / f"{run.id}.json"
        self._marker = home.folder("live") / run.id
        self._lock = _lock(run.id)
        self._lock.acquire()
        self._marker.touch()

    def save(self) -> None:
        try:
            self._database.save(self.run)
        except Exception as error:
            refusal = f"The database {self._database.name} did not take this run: {_why(error)}."
            self.trouble = f"{refusal} {self._back_up()}"
        else:
            self._backup.unlink(missing_ok=True)
            self.trouble = None

    def _back_up(self) -> str:
        try:
            write_whole(self._backup, TypeAdapter(RunRecord).dump_json(self.run))
        except (OSError, ValueError) as error:
            return f"Nor could it be kept on disk: {_why(error)}."
        return f"It is kept in {self._backup}, and the next joinbench command will store it."

    def begin_sample(self, sample: Sample) -> None:
        with suppress(OSError):
            attempt = len(self.run.samples), sample
            self._marker.write_bytes(TypeAdapter(_Attempt).dump_json(attempt))

    def close(self) -> None:
        if self.run.status != "running":
            self._marker.unlink(missing_ok=True)
        self._lock.release()
        Path(self._lock.lock_file).unlink(missing_ok=True)
        if self._retention is not None and not self.trouble:
            # If the database will not, the next run drops them.
            with suppress(DatabaseError):
                self._database.drop_traces(datetime.now(UTC) - self._retention)


def trace_retention() -> timedelta | None:
    """For how long raw traces are kept. None is for good."""
    if not (days := os.environ.get("JOINBENCH_TRACE_DAYS", "").strip()):
        return None
    if not re.fullmatch(r"[0-9]{1,5}", days):
        raise BadInput(
            f"JOINBENCH_TRACE_DAYS is {days!r}. Give a whole number of days under 100000, "
            "or unset it to keep every trace."
        )
    return timedelta(days=int(days))


def live_runs() -> list[str]:
    """The ids of the runs that are going on now from this home."""
    markers = [path.name for path in home.folder("live").iterdir() if not path.suffix]
    return list(filter(_is_alive, markers))


def recover(database: Database) -> tuple[list[RunRecord], list[str]]:
    """Store backups and mark dead runs. Gives those that crashed, and what to tell the user."""
    crashed = []
    with FileLock(home.folder() / "settle.lock", mode=0o600):
        messages = [_store_backup(database, path) for path in _backups(database)]
        for run in filter(_is_dead, database.running()):
            killed = f"Run {run.id[:8]} was killed in {stage_name(run.stage, run.spec)}"
            try:
                if _mark_crashed(database, run):
                    crashed.append(run)
                    messages.append(f"{killed}: marked crashed.")
            except DatabaseError as error:
                messages.append(f"{killed}, which the database did not take: {error.reason}.")
    # After an import that was stopped. If the database will not, a later command does.
    with suppress(DatabaseError):
        database.catch_up()
    return crashed, messages


def _backups(database: Database) -> list[Path]:
    """A run's ``.partial`` is newer than its ``.json``, and so comes after it."""
    paths = sorted(_backup_folder(database).iterdir())
    found = [path for path in paths if path.suffix in (".json", ".partial")]
    return [path for path in found if not _is_alive(path.name.partition(".")[0])]


def _store_backup(database: Database, path: Path) -> str:
    """No backup may stop a command, or the storing of the others."""
    try:
        run = TypeAdapter(RunRecord).validate_json(path.read_bytes())
    except ValidationError:
        return f"{path.name} is not a whole run. {_set_aside(path)}"
    except OSError as error:
        return f"{path.name} cannot be read: {error.strerror}. {_set_aside(path)}"
    try:
        database.save(run)
    except Exception as error:
        is_passing = isinstance(error, DatabaseError) and error.is_operational
        if is_passing or not _takes_writes(database):
            return f"Run {run.id[:8]} is still kept in {path}: {_why(error)}."
        message = f"The database refused run {run.id[:8]}: {_why(error)}. {_set_aside(path)}"
        # The part of it that the database has would be running for ever, or be taken for killed.
        with suppress(DatabaseError):
            database.mark_crashed(run.id, message, datetime.now(UTC))
        return message
    with suppress(OSError):
        path.unlink()
    return f"Stored run {run.id[:8]}, which was kept on disk while the database was down."


def _takes_writes(database: Database) -> bool:
    """Tells a database that refuses one run from one that is read-only for now."""
    with suppress(DatabaseError):
        database.change(schema.runs.update().where(sa.false()).values(torn_down=True))
        return True
    return False


def _set_aside(path: Path) -> str:
    try:
        aside = path.replace(home.folder("set-aside") / path.name)
    except (OSError, BadInput):
        return f"Move it out of {path.parent} to stop this message."
    return f"It is set aside as {aside}. To try it again, move it back to {path.parent}."


def _why(error: Exception) -> str:
    if isinstance(error, DatabaseError):
        return error.reason
    return f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")


def _is_dead(run: RunRecord) -> bool:
    if (home.folder("live") / run.id).exists():
        return not _is_alive(run.id)
    # It was started from another home, perhaps in a pod that is gone.
    return run.expires_at is not None and run.expires_at < datetime.now(UTC)


def _mark_crashed(database: Database, run: RunRecord) -> bool:
    marker = home.folder("live") / run.id
    stage = stage_name(run.stage, run.spec)
    error = f"Its process ended without a word during {stage}: killed, or the machine stopped."
    if not database.mark_crashed(run.id, error, datetime.now(UTC)):
        return False
    with suppress(OSError, ValidationError):
        position, sample = TypeAdapter(_Attempt).validate_json(marker.read_bytes())
        if len((stored := database.find(run.id)).samples) == position:
            stored.samples.append(replace(sample, reason="the run's process was killed"))
            database.save(stored)
    marker.unlink(missing_ok=True)
    return True


def _backup_folder(database: Database) -> Path:
    return home.folder("kept", sha256(database.name.encode()).hexdigest()[:16])


def _lock(run_id: str) -> FileLock:
    return FileLock(home.folder("live") / f"{run_id}.lock", thread_local=False)


def _is_alive(run_id: str) -> bool:
    """The system frees a lock when its process dies, and unlike a process id never reuses it."""
    try:
        with (lock := _lock(run_id)).acquire(blocking=False):
            Path(lock.lock_file).unlink(missing_ok=True)
    except Timeout:
        return True
    return False
