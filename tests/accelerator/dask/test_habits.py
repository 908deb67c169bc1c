"""The result of `join` is the user's to change, has one order, and has pandas' key types."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from joinbench import accelerate, join
from joinbench_accelerator.dask.api import plan_of
from tests.accelerator.merges import PAIRING_HOWS, in_pandas
from tests.accelerator.support import OnCpu, from_parts, partitioned
from tests.accelerator.uses import PAYLOADS, overwritten
from tests.support.grids import first_is_quick

pytestmark = pytest.mark.usefixtures("local")


def wide(rows, name, keys):
    numbers = pd.Series(np.arange(rows))
    columns = {f"{name} {kind}": make(numbers) for kind, make in PAYLOADS.items()}
    return pd.DataFrame({"k": np.random.default_rng(rows).integers(0, keys, rows), **columns})


NAMES = pd.DataFrame({"k": range(9), "name": list("abcdefghi")})


@pytest.mark.parametrize("small", [NAMES, partitioned(NAMES, 2)], ids=["streamed", "broadcast"])
def test_writing_to_a_result_or_to_its_input_leaves_the_other_as_it_was(small):
    whole = wide(600, "a", 9)
    parts = [whole.iloc[start : start + 50].copy() for start in range(0, 600, 50)]
    joined = join(from_parts(parts, whole[:0]), small, "k", "left")
    for part in dask.compute(*joined.to_delayed()):
        overwritten(part)
    pd.testing.assert_frame_equal(pd.concat(parts), whole)
    results = dask.compute(*joined.to_delayed())
    before = pd.concat(results)
    for part in parts:
        overwritten(part)
    pd.testing.assert_frame_equal(pd.concat(results), before)


def test_a_result_takes_writes_though_its_input_is_read_only():
    def read(_):
        columns = {"k": pa.array([1, 2]), "v": pa.array(["x", "y"]).dictionary_encode()}
        return pa.table(columns).to_pandas(split_blocks=True)

    joined = join(dd.from_map(read, range(12), meta=read(0)[:0]), NAMES, "k")
    assert overwritten(joined.to_delayed()[0].compute())["k"].tolist() == [2, 2]


def assert_has_one_order(frame):
    whole = frame.compute().reset_index(drop=True)
    for columns in (["a count"], ["b count"], ["a text", "b count"], ["a count", "b text"]):
        pd.testing.assert_frame_equal(
            frame[columns].compute().reset_index(drop=True), whole[columns]
        )


@pytest.mark.parametrize("is_p2p", [False, True])
@pytest.mark.parametrize("how", first_is_quick("outer", "inner"))
def test_rows_have_one_order_whichever_columns_are_computed(request, how, is_p2p):
    if is_p2p:
        request.getfixturevalue("p2p")
    left, right = wide(900, "a", 300), wide(250, "b", 300)
    # Enough that, with it or without it, the other side would be the one to broadcast.
    left["a text"], right["b text"] = left["a text"] * 300, right["b text"] * 9000
    assert_has_one_order(join(partitioned(left, 4), partitioned(right, 3), "k", how))


def test_nor_does_a_filter_that_is_pushed_down_for_some_columns_change_it():
    joined = join(partitioned(wide(900, "a", 300), 4), partitioned(wide(800, "b", 300), 3), "k")
    labelled = joined.assign(label=joined["a count"] * 2)
    kept = labelled[labelled["b count"] < 40]
    features, labels = kept[list(joined.columns)].compute(), kept["label"].compute()
    assert (features["a count"] * 2).tolist() == labels.tolist()


def test_nor_does_reading_more_files_at_once_for_fewer_columns(tmp_path, monkeypatch):
    monkeypatch.setattr("joinbench_accelerator.plan.layout._SMALLEST_SLOT_BYTES", 100)
    for name, rows in (("a", 2000), ("b", 90)):
        frame = wide(rows, name, 90).drop(columns=[f"{name} object", f"{name} label"])
        dd.from_pandas(frame, 6).to_parquet(tmp_path / name)
    joined = join(dd.read_parquet(tmp_path / "a"), dd.read_parquet(tmp_path / "b"), "k")
    assert plan_of(joined) == "radix broadcast"
    assert_has_one_order(joined)


@pytest.mark.parametrize("is_accelerated", [True, False])
def test_features_and_labels_that_are_computed_apart_line_up(is_accelerated):
    random = np.random.default_rng(0)
    left, right = (
        pd.DataFrame({"user": random.permutation(4000)}).assign(
            **{f"{name}{n}": lambda frame, n=n: frame["user"] + n for n in range(9)}
        )
        for name in "ab"
    )
    tables = dd.from_pandas(left, 4), dd.from_pandas(right, 3)
    with accelerate():
        merged = (dd.merge if is_accelerated else join)(*tables, on="user")
    features, labels = merged[[f"a{n}" for n in range(9)]].compute(), merged["b0"].compute()
    assert features["a0"].tolist() == labels.tolist()


def test_a_join_that_nothing_orders_is_routed_by_the_columns_that_are_read(monkeypatch):
    OnCpu().tune(monkeypatch, broadcast_bytes=2000)
    joined = join(partitioned(wide(9000, "a", 50), 4), partitioned(wide(50, "b", 50), 2), "k")
    (step,) = (
        s for s in joined["b count"].sum().optimize(fuse=False).expr.walk() if "radix" in s._name
    )
    graph = step.new_graph()
    key = graph.add_description()
    inputs = {
        key: task for table in step.dependencies() for key, task in table.__dask_graph__().items()
    }
    assert plan_of(joined).startswith("radix shuffle")
    assert dask.get(inputs | graph.tasks, key) == "radix broadcast"


DAYS = pd.Series(pd.to_datetime(["2026-01-01", "2026-01-02", "2026-01-03"]))
ZONED = DAYS.dt.tz_localize("UTC").dt.tz_convert
STAMPS = DAYS.astype("timestamp[us][pyarrow]")
KEY_PAIRS = {
    "finer": (DAYS.astype("M8[s]"), DAYS.astype("M8[ns]")),
    "coarser": (DAYS.astype("M8[ns]"), DAYS.astype("M8[s]")),
    "zones": (ZONED("Europe/Zurich"), ZONED("America/New_York")),
    "numbers": (pd.Series([1, 2, 3], dtype="int32"), pd.Series([1.0, 2, 3])),
}
FORMS = {
    "columns": ((False, False), {"on": "k"}),
    "left index": ((True, False), {"left_index": True, "right_on": "k"}),
    "right index": ((False, True), {"left_on": "k", "right_index": True}),
    "indexes": ((True, True), {"left_index": True, "right_index": True}),
}


def assert_key_has_pandas_type(keys, rows, are_indexed, how, **options):
    tables = [
        pd.DataFrame({"k": k.iloc[at], name: 0.5})
        for k, at, name in zip(keys, rows, "ab", strict=True)
    ]
    tables = [
        t.set_index("k") if is_indexed else t
        for t, is_indexed in zip(tables, are_indexed, strict=True)
    ]
    ours, theirs = (
        join(*tables, how=how, **options).compute(),
        in_pandas(*tables, how=how, **options),
    )
    dtypes = [frame.get("k", frame.index).dtype for frame in (ours, theirs)]
    assert (len(ours), dtypes[0]) == (len(theirs), dtypes[1]), (how, rows)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pair", KEY_PAIRS)
def test_a_key_of_two_types_has_the_one_that_pandas_gives_for_those_rows(pair, form):
    for how in PAIRING_HOWS[1:]:
        for rows in (([1, 0], [0, 1]), ([1, 0], [1, 2]), ([0], [1])):
            assert_key_has_pandas_type(KEY_PAIRS[pair], rows, FORMS[form][0], how, **FORMS[form][1])


@pytest.mark.parametrize("keys", [*KEY_PAIRS.values(), (STAMPS.astype("date32[pyarrow]"), STAMPS)])
@pytest.mark.parametrize(
    ("are_indexed", "options"), [((True, True), {"on": "k"}), *FORMS.values()][:3]
)
def test_and_so_has_the_key_of_a_left_join(keys, are_indexed, options):
    assert_key_has_pandas_type(keys, ([1, 0], [1, 2]), are_indexed, "left", **options)


@pytest.mark.parametrize("is_p2p", [False, True])
@pytest.mark.parametrize("extra_ms", [0, 5])
@pytest.mark.parametrize("zones", [("Europe/Zurich", "Asia/Tokyo"), (None, None), "durations"])
def test_a_key_keeps_the_left_tables_coarser_unit_where_pandas_does(
    request, zones, extra_ms, is_p2p
):
    if is_p2p:
        request.getfixturevalue("p2p")
    keys = [DAYS.astype("M8[s]"), DAYS.astype("M8[ms]") + np.array([0, 0, extra_ms], "m8[ms]")]
    if zones == "durations":
        keys = [times - times[0] for times in keys]
    else:
        keys = [t.dt.tz_localize("UTC").dt.tz_convert(z) for t, z in zip(keys, zones, strict=True)]
    for how in ("left", "outer"):
        for are_indexed, options in (FORMS["left index"], ((True, False), {"on": "k"})):
            assert_key_has_pandas_type(keys, ([1, 0], [1, 2]), are_indexed, how, **options)


def test_but_no_type_is_restored_at_the_cost_of_a_value():
    left = pd.DataFrame({"k": pd.arrays.ArrowExtensionArray(pa.array([np.nan]))})
    joined = join(left, pd.DataFrame({"k": pd.array([], "Float64")}), "k", "outer")
    assert np.isnan(joined.compute()["k"].iloc[0])


@pytest.mark.parametrize("is_p2p", [False, True])
@pytest.mark.parametrize("dtype", ["int32", "str"])
def test_a_partition_with_no_rows_of_one_table_adds_nothing_to_its_categories(
    request, dtype, is_p2p
):
    if is_p2p:
        request.getfixturevalue("p2p")
    left = pd.DataFrame({"k": 0, "label": pd.Series(range(200), dtype=int).mod(2).astype(dtype)})
    lazy = partitioned(left, 3).astype({"label": "category"})
    joined = join(lazy, partitioned(NAMES, 2), "k", "outer")
    expected = left["label"].astype("category").cat.categories
    pd.testing.assert_index_equal(joined.compute()["label"].cat.categories, expected)
    nothing = join(lazy[lazy["k"] > 0], partitioned(NAMES, 2), "k")
    assert nothing.compute()["label"].cat.categories.empty


def test_categories_are_joined_though_arrows_reader_declares_none(tmp_path):
    dd.from_pandas(NAMES.astype({"name": "category"}), 2).to_parquet(tmp_path)
    joined = join(NAMES[["k"]], dd.read_parquet(tmp_path, filesystem="arrow"), "k")
    assert joined.compute().sort_values("k")["name"].tolist() == NAMES["name"].tolist()
