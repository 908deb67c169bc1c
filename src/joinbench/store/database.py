"""Write and read run records."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from joinbench.common.errors import BadInput
from joinbench.measure.records import (
    Link,
    RunRecord,
    Sample,
    Stage,
    Trace,
    Transfer,
    Worker,
    WorkerMetrics,
)
from joinbench.store import connect, nights, schema

_LISTS: dict[sa.Table, type] = {
    schema.stages: Stage,
    schema.workers: Worker,
    schema.links: Link,
    schema.transfers: Transfer,
    schema.samples: Sample,
    schema.traces: Trace,
}
_runs = schema.runs.c


class Database:
    def __init__(self, url: str | None = None, *, create: bool = True) -> None:
        """Unless it is to `create` one, the default database reads as empty before its first run,
        and any other that is not there is refused."""
        location = connect.database_url(url)
        self.name, self.exists = connect.describe(location), create or connect.exists(location)
        if not self.exists and connect.is_named(url):
            raise BadInput(
                f"There is no joinbench database at {self.name}. Check the URL in --db or "
                "JOINBENCH_DB. Only run, sweep, tune, serve and import make a new one."
            )
        self._engine = connect.connect(location) if self.exists else connect.empty()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """One view of all the tables, though a run is being written."""
        with self._engine.connect() as connection:
            if self._engine.name == "postgresql":
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction."""
        with connect.writing(self._engine).begin() as connection:
            yield connection

    def save(self, *runs: RunRecord) -> None:
        """Add what is not there yet, all or nothing. Saving it again changes nothing."""
        with self.writing() as connection:
            for run in runs:
                header = _row(schema.runs, run)
                update = schema.runs.update().where(_runs.id == run.id)
                if not connection.execute(update, header).rowcount:
                    connection.execute(schema.runs.insert(), header)
                for table in _LISTS:
                    _append(connection, table, run)
                nights.index(connection, run)

    def newest(self, limit: int) -> list[RunRecord]:
        """Without their traces, and with only those links and transfers that summaries read."""
        query = schema.runs.select().order_by(_runs.started_at.desc(), _runs.id).limit(limit)
        link, transfer = schema.links.c, schema.transfers.c
        only = {
            schema.links: link.bytes_per_s.is_not(None) | link.transport.startswith("ucx"),
            schema.transfers: transfer.source == transfer.target,
        }
        return self._read(query, without=(schema.traces,), only=only)

    def find(self, id_start: str, *, traces: bool = False) -> RunRecord:
        starts = _runs.id.startswith(id_start.strip().lower(), autoescape=True)
        query = schema.runs.select().where(starts).order_by(_runs.id).limit(2)
        found = self._read(query, without=() if traces else (schema.traces,))
        if not found:
            raise BadInput(f"No run {id_start!r} is in {self.name}. List them with: joinbench runs")
        if len(found) > 1:
            raise BadInput(f"More than one run's id starts with {id_start!r}. Give more of it.")
        return found[0]

    def of_sweep(self, id_start: str) -> list[RunRecord]:
        """The runs of the sweeps whose ids start so, oldest first. Without their traces."""
        starts = _runs.sweep_id.startswith(id_start.strip().lower(), autoescape=True)
        query = schema.runs.select().where(starts).order_by(_runs.started_at)
        return self._read(query, without=(schema.traces,))

    def settings_of(self, ids: Collection[str]) -> dict[str, RunRecord]:
        """By id, with no lists but their workers and links."""
        without = set(_LISTS) - {schema.workers, schema.links}
        found = self._read(schema.runs.select().where(_runs.id.in_(ids)), tuple(without))
        return {run.id: run for run in found}

    def drop_traces(self, before: datetime) -> None:
        """Of the runs that ended before then. All else of them stays."""
        old = sa.select(_runs.id).where(_runs.finished_at < before)
        with self.writing() as connection:
            connection.execute(schema.traces.delete().where(schema.traces.c.run_id.in_(old)))

    def running(self) -> list[RunRecord]:
        """Without any of their lists."""
        return self._read(schema.runs.select().where(_runs.status == "running"), tuple(_LISTS))

    def not_torn_down(self) -> list[RunRecord]:
        """Our own runs that have ended, whose cluster may still be there. Without their lists."""
        left = (_runs.status != "running", _runs.runner.is_not(None), ~_runs.torn_down)
        return self._read(schema.runs.select().where(*left, _runs.source.is_(None)), tuple(_LISTS))

    def mark_torn_down(self, run_id: str) -> None:
        with self.writing() as connection:
            connection.execute(
                schema.runs.update().where(_runs.id == run_id).values(torn_down=True)
            )

    def mark_crashed(self, run_id: str, error: str, now: datetime) -> bool:
        """False if the run has ended by itself since it was read."""
        update = schema.runs.update().where(_runs.id == run_id, _runs.status == "running")
        crashed = update.values(status="crashed", fault="error", error=error, finished_at=now)
        with self.writing() as connection:
            return bool(connection.execute(crashed).rowcount)

    def _read(
        self,
        query: sa.Select[Any],
        without: Sequence[sa.Table],
        only: Mapping[sa.Table, sa.ColumnElement[bool]] | None = None,
    ) -> list[RunRecord]:
        with self.reading() as connection:
            runs = {row["id"]: RunRecord(**row) for row in connection.execute(query).mappings()}

            def rows(table: sa.Table) -> list[tuple[str, int, dict[str, Any]]]:
                wanted = table.c.run_id.in_(query.with_only_columns(_runs.id).scalar_subquery())
                wanted_here = (only or {}).get(table, sa.true())
                found = connection.execute(
                    table.select().where(wanted, wanted_here).order_by(*table.primary_key)
                )
                names = list(found.keys())[2:]
                return [(run, at, dict(zip(names, rest, strict=True))) for run, at, *rest in found]

            loads: defaultdict[tuple[str, int], dict[str, WorkerMetrics]] = defaultdict(dict)
            for run_id, position, values in () if schema.samples in without else rows(schema.loads):
                worker = values.pop("worker")
                loads[run_id, position][worker] = WorkerMetrics(**values)
            for table, record in _LISTS.items():
                for run_id, position, values in () if table in without else rows(table):
                    if table is schema.samples:
                        values["loads"] = loads[run_id, position]
                    getattr(runs[run_id], table.name).append(record(**values))
        return list(runs.values())


def _append(connection: sa.Connection, table: sa.Table, run: RunRecord) -> None:
    count = sa.select(sa.func.count()).where(table.c.run_id == run.id)
    new = list(enumerate(getattr(run, table.name)))[connection.scalar(count) :]
    if new:
        rows = [_row(table, item, run_id=run.id, position=at) for at, item in new]
        connection.execute(table.insert(), rows)
    if table is schema.samples and any(sample.loads for _, sample in new):
        rows = [
            _row(schema.loads, load, run_id=run.id, position=at, worker=worker)
            for at, sample in new
            for worker, load in sample.loads.items()
        ]
        connection.execute(schema.loads.insert(), rows)


def _row(table: sa.Table, record: object, **keys: object) -> dict[str, Any]:
    return keys | {name: getattr(record, name) for name in set(table.c.keys()) - set(keys)}
