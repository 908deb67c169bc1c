"""How near a recording's what-if comes: from one worker to two, and from two to one.

    python -m benchmarks.what_if [--rounds 3] [JOB ...]

Each job is recorded on both clusters in turn. The clusters are up and warm, so that no time to
start them, which is the same on both, flatters the errors.
"""

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from statistics import median

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, as_completed, get_client

import joinbench
from benchmarks import clusters


def spin(millions, *_):
    return sum(number % 7 for number in range(int(millions * 1e6)))


def sales(part, rows):
    random = np.random.default_rng(part)
    return pd.DataFrame({"item": random.integers(0, 10**6, rows), "price": random.random(rows)})


def etl(folder):
    def label(rows):
        return rows.assign(shop=[int(str(item)[::-1]) % 50 for item in rows["item"]])

    dd.from_map(sales, range(12), rows=500_000).to_parquet(folder, overwrite=True)
    labelled = dd.read_parquet(folder).map_partitions(label)
    labelled.groupby("shop").price.mean().compute()


def merge(_):
    left = dd.from_map(sales, range(12), rows=1_000_000)
    right = dd.from_map(sales, range(20, 28), rows=120_000)
    len(left.merge(right, on="item", broadcast=False).query("price_x > price_y"))


def array(_):
    field = da.random.default_rng(1).random((9000, 9000), chunks=1500)
    (da.sin(field) + field.T).std(axis=0).compute()


def bag(_):
    def lines(part):
        return [json.dumps({"user": number % 999, "part": part}) for number in range(60_000)]

    events = db.from_sequence(range(14), npartitions=14).map(lines).flatten().map(json.loads)
    events.pluck("user").frequencies().topk(5, key=1).compute()


def uneven(_):
    """A stage with one long task, work in the script, and a chain."""
    dask.compute(*(dask.delayed(spin)(size, at) for at, size in enumerate([3] * 6 + [30])))
    spin(10)
    result = 0
    for _ in range(3):
        result = dask.delayed(spin)(5, result)
    result.compute()


def small_tasks(_):
    da.ones(600, chunks=2).map_blocks(np.sqrt).cumsum(axis=0).sum().compute()


def futures(_):
    """Three at a time, each started when another ends."""
    client = get_client()
    running = as_completed([client.submit(spin, 3, pure=False) for _ in range(3)])
    for number, _ in enumerate(running):
        if number < 17:
            running.add(client.submit(spin, 3, pure=False))


def sort(_):
    dd.from_map(sales, range(8), rows=500_000).set_index("item").price.rolling(
        9
    ).mean().sum().compute()


def algebra(_):
    tall = da.random.default_rng(1).random((400_000, 100), chunks=(25_000, 100))
    da.linalg.qr(tall - tall.mean(axis=0))[1].compute()


def waiting(_):
    """Rounds of five requests to a slow service."""
    for _ in range(3):
        dask.compute(*(dask.delayed(time.sleep, pure=False)(0.2) for _ in range(5)))


JOBS = {
    job.__name__: job
    for job in (etl, merge, array, bag, uneven, small_tasks, futures, sort, algebra, waiting)
}


def warm_up():
    """The scheduler and the workers import what the jobs need."""
    table = dd.from_map(sales, range(4), rows=9)
    len(table.merge(table, on="item", broadcast=False))
    dask.compute(da.ones(4, chunks=1).sum(), db.range(4, 4).sum())


def recorded(job, cluster, folder):
    with Client(cluster), joinbench.record() as recording:
        job(folder)
    return recording.run


def report(name, runs):
    """`runs` has those of each number of workers. Gives which ways were within 25%."""
    for workers, other in ((1, 2), (2, 1)):
        spans = [w.seconds for run in runs[workers] for w in run.what_if if w.workers == other]
        value, low, high = (
            median(getattr(span, end) or np.inf for span in spans)
            for end in ("value", "low", "high")
        )
        from_s, real_s = (median(r.results[0].median_s for r in runs[n]) for n in (workers, other))
        print(
            f"{name:<12}{workers} to {other}: from {from_s:.2f} s, said {value:.2f} s "
            f"({low:.2f} to {high:.2f}), took {real_s:.2f} s: {value / real_s - 1:+.0%}; "
            f"in proportion, {from_s * workers / other / real_s - 1:+.0%}",
            flush=True,
        )
        if abs(value / real_s - 1) <= 0.25:
            yield f"{workers} to {other}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=list(JOBS), metavar="JOB")
    parser.add_argument("--rounds", type=int, default=3)
    options, within = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        os.environ["JOINBENCH_HOME"] = home
        os.environ.pop("JOINBENCH_DB", None)
        started = {}
        for workers in (1, 2):
            client = stack.enter_context(clusters.workers(workers))
            started[workers] = client.cluster
            warm_up()
            client.close()
        for name in options.jobs:
            runs = {1: [], 2: []}
            for turn in range(options.rounds):
                for workers in (1, 2)[:: -1 if turn % 2 else 1]:
                    runs[workers].append(recorded(JOBS[name], started[workers], f"{home}/sales"))
            within.update(report(name, runs))
    print(f"Within 25%, of {len(options.jobs)} jobs: {dict(within)}")


if __name__ == "__main__":
    main()
