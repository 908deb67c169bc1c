"""Whole queries with and without `accelerate`, from their first line to their checked answer.

    python -m benchmarks.queries tpch|newcomer FOLDER SCALE [ROUNDS [QUERY...]]
    python -m benchmarks.queries groups|small|memory FOLDER [ROWS]

The data is kept in FOLDER, and is made if it is not there.
"""

import gc
import sys
import time
from contextlib import nullcontext
from functools import partial
from importlib import resources
from pathlib import Path
from statistics import geometric_mean, median

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd

from benchmarks import tpch_newcomer
from benchmarks.clusters import workers
from joinbench import accelerate
from joinbench.workloads.tpch import in_dask
from joinbench.workloads.tpch.data import generate

GROUP_BYS = {
    "100 groups": lambda rows: rows.groupby("few").value.sum(),
    "1e5 groups, 3 aggregates": lambda rows: rows.groupby("some").agg(
        {"value": ["sum", "mean"], "count": "max"}
    ),
    "a group for each row": lambda rows: rows.groupby("each").value.sum(),
    "100 texts": lambda rows: rows.groupby("word").value.mean(),
    "1e5 texts": lambda rows: rows.groupby("name").value.sum(),
    "two keys": lambda rows: rows.groupby(["word", "few"]).value.sum(),
    "distinct counts": lambda rows: rows.groupby("some").many.nunique(),
    "medians": lambda rows: rows.groupby("some").value.median(),
    "top 10": lambda rows: rows.groupby("many").value.sum().nlargest(10),
    "top 10 by two keys": lambda rows: rows.groupby(["some", "few"]).size().nlargest(10),
}


def timed(build, context=nullcontext):
    gc.collect()
    start = time.perf_counter()
    with context():
        answer = build().compute()
    return time.perf_counter() - start, answer


def check(given, expected):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(given, expected, rtol=1e-9)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(given, expected, rtol=1e-9)
    else:
        np.testing.assert_allclose(given, expected, rtol=1e-9)


def compared(build, rounds):
    """The medians of stock Dask's seconds and of ours. Their order, index and types must agree."""
    times = []
    for _ in range(rounds):
        (stock_s, expected), (ours_s, given) = timed(build), timed(build, accelerate)
        check(given, expected)
        times.append((stock_s, ours_s))
    return tuple(map(median, zip(*times, strict=True)))


def report(name, stock_s, ours_s, *duckdb_s):
    against = "".join(
        f"  DuckDB {seconds:.3f} s, {ours_s / seconds:.2f}x its time" for seconds in duckdb_s
    )
    times = f"stock {stock_s:.3f} s  accelerated {ours_s:.3f} s, {stock_s / ours_s:.2f}x as fast"
    print(f"{name:26} {times}{against}", flush=True)


def summarise(results):
    report("geometric mean", *map(geometric_mean, zip(*results, strict=True)))


def _warm_up():
    """A worker loads Polars, and Numba's kernels, only once."""
    rows = dd.from_pandas(pd.DataFrame({"key": range(500_000)}), 4)
    for how in ("inner", "outer"):
        compared(lambda how=how: rows.merge(rows, how, "key").groupby("key").size().sum(), 1)


def tpch(queries, folder, scale, rounds=1, *numbers):
    text = resources.files("joinbench.workloads.tpch").joinpath("queries.sql").read_text()
    statements = dict(part.split("\n", 1) for part in text.split("\n-- q")[1:])
    with (
        workers(2, memory_limit="4GB") as client,
        duckdb.connect(config={"threads": 2}) as database,
    ):
        data = generate(client, float(scale), folder, "")[0][0][0].result()
        for name, paths in data[1].items():
            database.read_parquet(paths).create_view(name)
        _warm_up()
        results = []
        for number in numbers or statements:
            sql = partial(database.sql, statements[number].replace("$scale", scale))
            duckdb_s = min(_seconds(lambda sql=sql: sql().df()) for _ in range(2))
            build = partial(queries.query, f"q{number}", data)
            results.append((*compared(build, int(rounds)), duckdb_s))
            report(f"q{number}", *results[-1])
        summarise(results)


