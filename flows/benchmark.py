"""The pipeline: provision, warm up, generate, join and verify, capture, store, tear down."""

from prefect import flow, runtime

from joinbench.analysis.summary import Run, summarise
from joinbench.clusters.connection import Connection
from joinbench.common.importing import needed_by_tasks
from joinbench.flows.current import journal_for
from joinbench.flows.measurement import Measurement
from joinbench.orchestration import bookkeeping, runners
from joinbench.pipeline.journal import Journal
from joinbench.spec import Spec
from joinbench.tasks.stages import provision, store, tear_down


@flow(name="joinbench", persist_result=False)
def benchmark(spec: Spec = Spec()) -> Run:  # noqa: B008 (a spec is frozen)
    """Time a distributed join, check its answer, and store what was measured."""
    with journal_for(spec) as journal:
        run, provider = journal.run, journal.provider
        cluster = Connection(provider, journal.logs)
        run.flow_run_id, run.runner = runtime.flow_run.id, runners.choose(spec.runner, provider)
        stages = runners.Stages(cluster, run.runner)
        try:
            with journal.outcome(), cluster.diagnosing():
                bookkeeping.label(runtime.flow_run.id, spec.name, run.id)
                _provision(journal, cluster, stages)
                measurement = Measurement(journal, cluster, stages)
                with journal.stage("inspect"):
                    measurement.inspect()
                if spec.warmup.enabled:
                    with journal.stage("warmup"):
                        measurement.warm_up()
                with journal.stage("generate"):
                    measurement.generate()
                with journal.stage("answer"):
                    measurement.find_answer()
                with journal.stage("join"):
                    measurement.take_samples()
                    measurement.read_links()
                    measurement.write_dask_report()
        finally:
            _finish(journal, cluster, stages)
    return summarise(run)


def _provision(journal: Journal, cluster: Connection, stages: runners.Stages) -> None:
    run, provider = journal.run, cluster.provider
    run.place = provider.place
    with journal.stage("provision") as deadline:
        try:
            provision(cluster, deadline, needed_by_tasks(run.runner))
        finally:
            run.protection, run.queue_s = provider.protection, provider.queue_s
            run.notes += provider.notes()
            journal.warn(*cluster.mismatches)
        if run.protection == "none":
            journal.warn("While it runs, this cluster is open to everyone on its network.")
        stages.open()


def _finish(journal: Journal, cluster: Connection, stages: runners.Stages) -> None:
    """Runs however the run ends. Trouble here must not hide what was measured, or why it failed."""
    try:
        with journal.stage("store"), journal.warning_on_error("Prefect did not get the results"):
            store(journal)
    finally:
        with journal.stage("teardown") as deadline:
            try:
                stages.close()
            finally:
                with journal.warning_on_error("Teardown did not finish; try joinbench cleanup"):
                    tear_down(cluster, deadline)
                    journal.run.torn_down = True
            with journal.warning_on_error("Prefect may show tasks as still running"):
                bookkeeping.finish_tasks(runtime.flow_run.id, tear_down.name, stages.abandoned)
