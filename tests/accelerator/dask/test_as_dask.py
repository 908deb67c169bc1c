"""Under `accelerate`, whatever uses a merge gets stock Dask's answer, by every route."""

import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.dataframe.shuffle import partitioning_index

from joinbench import accelerate
from joinbench_accelerator.frames.cpu.pandas_frames import PandasFrames
from joinbench_accelerator.frames.schema import dtypes_of, schema_of
from joinbench_accelerator.plan.query import query_of
from joinbench_accelerator.radix import as_dask
from tests.accelerator.merges import PAIRING_HOWS
from tests.accelerator.support import OnCpu, from_parts, partitioned, rows_of, steps_of
from tests.accelerator.uses import USES, check_drawn_use

pytestmark = pytest.mark.usefixtures("local")


@pytest.fixture(autouse=True)
def shuffle_that_keeps_its_order():
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        yield


@pytest.fixture(params=["tasks", "p2p"])
def route(request):
    if request.param == "p2p":
        request.getfixturevalue("p2p")


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    ("route", "use"),
    # Each use is quick on one of the routes.
    [
        pytest.param(route, use, marks=[pytest.mark.slow] * ((number + at) % 2))
        for number, use in enumerate(USES)
        for at, route in enumerate(["tasks", "p2p"])
    ],
    indirect=["route"],
)
def test_any_merge_and_any_later_use_of_it(use):
    first = 100 * list(USES).index(use)
    taken = [check_drawn_use(seed, use) for seed in range(first, first + 5)]
    assert sum(taken) >= 3


def keyed(name, rows, keys, partitions):
    random = np.random.default_rng(rows)
    return partitioned(
        pd.DataFrame({"k": random.integers(0, keys, rows), name: range(rows)}), partitions
    )


@pytest.mark.usefixtures("route")
def test_a_function_of_the_users_finds_a_keys_rows_together():
    keys = partitioned(pd.DataFrame({"k": range(2000), "b": 0.5}), 8)
    with accelerate() as acceleration:
        merged = keyed("a", 400_000, 2000, 8).merge(keys, on="k")
    assert len(merged.map_partitions(lambda part: part.drop_duplicates("k")).compute()) == 2000
    assert acceleration.merges[0].engine == "radix"


def is_free(collection):
    (step,) = (
        step
        for step in collection.optimize(fuse=False).expr.walk()
        if "radix-partition" in step._name
    )
    return "is_as_dask=False" in step.work.identity


@pytest.mark.parametrize(
    "use",
    [
        lambda m: (m["a"] * m["b"]).sum(),
        lambda m: m[m["a"] > m["b"].mean()].count(),
        lambda m: m.assign(c=m["a"].astype(float) + 1).groupby("k", sort=True).agg({"c": "mean"}),
        lambda m: m.groupby("k")["a"].sum().reset_index()["a"].max(),
        lambda m: m.merge(keyed("c", 50, 9, 2), on="k")["c"].sum(),
        lambda m: m.shape[0],
        lambda m: m[m["a"] > m["b"]].reset_index(drop=True).pipe(lambda t: t["a"] * t["b"]).sum(),
        lambda m: m["a"].fillna(0).where(m["b"].isin([1, 2]), 7).clip(3).sum(),
    ],
)
def test_a_merge_takes_any_route_if_no_later_step_can_tell(use):
    tables = keyed("a", 300, 9, 4), keyed("b", 20, 9, 3)
    with accelerate():
        merged = dd.merge(*tables)
    assert is_free(use(merged))
    assert np.array_equal(use(merged).compute(), use(dd.merge(*tables)).compute())


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m,
        lambda m: m.groupby("k")["a"].sum(),
        lambda m: m.groupby("k", sort=True).agg({"a": "first"}),
        lambda m: m["a"].cumsum().sum(),
        lambda m: m["a"].astype(str).sum(),
        lambda m: m.reset_index()["index"].sum(),
        lambda m: m.index.max(),
        lambda m: m.map_partitions(len).max(),
        lambda m: m["a"] - m["a"].mean(),
        lambda m: m.partitions[1]["a"].sum(),
        lambda m: m.join(keyed("c", 50, 9, 1)[["c"]])["c"].sum(),
        lambda m: (m[m["a"] > m["b"]]["a"] * m["b"]).sum(),
        lambda m: (m.dropna()["a"] * m["b"]).sum(),
        lambda m: (m.reset_index(drop=True)["a"] * m["b"]).sum(),
        lambda m: m["a"].where(lambda a: a > a.mean()).sum(),
        lambda m: m["a"].fillna({0: 5}).sum(),
        lambda m: m.fillna({"a": pd.Series([5])})["a"].sum(),
        lambda m: m["a"].clip(pd.Series(range(900))).sum(),
        lambda m: m["a"].astype("M8[s]").dt.tz_localize("CET", ambiguous="infer").count(),
        lambda m: m.groupby(lambda label: label % 3, sort=True)["a"].sum(),
    ],
)
def test_otherwise_it_gives_dasks_own_partitions(use):
    with accelerate():
        merged = keyed("a", 300, 9, 4).merge(keyed("b", 20, 9, 3))
    assert not is_free(use(merged))


