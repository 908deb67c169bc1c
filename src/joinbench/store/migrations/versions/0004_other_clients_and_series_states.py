"""Other clients' tasks, waits for a core, shared memory, workers' names, series and recordings."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_LISTS_AS_JSON = {
    "runs": ("steps", "findings", "what_if"),
    "samples": ("steps",),
    "traces": ("computations",),
}


def upgrade() -> None:
    op.add_column("samples", sa.Column("other_tasks_s", sa.Double(), nullable=True))
    op.add_column("samples", sa.Column("input_bytes", sa.BigInteger(), nullable=True))
    op.add_column("loads", sa.Column("task_cpu_wait_s", sa.Double(), nullable=True))
    op.add_column("loads", sa.Column("shared_bytes", sa.BigInteger(), nullable=True))
    op.add_column("workers", sa.Column("name", sa.Text(), nullable=True))
    for column in ("request", "series"):
        op.create_index(f"ix_nights_{column}", "nights", [column])
    op.create_table(
        "series_states",
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("series", name="pk_series_states"),
    )
    op.create_table(
        "stale_runs",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", name="pk_stale_runs"),
    )
    for table, columns in _LISTS_AS_JSON.items():
        for column in columns:
            op.add_column(table, sa.Column(column, sa.JSON(), nullable=True))
    op.create_table(
        "code",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "position", name="pk_code"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_code_run_id", ondelete="CASCADE"),
    )
    op.create_table(
        "readings",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("test", sa.Text(), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("together", sa.Boolean(), nullable=False),
        sa.Column("bytes_per_s", sa.Double(), nullable=True),
        sa.Column("waited", sa.Double(), nullable=True),
        sa.Column("fault", sa.Text(), nullable=True),
        sa.Column("accepted_bytes_per_s", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("run_id", "position", name="pk_readings"),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name="fk_readings_run_id", ondelete="CASCADE"
        ),
    )
