"""The tables behind the views: what was concluded of each run, where SQL can reach it.

Like `nights`, they hold nothing that cannot be worked out again from the raw tables.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from joinbench.analysis.flat import flat_rows
from joinbench.analysis.summary import summarise
from joinbench.common.errors import ODD_VALUES
from joinbench.measure.records import RunRecord
from joinbench.store import judging, nights, rows, schema
from joinbench.store.locks import lock

_LOCK = b"jbderive"
_TABLES = (schema.result_verdicts, schema.limit_verdicts)


def index(connection: sa.Connection, runs: Sequence[RunRecord]) -> set[str]:
    """Update what is derived from these runs. Gives the series that now wait for a `replay`."""
    lock(connection, _LOCK)
    _index_results(connection, runs)
    return nights.index(connection, runs)


def replay(connection: sa.Connection, series: Iterable[str]) -> None:
    """Judge these from their first nights."""
    for each in series:
        lock(connection, _LOCK)
        judging.replay(connection, each)


def mark_stale(connection: sa.Connection) -> None:
    """Leave every run waiting for a `rebuild`, and every series for a `replay`."""
    series = schema.nights.c.series
    for table, keys in {
        schema.stale_runs: sa.select(schema.runs.c.id),
        schema.series_states: sa.select(series).where(series.is_not(None)).distinct(),
    }.items():
        connection.execute(table.delete())
        connection.execute(table.insert().from_select(list(table.primary_key), keys))


def rebuild(connection: sa.Connection, ids: Collection[str]) -> set[str]:
    """As `index`, for stored runs. A night stays in its series."""
    lock(connection, _LOCK)
    indexed = schema.nights.c.run_id
    in_series = set(connection.scalars(sa.select(indexed).where(indexed.in_(ids))))
    query = schema.runs.select().where(schema.runs.c.id.in_(ids))
    runs = rows.read_runs(connection, query, schema.BUT_TRACES, {})
    _index_results(connection, runs)
    connection.execute(schema.stale_runs.delete().where(schema.stale_runs.c.run_id.in_(ids)))
    return nights.index(connection, [run for run in runs if run.id not in in_series])


def _index_results(connection: sa.Connection, runs: Sequence[RunRecord]) -> None:
    found = {run.id: derived for run in runs if (derived := _derived(run))}
    for at, table in enumerate(_TABLES if found else ()):
        connection.execute(table.delete().where(table.c.run_id.in_(found)))
        keyed = [
            row | {"run_id": run_id, "position": position}
            for run_id, derived in found.items()
            for position, row in enumerate(derived[at])
        ]
        if keyed:
            connection.execute(table.insert(), keyed)


def _derived(record: RunRecord) -> list[list[dict[str, Any]]] | None:
    """Its rows of each of the `_TABLES`."""
    if record.status == "running":
        return None
    try:
        results = flat_rows(record, run := summarise(record))
    except ODD_VALUES:
        # Its raw figures must be stored all the same.
        return None
    limits = [
        {
            "name": limit.name,
            "required": None if isinstance(limit.required, str) else limit.required,
            "measured": None if isinstance(limit.measured, str) else limit.measured,
            "passed": limit.passed,
            "message": limit.message,
        }
        for limit in run.limits
    ]
    return [results, limits]
