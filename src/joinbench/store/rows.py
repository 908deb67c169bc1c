"""A run record as rows of the tables, and back."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from joinbench.measure.records import RunRecord, WorkerMetrics
from joinbench.store import schema


def write_run(connection: sa.Connection, run: RunRecord) -> None:
    """A run's lists only ever grow, so only their new items are written."""

    def insert(table: sa.Table, rows: list[dict[str, Any]]) -> None:
        if rows:
            connection.execute(table.insert().values(run_id=run.id), rows)

    header = _row(schema.runs, run)
    if not connection.execute(schema.runs.update().filter_by(id=run.id), header).rowcount:
        connection.execute(schema.runs.insert(), header)
    for name in schema.LISTS:
        table = schema.metadata.tables[name]
        stored = connection.scalar(sa.select(sa.func.count()).where(table.c.run_id == run.id))
        new = list(enumerate(getattr(run, name)))[stored:]
        insert(table, [_row(table, item, position=at) for at, item in new])
        if name == "samples":
            loads = [
                _row(schema.loads, metrics, position=at, worker=worker)
                for at, sample in new
                for worker, metrics in sample.loads.items()
            ]
            insert(schema.loads, loads)


def _row(table: sa.Table, record: object, **keys: object) -> dict[str, Any]:
    return keys | {name: value for name, value in vars(record).items() if name in table.c}


def read_runs(
    connection: sa.Connection,
    query: sa.Select[Any],
    lists: Collection[str],
    only: Mapping[str, sa.ColumnElement[bool]],
) -> list[RunRecord]:
    """With these of their lists. `only` says which rows of a list are wanted, if not all."""
    runs = {row["id"]: RunRecord(**row) for row in connection.execute(query).mappings()}
    ids = query.with_only_columns(schema.runs.c.id).scalar_subquery()

    def rows(name: str) -> Iterator[tuple[str, int, dict[str, Any]]]:
        table = schema.metadata.tables[name]
        wanted = table.select().where(table.c.run_id.in_(ids), only.get(name, sa.true()))
        found = connection.execute(wanted.order_by(*table.primary_key))
        names = list(found.keys())[2:]
        return ((run, at, dict(zip(names, rest, strict=True))) for run, at, *rest in found)

    loads: defaultdict[tuple[str, int], dict[str, WorkerMetrics]] = defaultdict(dict)
    for run_id, position, values in rows("loads") if "samples" in lists else ():
        worker = values.pop("worker")
        loads[run_id, position][worker] = WorkerMetrics(**values)
    for name in lists:
        for run_id, position, values in rows(name):
            if name == "samples":
                values["loads"] = loads[run_id, position]
            getattr(runs[run_id], name).append(schema.LISTS[name](**values))
    return list(runs.values())
