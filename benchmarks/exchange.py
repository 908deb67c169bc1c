"""The radix join on tables that do not fit in memory, and on many workers.

    python -m benchmarks.exchange STUDY

Dask's memory limits and its nanny are as they ship. Run nothing else meanwhile: `memory` writes
12 GB to the temporary folder, and `partitions` takes 5 GB of memory.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from distributed import KilledWorker, SchedulerPlugin, wait

from benchmarks.clusters import crowd, workers
from benchmarks.datasets import Wide, WideSelective
from joinbench import join
from joinbench.workloads.answer import answer_in_shares, answer_of
from joinbench.workloads.join import generated
from tests.accelerator.clusters import (
    CPU,
    answer_of_result,
    as_answer,
    joins_with_a_kill,
    lazy_tables,
    peak_bytes,
)
from tests.support import browser

LIMIT_BYTES = 600 * 10**6
PARTITION_BYTES = 15 * 10**6
SHAPES = {"even": Wide, "skew": partial(Wide, skew=0.5), "selective": WideSelective}
ENGINES = {
    "radix": lambda left, right: join(left, right, "key"),
    "p2p": lambda left, right: left.merge(right, on="key", shuffle_method="p2p", broadcast=False),
}


class TaskCount(SchedulerPlugin):
    def __init__(self):
        self.keys = set()

    def transition(self, key, *_, **__):
        self.keys.add(key)


def tasks_seen(dask_scheduler):
    return len(dask_scheduler.plugins["count"].keys)


def sums_of(joined):
    """Lazy. Integers wrap round, so their sums are exact in any order."""
    return joined.assign(rows=1).sum()


def timed(client, result, options):
    """Its value or what went wrong, and a line that says what the cluster went through."""
    before, start = set(client.nthreads()), time.perf_counter()
    client.register_plugin(TaskCount(), name="count")
    try:
        value = client.compute(result())
        wait(value, options.give_up)
        value = client.gather(value)
    except (KilledWorker, TimeoutError) as error:
        value = error
    seconds = time.perf_counter() - start
    tasks = client.run_on_scheduler(tasks_seen)
    lost = len(before - set(client.nthreads()))
    peak = max(client.run(peak_bytes, on_error="ignore").values(), default=0)
    line = f"{seconds:6.1f} s, {tasks:,} tasks, {lost} workers lost, peak {peak / 1e6:.0f} MB"
    return value, seconds, line


def race(dataset, partitions, count, options, **settings):
    """From tables that are yet to be made, to the sums of the result's columns.

    Each run has new workers. Those sums come from a first run of radix, whose rows are all checked.
    """
    with workers(count, **settings) as client:

        def checked():
            joined = ENGINES["radix"](*lazy_tables(dataset, partitions))
            return [answer_of_result(joined, dataset), sums_of(joined)]

        (answer, sums), _, line = timed(client, checked, options)
        if as_answer(answer) != answer_in_shares(client, dataset.known_answer, "inner", CPU):
            raise SystemExit("radix gave a wrong answer.")
        print(f"  radix, with every row checked: {line}", flush=True)
    times = {name: [] for name in options.engines}
    for name in options.engines * options.rounds:
        with workers(count, **settings) as client:
            ENGINES[name](*lazy_tables(replace(dataset, rows=10**4), 8 * count)).sum().compute()
            result = lambda: sums_of(ENGINES[name](*lazy_tables(dataset, partitions)))  # noqa: B023, E731
            given, seconds, line = timed(client, result, options)
        times[name].append(seconds)
        print(f"  {name:<6}{line}, {'right' if sums.equals(given) else repr(given)}", flush=True)
    if times.keys() == ENGINES.keys():
        print(f"  radix is {median(times['p2p']) / median(times['radix']):.1f}x as fast as P2P")


def memory(options):
    for factor in options.factors:
        size_bytes = factor * 2 * LIMIT_BYTES
        rows = int(size_bytes / 2 / 64)
        print(f"{factor:g} times the memory of two workers of 600 MB: {rows:,} rows a side")
        dataset = SHAPES[options.shape](rows=rows, key_type="sparse")
        race(dataset, round(size_bytes / 2 / PARTITION_BYTES), 2, options, memory_limit=LIMIT_BYTES)


def partitions(options):
    print(f"{options.partitions:,} partitions a side of 10,000 rows, on 16 worker processes")
    dataset = generated("merge", rows=10**4 * options.partitions, key_type="sparse")
    race(dataset, options.partitions, 16, options)


def thousand(options):
    """The scheduler has a process to itself. Rows are few, or sockets would run out."""
    dataset = generated("merge", rows=5 * options.partitions, key_type="sparse")
    count = options.workers or 1000
    with crowd(count) as (client, scheduler):
        idle_cpu = scheduler.cpu_percent(10) / 100
        before_s, before_bytes = sum(scheduler.cpu_times()[:2]), scheduler.memory_info().rss
        joined = ENGINES["radix"](*lazy_tables(dataset, options.partitions))
        client.register_plugin(TaskCount(), name="count")
        start = time.perf_counter()
        wait(joined := joined.persist())
        seconds, cpu_s = time.perf_counter() - start, sum(scheduler.cpu_times()[:2]) - before_s
        grown_bytes = client.run_on_scheduler(peak_bytes) - before_bytes
        tasks = client.run_on_scheduler(tasks_seen)
        is_right = answer_of(joined.compute(), dataset.columns(), CPU) == dataset.known_answer(
            "inner", 0, 1, CPU
        )
    print(
        f"{count:,} workers, {options.partitions:,} partitions a side: {tasks:,} tasks, "
        f"{seconds:.0f} s, {'right' if is_right else 'WRONG'}. The scheduler took {cpu_s:.1f} s of "
        f"CPU, of which {idle_cpu * seconds:.1f} s are its idle rate, and grew by "
        f"{grown_bytes / 1e6:.0f} MB from {before_bytes / 1e6:.0f} MB."
    )


def pipeline(options):
    on_a_crowd(options, "run", "--repeats", "1", "--engine", "radix")


def accept(options):
    on_a_crowd(options, "accept")


def on_a_crowd(options, *arguments):
    """A whole command, attached to a crowd, and then its report in Chromium."""
    with TemporaryDirectory() as home:

        def command(*arguments):
            start = time.perf_counter()
            environment = os.environ | {"JOINBENCH_HOME": home}
            code = subprocess.call([sys.executable, "-m", "joinbench", *arguments], env=environment)
            seconds = time.perf_counter() - start
            print(f"joinbench {arguments[0]} took {seconds:.1f} s and exited {code}", flush=True)
            # An acceptance that names a suspect has still ended, and has a page.
            if code and (arguments[0], code) != ("accept", 3):
                raise SystemExit(code)

        with crowd(options.workers or 256) as (client, _):
            command(*arguments, "--address", client.scheduler.address)
        command("report", "--output", page := f"{home}/report.html")
        with browser.chromium() as chromium:
            start = time.perf_counter()
            with browser.visit(chromium, f"file://{page}") as tab:
                tab.page.wait_for_selector("body[data-ready]")
                seconds, errors = time.perf_counter() - start, tab.errors
        size_mb = Path(page).stat().st_size / 1e6
        print(f"The report, of {size_mb:.1f} MB, was drawn in {seconds:.1f} s. Errors: {errors}")


def kills(options):
    with workers(3, memory_limit=LIMIT_BYTES) as client:
        for seed, outcome in enumerate(joins_with_a_kill(client, range(options.kills), 2 * 10**6)):
            print(f"  {seed}: {outcome}", flush=True)


def main():
    studies = {
        study.__name__: study for study in (memory, partitions, thousand, pipeline, accept, kills)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    parser.add_argument("--factors", type=float, nargs="+", default=[4, 10], help="for memory")
    parser.add_argument("--shape", choices=SHAPES, default="even", help="for memory")
    parser.add_argument("--partitions", type=int, default=2000)
    parser.add_argument("--workers", type=int, help="for thousand, pipeline and accept")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--give-up", type=float, default=1800, help="seconds for one join")
    options = parser.parse_args()
    studies[options.study](options)


if __name__ == "__main__":
    main()
