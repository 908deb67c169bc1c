"""The benchmark's stages. Each runs its work as a Prefect task, within a deadline.

Work that measures runs on a worker of the cluster. The rest runs beside the flow, so that workers
never need the database.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact, create_table_artifact

from joinbench.analysis import choices
from joinbench.analysis.summary import summarise
from joinbench.common.deadline import Deadline
from joinbench.common.errors import WrongAnswer
from joinbench.common.importing import needed_by_tasks
from joinbench.common.words import count, size
from joinbench.measure import environment, inputs, links, sample
from joinbench.measure.records import Sample, Trace
from joinbench.orchestration import run_states
from joinbench.orchestration.context import RunContext
from joinbench.report.tables import result_rows
from joinbench.single_run.accepting import Acceptor
from joinbench.single_run.sampling import Sampler
from joinbench.workloads.base import Answer, Case


def provision(context: RunContext) -> None:
    cluster, run = context.cluster, context.run
    run.place = cluster.provider.place
    with context.journal.stage("provision") as deadline:
        imports = needed_by_tasks(context.runner.name)
        try:
            context.locally("provision", lambda: context.open_cluster(deadline, imports))
        finally:
            context.add_provisioning()
        if run.protection == "none":
            context.journal.warn("While it runs, this cluster is open to everyone on its network.")
        context.size = len(cluster.workers())
        context.runner.open()
    get_run_logger().info("%s at %s", count(context.size, "worker"), cluster.address)


def inspect(context: RunContext) -> None:
    with context.journal.stage("inspect"):
        gpu_faults = _inspect_workers(context, context.cluster.provider.device)
        context.plan_job(context.choose_device(gpu_faults))


def warm_up(context: RunContext) -> None:
    if context.spec.warmup.enabled:
        with context.journal.stage("warmup"):
            _warm_up(context)


@contextmanager
def accept(context: RunContext) -> Iterator[None]:
    """Test every worker before the enclosed join, and again if that gives a wrong answer."""
    if not context.spec.accept.enabled:
        yield
        return
    inspect_again = partial(_inspect_workers, context, context.job.device)
    with context.journal.stage("accept"):
        acceptor = Acceptor(context, partial(context.on_cluster, "accept"), inspect_again)
        acceptor.test_all()
    try:
        yield
    except WrongAnswer:
        with context.journal.warning_on_error("The wrong answer was not traced to a worker"):
            acceptor.trace_wrong_answer()
        raise


def generate(context: RunContext) -> None:
    with context.journal.stage("generate"):
        context.journal.progress.share = context.cluster.share_done
        _generate(context)


def work_out_answer(context: RunContext) -> None:
    workload = context.job.workload
    if not workload.has_known_answer:
        return
    with context.journal.stage("answer") as deadline:
        context.journal.progress.total = len(workload.operations)
        for operation in workload.operations:
            context.add_answer(operation, answer := _answer(context, operation, deadline))
            context.journal.progress.done += 1
            which, rows = operation or "The result", f"{answer.rows:,}"
            get_run_logger().info("%s must have %s %s", which, rows, workload.unit)


def measure_and_verify(context: RunContext) -> None:
    run, journal = context.run, context.journal
    with journal.stage("join"):
        Sampler(context, partial(_sample, context), partial(_prepare_again, context)).take_all()
        # What UCX chose for each link shows only once something has opened it.
        if not run.links and any(worker.ucx_transports for worker in run.workers):
            name = "read the links' transports"
            context.add_links(context.on_cluster("warmup", name, links.links_in_use), [])
        if journal.dask_report:
            with journal.warning_on_error("Dask's report was not made"):
                name, job = "make Dask's performance report", context.job
                page = context.on_cluster("join", name, sample.dask_report, job, run.engines[0])
                journal.dask_report.write_text(page)


def store(context: RunContext) -> None:
    """Trouble here must not hide what was measured, or why the run failed."""
    journal = context.journal
    with journal.stage("store"):
        with journal.warning_on_error("The answer was not set against the last night's"):
            journal.warn_of_changed_answer()
        with journal.warning_on_error("Prefect did not get the results"):
            context.locally("store", lambda: _publish(context))


def tear_down(context: RunContext) -> None:
    journal, cluster = context.journal, context.cluster
    with journal.stage("teardown") as deadline:
        try:
            context.runner.close()
        finally:
            with journal.warning_on_error("Teardown did not finish; try joinbench cleanup"):
                context.locally("tear down", lambda: cluster.close(deadline))
                context.run.torn_down = True
                what = "was removed" if cluster.provider.starts_workers else "is left as it was"
                get_run_logger().info("The cluster %s", what)
        with journal.warning_on_error("Prefect may show tasks as still running"):
            run_states.finish_tasks("tear down", context.runner.abandoned)
        journal.show()


def _inspect_workers(context: RunContext, device: str) -> dict[str, str]:
    packages = choices.packages_to_find(
        context.journal.checked.workload, context.spec.cluster.packages
    )
    name, body = "capture the workers' environment", environment.inspect_workers
    times_disks = bool(context.spec.limits.min_disk_bandwidth) and not context.run.workers
    arguments = device != "cpu", packages, times_disks
    workers, gpu_faults = context.on_cluster("inspect", name, body, *arguments)
    context.add_workers(workers)
    get_run_logger().info("Nodes: %s", ", ".join(sorted({worker.node for worker in workers})))
    return gpu_faults


def _warm_up(context: RunContext) -> None:
    name, device = "warm up every link", context.job.device
    opened, transfers = context.on_cluster("warmup", name, links.measure_links, device)
    get_run_logger().info("Opened %s", count(len(opened), "link"))
    context.add_links(opened, transfers)


def _generate(context: RunContext) -> None:
    made = context.on_cluster("generate", "generate the data", inputs.generate, context.job)
    if made.input_bytes:
        get_run_logger().info("The inputs take %s", size(made.input_bytes))
    context.add_inputs(made)


def _answer(context: RunContext, operation: str | None, deadline: Deadline) -> Answer:
    job, workload, name = context.job, context.job.workload, "work out the answer"
    if workload.answers_locally:
        return context.locally(name, partial(workload.local_answer, operation), deadline)
    if context.referee:
        case = workload.name_of(Case(operation, context.referee))
        return context.on_cluster("answer", name, sample.answer_by, job, case)
    return context.on_cluster("answer", name, inputs.known_answer, job, operation)


def _prepare_again(context: RunContext) -> None:
    _inspect_workers(context, context.job.device)
    if context.spec.warmup.enabled:
        _warm_up(context)
    _generate(context)


def _sample(
    context: RunContext, case: str, repeat: int, deadline: Deadline
) -> tuple[Sample, Trace]:
    job, which = context.job, f"{case}, {f'repeat {repeat}' if repeat else 'rehearsal'}"
    name = f"{job.workload.verb} and verify"
    operation = job.workload.case_of(case).operation
    arguments = job, case, repeat, context.answers.get(operation)
    taken, trace = context.attempt(
        name, f"{name}: {which}", deadline, sample.take_sample, *arguments
    )
    if taken.status == "wrong":
        get_run_logger().error("%s: the answer is wrong: %s", which, taken.reason)
    else:
        standing = "is right" if job.workload.has_known_answer else "agrees"
        if operation not in context.answers:
            standing = "is the one that all must give"
            context.add_answer(operation, taken.answer)
        if taken.reason:
            standing = "could not be checked"
        get_run_logger().info("%s: %.3f s, and the answer %s", which, taken.seconds, standing)
    return taken, trace


def _publish(context: RunContext) -> None:
    # Here, because workers import this module when they unpickle the flow.
    from joinbench.report.html.artifact import verdict_markdown

    context.journal.save()
    run, logger = summarise(context.run), get_run_logger()
    for warning in run.warnings + run.missed_limits:
        logger.warning("%s", warning)
    description = f"Run {run.id[:8]}, {run.status}"
    create_markdown_artifact(verdict_markdown(context.run, run), "joinbench-verdict", description)
    if run.results:
        create_table_artifact(result_rows(run), key="joinbench-results", description=description)
    logger.info("For details: joinbench show %s", run.id[:8])
