"""Whether a workload fits the workers' memory, needs their disks, or cannot run at all."""

from collections.abc import Sequence
from dataclasses import dataclass

from dask.utils import format_bytes

from joinbench.common.errors import BadInput
from joinbench.measure.records import Worker
from joinbench.workloads.base import Footprint

SPILL_SHARE = 0.6
"""Dask's `distributed.worker.memory.target`: above this share of its limit, a worker spills."""


@dataclass(frozen=True)
class Capacity:
    memory_bytes: int
    disk_bytes: int


def capacity_of(workers: Sequence[Worker], device: str) -> Capacity:
    """Workers on one node share its memory and its disk."""
    memory_bytes = disk_bytes = 0
    for node in {worker.node for worker in workers}:
        on_node = [worker for worker in workers if worker.node == node]
        limits = sum(worker.memory_limit_bytes or worker.node_memory_bytes for worker in on_node)
        memory_bytes += min(limits, max(worker.node_memory_bytes for worker in on_node))
        disk_bytes += max(worker.spill_free_bytes for worker in on_node)
    if device == "gpu":
        gpus = {worker.gpu_uuid: worker.gpu_memory_bytes or 0 for worker in workers}
        memory_bytes += sum(gpus.values())
    return Capacity(memory_bytes, disk_bytes)


def thread_bytes(workers: Sequence[Worker], device: str) -> int | None:
    """The least memory that any thread has, if that is known."""
    shares = [
        size_bytes // worker.threads
        for worker in workers
        if (size_bytes := worker.gpu_memory_bytes if device == "gpu" else worker.memory_limit_bytes)
    ]
    return min(shares, default=None)


def check_fit(footprint: Footprint | None, capacity: Capacity | None) -> list[str]:
    """Refuse work that cannot fit. Gives a warning for work that will spill."""
    if not footprint or not capacity:
        return []
    size_bytes, needs, remedy = footprint
    memory = f"the workers have {format_bytes(capacity.memory_bytes)} of memory"
    if size_bytes > capacity.memory_bytes + capacity.disk_bytes:
        raise BadInput(
            f"workload: {needs}, but {memory} and {format_bytes(capacity.disk_bytes)} of free "
            f"disk to spill to. {remedy}"
        )
    if size_bytes > SPILL_SHARE * capacity.memory_bytes:
        return [f"{needs} and {memory}, so they will spill, and the disk will be timed too."]
    return []