def assert_is_dasks_answer(write):
    """Gives the engine of each merge."""
    with warnings.catch_warnings(action="ignore"):
        stock = write().compute()
        with accelerate() as acceleration:
            ours = write().compute()
    pd.testing.assert_frame_equal(pd.DataFrame(ours), pd.DataFrame(stock))
    return [merge.engine for merge in acceleration.merges]


def test_groups_of_unknown_categories_are_sorted_as_their_partitions_were_met():
    left = partitioned(pd.DataFrame({"k": range(12), "a": 1}), 4)
    right = partitioned(pd.DataFrame({"k": range(12), "b": range(12)}), 12).astype(
        {"b": "category"}
    )
    engines = assert_is_dasks_answer(
        lambda: left.merge(right).groupby("b", sort=True, observed=True)["a"].sum()
    )
    assert engines == ["dask"]


@pytest.mark.parametrize(("rows", "partitions"), [(2, 3), (0, 1)])
@pytest.mark.parametrize("dtype", [int, str])
def test_unknown_categories_are_dasks_where_their_table_has_no_rows(dtype, rows, partitions):
    left = keyed("a", 90, 30, 4)
    right = keyed("b", rows, 30, partitions).astype({"b": dtype}).astype({"b": "category"})
    assert_is_dasks_answer(lambda: left.merge(right, "left"))
    assert assert_is_dasks_answer(lambda: left.merge(right, "left")[["a"]]) == ["radix"]


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize("keys", [[1, 2, 3], [-1, -2, -3]])
def test_rows_that_match_nothing_still_give_their_unknown_categories(keys, partitions):
    sales = pd.DataFrame({"k": range(40), "shop": np.repeat([*"abcd"], 10)})
    large = partitioned(sales, 4).astype({"shop": "category"})
    small = partitioned(pd.DataFrame({"k": keys}), partitions)
    assert_is_dasks_answer(lambda: large.merge(small, broadcast=False))
    assert_is_dasks_answer(lambda: large.merge(small)["shop"].value_counts())
    known = large.categorize()
    assert assert_is_dasks_answer(lambda: known.merge(small, broadcast=False)) == ["radix"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda keys: keys.astype("M8[s]").dt.time,
        lambda keys: keys.astype("int32[pyarrow]").astype("date32[pyarrow]"),
        lambda keys: keys.astype("M8[s]").dt.to_period("s"),
    ],
)
def test_keys_that_dask_hashes_as_objects_are_taken_only_where_no_hash_shows(convert):
    def table(name, rows, partitions):
        frame = keyed(name, rows, 30, 1).compute()
        return partitioned(frame.assign(k=convert(frame["k"])), partitions)

    left, right, single = table("a", 90, 4), table("b", 25, 3), table("b", 25, 1)
    assert assert_is_dasks_answer(lambda: left.merge(right)) == ["dask"]
    assert assert_is_dasks_answer(lambda: left.merge(right)[["a", "b"]].sum()) == ["radix"]
    assert assert_is_dasks_answer(lambda: left.merge(single, how="left")) == ["radix"]


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_key_of_unknown_categories_has_those_of_both_tables(partitions):
    tables = keyed("a", 20, 30, 4), keyed("b", 25, 40, partitions)
    assert_is_dasks_answer(lambda: dd.merge(*(t.astype({"k": "category"}) for t in tables)))


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("how", ["right", "outer"])
@pytest.mark.parametrize(("rows", "levels"), [(0, []), (2, []), (40, ["k"])])
def test_the_rows_of_an_index_that_meet_no_key_have_dasks_labels(rows, levels, how, partitions):
    left = keyed("a", 40, 30, 1).compute()[:rows]
    left = partitioned(left.set_index(levels) if levels else left, partitions)
    right = partitioned(pd.DataFrame({"b": 0.5}, pd.Index(np.arange(20, 45), name="k")), 3)
    engines = assert_is_dasks_answer(lambda: left.merge(right, how, left_on="k", right_index=True))
    assert engines == ["dask" if levels else "radix"]


