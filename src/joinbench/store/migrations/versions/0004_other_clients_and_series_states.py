"""What other clients' tasks took, tasks' waits for a core, and judging a series night by night."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("samples", sa.Column("other_tasks_s", sa.Double(), nullable=True))
    op.add_column("loads", sa.Column("task_cpu_wait_s", sa.Double(), nullable=True))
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
