"""`plan_join` says how a join will run, and why, with no cluster and no rows."""

from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

from joinbench_accelerator.plan.query import query_of
from joinbench_accelerator.plan.route import JoinRequest, StockPlan, plan_join
from joinbench_accelerator.plan.sizes import Cluster, Placement, TableSize

MIB = 2**20
CLUSTER = Cluster("cpu", {"a": 1, "b": 1}, 4096 * MIB)


def held(partitions, size_bytes):
    placement = Placement(["a", "b"] * (partitions // 2), [size_bytes // partitions] * partitions)
    return TableSize(partitions, size_bytes, placement)


def planned(left, right, how="inner", cluster=CLUSTER, has_client=True, **request):
    query = query_of([pd.DataFrame({"k": [0]})] * 2, how, [["k"], ["k"]])
    sizes = SimpleNamespace(has_client=has_client, cluster=cluster, tables=[left, right])
    return plan_join(JoinRequest(query, [[8], [8]], **request), sizes)


@pytest.mark.parametrize(
    ("left", "right", "options", "expected"),
    [
        (
            held(8, 400 * MIB),
            held(2, MIB),
            {},
            "broadcast (slots: 2, partitions: 8), as the right table has 1.00 MiB, "
            "and the other is evenly placed",
        ),
        (
            TableSize(1, MIB),
            TableSize(50),
            {},
            "stream, as the left table has 1.00 MiB, and the other is yet to be made",
        ),
        (
            held(8, 400 * MIB),
            held(8, 400 * MIB),
            {},
            "shuffle (slots: 4, partitions: 8), as neither table is known "
            "to be small enough to copy",
        ),
        (
            TableSize(40),
            TableSize(40),
            {},
            "p2p (slots: 10, partitions: 40), as the tables may be "
            "over a quarter of the workers' memory",
        ),
        (
            held(8, 400 * MIB),
            held(2, MIB),
            {"stock": StockPlan("shuffle", 8)},
            "shuffle (slots: 2, Dask's own partitions: 8), as a later step may care where rows are",
        ),
        (
            held(8, MIB),
            held(8, MIB),
            {"stock": StockPlan("aligned", 8)},
            "dask, as the tables are already aligned",
        ),
    ],
)
def test_a_plan_says_how_and_why(left, right, options, expected):
    assert str(planned(left, right, **options)) == expected


def test_one_of_dasks_shuffles_is_broadcast_only_if_it_is_free():
    tables, stock = (held(8, 400 * MIB), held(2, MIB)), StockPlan("shuffle", 8)
    assert planned(*tables, stock=stock, is_free=True).route == "broadcast"


def test_a_small_side_whose_rows_must_be_tallied_does_not_stream():
    tables = TableSize(1, MIB), TableSize(12)
    assert planned(*tables).route == "stream" != planned(*tables, needs_tally=(True, False)).route


def test_dasks_own_partitions_go_by_p2p_where_tasks_would_need_stages():
    cluster = replace(CLUSTER, threads={str(worker): 1 for worker in range(100)})
    table = TableSize(100, 60_000 * MIB // 2, Placement(list(cluster.threads), [300 * MIB] * 100))
    options = {"cluster": replace(cluster, thread_bytes=2**36), "stock": StockPlan("shuffle", 100)}
    assert planned(table, table, is_free=True, **options).layout.fanouts == (10, 10)
    assert planned(table, table, **options).route == "p2p"


def test_with_no_cluster_a_merge_that_may_not_fit_stays_with_dask():
    plan = planned(TableSize(90), TableSize(90), has_client=False, stock=StockPlan("shuffle", 90))
    assert plan.route == "dask"
