"""Files that pandas did not write, files that change, and rows that would not fit in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from joinbench_accelerator import JoinbenchError, accelerate, explain
from joinbench_accelerator.dask import cluster_view
from joinbench_accelerator.operators import rows
from joinbench_accelerator.operators.calls import _FUNCTIONS
from joinbench_accelerator.plan.sizes import Cluster
from tests.accelerator.queries import assert_same
from tests.accelerator.query.test_takeover import as_dask, engines


def write(path, values, **options):
    pq.write_table(pa.table({"k": [1] * len(values), "v": values}), path, **options)


@pytest.mark.parametrize("options", [{}, {"filters": [("k", ">", 0)]}])
def test_floats_with_no_statistics_may_be_infinite(large, tmp_path, options):
    write(tmp_path / "0.parquet", [np.inf, -np.inf], write_statistics=False)
    write(tmp_path / "1.parquet", [1.0, 2.0])
    steps = as_dask(lambda: dd.read_parquet(tmp_path, **options).v.sum()).steps
    assert "may be infinite" in str(steps)


@pytest.mark.parametrize("values", [[1, 2, 30, 40], [None, 7]])
def test_a_query_that_is_computed_again_reads_a_changed_file(large, tmp_path, values):
    write(path := tmp_path / "0.parquet", [1, 2])
    query = dd.read_parquet(tmp_path).groupby("k").v.mean()
    with accelerate(strict=True):
        query.compute()
        write(path, values)
        given = query.compute()
    assert_same(given, query.compute())


def test_a_file_that_changes_after_planning_is_not_read_in_part(large, tmp_path):
    write(path := tmp_path / "0.parquet", [1, 2])
    with accelerate():
        planned = dd.read_parquet(tmp_path).v.sum().optimize()
    write(path, [1, 2, 3])
    with pytest.raises(JoinbenchError, match="has changed since the query was planned"):
        planned.compute()


def test_a_named_range_as_the_index_is_left_to_dask(large, tmp_path):
    pd.DataFrame({"v": [1, 2]}).rename_axis("row").to_parquet(tmp_path / "0.parquet")
    assert "range with a name" in str(explain(dd.read_parquet(tmp_path).v.sum()))


@pytest.mark.parametrize("build", [lambda v: v + 0, lambda v: 0 - v], ids=["add", "sub"])
def test_zeros_have_the_signs_that_numpy_gives(large, tmp_path, build):
    write(tmp_path / "0.parquet", [0.0, -0.0])
    as_dask(lambda: (1 / build(dd.read_parquet(tmp_path).v)).min())


@pytest.mark.parametrize(
    ("build", "step", "fits"),
    [
        (lambda rows: rows.groupby("few").v.sum(), "groupby.sum", True),
        (lambda rows: rows.groupby("k").v.sum(split_out=4), "groupby.sum", False),
        (lambda rows: rows.groupby("few").v.median(), "groupby.median", False),
        (lambda rows: rows.merge(rows, on="k").groupby("few_x").v_y.sum(), "groupby.sum", False),
    ],
)
def test_rows_that_would_fill_memory_and_cannot_be_spilled_stay_with_dask(
    large, tmp_path, monkeypatch, build, step, fits
):
    for part, keys in enumerate(np.arange(40_000).reshape(4, -1)):
        table = pa.table({"k": keys, "few": keys % 3, "v": keys / 2})
        pq.write_table(table, tmp_path / f"{part}.parquet", row_group_size=1000)
    for thread_bytes, is_taken in ((10**9, True), (10**6, fits)):
        cluster = Cluster("cpu", {"": 2}, thread_bytes)
        monkeypatch.setattr(cluster_view, "cluster_of", lambda *_, cluster=cluster: cluster)
        steps = explain(build(dd.read_parquet(tmp_path)))
        assert (engines(steps)[step] == "radix") == is_taken
        assert ("workers' memory" in str(steps)) != is_taken


def test_a_row_group_that_is_too_large_for_a_task_is_read_in_pieces(large, tmp_path, monkeypatch):
    def scan(*arguments):
        read.append(sum(run.rows for run in arguments[-1]))
        return rows.scan(*arguments)

    def build():
        table = dd.read_parquet(tmp_path)
        return table[table.v % 997 == 0].drop_duplicates("v", split_out=1)

    write(tmp_path / "0.parquet", np.arange(40_000), row_group_size=30_000)
    read, expected = [], build().compute()
    monkeypatch.setattr(cluster_view, "cluster_of", lambda *_: Cluster("cpu", {"": 1}, 5 * 10**6))
    monkeypatch.setitem(_FUNCTIONS, "scan", scan)
    with accelerate(strict=True):
        assert_same(build().compute(), expected)
    assert sum(read) == 40_000
    assert max(read) < 15_000
