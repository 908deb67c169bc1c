"""Whole queries on real workers, against Dask's P2P shuffle."""

import pytest
from distributed import wait

from benchmarks import tpch_newcomer
from joinbench.workloads.tpch import QUERIES
from joinbench.workloads.tpch.data import generate
from joinbench_accelerator import accelerate
from joinbench_accelerator.dask import installation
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
