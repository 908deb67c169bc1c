"""Make a job's data, and keep it on the workers between stages."""

from distributed import Client, futures_of, wait

from joinbench.measure import watch
from joinbench.measure.job import Inputs, Job, Partitions
from joinbench.workloads.answer import Answer


def generate(client: Client, job: Job) -> Inputs:
    if (name := _name(job)) in client.list_datasets():
        client.unpublish_dataset(name)
    partitions, made = job.on(client).generate()
    homes = {key: holders[0] for key, holders in client.who_has(futures_of(partitions)).items()}
    client.publish_dataset([partitions, list(homes.items())], name=name)
    return made


def in_place(client: Client, job: Job) -> Partitions:
    """The inputs, each on the worker that made it and on no other, as before the first repeat."""
    partitions: Partitions
    partitions, homes = client.get_dataset(_name(job))
    wait(futures_of(partitions))
    client.run_on_scheduler(watch.restore_placement, dict(homes))
    return partitions


def derive_answer(client: Client, job: Job, name: str) -> Answer:
    return job.on(client).known_answer(name)


def _name(job: Job) -> str:
    return f"{job.prefix}-inputs"
