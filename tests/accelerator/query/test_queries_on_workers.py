"""Whole queries on real workers, against Dask's P2P shuffle."""

import dask
import pytest
from distributed import wait

from benchmarks import tpch_newcomer
from joinbench.workloads.tpch import QUERIES
from joinbench.workloads.tpch.data import generate
from joinbench_accelerator import accelerate
from joinbench_accelerator.dask import installation
from joinbench_accelerator.plan import planner
from tests.accelerator.queries import as_if_large, assert_same


def polars_threads():
    import polars

    return polars.thread_pool_size()


@pytest.mark.slow
def test_files_and_persisted_tables_are_taken_within_the_workers_threads(client, tables):
    held = tables(1, "persisted", ["k", "g", "s"])
    wait(held)

    def build():
        rows = held.merge(tables(2, "pandas", ["k", "j"]), on="k")
        return rows.groupby(["s", "j"]).agg({"g": "sum"}, split_out=2)

    expected = build().compute()
    with as_if_large(1), accelerate(strict=True):
        assert_same(build().persist().compute(), expected)
    assert set(client.run(polars_threads).values()) == {1}


@pytest.mark.slow
def test_rows_that_may_not_fit_move_through_the_disk(client, tables, monkeypatch):
    def shared(rows):
        sums = rows.groupby("j").g.sum(split_out=3)
        return sums[sums > sums.mean()]

    monkeypatch.setattr(planner, "_HELD_SHARE", 0)
    for build in (
        lambda rows: rows.groupby(["s", "k"]).g.sum(split_out=3),
        lambda rows: rows.groupby("j").g.median(),
        lambda rows: rows.groupby("j").s.nunique().nlargest(5),
        lambda rows: rows[rows.j > 100].groupby("j").g.mean(split_out=2),
        shared,
    ):
        rows = tables(1, "pandas", ["k", "j", "g", "s"])
        expected = dask.compute(*build(rows).to_delayed())
        with as_if_large(1), monkeypatch.context() as patch, accelerate(strict=True):
            patch.setattr(planner, "MOST_TASK_ROWS", 16)
            planned = build(rows).optimize()
            assert "shuffle-barrier-radix" in str(list(planned.dask))
            assert_same(dask.compute(*planned.to_delayed()), expected)


@pytest.mark.slow
def test_workers_with_another_polars_leave_the_steps_to_dask(client, tables, monkeypatch):
    monkeypatch.setattr(installation, "_polars_version", lambda: "99.0")
    rows = tables(1, "pandas", ["k", "g"])
    expected = rows.groupby("k").g.sum().compute()
    with (
        as_if_large(),
        accelerate() as acceleration,
        pytest.warns(match="2 workers lack polars 99"),
    ):
        assert_same(rows.groupby("k").g.sum().compute(), expected)
    assert {step.engine for step in acceleration.steps} == {"dask"}


@pytest.mark.slow
def test_tpch_as_a_newcomer_writes_it_is_taken_whole(client, tmp_path):
    from benchmarks.queries import check

    data = generate(client, 0.01, str(tmp_path), "")[0][0][0].result()
    for number in QUERIES:
        expected = tpch_newcomer.query(f"q{number}", data).compute()
        with accelerate(strict=True):
            check(tpch_newcomer.query(f"q{number}", data).compute(), expected)
