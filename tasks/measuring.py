"""Tasks for the `DaskTaskRunner`. Wherever one runs, its body runs on the measured cluster."""

from typing import TYPE_CHECKING, Any

from dask.utils import format_bytes
from prefect import get_run_logger, runtime, task
from prefect.states import Completed

from joinbench.measure.hosting import Host
from joinbench.measure.job import Inputs, Job
from joinbench.measure.records import Link, Transfer, Worker
from joinbench.tasks.policy import ON_CLUSTER, may_pass

if TYPE_CHECKING:
    from joinbench.workloads.answer import Answer


@task(name="capture environment", task_run_name="capture the workers' environment", **ON_CLUSTER)
def inspect(host: Host, wants_gpu: bool) -> tuple[list[Worker], dict[str, str]]:
    workers, gpu_faults = host.call("joinbench.measure.environment:inspect_workers", wants_gpu)
    get_run_logger().info("Nodes: %s", ", ".join(sorted({worker.node for worker in workers})))
    return workers, gpu_faults


@task(name="warm up", task_run_name="warm up every link", **ON_CLUSTER)
def warm_up(host: Host, device: str) -> tuple[list[Link], list[Transfer]]:
    links, transfers = host.call("joinbench.measure.links:measure_links", device)
    get_run_logger().info("Opened %d links", len(links))
    return links, transfers


@task(name="read links", task_run_name="read the links' transports", **ON_CLUSTER)
def read_links(host: Host) -> list[Link]:
    links: list[Link] = host.call("joinbench.measure.links:links_in_use")
    return links


@task(name="generate", task_run_name="generate the data", **ON_CLUSTER)
def generate(host: Host, job: Job) -> Inputs:
    made: Inputs = host.call("joinbench.measure.inputs:generate", job)
    get_run_logger().info("Holding %s", format_bytes(made.input_bytes))
    return made


@task(name="known answer", task_run_name="work out the answer", **ON_CLUSTER)
def derive_answer(host: Host, job: Job, name: str) -> "Answer":
    answer: Answer = host.call("joinbench.measure.inputs:derive_answer", job, name)
    get_run_logger().info("The result must have %s %s", f"{answer.rows:,}", job.unit)
    return answer


@task(name="Dask's report", task_run_name="make Dask's performance report", **ON_CLUSTER)
def dask_report(host: Host, job: Job, name: str) -> str:
    page: str = host.call("joinbench.measure.sample:dask_report", job, name)
    return page


def _sample_name() -> str:
    parameters = runtime.task_run.parameters
    verb = "join" if parameters["job"].unit == "rows" else "compute"
    return f"{verb} and verify: {parameters['engine']}, {parameters['repeat'] or 'rehearsal'}"


@task(name="join and verify", task_run_name=_sample_name, **ON_CLUSTER)
def join_and_verify(host: Host, job: Job, engine: str, repeat: int, expected: "Answer") -> Any:
    """Gives the sample and its trace, or the error that ended it. The flow judges either."""
    try:
        sample, trace = host.call(
            "joinbench.measure.sample:take_sample", job, engine, repeat, expected
        )
    except Exception as error:
        if not may_pass(error):
            raise
        get_run_logger().warning("The sample is rejected.", exc_info=True)
        return Completed(name="Rejected", message=type(error).__name__, data=error)
    if sample.status == "wrong":
        get_run_logger().error("The answer is wrong: %s", sample.reason)
    else:
        get_run_logger().info("%.3f s, and the answer is right", sample.seconds)
    return sample, trace
