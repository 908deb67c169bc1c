"""Among Dask's other steps, and under its optimiser, a join gives what pandas gives."""

from contextlib import nullcontext

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from joinbench import accelerate, join
from joinbench_accelerator.dask.radix_merge import RadixMerge
from tests.accelerator.merges import PAIRING_HOWS
from tests.accelerator.support import partitioned, rows_of, steps_of
from tests.support.grids import first_is_quick

pytestmark = pytest.mark.usefixtures("local")


def tables_for(seed):
    random = np.random.default_rng(seed)
    return [
        pd.DataFrame({"k": random.integers(0, 25, rows), name: random.integers(0, 9, rows) / 1})
        for name, rows in (("a", 90), ("b", 40), ("c", 30))
    ]


def spread(frame):
    """Makes Dask place the groups by its own hash, unless it believes that they are placed."""
    return {"split_out": 3} if isinstance(frame, dd.DataFrame) else {}


def flat(frame):
    """Dask's own `reset_index` breaks its optimiser if a filter follows."""
    is_lazy = dask.is_dask_collection(frame)
    return frame.map_partitions(pd.DataFrame.reset_index) if is_lazy else frame.reset_index()


def ranges(frame):
    meta = pd.Series(index=pd.Index([], int, name="k"), dtype=float, name="a")
    options = {"meta": meta} if isinstance(frame, dd.DataFrame) else {}
    return flat(frame.groupby("k")["a"].apply(lambda a: a.max() - a.min(), **options).to_frame())


STEPS = {
    "group": lambda t, *_: flat(t.groupby("k").sum(**spread(t))),
    "apply": lambda t, *_: ranges(t),
    "distinct": lambda t, *_: t[["k", "a"]].drop_duplicates(["k", "a"]),
    "distinct keys": lambda t, *_: t.drop_duplicates("k")[["k"]].assign(a=1.0),
    "index": lambda t, *_: flat(t.set_index("k")),
    "filter": lambda t, *_: t[(t["a"] > 2) & (t["k"] % 3 > 0)],
    "largest": lambda t, *_: t[t["k"] == t["k"].max()],
    "add": lambda t, *_: t.assign(a=t["a"] + t["k"]),
    "merge": lambda t, other, merge: merge(t[["k", "a"]], other, on="k"),
    "merge by Dask": lambda t, other, _: t[["k", "a"]].merge(other, on="k", how="left"),
}


@pytest.mark.parametrize("is_accelerated", [True, False])
@pytest.mark.parametrize("first", first_is_quick(0, 20))
def test_any_pipeline_after_a_merge(is_accelerated, first):
    for seed in range(first, first + 20):
        random, frames = np.random.default_rng(seed), tables_for(seed)
        steps, how = random.choice(list(STEPS), 3).tolist(), PAIRING_HOWS[seed % 4]
        steps[0] = list(STEPS)[seed % len(STEPS)]
        lazy = [partitioned(frame, int(random.choice([1, 3, 3, 3]))) for frame in frames]
        with accelerate() if is_accelerated else nullcontext():
            ours = (dd.merge if is_accelerated else join)(*lazy[:2], on="k", how=how)
        theirs = pd.merge(*frames[:2], on="k", how=how)
        for step in steps:
            with accelerate() if is_accelerated and step == "merge" else nullcontext():
                ours = STEPS[step](ours, lazy[2], dd.merge if is_accelerated else join)
            theirs = STEPS[step](theirs, frames[2], pd.merge)
        with dask.config.set({"dataframe.shuffle.method": "tasks"}):
            assert rows_of(ours.compute()) == rows_of(theirs), (seed, steps)


FILTERS = {
    "left": lambda t: t["a"] > 3,
    "right": lambda t: t["b"].isin([1, 2, 3]),
    "nulls": lambda t: t["b"].isna() | (t["b"] > 6),
    "key": lambda t: ~t["k"].between(5, 15),
    "each side": lambda t: (t["a"] < 7) & (t["b"] != 4) & (t["k"] > 2) & (t["a"] >= t["b"]),
    "either side": lambda t: (t["a"] < 2) | (t["b"] > 6),
    "mean": lambda t: (t["k"] > 9) & (t["a"] > t["a"].mean() * 1.01),
}


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_gives_the_same_rows_wherever_it_is_pushed(name):
    left, right, _ = tables_for(0)
    for how in (*PAIRING_HOWS, "left_anti", "right_anti"):
        ours, theirs = join(partitioned(left), partitioned(right), "k", how), left.merge(right, how)
        assert rows_of(ours[FILTERS[name](ours)].compute()) == rows_of(
            theirs[FILTERS[name](theirs)]
        ), how


@pytest.mark.parametrize("is_accelerated", [True, False])
def test_columns_and_filters_reach_the_files(tmp_path, is_accelerated):
    for name, frame in zip("ab", tables_for(0), strict=False):
        dd.from_pandas(frame.assign(unread="x"), 3).to_parquet(tmp_path / name)
    left, right = (dd.read_parquet(tmp_path / name, filesystem="arrow") for name in "ab")
    with accelerate():
        joined = left.merge(right, on="k") if is_accelerated else join(left, right, "k")
    chosen = joined[(joined["a"] > 3) & (joined["b"] < 5)][["a", "b"]]
    reads = [
        step for step in chosen.sum().simplify().expr.walk() if "Parquet" in type(step).__name__
    ]
    assert sorted((sorted(read.columns), read.filters) for read in reads) == [
        (["a", "k"], [[("a", ">", 3)]]),
        (["b", "k"], [[("b", "<", 5)]]),
    ]
    expected = pd.merge(*tables_for(0)[:2]).query("a > 3 and b < 5")[["a", "b"]]
    assert rows_of(chosen.compute()) == rows_of(expected)


def test_a_test_of_one_sides_key_filters_the_other_side_too():
    left, right, _ = map(partitioned, tables_for(0))
    joined = join(left, right.rename(columns={"k": "j"}), how="left", left_on="k", right_on="j")
    (step,) = joined[joined["k"] < 3].sum().simplify().expr.find_operations(RadixMerge)
    assert max(dd.dask_expr.new_collection(step.right).compute()["j"]) == 2


def test_a_large_table_streams_past_small_ones_with_no_copy_of_its_columns():
    large = pd.DataFrame({"k": np.arange(240) % 3, "n": np.arange(240), "text": "abc"})
    names = pd.DataFrame({"k": range(3), "name": list("xyz")})
    sizes = pd.DataFrame({"name": list("zyx"), "size": [0.5, 1, 2]})
    joined = join(join(partitioned(large, 12), names, "k"), sizes, "name", "left")
    assert {step for step in steps_of(joined, fuse=False) if "radix" in step} == {
        "radix-broadcast",
        "radix-blockwise",
    }
    first = joined.partitions[0].compute()
    pd.testing.assert_frame_equal(first, large.merge(names).merge(sizes).head(20))
    assert np.shares_memory(
        dask.compute(joined.to_delayed()[0])[0]["n"].to_numpy(), large["n"].to_numpy()
    )
