"""A seeded merge and a later use of it, on stock Dask and under `accelerate`."""

import warnings
from contextlib import nullcontext

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from joinbench import accelerate
from tests.accelerator.support import partitioned

KEYS = ("int64", "int64", "float64", "str", "Int64", "datetime64[s]", "category")
PAYLOADS = {
    "count": lambda numbers: numbers,
    "ratio": lambda numbers: numbers / 4,
    "nullable": lambda numbers: numbers.astype("Int64"),
    "zoned": lambda numbers: numbers.astype("M8[s]").dt.tz_localize("Europe/Zurich"),
    "period": lambda numbers: numbers.astype("M8[s]").dt.to_period("s"),
    "text": lambda numbers: numbers.astype(str),
    "label": lambda numbers: (numbers % 3).astype(pd.CategoricalDtype([2, 0, 1])),
    "object": lambda numbers: numbers.astype(object),
}


def overwritten(frame):
    """In place, every column's rows are made copies of its last."""
    for name in frame.columns if len(frame) else ():
        frame.loc[np.ones(len(frame), bool), name] = frame[name].iloc[-1]
    return frame


def _apart(merged):
    return [merged[["a", "k"]].compute(), merged["b"].compute(), merged.index.compute().to_series()]


def _again(merged):
    other = partitioned(merged[["k"]].compute().drop_duplicates().assign(c=0.5), 2)
    return [merged.merge(other, on="k").compute()]


USES = {
    "write in a task": lambda m: [
        m.map_partitions(overwritten, meta=m, enforce_metadata=False).compute()
    ],
    "write afterwards": lambda m: list(map(overwritten, dask.compute(*m.to_delayed()))),
    "function": lambda m: [m.map_partitions(lambda part: part.drop_duplicates("k")).compute()],
    "columns apart": _apart,
    "persist": lambda m: [m.persist().partitions[-1].compute()],
    "filter": lambda m: [m[m["a"] % 3 > 0].compute().reset_index(drop=True)],
    "first of each group": lambda m: [m.groupby("k")[["a", "b"]].first().compute()],
    "running sum": lambda m: [m["a"].fillna(0).cumsum().compute()],
    "sums": lambda m: [m.groupby("k", sort=True)[["a", "b"]].sum().compute()],
    "merge by Dask": _again,
}


def _keys(random, dtype, rows, distinct):
    # The first is hot.
    numbers = pd.Series(random.integers(-distinct // 2, distinct, rows).clip(0))
    if dtype == "category":
        return numbers.astype(str).astype(pd.CategoricalDtype(np.arange(distinct).astype(str)))
    keys = numbers.astype(dtype)
    return keys if dtype == "int64" else keys.mask(numbers == 1)


def _drawn(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    dtype, distinct, on, tables = pick(*KEYS), pick(8, 60), pick("k", "k", ["k", "j"]), []
    is_lookup = pick(True, False)
    for name, rows in (("a", pick(200, 400)), ("b", pick(15, 90))):
        numbers = pd.Series(random.permutation(rows))
        table = pd.DataFrame({"k": _keys(random, dtype, rows, distinct), "j": numbers % 2})
        table[name] = numbers / 1
        for kind in random.permutation(list(PAYLOADS))[:3].tolist():
            table[f"{name} {kind}"] = PAYLOADS[kind](numbers)
        tables.append(table.drop_duplicates(on) if is_lookup and name == "b" else table)
    counts = pick((4, 1), (4, 3), (3, 4), (5, 5), (2, 3))
    how = (
        pick("inner", "left", "left", "right", "outer") if counts[1] > 1 else pick("left", "inner")
    )
    return tables, counts, {"on": on, "how": how}


def check_drawn_use(seed, use, prepare=lambda table: table):
    """Gives whether radix took the merge."""
    frames, counts, options = _drawn(seed)
    copies, answers = [frame.copy() for frame in frames], []
    tables = [prepare(partitioned(*pair)) for pair in zip(frames, counts, strict=True)]
    with warnings.catch_warnings(action="ignore"):
        for context in (nullcontext, accelerate):
            with context() as acceleration:
                merged = dd.merge(*tables, **options)
            if use.startswith("write") and not acceleration:
                # Dask's own merge may leave a column of categories read-only.
                merged = merged.map_partitions(pd.DataFrame.copy)
            answers.append(USES[use](merged))
    for stock, ours in zip(*answers, strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(ours), pd.DataFrame(stock), obj=f"seed {seed}")
    for table, copy in zip(tables, copies, strict=True):
        pd.testing.assert_frame_equal(table.compute(), copy, obj=f"an input of seed {seed}")
    return acceleration.merges[0].engine == "radix"
