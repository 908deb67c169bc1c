"""What a run used, from the start of provisioning to the end of teardown, less time in a queue."""

from dataclasses import dataclass

from joinbench.measure.records import RunRecord


@dataclass(frozen=True)
class Cost:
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
    worker_hours, gpu_hours = workers * hours, record.gpus_used * hours
    price = record.spec["cluster"].get("price", {})
    rates = (price.get("worker_hour"), price.get("gpu_hour"))
    if rates == (None, None):
        return Cost(worker_hours, gpu_hours, None, None)
    money = ((rates[0] or 0) * workers + (rates[1] or 0) * record.gpus_used) * hours
    return Cost(worker_hours, gpu_hours, money, price["currency"])