def test_rows_that_match_nothing_still_decide_those_labels(monkeypatch):
    OnCpu().tune(monkeypatch, filtered_rows=range(1, 2**23))
    left = dd.from_pandas(pd.DataFrame({"k": range(900)}), 3).clear_divisions()
    right = dd.from_pandas(pd.DataFrame({"b": 0.5}, np.arange(1000, 1020)), 3)
    engines = assert_is_dasks_answer(
        lambda: left.merge(right, "right", left_on="k", right_index=True)
    )
    assert engines == ["radix"]


def test_a_level_that_meets_wider_numbers_has_dasks_type():
    left = partitioned(pd.DataFrame({"a": 0.5}, pd.Index(np.arange(9), name="k")), 2)
    right = partitioned(pd.DataFrame({"b": 0.5}, pd.Index(np.arange(5.0, 14), name="k")), 2)
    assert_is_dasks_answer(lambda: left.merge(right, "right", on="k"))


def test_a_semi_join_whose_left_table_dask_broadcasts_has_dasks_rows():
    left, right = keyed("a", 20, 9, 1), keyed("b", 300, 9, 5)
    assert_is_dasks_answer(lambda: left.merge(right, "leftsemi", on="k"))
    other = keyed("c", 9, 9, 3)
    assert_is_dasks_answer(
        lambda: left.merge(right.merge(other), "leftsemi", on="k")[["a"]].count()
    )


def test_a_later_step_on_the_key_needs_no_shuffle_that_it_would_not_after_dasks_merge():
    with accelerate():
        merged = keyed("a", 300, 9, 4).merge(keyed("b", 20, 9, 3), on="k")
    assert not any("shuffle" in step for step in steps_of(merged.drop_duplicates("k"), fuse=False))


def test_a_broadcast_of_several_partitions_is_taken_only_if_its_order_cannot_matter():
    tables = keyed("a", 300, 9, 4), keyed("b", 20, 9, 2)
    with accelerate() as acceleration:
        merged = dd.merge(*tables, broadcast=True)
    stock = dd.merge(*tables, broadcast=True)
    pd.testing.assert_frame_equal(merged.compute(), stock.compute())
    assert acceleration.merges[0].engine == "dask"
    assert merged["b"].sum().compute() == stock["b"].sum().compute()
    assert acceleration.merges[0].engine == "radix"


