"""A run record as rows of the tables, and back."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from joinbench.measure.records import RunRecord, WorkerMetrics
from joinbench.store import schema


def write_runs(connection: sa.Connection, runs: Sequence[RunRecord]) -> None:
    """In a few statements for all. Lists only ever grow, so only their new items are written."""
    new: dict[str, list[dict[str, Any]]] = {name: [] for name in ("runs", *schema.LISTS, "loads")}
    ids = schema.runs.c.id
    stored = set(connection.scalars(sa.select(ids).where(ids.in_([run.id for run in runs]))))
    for run in runs:
        if run.id in stored:
            connection.execute(schema.runs.update().filter_by(id=run.id), _row(schema.runs, run))
        else:
            new["runs"].append(_row(schema.runs, run))
    for name in schema.LISTS:
        table = schema.metadata.tables[name]
        lengths = _lengths(connection, table, stored)
        for run in runs:
            first = lengths.get(run.id, 0)
            for at, item in enumerate(getattr(run, name)[first:], first):
                new[name].append(_row(table, item, run_id=run.id, position=at))
                new["loads"] += [
                    _row(schema.loads, metrics, run_id=run.id, position=at, worker=worker)
                    for worker, metrics in (item.loads.items() if name == "samples" else ())
                ]
    for name, rows in new.items():
        if rows:
            connection.execute(schema.metadata.tables[name].insert(), rows)


def size_of(run: RunRecord) -> int:
    """Roughly, in rows. It takes about as long to write ten tasks of a stream as one row."""
    listed = sum(len(getattr(run, name)) for name in schema.LISTS)
    traced = sum(len(trace.task_stream) + len(trace.profile) for trace in run.traces)
    return 1 + listed + sum(len(sample.loads) for sample in run.samples) + traced // 10


def _lengths(connection: sa.Connection, table: sa.Table, ids: Collection[str]) -> dict[str, int]:
    query = sa.select(table.c.run_id, sa.func.count()).where(table.c.run_id.in_(ids))
    return dict(connection.execute(query.group_by(table.c.run_id)).all()) if ids else {}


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
