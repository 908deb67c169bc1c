"""The stored runs, and every question that is asked of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from toolz import partition_all

from joinbench.common.errors import BadInput
from joinbench.common.progress import Progress
from joinbench.measure.records import RunRecord, Trace
from joinbench.store import connect, judging, locks, nights, rows, schema, verdicts

_BATCH, _BATCH_WITH_TRACES = 500, 20
_MOST_RUNS, _MOST_ROWS = 100, 5000
"""In one transaction of a long write."""
_runs, _traces = schema.runs.c, schema.traces.c
_WITH_CODE = (*schema.BUT_TRACES, "code")
_OLDEST_FIRST = schema.runs.select().order_by(_runs.started_at, _runs.id)
_NEWEST_FIRST = schema.runs.select().order_by(_runs.started_at.desc(), _runs.id)


class Header(NamedTuple):
    """A run whose header is as it was has nothing new to show."""

    id: str
    sweep_id: str | None
    status: str
    finished_at: datetime | None
    expires_at: datetime | None
    """Moves on with every step of a run."""


def batches(runs: Iterable[RunRecord]) -> Iterator[list[RunRecord]]:
    """Each is quick to write, unless it is a single large run."""
    batch: list[RunRecord] = []
    size = 0
    for run in runs:
        size += (more := rows.size_of(run))
        if batch and (len(batch) == _MOST_RUNS or size > _MOST_ROWS):
            yield batch
            batch, size = [], more
        batch.append(run)
    if batch:
        yield batch


class Database:
    """Runs come oldest first and without their traces, unless a method says otherwise.

    Whatever the database refuses is raised as a `connect.DatabaseError`.
    """

    rename: Callable[[str], str] | None = None
    """If it is anonymous. A series' name, unlike the rest of it, is not read from its runs."""

    def __init__(self, url: str | None = None, *, create: bool = True) -> None:
        """Unless it is to `create` one, the default database reads as empty before its first run,
        and any other that is not there is refused."""
        location = connect.database_url(url)
        self.name = connect.describe(location)
        with connect.explained(self.name):
            engine = connect.connect(location, create)
        self.exists, self._engine = bool(engine), engine or connect.empty()
        if not self.exists and connect.is_named(url):
            raise BadInput(
                f"There is no joinbench database at {self.name}. Check the URL in --db or "
                "JOINBENCH_DB. Only run, sweep, tune, serve and import make a new one."
            )
        self._import: nullcontext[sa.Connection] | None = None
        self._is_adding_many, self._turns = False, locks.Turns(self._engine)
        # Whoever may only read has the views as they were last derived.
        with suppress(connect.DatabaseError):
            if self.query(sa.select(schema.stale_runs).limit(1)):
                self.catch_up()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """One view of all the tables, though a run is being written."""
        with connect.explained(self.name), self._import or connect.reading(self._engine) as opened:
            yield opened

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction."""
        with connect.explained(self.name), self._import or connect.writing(self._engine) as opened:
            yield opened

    @contextmanager
    def _turn(self) -> Iterator[sa.Connection]:
        """One of the short transactions of a long write."""
        self._turns.let_others_in()
        with self.writing() as connection:
            yield connection

    @contextmanager
    def importing(self) -> Iterator[None]:
        """One transaction for a batch that is read and saved inside, while other imports wait."""
        with self._turn() as connection:
            locks.lock(connection, b"jbimport")
            self._import = nullcontext(connection)
            try:
                yield
            finally:
                self._import = None

    @contextmanager
    def adding_many(self) -> Iterator[None]:
        """A series whose nights come out of order is judged again once, at the outermost's end."""
        was_adding, self._is_adding_many = self._is_adding_many, True
        try:
            yield
        finally:
            self._is_adding_many = was_adding
        if not was_adding:
            self.catch_up()

    def catch_up(self) -> None:
        """Derive what an upgrade or an import has left waiting. Others may do so meanwhile."""
        stale = sa.select(schema.stale_runs.c.run_id)
        if ids := [run_id for (run_id,) in self.query(stale)]:
            with Progress("bring the stored verdicts up to date", len(ids)) as progress:
                # A run's size is not known until it is read, so these are few.
                for some in partition_all(_BATCH_WITH_TRACES, ids):
                    with self._turn() as connection:
                        left = stale.where(schema.stale_runs.c.run_id.in_(some))
                        verdicts.rebuild(connection, connection.scalars(left).all())
                    progress.done += len(some)
        with self.reading() as connection:
            waiting = judging.waiting(connection)
        for series in waiting:
            with self._turn() as connection:
                verdicts.replay(connection, [series])

    def query(self, statement: sa.Executable) -> Sequence[Any]:
        with self.reading() as connection:
            return connection.execute(statement).all()

    def change(self, statement: sa.Update | sa.Delete) -> int:
        """Gives the number of rows that it changed."""
        with self.writing() as connection:
            return connection.execute(statement).rowcount

    def save(self, *runs: RunRecord) -> None:
        """Add what is not there yet, all or nothing. Saving it again changes nothing."""
        with self.writing() as connection:
            outdated: set[str] = set()
            for batch in batches({run.id: run for run in runs}.values()):
                rows.write_runs(connection, batch)
                outdated |= verdicts.index(connection, batch)
            if not self._is_adding_many:
                verdicts.replay(connection, outdated)

    def drop_traces(self, before: datetime) -> None:
        """Of the runs that ended before then. All else of them stays."""
        old = sa.select(_traces.run_id).join(schema.runs).where(_runs.finished_at < before)
        ids = [run_id for (run_id,) in self.query(old.distinct())]
        for some in partition_all(_BATCH_WITH_TRACES, ids):
            with self._turn() as connection:
                connection.execute(schema.traces.delete().where(_traces.run_id.in_(some)))

    def mark_torn_down(self, run_id: str) -> None:
        self.change(schema.runs.update().filter_by(id=run_id).values(torn_down=True))

    def mark_crashed(self, run_id: str, error: str, now: datetime) -> bool:
        """False if the run has ended by itself since it was read."""
        update = schema.runs.update().filter_by(id=run_id, status="running")
        crashed = update.values(status="crashed", fault="error", error=error, finished_at=now)
        with self.writing() as connection:
            if is_marked := bool(connection.execute(crashed).rowcount):
                verdicts.replay(connection, verdicts.rebuild(connection, [run_id]))
        return is_marked

    def newest(self, limit: int) -> list[RunRecord]:
        """Newest first, with only those links and transfers that summaries read."""
        link, transfer = schema.links.c, schema.transfers.c
        return self._read(
            _NEWEST_FIRST.limit(limit),
            links=link.bytes_per_s.is_not(None) | link.transport.startswith("ucx"),
            transfers=transfer.source == transfer.target,
        )

    def find(self, id_start: str, *, traces: bool = False) -> RunRecord:
        query = _OLDEST_FIRST.where(_starts(_runs.id, id_start)).limit(2)
        found = self._read(query, schema.LISTS if traces else _WITH_CODE)
        if not found:
            raise BadInput(f"No run {id_start!r} is in {self.name}. List them with: joinbench runs")
        if len(found) > 1:
            raise BadInput(f"More than one run's id starts with {id_start!r}. Give more of it.")
        return found[0]

    def of_sweep(self, id_start: str) -> list[RunRecord]:
        """The runs of the sweeps whose ids start so."""
        return self._read(_OLDEST_FIRST.where(_starts(_runs.sweep_id, id_start)), _WITH_CODE)

    def night_before(self, run: RunRecord) -> RunRecord | None:
        with self.reading() as connection:
            found = nights.night_before(connection, run)
        return next(iter(self.records_of([found] if found else [], lists=("samples",))), None)

    def acceptances_before(self, run: RunRecord) -> Iterator[RunRecord]:
        """The tracked ones that were made here with its name and site, oldest first."""
        query = _OLDEST_FIRST.with_only_columns(_runs.id).where(
            _runs.id.in_(sa.select(schema.readings.c.run_id)), _runs.started_at < run.started_at
        )
        alike = query.filter_by(
            name=run.name, site=run.site, source=None, track=True, status="completed"
        )
        for (run_id,) in self.query(alike):
            yield from self.records_of([run_id], lists=("workers", "readings"))

    def records_of(
        self, ids: Collection[str], lists: Collection[str] = schema.BUT_TRACES
    ) -> list[RunRecord]:
        """Those that are stored, with only these of their lists."""
        return self._read(_OLDEST_FIRST.where(_runs.id.in_(ids)), lists)

    def stream(self, ids: Sequence[str], *, traces: bool) -> Iterator[RunRecord]:
        """As `records_of`, but a few at a time, so that there may be any number."""
        for batch in partition_all(_BATCH_WITH_TRACES if traces else _BATCH, ids):
            yield from self.records_of(batch, schema.LISTS if traces else schema.BUT_TRACES)

    def running(self) -> list[RunRecord]:
        """Without their lists."""
        return self._read(_OLDEST_FIRST.filter_by(status="running"), ())

    def not_torn_down(self) -> list[RunRecord]:
        """Our own runs that have ended, whose cluster may still be there. Without their lists."""
        left = (_runs.status != "running", _runs.runner.is_not(None), ~_runs.torn_down)
        return self._read(_OLDEST_FIRST.where(*left, _runs.source.is_(None)), ())

    def ended_ids(self, since: datetime | None = None) -> list[str]:
        query = _OLDEST_FIRST.with_only_columns(_runs.id).where(_runs.status != "running")
        query = query.where(_runs.started_at >= since) if since else query
        return [row.id for row in self.query(query)]

    def run_or_sweep(self, id_start: str, hint: str = "") -> tuple[str, str]:
        """Which of the two has an id that starts so, and that id. `hint` is for if none has."""
        found = [
            (kind, whole)
            for kind, column in {"run": _runs.id, "sweep": _runs.sweep_id}.items()
            for (whole,) in self.query(
                sa.select(column).where(_starts(column, id_start)).distinct().limit(2)
            )
        ]
        if not found:
            raise BadInput(
                f"No run or sweep {id_start!r} is in {self.name}. List the runs with: "
                f"joinbench runs.{hint}"
            )
        if len(found) > 1:
            raise BadInput(f"More than one id starts with {id_start!r}. Give more of it.")
        return found[0]

    def headers(self) -> list[Header]:
        """Of every run, newest first."""
        query = _NEWEST_FIRST.with_only_columns(*_runs[Header._fields])
        return [Header(*row) for row in self.query(query)]

    def traces_of(self, run_id: str, streams: Collection[int]) -> list[Trace]:
        """Every profile, but the task streams of only the samples at these positions."""
        stream = sa.case((_traces.sample.in_(streams), _traces.task_stream))
        query = sa.select(_traces.sample, stream, _traces.profile).where(_traces.run_id == run_id)
        return [
            Trace(sample=sample, task_stream=tasks or [], profile=profile)
            for sample, tasks, profile in self.query(query.order_by(_traces.position))
        ]

    def code_of(self, run_id: str) -> dict[str, str]:
        """The text of its job's files, by the names that its steps' sources have."""
        query = sa.select(schema.code.c.name, schema.code.c.text).filter_by(run_id=run_id)
        return dict(self.query(query.order_by(schema.code.c.position)))

    def hosts(self) -> list[str]:
        query = sa.union(sa.select(_runs.host), sa.select(schema.workers.c.node))
        return sorted(host for (host,) in self.query(query))

    def sweep_keys(self, ids: Iterable[str]) -> dict[str, set[str] | None]:
        """The keys that each of these sweeps varies, if it is stored. None for one made here."""
        query = sa.select(_runs.sweep_id, _runs.source, _runs.sweep_point)
        found = (
            row
            for some in partition_all(_BATCH, ids)
            for row in self.query(query.where(_runs.sweep_id.in_(some)))
        )
        return {id: set(point or ()) if source else None for id, source, point in found}

    def _read(
        self,
        query: sa.Select[Any],
        lists: Collection[str] = schema.BUT_TRACES,
        **only: sa.ColumnElement[bool],
    ) -> list[RunRecord]:
        with self.reading() as connection:
            return rows.read_runs(connection, query, lists, only)


def _starts(column: sa.ColumnElement[str], id_start: str) -> sa.ColumnElement[bool]:
    return column.startswith(id_start.strip().lower(), autoescape=True)
