"""Whether a join fits the workers' memory, needs their disks, or cannot run at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dask.utils import format_bytes

from joinbench.common.errors import BadInput
from joinbench.measure.records import Worker

if TYPE_CHECKING:
    from joinbench.workloads.answer import How
    from joinbench.workloads.array.field import Field
    from joinbench.workloads.join.dataset import Dataset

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
        own = [worker for worker in workers if worker.node == node]
        limits = sum(worker.memory_limit_bytes or worker.node_memory_bytes for worker in own)
        memory_bytes += min(limits, max(worker.node_memory_bytes for worker in own))
        disk_bytes += max(worker.spill_free_bytes for worker in own)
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


def check_fit(dataset: "Dataset", how: "How", capacity: Capacity) -> list[str]:
    """Refuse a join that cannot fit. Gives a warning for one that will spill."""
    tables = [(dataset.table_bytes(side), dataset.table_rows(side)) for side in ("left", "right")]
    input_bytes = sum(size for size, _ in tables)
    rows_out = dataset.result_rows(how)
    # The key is counted twice, which leaves a little room.
    result_bytes = int(rows_out * sum(size / rows for size, rows in tables if rows))
    needs = (
        f"The data takes about {format_bytes(input_bytes + result_bytes)} (inputs "
        f"{format_bytes(input_bytes)}, and {format_bytes(result_bytes)} for a result of "
        f"{rows_out:,} rows)"
    )
    repeated = dataset.heaviest_keys if result_bytes > 2 * input_bytes else ()
    blame = f"The most repeated keys are {'; '.join(repeated)}. " if repeated else ""
    remedy = f"{blame}Use fewer rows or more workers."
    return _check_room(input_bytes + result_bytes, needs, remedy, capacity)


def check_array_fit(field: "Field", operations: Sequence[str], capacity: Capacity) -> list[str]:
    has_copy = any(field.result_shape(operation) == field.shape for operation in operations)
    size_bytes = field.size_bytes * (2 if has_copy else 1)
    needs = f"The array and a result take about {format_bytes(size_bytes)}"
    return _check_room(size_bytes, needs, "Use fewer or smaller chunks.", capacity)


def _check_room(size_bytes: int, needs: str, remedy: str, capacity: Capacity) -> list[str]:
    memory = f"the workers have {format_bytes(capacity.memory_bytes)} of memory"
    if size_bytes > capacity.memory_bytes + capacity.disk_bytes:
        raise BadInput(
            f"workload: {needs}, but {memory} and {format_bytes(capacity.disk_bytes)} of free "
            f"disk to spill to. {remedy}"
        )
    if size_bytes > SPILL_SHARE * capacity.memory_bytes:
        return [f"{needs} and {memory}, so they will spill, and the disk will be timed too."]
    return []