def _seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _written(folder, rows, files=10):
    folder = Path(folder, f"groups-{rows}-{files}")
    for part in range(files * (not folder.exists())):
        folder.mkdir(parents=True, exist_ok=True)
        draw = partial(np.random.default_rng(part).integers, size=rows // files)
        numbers = {"few": 100, "some": 10**5, "many": 3 * 10**6, "count": 100}
        frame = pd.DataFrame({name: draw(most) for name, most in numbers.items()})
        frame["each"] = np.random.default_rng(part).permutation(len(frame)) * files + part
        frame["value"] = draw(10**6) / 64
        frame["word"] = "word " + pd.Series(draw(100)).astype("str")
        frame["name"] = "name " + pd.Series(draw(10**5)).astype("str")
        frame.to_parquet(folder / f"{part}.parquet", index=False)
    return folder


def groups(folder, rows=10**7, rounds=1):
    folder = _written(folder, int(float(rows)))
    with workers(2, memory_limit="4GB"):
        _warm_up()
        results = []
        for name, code in GROUP_BYS.items():
            results.append(compared(lambda code=code: code(dd.read_parquet(folder)), int(rounds)))
            report(name, *results[-1])
        summarise(results)


def small(folder, *sizes):
    """Where planning costs most, with threads and then with workers."""
    cases = {name: GROUP_BYS[name] for name in ("100 groups", "top 10")}
    cases["a sum"] = lambda rows: rows.value.sum()
    cases["a filter"] = lambda rows: rows[rows.few > 50]
    for place in (nullcontext, partial(workers, 2)):
        with place() as client:
            for rows in map(int, map(float, sizes or (1e3, 1e5, 2e5))):
                path = _written(folder, rows, 2)
                frame = pd.read_parquet(path)
                sources = {
                    "Parquet": partial(dd.read_parquet, path),
                    "pandas": partial(dd.from_pandas, frame, 2),
                }
                for (name, code), (source, read) in (
                    (case, each) for case in cases.items() for each in sources.items()
                ):
                    build = lambda code=code, read=read: code(read())  # noqa: E731
                    compared(build, 1)
                    # Otherwise collecting between samples would take longer than they do.
                    gc.freeze()
                    report(
                        f"{'workers' if client else 'threads'}, {rows:.0e}, {source}, {name}",
                        *compared(build, 7),
                    )


def memory(folder, limit_mb=800):
    """The groups, each of a key and 7 sums, take four times the memory of both workers."""
    limit_bytes, width = int(limit_mb) * 10**6, 7
    files = 4 * 2 * limit_bytes // (8 * (1 + width)) // 10**6
    folder = Path(folder, f"memory-{files}")
    for part in range(files * (not folder.exists())):
        folder.mkdir(parents=True, exist_ok=True)
        values = {f"value {n}": np.full(10**6, n + 1.0) for n in range(width)}
        pd.DataFrame({"key": np.arange(10**6) * files + part, **values}).to_parquet(
            folder / f"{part}.parquet", index=False
        )
    with workers(2, memory_limit=limit_bytes) as client:
        before = set(client.nthreads())
        seconds, totals = timed(
            lambda: dd.read_parquet(folder).groupby("key").sum(split_out=files).sum(), accelerate
        )
        assert totals.tolist() == [(n + 1) * files * 10**6 for n in range(width)]
        restarted = len(before - set(client.nthreads()))
        print(f"{files}e6 groups in {seconds:.1f} s, and {restarted} workers restarted")


if __name__ == "__main__":
    studies = {"tpch": partial(tpch, in_dask), "newcomer": partial(tpch, tpch_newcomer)}
    (studies | {"groups": groups, "small": small, "memory": memory})[sys.argv[1]](*sys.argv[2:])
