"""Does measuring disturb the join, and does its time grow with the rows as it should?

    python -m benchmarks.overhead

The whole pipeline, with a private Prefect server and its tasks on the workers, takes turns with a
bare script on one cluster and the same data. Then it runs at ten times the rows, in turn with the
default size.
"""

import argparse
import logging
import os
import tempfile
import time
from statistics import geometric_mean, median, stdev

os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "ERROR"

import dask.dataframe as dd
from distributed import Client, LocalCluster, wait

import joinbench
from joinbench.devices import get_device
from joinbench.workloads.join import generated

ROWS = 2_000_000


def pipeline_s(client, rows, repeats):
    run = joinbench.run(
        {
            "runner": "cluster",
            "cluster": {"address": client.scheduler.address},
            "workload": {"rows": rows, "engines": ["dask-tasks"]},
            "repeats": repeats,
        }
    )
    assert run.status == "completed", run.error
    return run.results[0].samples_s


def bare_s(client, rows, repeats):
    """What someone would write without joinbench. The first join is not counted, as in ours."""
    dataset, cpu, workers = (
        generated("merge", rows=rows),
        get_device("cpu"),
        sorted(client.nthreads()),
    )

    def table(side):
        parts = [
            client.submit(dataset.partition, side, index, len(workers), cpu, workers=[worker])
            for index, worker in enumerate(workers)
        ]
        return client.persist(dd.from_delayed(parts, meta=dataset.meta(side), verify_meta=False))

    left, right = table("left"), table("right")
    wait([left, right])
    times_s = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        joined = client.persist(
            left.merge(right, on="key", shuffle_method="tasks", broadcast=False)
        )
        wait(joined)
        times_s.append(time.perf_counter() - start)
        client.cancel(joined)
        time.sleep(0.3)
    return times_s[1:]


def compare(first, second, rounds):
    """Each goes first in turn. Gives both medians, and the ratio of each round's medians."""
    times_s = {first: [], second: []}
    for turn in range(rounds):
        for contender in (first, second)[:: -1 if turn % 2 else 1]:
            times_s[contender].append(contender())
    ratios = [median(a) / median(b) for a, b in zip(*times_s.values(), strict=True)]
    return *(median(sum(each, [])) for each in times_s.values()), ratios  # noqa: RUF017


def spread(ratios):
    error = 2 * stdev(ratios) / len(ratios) ** 0.5
    return f"by round {geometric_mean(ratios):.3f} ± {error:.3f} (two standard errors)"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--scaling-rounds", type=int, default=2)
    options = parser.parse_args()
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as home,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            silence_logs=logging.ERROR,
            **loopback,
        ) as cluster,
        Client(cluster) as client,
    ):
        os.environ["JOINBENCH_HOME"] = home
        if options.rounds:
            ours_s, theirs_s, ratios = compare(
                lambda: pipeline_s(client, ROWS, options.repeats),
                lambda: bare_s(client, ROWS, options.repeats),
                options.rounds,
            )
            print(f"joinbench {ours_s:.3f} s, bare script {theirs_s:.3f} s")
            print(f"ratio {ours_s / theirs_s:.3f}; {spread(ratios)}")
        if options.scaling_rounds:
            large_s, small_s, _ = compare(
                lambda: pipeline_s(client, 10 * ROWS, 3),
                lambda: pipeline_s(client, ROWS, 5),
                options.scaling_rounds,
            )
            print(f"{10 * ROWS:,} rows {large_s:.3f} s, {ROWS:,} rows {small_s:.3f} s")
            print(f"time per row grows {large_s / small_s / 10:.2f}x")


if __name__ == "__main__":
    main()