def test_rows_are_sent_by_the_hash_that_dask_uses():
    random = np.random.default_rng(0)
    numbers = pd.Series(random.integers(-50, 50, 200))
    texts = pd.Series(["é" * (n % 3) + "abcdefghijklmnopqrstuvwxyz"[: n % 27] for n in numbers])
    gaps = numbers % 7 == 0
    columns = [
        *(numbers.astype(dtype) for dtype in ("int8", "int64", "bool", "category")),
        *(numbers.astype(dtype).mask(gaps) for dtype in ("float32", "Int64", "int32[pyarrow]")),
        *(numbers.astype(dtype).mask(gaps) for dtype in ("M8[s]", "m8[ns]")),
        *(
            texts.astype(dtype).mask(gaps)
            for dtype in ("str", "string[python]", object, "category")
        ),
        numbers.astype("M8[us]").dt.tz_localize("Asia/Tokyo").mask(gaps),
        numbers * 2**55 + 1,
        numbers.astype("uint64"),
    ]
    for keys in [*([column] for column in columns), columns]:
        frame = pd.DataFrame(dict(enumerate(keys)))
        query = query_of([frame] * 2, "inner", [list(frame)] * 2)
        schema = schema_of(PandasFrames(), dtypes_of([frame] * 2), query)
        (block,) = schema.tables[0].blocks_of([frame])
        floats = {
            name: float
            for name in frame
            if dd.dask_expr._shuffle._is_numeric_cast_type(frame[name].dtype)
        }
        for partitions in (1, 3, 8, 10_007):
            expected = partitioning_index(frame.astype(floats), partitions)
            found = as_dask.partitions_of(schema, block, partitions)
            assert found.tolist() == expected.tolist(), frame.dtypes


@pytest.mark.parametrize("how", PAIRING_HOWS)
def test_times_of_two_units_meet_though_dasks_own_hash_parts_them(how):
    days = pd.Series(pd.date_range("2026-01-01", periods=30))
    left = pd.DataFrame({"k": days[:20].astype("M8[s]"), "a": 0.5})
    right = pd.DataFrame({"k": days[10:].astype("M8[ns]"), "b": 0.5})

    def merge():
        return partitioned(left, 3).merge(partitioned(right, 3), how)

    if pd.__version__.startswith("3.0."):
        with accelerate(), warnings.catch_warnings(action="ignore"):
            merged = merge()
        expected = left.merge(right, how)
        assert rows_of(merged.compute()) == rows_of(expected)
        assert merged.compute()["k"].dtype == expected["k"].dtype
    else:
        # A later pandas has other rules for the key's type.
        assert assert_is_dasks_answer(merge) == ["dask"]


@pytest.mark.parametrize("right_partitions", [1, 2])
@pytest.mark.parametrize("values", [[7, 8], [0.5, 1], ["x", "y"], pd.to_datetime(["2026", "2027"])])
def test_a_partition_that_lacks_a_column_has_nulls_in_it(values, right_partitions):
    parts = [pd.DataFrame({"k": [1, 2], "v": values}), pd.DataFrame({"k": [2, 3]})]
    left = dd.from_delayed(list(map(dask.delayed, parts)), parts[0][:0], verify_meta=False)
    right = pd.DataFrame({"k": [1, 2, 3], "w": 0.5})
    with accelerate() as acceleration:
        merged = left.merge(partitioned(right, right_partitions), on="k")
    assert rows_of(merged.compute()) == rows_of(pd.concat(parts).merge(right))
    assert acceleration.merges[0].engine == "radix"


@pytest.mark.parametrize("right_partitions", [1, 2])
@pytest.mark.parametrize("name", ["extra", "w"])
def test_a_column_that_is_not_declared_is_kept_where_dask_keeps_it(name, right_partitions):
    parts = [pd.DataFrame({"k": [1, 2], "v": 1}), pd.DataFrame({"k": [2, 3], name: 7, "v": 2})]
    left = from_parts(parts, parts[0][:0])
    right = partitioned(pd.DataFrame({"k": [1, 2, 3], "w": 0.5}), right_partitions)
    assert assert_is_dasks_answer(lambda: left.merge(right, on="k")) == ["radix"]


def test_a_partition_that_lacks_a_key_is_refused():
    parts = [pd.DataFrame({"k": [1], "v": 1}), pd.DataFrame({"v": [2]})]
    with accelerate():
        merged = from_parts(parts, parts[0]).merge(keyed("b", 9, 3, 2), on="k")
    with pytest.raises(Exception, match=r"'k' of the left table.*a partition lacks it"):
        merged.compute()
