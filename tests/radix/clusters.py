"""Joins that stream through a cluster, and what they leave on it."""

import time
from contextlib import suppress
from pathlib import Path

import dask
import dask.dataframe as dd

from joinbench.devices import get_device
from joinbench.workloads.answer import SIDES, Answer, answer_of

CPU = get_device("cpu")


def lazy_tables(dataset, partitions):
    """Of a size that nothing can know before they are made."""
    return [
        dd.from_map(
            _partition,
            range(partitions),
            args=[dataset, side, partitions],
            meta=dataset.meta(side),
            enforce_metadata=False,
        )
        for side in SIDES
    ]


def _partition(index, dataset, side, partitions):
    return dataset.partition(side, index, partitions, CPU)


def answer_of_result(joined, dataset):
    """Lazy. No partition is held once it has been read."""
    columns = dataset.columns()
    parts = [dask.delayed(answer_of)(own, columns, CPU) for own in joined.to_delayed()]
    return dask.delayed(sum)(parts, Answer())


def left_behind(client):
    """Once all results are released: exchanges that any process remembers, and open spill files."""
    give_up = time.monotonic() + 20
    while True:
        found = [own for each in client.run(_on_worker).values() for own in each]
        found += client.run_on_scheduler(_on_scheduler)
        if not found or time.monotonic() > give_up:
            return found
        time.sleep(0.05)


def _on_worker(dask_worker):
    runs = dask_worker.plugins["shuffle"].shuffle_runs
    found = [*map(repr, runs._runs), *runs._active_runs, *map(str, dask_worker.data)]
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if str(target := link.readlink()).startswith(f"{dask_worker.local_directory}/"):
                found.append(str(target))
    return found + [
        str(own) for own in Path(dask_worker.local_directory).rglob("*") if own.is_file()
    ]


def _on_scheduler(dask_scheduler):
    plugin = dask_scheduler.plugins["shuffle"]
    held = plugin.active_shuffles, plugin._shuffles, plugin.heartbeats, dask_scheduler.tasks
    return [str(name) for own in held for name in own]
