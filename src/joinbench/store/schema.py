"""The tables. Columns are named as the fields in `records`; any change needs a migration."""

from datetime import UTC, datetime
from typing import Any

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

from joinbench.measure.metrics import ALWAYS_KNOWN, BUILT_IN

REVISION = "0002"
"""The newest migration. Known here, so that an ordinary command need not load Alembic."""
VERSION_TABLE = "joinbench_version"
"""Not Alembic's default name, which Prefect takes if it shares the database."""
_TYPES: dict[str, Any] = {"seconds": Double, "bytes": BigInteger, "count": Integer}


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

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("site", Text),
    Column("track", Boolean, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("version", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("started_at", Moment, nullable=False, index=True),
    Column("finished_at", Moment),
    Column("expires_at", Moment),
    Column("status", Text, nullable=False, index=True),
    Column("stage", Text, nullable=False),
    Column("fault", Text),
    Column("error", Text),
    Column("flow_run_id", Text),
    Column("runner", Text),
    Column("device", Text),
    Column("place", JSON(none_as_null=True)),
    Column("protection", Text),
    Column("queue_s", Double),
    Column("torn_down", Boolean, nullable=False),
    Column("source", Text),
    Column("sweep_id", Text, index=True),
    Column("sweep_point", JSON(none_as_null=True)),
    Column("engines", JSON, nullable=False),
    Column("left_rows", BigInteger),
    Column("right_rows", BigInteger),
    Column("left_partitions", Integer),
    Column("right_partitions", Integer),
    Column("input_bytes", BigInteger),
    Column("expected_rows", BigInteger),
    Column("expected_checksum", Text),
    Column("notes", JSON, nullable=False),
    Column("warnings", JSON, nullable=False),
)


def _list_of_run(name: str, *columns: Column[Any]) -> Table:
    return Table(
        name,
        metadata,
        Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("position", Integer, primary_key=True),
        *columns,
    )


stages = _list_of_run(
    "stages",
    Column("name", Text, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("seconds", Double, nullable=False),
)

workers = _list_of_run(
    "workers",
    Column("address", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("threads", Integer, nullable=False),
    Column("protocol", Text, nullable=False),
    Column("allocator", Text, nullable=False),
    Column("cpu_model", Text),
    Column("memory_limit_bytes", BigInteger),
    Column("node_memory_bytes", BigInteger, nullable=False),
    Column("spill_free_bytes", BigInteger, nullable=False),
    Column("gpu_model", Text),
    Column("gpu_uuid", Text),
    Column("gpu_driver", Text),
    Column("gpu_memory_bytes", BigInteger),
    Column("rdma_devices", JSON, nullable=False),
    Column("ucx_transports", JSON(none_as_null=True)),
    Column("versions", JSON, nullable=False),
    Column("late", Boolean, nullable=False),
    Column("ready_s", Double),
)

links = _list_of_run(
    "links",
    Column("source", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("cold_s", Double),
    Column("bytes_per_s", Double),
    Column("latency_s", Double),
    Column("first_bytes", BigInteger),
    Column("transport", Text),
)

transfers = _list_of_run(
    "transfers",
    Column("source", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("memory", Text, nullable=False),
    Column("size_bytes", BigInteger, nullable=False),
    Column("together", Boolean, nullable=False),
    Column("seconds", Double, nullable=False),
)

samples = _list_of_run(
    "samples",
    Column("engine", Text, nullable=False),
    Column("repeat", Integer, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("seconds", Double),
    Column("verify_s", Double),
    Column("plan", Text),
    Column("rows_out", BigInteger),
    Column("checksum", Text),
    Column("other_tasks", Integer),
    Column("stalled_s", Double),
)

# A row for each worker in each sample. `position` is the sample's.
loads = _list_of_run(
    "loads",
    Column("worker", Text, primary_key=True),
    *(
        Column(name, _TYPES[metric.unit], nullable=name not in ALWAYS_KNOWN)
        for name, metric in BUILT_IN.items()
    ),
    Column("other_metrics", JSON(none_as_null=True)),
    Column("gpu_health", JSON(none_as_null=True)),
)

traces = _list_of_run(
    "traces",
    Column("sample", Integer, nullable=False),
    Column("task_stream", JSON, nullable=False),
    Column("profile", JSON, nullable=False),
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
