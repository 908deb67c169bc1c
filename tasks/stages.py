"""Tasks that run beside the flow under either runner, so workers never need the database."""

from typing import TYPE_CHECKING, Any

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact, create_table_artifact

from joinbench.analysis.summary import summarise
from joinbench.report.tables import result_rows
from joinbench.tasks.policy import STAGE

if TYPE_CHECKING:
    from joinbench.clusters.connection import Connection
    from joinbench.common.deadline import Deadline
    from joinbench.pipeline.journal import Journal
    from joinbench.workloads.answer import Answer, How


@task(name="provision", task_run_name="provision", **STAGE)
def provision(cluster: "Connection", deadline: "Deadline", imports: list[str]) -> None:
    cluster.open(deadline, imports)
    get_run_logger().info("%d workers at %s", len(cluster.workers()), cluster.address)


@task(name="known answer of files", task_run_name="work out the answer in DuckDB", **STAGE)
def answer_of_files(files: Any, how: "How") -> "Answer":
    from joinbench.workloads.join.files.oracle import known_answer

    answer = known_answer(files, how)
    get_run_logger().info("The result must have %s rows", f"{answer.rows:,}")
    return answer


@task(name="store", task_run_name="store", **STAGE)
def store(journal: "Journal") -> None:
    # Here, because workers import this module when they unpickle the flow.
    from joinbench.report.html.artifact import verdict_markdown

    journal.save()
    run, logger = summarise(journal.run), get_run_logger()
    for warning in run.warnings + run.missed_limits:
        logger.warning("%s", warning)
    description = f"Run {run.id[:8]}, {run.status}"
    create_markdown_artifact(verdict_markdown(journal.run, run), "joinbench-verdict", description)
    if run.results:
        create_table_artifact(result_rows(run), key="joinbench-results", description=description)
    logger.info("For details: joinbench show %s", run.id[:8])


@task(name="tear down", task_run_name="tear down", **STAGE)
def tear_down(cluster: "Connection", deadline: "Deadline") -> None:
    cluster.close(deadline)
    what = "was removed" if cluster.provider.starts_workers else "is left as it was found"
    get_run_logger().info("The cluster %s", what)
