"""The pipeline."""

from contextlib import suppress

from prefect import flow, get_run_logger
from prefect.exceptions import ObjectNotFound

from joinbench.analysis.summary import Run, summarise
from joinbench.common import signals
from joinbench.orchestration import run_states, stopping
from joinbench.orchestration.context import RunContext
from joinbench.orchestration.local import Local
from joinbench.orchestration.progress import ProgressBar
from joinbench.report.tables import settings_text
from joinbench.single_run.journal import Journal
from joinbench.spec import Spec
from joinbench.tasks import stages


@flow(name="joinbench", persist_result=False)
def benchmark(spec: Spec = Spec(), journal: Local[Journal] | None = None) -> Run:  # noqa: B008
    """Time a distributed join, check its answer, and store what was measured.

    Args:
        spec: The benchmark.
        journal: Leave this out. It is how joinbench's commands pass on a run that they have begun.
    """
    with stopping.flow_body():
        if journal is not None:
            return _run_stages(RunContext(journal.value))
        with _new_journal(spec).recording(get_run_logger().warning) as begun:
            return _run_stages(RunContext(begun))


def _run_stages(context: RunContext) -> Run:
    try:
        with context.journal.outcome(), run_states.naming_cancellation():
            setting = settings_text(context.run.sweep_point or {})
            run_states.label(f"{context.spec.name} {setting}".strip(), context.run.id)
            with context.cluster.diagnosing(), signals.interruptible():
                stages.provision(context)
                stages.inspect(context)
                stages.warm_up(context)
                with stages.accept(context):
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
            unheard = "Prefect was not told of the cancellation"
            with journal.warning_on_error(unheard), suppress(ObjectNotFound):
                run_states.mark_cancelled(journal.run.flow_run_id, journal.run.error)


def _new_journal(spec: Spec) -> Journal:
    # Here, because workers import this module, and would load SQLAlchemy.
    from joinbench.orchestration.database import open_database
    from joinbench.single_run.preflight import check

    with signals.interruptible():
        database, checked = open_database(None, get_run_logger().warning), check(spec.model_dump())
    return Journal(checked, database, ProgressBar())
