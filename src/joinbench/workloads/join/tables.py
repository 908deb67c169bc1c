"""A dataset on a cluster: its partitions, and its known answer."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle
from math import ceil, inf

from distributed import Client, Future

from joinbench.devices import Device, Frame
from joinbench.workloads.answer import SIDES, Answer, How, Side
from joinbench.workloads.join.dataset import Dataset, Generated

WORKING_COPIES = 48
"""Joining two partitions takes about ten times the bytes of one. Dask can spill none of that, and
leaves a fifth of a worker's memory between spilling and pausing."""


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


def known_answer(
    client: Client, dataset: Generated, how: How, shares: int, device: Device
) -> Answer:
    work = partial(dataset.known_answer, how, count=shares, device=device)
    answers = client.map(work, range(shares), key="known-answer", pure=False)
    return sum(client.gather(answers), Answer())
