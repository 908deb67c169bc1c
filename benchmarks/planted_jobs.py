"""Short jobs, each with one cause of slowness on the line marked `cause`, and some with none.

    python benchmarks/planted_jobs.py NAME [TIMES]

TIMES scales some of them. Each job imports what it needs, since every worker imports this file.
"""

import hashlib
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

import dask
from distributed import Client, wait

JOBS = {}
"""By name: the kind of finding that should come first, or None, and the function."""


def planted(kind):
    def add(job):
        JOBS[job.__name__] = kind, job
        return job

    return add


def cluster(**options):
    usual = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    return Client(**usual | options, silence_logs=40)


def table(rows, keys=1000, partitions=8):
    import dask.dataframe as dd

    each = rows // partitions
    return dd.from_map(
        part_of_table, range(partitions), rows=each, keys=keys, meta=part_of_table(0)
    )


def part_of_table(seed, rows=1, keys=1):
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(seed)
    return pd.DataFrame({"key": random.integers(0, keys, rows), "amount": random.random(rows)})


def digest(size):
    """Compiled code: about a second for each 1000."""
    return hashlib.pbkdf2_hmac("sha512", b"a", b"b", int(size * 2000))


@planted("slow-function")
def rows_in_python():
    def fee(row):
        return row["amount"] * 0.1 if row["key"] % 2 else row["amount"]  # cause

    with cluster():
        frame = table(1_400_000)
        frame["fee"] = frame.apply(fee, axis=1, meta=("fee", float))  # cause
        frame.groupby("key").fee.sum().compute()


@planted("slow-function")
def lookups_in_a_bag():
    import dask.bag as db

    def enrich(number):
        time.sleep(0.01)  # cause
        return number % 7

    with cluster():
        numbers = db.range(1000, npartitions=10).filter(lambda number: number % 2)
        numbers = numbers.map(enrich)
        numbers.map(abs).frequencies().compute()


@planted("recomputed")
def three_reports():
    def ranked(part):
        return part.assign(rank=part.amount.rank())

    with cluster():
        frame = table(8_000_000)
        frame = frame.map_partitions(ranked)  # cause
        frame["rank"].mean().compute()
        frame.amount.max().compute()
        frame.groupby("key")["rank"].min().compute()


@planted("recomputed")
def field_in_a_loop():
    import dask.array as da
    import numpy as np

    with cluster():
        field = da.random.default_rng(0).random((4000, 4000), chunks=1000)
        field = field.map_blocks(np.fft.fft2, dtype=complex)  # cause
        for power in range(1, 11):
            (field.real[::10] * power).max().compute()


@planted("skew")
def one_large_file():
    sizes = [100] * 5 + [4000] + [100] * 4
    with cluster():
        parts = [dask.delayed(digest)(size) for size in sizes]  # cause
        dask.compute(*parts)


@planted("skew")
def one_hot_key():
    with cluster():
        frame = table(400_000, keys=100)
        frame["key"] = frame.key.where(frame.amount < 0.1, 0)
        groups = frame.groupby("key").amount
        signed = groups.apply(lambda rows: len(digest(len(rows) / 90)), meta=("a", int))  # cause
        signed.compute()


@planted("small-tasks")
def tiny_chunks():
    import dask.array as da

    with cluster():
        field = da.ones((300, 300), chunks=10)  # cause
        field = field * 2 + 1
        field.mean().compute()


@planted("small-tasks")
def a_future_for_each_item(times=1):
    with cluster() as client:
        futures = client.map(abs, range(times * 2000))  # cause
        client.gather(futures)


@planted("spill")
def persisted_array():
    import dask.array as da

    with cluster(memory_limit="400MB"):
        field = da.random.default_rng(0).random((140, 1_000_000), chunks=(1, -1))  # cause
        wait(field := field.persist())
        for _ in range(2):
            field.max().compute()


@planted("spill")
def kept_futures():
    import numpy as np

    def load(seed):
        return np.random.default_rng(seed).random(2_000_000)

    with cluster(memory_limit="400MB") as client:
        wait(blocks := client.map(load, range(80)))  # cause
        client.gather(client.map(np.sum, blocks))
        client.gather(client.map(np.max, blocks))


