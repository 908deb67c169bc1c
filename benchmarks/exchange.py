"""The radix join on tables that do not fit in memory, and on many workers.

    python -m benchmarks.exchange STUDY

Dask's memory limits and its nanny are as they ship. Run nothing else meanwhile: `memory` writes
12 GB to the temporary folder, and `partitions` takes 5 GB of memory.
"""

import argparse
import logging
import os
import random
import re
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import dask.dataframe as dd
from distributed import Client, KilledWorker, LocalCluster, SchedulerPlugin

from benchmarks.datasets import Wide
from joinbench import join
from joinbench.workloads.answer import SIDES, answer_in_shares
from joinbench.workloads.join import generated
from tests.radix.clusters import CPU, answer_of_result, lazy_tables, left_behind

LIMIT_BYTES = 600 * 10**6
PARTITION_BYTES = 15 * 10**6
ENGINES = {
    "radix": lambda left, right: join(left, right, "key"),
    "p2p": lambda left, right: left.merge(right, on="key", shuffle_method="p2p", broadcast=False),
}


@contextmanager
def workers(count, **settings):
    loopback = "127.0.0.1:0"
    with (
        TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=loopback,
            worker_dashboard_address=loopback,
            local_directory=folder,
            silence_logs=logging.ERROR,
            **settings,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def race(dataset, partitions, count, options, **settings):
    """From tables that are yet to be made, to the result's checksum. Each run has new workers."""
    with workers(2) as client:
        expected = answer_in_shares(client, dataset.known_answer, "inner", CPU)
    small = generated("merge", rows=10**4)
    times = {name: [] for name in options.engines}
    for _ in range(options.rounds):
        for name, own in times.items():
            with workers(count, **settings) as client:
                answer_of_result(ENGINES[name](*lazy_tables(small, 4 * count)), small).compute()
                before, start = set(client.nthreads()), time.perf_counter()
                answer = answer_of_result(ENGINES[name](*lazy_tables(dataset, partitions)), dataset)
                future = client.compute(answer)
                try:
                    given = future.result(timeout=options.give_up)
                except (KilledWorker, TimeoutError) as error:
                    given = type(error).__name__
                own.append(time.perf_counter() - start)
                tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
                lost = len(before - set(client.nthreads()))
                peak = max(client.run(peak_bytes, on_error="ignore").values(), default=0)
            verdict = "right" if given == expected else f"NOT RIGHT: {given}"
            print(
                f"  {name:<6}{own[-1]:7.1f} s, {verdict}, {tasks:,} tasks, {lost} workers lost, "
                f"peak {peak / 1e6:.0f} MB",
                flush=True,
            )
    if times.keys() == ENGINES.keys():
        print(f"  radix is {median(times['p2p']) / median(times['radix']):.1f}x as fast as P2P")


def memory(options):
    for factor in options.factors:
        size_bytes = factor * 2 * LIMIT_BYTES
        rows = int(size_bytes / 2 / 64)
        print(f"{factor:g} times the memory of two workers of 600 MB: {rows:,} rows a side")
        dataset = Wide(rows=rows, key_type="sparse")
        race(dataset, round(size_bytes / 2 / PARTITION_BYTES), 2, options, memory_limit=LIMIT_BYTES)


def partitions(options):
    print(f"{options.partitions:,} partitions a side of 10,000 rows, on 16 worker processes")
    dataset = generated("merge", rows=10**4 * options.partitions, key_type="sparse")
    race(dataset, options.partitions, 16, options)


def main():
    studies = {"memory": memory, "partitions": partitions}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    parser.add_argument("--factors", type=float, nargs="+", default=[4, 10], help="for memory")
    parser.add_argument("--partitions", type=int, default=2000)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--give-up", type=float, default=1800, help="seconds for one join")
    options = parser.parse_args()
    studies[options.study](options)


if __name__ == "__main__":
    main()
