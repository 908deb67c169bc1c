"""Reads for reports, which must not load every run, nor every trace of one."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from joinbench.measure.records import RunRecord, Trace
from joinbench.store import schema
from joinbench.store.database import Database

_runs, _traces = schema.runs.c, schema.traces.c


class Header(NamedTuple):
    """A run whose header is as it was has nothing new to show."""

    id: str
    sweep_id: str | None
    status: str
    finished_at: datetime | None
    expires_at: datetime | None
    """Moves on with every step of a run."""


def headers(database: Database) -> list[Header]:
    """Of every run, newest first."""
    query = sa.select(*(_runs[name] for name in Header._fields))
    with database.reading() as connection:
        found = connection.execute(query.order_by(_runs.started_at.desc(), _runs.id))
        return [Header(*row) for row in found]


def ids_starting(database: Database, start: str) -> tuple[list[str], list[str]]:
    """Up to two runs' ids, and up to two sweeps'."""
    with database.reading() as connection:
        runs, sweeps = (
            connection.scalars(
                sa.select(column)
                .where(column.startswith(start, autoescape=True))
                .distinct()
                .limit(2)
            ).all()
            for column in (_runs.id, _runs.sweep_id)
        )
    return list(runs), list(sweeps)


def specs_of(database: Database, ids: Collection[str]) -> dict[str, dict[str, Any]]:
    with database.reading() as connection:
        found = connection.execute(sa.select(_runs.id, _runs.spec).where(_runs.id.in_(ids)))
        return {row.id: row.spec for row in found}


def records_of(database: Database, ids: Collection[str]) -> list[RunRecord]:
    """Oldest first, without their traces."""
    query = schema.runs.select().where(_runs.id.in_(ids)).order_by(_runs.started_at, _runs.id)
    return database._read(query, without=(schema.traces,))


def traces_of(database: Database, run_id: str, streams: Collection[int]) -> list[Trace]:
    """Every profile, but the task streams of only the samples at these positions."""
    stream = sa.case((_traces.sample.in_(streams), _traces.task_stream))
    query = sa.select(_traces.sample, stream, _traces.profile).where(_traces.run_id == run_id)
    with database.reading() as connection:
        return [
            Trace(sample=sample, task_stream=tasks or [], profile=profile)
            for sample, tasks, profile in connection.execute(query.order_by(_traces.position))
        ]
