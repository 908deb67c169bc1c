"""A dataset on a cluster: its partitions, and where they go."""

from collections.abc import Sequence
from itertools import cycle
from math import ceil, inf

from distributed import Client, Future

from joinbench.devices import Device, Frame
from joinbench.workloads.answer import SIDES, Side
from joinbench.workloads.base import Inputs, Partitions
from joinbench.workloads.join.dataset import Dataset

WORKING_COPIES = 48
"""Joining two partitions takes about ten times the bytes of one. Dask can spill none of that, and
leaves a fifth of a worker's memory between spilling and pausing."""


def generate(
    client: Client, dataset: Dataset, count: int | None, device: Device, thread_bytes: int | None
) -> tuple[Partitions, Inputs]:
    threads = sum(client.nthreads().values())
    counts = [
        count or choose_partitions(dataset, side, threads, device, thread_bytes) for side in SIDES
    ]
    made = place_partitions(client, dataset, counts, device)
    left, right = (client.gather(client.map(_size, futures, device=device)) for futures in made)
    return made, Inputs(
        left_rows=sum(rows for rows, _ in left),
        right_rows=sum(rows for rows, _ in right),
        left_partitions=len(left),
        right_partitions=len(right),
        input_bytes=sum(size_bytes for _, size_bytes in left + right),
    )


def choose_partitions(
    dataset: Dataset, side: Side, threads: int, device: Device, thread_bytes: int | None = None
) -> int:
    """The fewest partitions that give every thread the same number, none of them too large.

    `thread_bytes` is the memory that a thread has, if that is limited.
    """
    most_bytes = min(device.partition_bytes, (thread_bytes or inf) / WORKING_COPIES)
    each = ceil(dataset.table_bytes(side) / most_bytes / threads)
    # With a single partition Dask would not shuffle at all.
    return max(max(each, 1) * threads, 2)


def place_partitions(
    client: Client, dataset: Dataset, counts: Sequence[int], device: Device
) -> list[list[Future[Frame]]]:
    """Start to make each table in so many partitions, which go to the workers in turn."""
    # Left to itself, the scheduler spreads them unevenly, and differently in each run.
    places, make = cycle(sorted(client.nthreads())), dataset.partition
    return [
        [
            client.submit(make, side, index, count, device, workers=[next(places)], pure=False)
            for index in range(count)
        ]
        for side, count in zip(SIDES, counts, strict=True)
    ]


def _size(partition: Frame, device: Device) -> tuple[int, int]:
    return len(partition), device.size_bytes(partition)
