"""The hardware as delivered, CPU time, the answers of users' jobs, and verdicts in views."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_ADDED: dict[str, dict[str, Any]] = {
    "workers": {
        **dict.fromkeys(("node_cores", "nic_mtu"), sa.Integer),
        **dict.fromkeys(("cpu_quota", "disk_bytes_per_s", "nic_bytes_per_s"), sa.Double),
        **dict.fromkeys(("nic", "os"), sa.Text),
    },
    "loads": {
        **dict.fromkeys(("cpu_s", "cpu_wait_s", "throttled_s", "steal_s"), sa.Double),
        "idle_host_bytes": sa.BigInteger,
    },
    "runs": {"code_checksum": sa.Text},
    "samples": {"sums": sa.Text},
    "nights": {"verdict": sa.Text, "baseline_s": sa.Double},
}
_RESULTS: dict[str, Any] = {
    "started_at": sa.DateTime(timezone=True),
    **dict.fromkeys(("name", "site", "source", "sweep_id", "run_status"), sa.Text()),
    **dict.fromkeys(("kind", "dataset", "how", "provider", "device", "protocol"), sa.Text()),
    **dict.fromkeys(("cpu_model", "gpu_model", "chunking"), sa.Text()),
    **dict.fromkeys(("workers", "nodes", "threads_per_worker"), sa.BigInteger()),
    **dict.fromkeys(("left_rows", "right_rows", "partitions"), sa.BigInteger()),
    **dict.fromkeys(("chunk_size_bytes", "input_bytes"), sa.BigInteger()),
    **dict.fromkeys(("engine", "operation", "plan"), sa.Text()),
    **dict.fromkeys(("median_s", "spread", "throughput_bytes_per_s"), sa.Double()),
    **dict.fromkeys(("verified", "passed"), sa.Boolean()),
    **dict.fromkeys(("missed_limits", "fault", "bottleneck", "bottleneck_node"), sa.Text()),
    **dict.fromkeys(("peak_host_bytes", "above_idle_bytes"), sa.BigInteger()),
    **dict.fromkeys(
        ("total_above_idle_bytes", "money", "run_worker_hours", "run_money"), sa.Double()
    ),
    **dict.fromkeys(("currency", "dask_version", "distributed_version"), sa.Text()),
    **dict.fromkeys(("pandas_version", "python_version", "joinbench_version"), sa.Text()),
    "gpu_driver": sa.Text(),
    "labels": sa.JSON(),
}
_LIMITS: dict[str, Any] = {
    "name": sa.Text(),
    **dict.fromkeys(("required", "measured"), sa.Double()),
    "passed": sa.Boolean(),
    "message": sa.Text(),
}
_VIEWS = {
    "run_results": f"SELECT run_id, {', '.join(_RESULTS)} FROM result_verdicts",
    "run_limits": """
        SELECT l.run_id, r.started_at, r.site, r.name, l.name AS limit_name, l.required,
            l.measured, l.passed, l.message
        FROM limit_verdicts l JOIN runs r ON r.id = l.run_id""",
    "series_nights": """
        SELECT n.series, n.run_id, r.started_at, r.site, r.name, r.source, n.engine, n.setting,
            n.seconds AS median_s, n.baseline_s, n.verdict
        FROM nights n JOIN runs r ON r.id = n.run_id WHERE n.seconds IS NOT NULL""",
}


def upgrade() -> None:
    for table, columns in _ADDED.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind(), nullable=True))
    for table, kinds in {"result_verdicts": _RESULTS, "limit_verdicts": _LIMITS}.items():
        op.create_table(
            table,
            sa.Column("run_id", sa.Text(), nullable=False),
            sa.Column("position", sa.Integer(), nullable=False),
            *(sa.Column(name, own, nullable=True) for name, own in kinds.items()),
            sa.PrimaryKeyConstraint("run_id", "position", name=f"pk_{table}"),
            sa.ForeignKeyConstraint(
                ["run_id"], ["runs.id"], name=f"fk_{table}_run_id", ondelete="CASCADE"
            ),
        )
    for view, query in _VIEWS.items():
        op.execute(f"CREATE VIEW {view} AS {query}")
