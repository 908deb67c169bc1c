"""The tables. A record's fields are its columns, so any change to them needs a migration."""

from collections.abc import Iterator
from datetime import UTC, datetime
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

from joinbench.measure import records

REVISION = "0002"
"""The newest migration. Known here, so that an ordinary command need not load Alembic."""
VERSION_TABLE = "joinbench_version"
"""Not Alembic's default name, which Prefect takes if it shares the database."""
LISTS: dict[str, type] = {
    "stages": records.Stage,
    "workers": records.Worker,
    "links": records.Link,
    "transfers": records.Transfer,
    "samples": records.Sample,
    "traces": records.Trace,
}
"""The fields of a run that have a table of their own."""
INT32_COLUMNS = {
    *("left_partitions", "right_partitions", "threads"),
    *("repeat", "other_tasks", "tasks", "sample"),
}
_INDEXED = {"started_at", "status", "sweep_id"}


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets the zone, and PostgreSQL answers in the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

_TYPES: dict[Any, Any] = {
    str: Text,
    Literal: Text,
    bool: Boolean,
    int: BigInteger,
    float: Double,
    datetime: Moment,
}


def _columns(record: type) -> Iterator[Column[Any]]:
    for name, hint in get_type_hints(record).items():
        if name in (*LISTS, "loads"):
            continue
        nullable = NoneType in get_args(hint)
        plain = get_args(hint)[0] if nullable else hint
        kind = _TYPES.get(get_origin(plain) or plain, JSON(none_as_null=nullable))
        yield Column(
            name,
            Integer if name in INT32_COLUMNS else kind,
            nullable=nullable,
            primary_key=name == "id",
            index=record is records.RunRecord and name in _INDEXED,
        )


def _list_of_run(name: str, *columns: Column[Any]) -> Table:
    return Table(
        name,
        metadata,
        Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("position", Integer, primary_key=True),
        *columns,
    )


runs = Table("runs", metadata, *_columns(records.RunRecord))
stages, workers, links, transfers, samples, traces = (
    _list_of_run(name, *_columns(record)) for name, record in LISTS.items()
)
# A row for each worker in each sample. `position` is the sample's.
loads = _list_of_run(
    "loads", Column("worker", Text, primary_key=True), *_columns(records.WorkerMetrics)
)

# Derived from the tables above, by `nights.index`.
nights = Table(
    "nights",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("engine", Text, primary_key=True),
    Column("request", Text, nullable=False),
    Column("series", Text),
    Column("setting", Text, nullable=False),
    Column("seconds", Double),
)

# `run_id` is the series' last run when a person accepted its level, or retired it.
decisions = Table(
    "decisions",
    metadata,
    Column("series", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("run_id", Text, primary_key=True),
    Column("made_at", Moment, nullable=False),
)

alerts = Table(
    "alerts",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("event", Text, primary_key=True),
    Column("block", Text, primary_key=True),
    Column("sent_at", Moment, nullable=False),
)
