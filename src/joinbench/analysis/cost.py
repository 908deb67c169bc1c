"""What a run used, from the start of provisioning to the end of teardown, less time in a queue."""

from dataclasses import dataclass

from joinbench.measure.records import RunRecord


@dataclass(frozen=True)
class Cost:
    """From the start of provisioning to the end of teardown, less any time in a queue."""

    worker_hours: float
    gpu_hours: float
    money: float | None
    """None unless the spec gives a price."""
    currency: str | None


def cost_of(record: RunRecord) -> Cost | None:
    """None if the workers were never seen, or the run was killed and so its end is not known."""
    stages = {stage.name: stage for stage in record.stages}
    workers = len(record.first_workers)
    if not workers or not {"provision", "teardown"} <= stages.keys():
        return None
    first, last = stages["provision"], stages["teardown"]
    held_s = (last.started_at - first.started_at).total_seconds() + last.seconds
    hours = (held_s - (record.queue_s or 0)) / 3600
    rate = hourly_rate(record)
    money = None if rate is None else rate * hours
    return Cost(workers * hours, record.gpus_used * hours, money, currency_of(record))


def hourly_rate(record: RunRecord) -> float | None:
    """Of the whole cluster. None unless the spec gives a price."""
    price = record.spec["cluster"].get("price", {})
    of_worker, of_gpu = price.get("worker_hour"), price.get("gpu_hour")
    if (of_worker, of_gpu) == (None, None) or not record.first_workers:
        return None
    return float((of_worker or 0) * len(record.first_workers) + (of_gpu or 0) * record.gpus_used)


def currency_of(record: RunRecord) -> str | None:
    return None if hourly_rate(record) is None else record.spec["cluster"]["price"]["currency"]
