"""The pipeline."""

from prefect import flow, get_run_logger

from joinbench.analysis.summary import Run, summarise
from joinbench.orchestration import run_states
from joinbench.orchestration.context import RunContext
from joinbench.orchestration.local import Local
from joinbench.orchestration.progress import ProgressBar
from joinbench.pipeline.journal import Journal
from joinbench.report.tables import settings_text
from joinbench.spec import Spec
from joinbench.tasks import stages


@flow(name="joinbench", persist_result=False)
def benchmark(spec: Spec = Spec(), journal: Local[Journal] | None = None) -> Run:  # noqa: B008
    """Time a distributed join, check its answer, and store what was measured.

    Args:
        spec: The benchmark.
        journal: Leave this out. It is how joinbench's commands pass on a run that they have begun.
    """
    if journal is None:
        with _new_journal(spec).recording(get_run_logger().warning) as own:
            return benchmark.fn(spec, Local(own))
    context = RunContext(journal.value)
    try:
        with (
            context.journal.outcome(),
            run_states.naming_cancellation(),
            context.cluster.diagnosing(),
            context.runner.sigterms.listening(),
        ):
            setting = settings_text(context.run.sweep_point or {})
            run_states.label(f"{spec.name} {setting}".strip(), context.run.id)
            stages.provision(context)
            stages.inspect(context)
            stages.warm_up(context)
            stages.generate(context)
            stages.work_out_answer(context)
            stages.measure_and_verify(context)
    finally:
        try:
            stages.store(context)
        finally:
            stages.tear_down(context)
    return summarise(context.run)


def run_flow(journal: Journal) -> None:
    """As a flow run of its own, or as a subflow of a study's."""
    try:
        benchmark(journal.spec, Local(journal))
    finally:
        if journal.run.status == "cancelled" and journal.run.flow_run_id:
            with journal.warning_on_error("Prefect was not told of the cancellation"):
                run_states.mark_cancelled(journal.run.flow_run_id, journal.run.error)


def _new_journal(spec: Spec) -> Journal:
    # Here, because workers import this module, and would load SQLAlchemy.
    from joinbench.orchestration.database import open_database
    from joinbench.pipeline.preflight import check

    database = open_database(None, get_run_logger().warning)
    return Journal(check(spec.model_dump()), database, ProgressBar())
