"""The tables behind the views: what was concluded of each run, where SQL can reach it.

Like `nights`, they hold nothing that cannot be worked out again from the raw tables.
"""

from collections.abc import Iterable

import sqlalchemy as sa
from toolz import partition_all

from joinbench.analysis.flat import flat_rows
from joinbench.analysis.summary import summarise
from joinbench.common.errors import ODD_VALUES
from joinbench.measure.records import RunRecord
from joinbench.store import nights, rows, schema

_BATCH = 200


def index(connection: sa.Connection, runs: Iterable[RunRecord]) -> None:
    """Bring all that is derived from these runs up to date."""
    series = set()
    for run in runs:
        series |= nights.index(connection, run)
        _index_results(connection, run)
    nights.judge(connection, series)


def rebuild(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> None:
    """As `index`, for the stored runs that meet these conditions. A night stays in its series."""
    runs, night = schema.runs.c, schema.nights.c
    ids = sa.select(runs.id).where(*where)
    in_series = set(connection.scalars(sa.select(night.run_id).where(night.run_id.in_(ids))))
    for some in partition_all(_BATCH, connection.scalars(ids).all()):
        query = schema.runs.select().where(runs.id.in_(some))
        for run in rows.read_runs(connection, query, schema.BUT_TRACES, {}):
            if run.id not in in_series:
                nights.index(connection, run)
            _index_results(connection, run)
    timed = sa.select(night.series).where(night.run_id.in_(ids), night.seconds.is_not(None))
    nights.judge(connection, set(connection.scalars(timed)) - {None})


def _index_results(connection: sa.Connection, record: RunRecord) -> None:
    if record.status == "running":
        return
    try:
        results = flat_rows(record, run := summarise(record))
    except ODD_VALUES:
        # Its raw figures must be stored all the same.
        return
    limits = [
        {
            "name": own.name,
            "required": None if isinstance(own.required, str) else own.required,
            "measured": None if isinstance(own.measured, str) else own.measured,
            "passed": own.passed,
            "message": own.message,
        }
        for own in run.limits
    ]
    for table, found in ((schema.result_verdicts, results), (schema.limit_verdicts, limits)):
        connection.execute(table.delete().filter_by(run_id=record.id))
        if found:
            keyed = [row | {"run_id": record.id, "position": at} for at, row in enumerate(found)]
            connection.execute(table.insert(), keyed)
