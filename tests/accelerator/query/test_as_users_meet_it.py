"""Tables and uses of a result that drawn pipelines lack."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from joinbench_accelerator import JoinbenchError, accelerate
from tests.accelerator.queries import assert_same
from tests.accelerator.query.test_files_and_memory import write
from tests.accelerator.query.test_takeover import as_dask, engines

pytestmark = pytest.mark.usefixtures("large")
ROWS = pd.DataFrame({"k": [2, 1, 2, 1], "v": [0.5, 2, 3, 4], "t": pd.Timestamp("2020-01-01")})


@pytest.mark.parametrize(
    "build",
    [
        lambda rows: rows.groupby(["w", "j"]).g.sum(),
        lambda rows: rows.groupby(["w", "j"], sort=True).g.sum(),
        lambda rows: rows.groupby(["s", "j"], dropna=False).g.sum(),
        lambda rows: rows.groupby(["w", "j"]).g.sum(split_out=3),
        lambda rows: rows.groupby(["w", "j"]).g.sum().nlargest(9),
        # Each partition meets "b" and then "a".
        lambda _: (
            dd.from_pandas(pd.DataFrame({"w": ["b"] * 30 + ["a"] * 30, "j": range(60)}), 2)
            .groupby(["w", "j"])
            .size(split_out=2)
        ),
    ],
)
def test_a_computed_result_unstacks_in_dasks_order(tables, build):
    rows = tables(1, "pandas", ["w", "s", "j", "g"])
    with accelerate() as acceleration:
        given = build(rows).compute()
    assert any(step.engine == "radix" and "groupby" in step.step for step in acceleration.steps)
    assert_same(given.unstack(), build(rows).compute().unstack())


def test_a_key_that_is_given_as_a_series_is_not_summed():
    rows = dd.from_pandas(ROWS, 2)
    as_dask(lambda: rows[["k", "v"]].groupby(rows.k).sum())


def test_a_right_merge_of_single_partitions_can_be_grouped():
    rows = dd.from_pandas(ROWS, 1)
    steps = as_dask(lambda: rows.merge(rows, on="k", how="right").groupby("k").v_y.sum()).steps
    assert engines(steps)["groupby.sum"] == "radix"


@pytest.mark.parametrize("way", ["pandas", "Parquet", "merge"])
def test_attrs_are_kept(tmp_path, way):
    (frame := ROWS.copy()).attrs = {"unit": "kg"}
    frame.to_parquet(tmp_path / "0.parquet")
    rows = dd.read_parquet(tmp_path) if way == "Parquet" else dd.from_pandas(frame, 2)
    with accelerate():
        given = (rows.merge(rows, on="k") if way == "merge" else rows).nlargest(2, "k").compute()
    assert given.attrs == {"unit": "kg"}


def test_files_that_differ_in_a_type_give_dasks_types(tmp_path):
    ROWS.astype({"k": "Int64"}).to_parquet(tmp_path / "0.parquet")
    finer = ROWS.astype({"v": "float32"}).assign(t=ROWS.t + pd.Timedelta(1), s="a")
    finer.to_parquet(tmp_path / "1.parquet")
    rows = dd.read_parquet(tmp_path)
    as_dask(lambda: rows[rows.v > 1].drop_duplicates("t", split_out=1).t)
    as_dask(lambda: rows.partitions[1].k.nlargest(2))


def test_the_footers_give_the_types_of_what_dask_reads(tmp_path):
    ROWS.to_parquet(tmp_path / "0.parquet")
    rows = dd.read_parquet(tmp_path, filters=[("v", ">", 1)])
    assert engines(as_dask(lambda: rows.groupby("k").v.sum()).steps)["groupby.sum"] == "radix"


@pytest.mark.parametrize(
    ("values", "engine"),
    [
        (pa.array([1], pa.timestamp("us", "+05:30")), "dask"),
        (pa.array([[1]], pa.list_(pa.timestamp("us", "+05:30"))), "dask"),
        (pa.array([[1]], pa.list_view(pa.int8())), "dask"),
        (pa.array([1], pa.timestamp("us", "-08:00")), "radix"),
        (pa.array([{"at": 1}], pa.struct({"at": pa.timestamp("us", "Asia/Kolkata")})), "radix"),
        (pa.array(np.ones(1, np.float16)), "radix"),
    ],
    ids=lambda value: str(getattr(value, "type", value)),
)
def test_a_column_that_is_not_read_may_have_any_type(tmp_path, values, engine):
    pq.write_table(pa.table({"v": [1], "other": values}), tmp_path / "0.parquet")
    steps = as_dask(lambda: dd.read_parquet(tmp_path).v.sum()).steps
    assert engines(steps)["read_parquet"] == engine


def test_large_integers_beside_nulls_are_rounded_as_pandas_reads_them(tmp_path):
    table = pa.table({"k": [1, 1, 1], "v": [2**60, 2**60 + 1, None]})
    pq.write_table(table, tmp_path / "0.parquet")
    as_dask(lambda: dd.read_parquet(tmp_path).groupby("k").v.nunique())


@pytest.mark.parametrize("how", ["inner", "outer"])
def test_a_merge_on_flags_that_have_nulls_in_parquet(tables, how):
    as_dask(lambda: tables(1, "memory", ["nb"]).merge(tables(1, "arrow", ["nb", "j"]), how=how))


@pytest.mark.parametrize("types", [("str", "string"), ("str", "category"), ("boolean", "int64")])
def test_a_key_that_pandas_converts_keeps_its_type_beside_an_empty_table(types):
    keys = pd.DataFrame({"k": [1, 0] if "int64" in types else ["a", "b"]})
    with dask.config.set({"dataframe.convert-string": False}):
        left, right = (dd.from_pandas(keys.astype(dtype), 2) for dtype in types)
    as_dask(lambda: left[left.k.isna()].merge(right, how="left"))


def test_an_outer_merge_sorts_strings_that_turn_out_to_be_objects(tables):
    left = tables(1, "memory", ["w", "k"])
    left = left.map_partitions(pd.DataFrame.astype, {"w": object}, meta=left._meta)
    acceleration = as_dask(lambda: left.merge(tables(2, "memory", ["w", "j"]), how="outer"))
    assert acceleration.merges[0].engine == "radix"


def test_a_plan_is_not_run_on_a_file_that_it_does_not_fit(tmp_path):
    write(path := tmp_path / "0.parquet", [1.0, 2.0, 3.0, 4.0], compression=None)
    with accelerate():
        planned = dd.read_parquet(tmp_path).v.sum().optimize()
    size_bytes = path.stat().st_size
    assert planned.compute() == 10
    write(path, [1.0, 2.5, 3.0, 4.0], compression=None)
    assert planned.compute() == 10.5
    write(path, [np.inf, -np.inf, 3.0, 4.0], compression=None)
    assert path.stat().st_size == size_bytes
    with pytest.raises(JoinbenchError, match="has changed since the query was planned"):
        planned.compute()


@pytest.mark.parametrize("test", [lambda v: v * 2 + 1 >= 0, lambda v: -v >= -3])
def test_no_row_group_is_skipped_for_bounds_that_wrap_round(large, tmp_path, test):
    write(tmp_path / "0.parquet", [-(2**63), 0, 7, 2**63 - 1])

    def build():
        rows = dd.read_parquet(tmp_path)
        return rows[test(rows.v)].k.sum()

    assert engines(as_dask(build).steps)["filter"] == "radix"


def test_a_filters_reduction_is_of_the_rows_that_an_earlier_filter_kept(large, tmp_path):
    frame = pd.DataFrame({"u": np.arange(40, dtype="uint64"), "k": [0, 1] * 20, "v": range(40)})
    frame.to_parquet(tmp_path / "0.parquet")

    def build():
        rows = dd.read_parquet(tmp_path)
        rows = rows[rows.u >= 20]
        return rows[rows.v > rows.groupby("k").v.mean().max()]

    as_dask(build)


def test_a_table_of_renamed_medians_can_be_merged(tables):
    def build():
        medians = tables(1, "pandas", ["k", "j"]).groupby("k")[["j"]].median(split_out=3)
        renamed = medians.rename(columns=str.upper).reset_index()
        return renamed.merge(tables(2, "pandas", ["k", "b"]), on="k")[["k", "b"]]

    as_dask(build)
