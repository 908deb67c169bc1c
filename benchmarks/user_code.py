"""Unchanged Dask code, timed with and without `accelerate`, from its first line to its answer."""

import gc
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pandas as pd

from joinbench import accelerate, join

_LEAST_S = 1.0
"""Short work gets more rounds, until each contender has had this long."""


def tables(rows):
    """In the proportions of TPC-H's line items, orders and customers."""
    random, orders, customers = np.random.default_rng(0), rows // 4, rows // 40
    return {
        "items": pd.DataFrame(
            {
                "item_order": random.integers(0, orders, rows) * 4,
                "price": random.integers(1, 1000, rows),
                "shipped": random.integers(0, 100, rows),
            }
        ),
        "orders": pd.DataFrame(
            {
                "order": random.permutation(orders) * 4,
                "buyer": random.integers(0, customers, orders),
                "placed": random.integers(0, 100, orders),
            }
        ),
        "customers": pd.DataFrame(
            {
                "customer": np.arange(customers),
                "segment": random.choice(["building", "cars", "home", "tools"], customers),
            }
        ),
    }


def one_merge(items, orders, customers, merge):
    joined = merge(items, orders, left_on="item_order", right_on="order")
    return (joined["price"] * joined["placed"]).sum()


def chain(items, orders, customers, merge):
    buyers = customers[customers["segment"] != "cars"]
    orders = merge(orders[orders["placed"] < 50], buyers, left_on="buyer", right_on="customer")
    items = merge(items[items["shipped"] > 50], orders, left_on="item_order", right_on="order")
    return items.groupby(["segment", "placed"])["price"].sum()


def _in_memory(frames, counts, folder):
    return lambda: map(dd.from_pandas, frames.values(), counts)


def _in_parquet(frames, counts, folder):
    for (name, frame), count in zip(frames.items(), counts, strict=True):
        (folder / name).mkdir()
        for part, rows in enumerate(np.array_split(np.arange(len(frame)), count)):
            frame.iloc[rows].to_parquet(folder / name / f"{part}.parquet", index=False)
    return lambda: (dd.read_parquet(folder / name) for name in frames)


def _timed(code, read, expected, context, merge):
    gc.collect()
    start = time.perf_counter()
    with context():
        result = code(*read(), merge).compute()
    seconds = time.perf_counter() - start
    if not np.array_equal(result if np.isscalar(result) else result.sort_index(), expected):
        raise SystemExit(f"{code.__name__} gave a wrong answer.")
    return seconds


def compare(place, rows, rounds):
    cases = [
        *(
            (one_merge, source, size)
            for source in (_in_memory, _in_parquet)
            for size in (10**3, 10**5)
        ),
        *((chain, _in_parquet, size) for size in (rows // 10, rows)),
    ]
    ways = (nullcontext, dd.merge), (accelerate, dd.merge), (nullcontext, join)
    print(f"  {place}: stock Dask's time, and that with accelerate and with join as a share of it")
    for code, source, size in cases:
        frames = tables(size)
        expected = code(*frames.values(), pd.merge)
        for counts in ((8, 4, 2), (8, 1, 1)):
            with TemporaryDirectory() as folder:
                run = partial(_timed, code, source(frames, counts, Path(folder)), expected)
                first_s = min(run(*way) for way in ways)
                times = [
                    [run(*way) for way in ways]
                    for _ in range(max(rounds, min(int(_LEAST_S / first_s), 15)))
                ]
            stock, *ours = map(median, zip(*times, strict=True))
            what = f"{code.__name__}{source.__name__}".replace("_", " ")
            shares = "  ".join(f"{seconds / stock:.2f}" for seconds in ours)
            print(
                f"    {what}, {size:.0e} rows, partitions {counts}: {stock:.3f} s  {shares}",
                flush=True,
            )