@planted("transfer")
def across_workers():
    with cluster() as client:
        first, second = client.nthreads()
        for _ in range(12):
            block = client.submit(bytearray, 200_000_000, workers=[first], pure=False)
            client.submit(len, block, workers=[second]).result()  # cause


@planted("transfer")
def results_to_the_script():
    import dask.array as da

    with cluster() as client:
        field = da.random.default_rng(0).random((16, 3_000_000), chunks=(1, -1)).persist()
        for _ in range(8):
            client.gather(client.futures_of(field))  # cause


@planted("client")
def loop_in_the_script():
    with cluster():
        frame = table(200_000).compute()
        total = 0
        for _, row in frame.iterrows():  # cause
            total += row.amount  # cause


@planted("client")
def waits_between_batches():
    with cluster() as client:
        for batch in range(6):
            time.sleep(0.5)  # cause
            client.gather(client.map(digest, [50 + batch, 60 + batch]))


@planted("few-partitions")
def one_partition():
    with cluster():
        frame = table(4_000_000, partitions=1)
        frame = frame.map_partitions(lambda part: part.rank().rank())  # cause
        frame.sum().compute()


@planted("few-partitions")
def one_future_at_a_time():
    with cluster() as client:
        for size in range(400, 410):
            client.submit(digest, size).result()  # cause


@contextmanager
def neighbours(count=4):
    with ExitStack() as stack:
        for _ in range(count):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(busy.kill)
        yield


@planted("starved")
def beside_other_programs():
    with cluster() as client, neighbours():
        client.gather(client.map(digest, range(200, 212)))  # cause


@planted("starved")
def on_one_core():
    import os

    import dask.bag as db
    import psutil

    def pin():
        for thread in psutil.Process().threads():
            os.sched_setaffinity(thread.id, {0})

    with cluster(n_workers=1, threads_per_worker=4) as client:
        client.run(pin)
        db.from_sequence(range(200, 216), npartitions=16).map(digest).count().compute()  # cause


@planted("accelerate")
def two_large_tables():
    with cluster():
        left, right = table(8_000_000, keys=10**7), table(6_000_000, keys=10**7)
        joined = left.merge(right, on="key")  # cause
        joined.amount_x.sum().compute()


@planted("accelerate")
def distinct_counts():
    import dask.dataframe as dd

    with cluster(), TemporaryDirectory() as folder:
        sales = table(12_000_000, keys=10**7, partitions=6)
        sales.assign(shop=sales.key % 100).to_parquet(folder, compression=None)
        customers = dd.read_parquet(folder).groupby("shop").key.nunique()  # cause
        customers.compute()


@planted(None)
def healthy_group_by(times=1):
    with cluster():
        frame = table(times * 80_000_000, partitions=times * 40)
        frame[frame.amount > 0.1].groupby("key").amount.agg(["mean", "max"]).compute()


@planted(None)
def healthy_array(times=1):
    import dask.array as da

    with cluster():
        field = da.random.default_rng(0).normal(size=(times * 20_000, 10_000), chunks=2000)
        (da.sin(field) ** 2).mean(axis=0).compute()


@planted(None)
def healthy_futures(times=1):
    with cluster() as client:
        client.gather(client.map(digest, [200 + at / 100 for at in range(times * 24)]))


@planted(None)
def healthy_parquet(times=1):
    import dask.dataframe as dd

    with cluster(), TemporaryDirectory() as folder:
        table(times * 24_000_000, partitions=times * 12).to_parquet(folder)
        frame = dd.read_parquet(folder).map_partitions(
            lambda part: part.assign(twice=2 * part.amount)
        )
        dask.compute(frame.twice.sum(), frame.groupby("key").amount.mean())


@planted(None)
def healthy_persisted(times=1):
    import dask.array as da
    import numpy as np

    with cluster():
        field = da.random.default_rng(0).random((6000, 6000), chunks=1500).persist()
        for shift in range(times * 6):
            field.map_blocks(lambda block, by: np.sort(np.exp(block + by)), shift).sum().compute()


if __name__ == "__main__":
    JOBS[sys.argv[1]][1](*map(int, sys.argv[2:]))
