"""The tables. A record's fields are its columns, so any change to them needs a migration."""

from collections.abc import Iterator
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import sqlalchemy as sa

from joinbench.analysis import flat
from joinbench.measure import records

REVISION = "0004"
"""The newest migration. Known here, so that an ordinary command need not load Alembic."""
VERSION_TABLE = "joinbench_version"
"""Not Alembic's default name, which Prefect takes if it shares the database."""
LISTS: dict[str, type] = {
    "stages": records.Stage,
    "workers": records.Worker,
    "links": records.Link,
    "transfers": records.Transfer,
    "readings": records.WorkerReading,
    "samples": records.Sample,
    "traces": records.Trace,
    "code": records.SourceFile,
}
"""The fields of a run that have a table of their own."""
BUT_TRACES = tuple(name for name in LISTS if name not in ("traces", "code"))
INT32_COLUMNS = {
    *("left_partitions", "right_partitions", "threads"),
    *("node_cores", "nic_mtu", "repeat", "round", "other_tasks", "tasks", "sample"),
}
_INDEXED = {"started_at", "status", "sweep_id"}


class Moment(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets the zone, and PostgreSQL answers in the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


class Records(sa.TypeDecorator[list[Any]]):
    """A short list of records, as JSON."""

    impl = sa.JSON
    cache_ok = True

    def __init__(self, hint: Any) -> None:
        super().__init__()
        self.hint = hint

    def process_bind_param(self, value: list[Any] | None, dialect: sa.Dialect) -> Any:
        return list(map(asdict, value or ()))

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> list[Any]:
        return list(_adapter(self.hint).validate_python(value)) if value else []


@cache
def _adapter(hint: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(hint)


metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

_TYPES: dict[Any, Any] = {
    str: sa.Text,
    Literal: sa.Text,
    bool: sa.Boolean,
    int: sa.BigInteger,
    float: sa.Double,
    datetime: Moment,
}


def _columns(record: type) -> Iterator[sa.Column[Any]]:
    for name, hint in get_type_hints(record).items():
        if name in (*LISTS, "loads"):
            continue
        if get_origin(hint) is list and is_dataclass(get_args(hint)[0]):
            # Null in the rows that earlier releases wrote.
            yield sa.Column(name, Records(hint), nullable=True)
            continue
        nullable = NoneType in get_args(hint)
        plain = get_args(hint)[0] if nullable else hint
        kind = _TYPES.get(get_origin(plain) or plain, sa.JSON(none_as_null=nullable))
        yield sa.Column(
            name,
            sa.Integer if name in INT32_COLUMNS else kind,
            nullable=nullable,
            primary_key=name == "id",
            index=record is records.RunRecord and name in _INDEXED,
        )


def _list_of_run(name: str, *columns: sa.Column[Any]) -> sa.Table:
    return sa.Table(
        name,
        metadata,
        sa.Column("run_id", sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        *columns,
    )


runs = sa.Table("runs", metadata, *_columns(records.RunRecord))
stages, workers, links, transfers, readings, samples, traces, code = (
    _list_of_run(name, *_columns(record)) for name, record in LISTS.items()
)
# A row for each worker in each sample. `position` is the sample's.
loads = _list_of_run(
    "loads", sa.Column("worker", sa.Text, primary_key=True), *_columns(records.WorkerMetrics)
)

# These three are derived from the tables above, by `verdicts.index`. The views read them.
result_verdicts = _list_of_run(
    "result_verdicts",
    *(
        sa.Column(name, _TYPES.get(kind, sa.JSON))
        for name, kind in flat.COLUMNS.items()
        if name != "run_id"
    ),
)
limit_verdicts = _list_of_run(
    "limit_verdicts",
    sa.Column("name", sa.Text),
    sa.Column("required", sa.Double),
    sa.Column("measured", sa.Double),
    sa.Column("passed", sa.Boolean),
    sa.Column("message", sa.Text),
)
nights = sa.Table(
    "nights",
    metadata,
    sa.Column("run_id", sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("engine", sa.Text, primary_key=True),
    sa.Column("request", sa.Text, nullable=False, index=True),
    sa.Column("series", sa.Text, index=True),
    sa.Column("setting", sa.Text, nullable=False),
    sa.Column("seconds", sa.Double),
    sa.Column("verdict", sa.Text),
    sa.Column("baseline_s", sa.Double),
)
# What judging a series' nights came to, so that one more needs none of the earlier ones. It is
# null while the series waits to be judged from its first night.
series_states = sa.Table(
    "series_states",
    metadata,
    sa.Column("series", sa.Text, primary_key=True),
    sa.Column("state", sa.Text),
)
# Runs whose derived rows an earlier release wrote, and that wait for this one's.
stale_runs = sa.Table("stale_runs", metadata, sa.Column("run_id", sa.Text, primary_key=True))

# `run_id` is the series' last run when a person accepted its level, or retired it.
decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("series", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("made_at", Moment, nullable=False),
)

alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("subject", sa.Text, primary_key=True),
    sa.Column("event", sa.Text, primary_key=True),
    sa.Column("block", sa.Text, primary_key=True),
    sa.Column("sent_at", Moment, nullable=False),
)
