"""Make a job's data, and keep it on the workers between stages."""

from dataclasses import dataclass

from distributed import Client, futures_of, wait

from joinbench.devices import get_device
from joinbench.measure import watch
from joinbench.workloads.base import Answer, Inputs, Partitions, Workload


@dataclass(frozen=True)
class Job:
    """A workload on one cluster: all that the stages there are told."""

    prefix: str
    """Starts the name of all that this run keeps on the cluster."""
    device: str
    workload: Workload
    thread_bytes: int | None = None
    shares_memory: bool = True


def generate(client: Client, job: Job) -> Inputs:
    if (name := _name(job)) in client.list_datasets():
        client.unpublish_dataset(name)
    partitions, made = job.workload.generate(client, get_device(job.device), job.thread_bytes)
    # Where they are is known only once they are made.
    wait(futures := futures_of(partitions))
    homes = [(key, holders[0]) for key, holders in client.who_has(futures).items() if holders]
    client.publish_dataset([partitions, homes], name=name)
    return made


def in_place(client: Client, job: Job) -> Partitions:
    """The inputs, each on the worker that made it and on no other, as before the first repeat."""
    partitions: Partitions
    partitions, homes = client.get_dataset(_name(job))
    wait(futures_of(partitions))
    client.run_on_scheduler(watch.restore_placement, dict(homes))
    return partitions


def known_answer(client: Client, job: Job, operation: str | None) -> Answer:
    return job.workload.known_answer(client, get_device(job.device), operation)


def _name(job: Job) -> str:
    return f"{job.prefix}-inputs"
