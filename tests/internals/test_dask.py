"""Dask's query planner is still as `internals.dask` takes it to be."""

import inspect

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from dask.dataframe.dask_expr import _merge, _shuffle
from distributed import Client, futures_of

from joinbench import join
from joinbench.internals import dask as internals
from joinbench.radix.graph import _ROOTISH_BELOW


def table(column="a", partitions=3):
    return dd.from_pandas(pd.DataFrame({"k": range(9), column: 1.5}), npartitions=partitions)


@pytest.mark.parametrize(
    ("options", "partitions", "method"),
    [
        ({"shuffle_method": "tasks", "broadcast": False}, 3, "task shuffle"),
        ({"shuffle_method": "p2p", "broadcast": False}, 3, "p2p shuffle"),
        ({"shuffle_method": "disk", "broadcast": False}, 3, "disk shuffle"),
        ({"shuffle_method": "tasks", "broadcast": True}, 2, "broadcast"),
        ({}, 1, "blockwise"),
    ],
)
def test_each_way_to_merge_is_recognised(options, partitions, method):
    merged = table().merge(table("b", partitions), on="k", **options)
    assert internals.merge_method(merged.optimize(fuse=False)) == method


def test_each_step_that_names_a_merge_exists():
    assert set(internals._MERGE_METHODS) <= {*vars(_merge), *vars(_shuffle)}


def test_only_a_table_as_persist_gave_it_has_its_partitions_found():
    quiet = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, processes=False, set_as_default=False, **quiet) as client:
        held = client.persist(table())
        found = internals.persisted_partitions(held)
        assert set(found) == set(futures_of(held))
        assert pd.concat(client.gather(found))["k"].tolist() == list(range(9))
        assert internals.persisted_partitions(held[["k"]]) is None
    assert internals.persisted_partitions(table().persist(scheduler="sync")) is None


def test_unknown_categories_are_told_from_known_ones():
    unknown = table()["k"].astype("category")
    assert internals.has_unknown_categories(unknown.dtype)
    assert not internals.has_unknown_categories(unknown.cat.set_categories([1]).dtype)


def test_each_hook_that_the_join_overrides_is_still_called_so():
    for name, own in vars(internals.RadixJoin).items():
        # Dask itself gives the class its `_instances`, once one is made.
        if name.startswith("_") and not name.startswith("__") and name != "_instances":
            theirs = inspect.getattr_static(internals.Expr, name)
            if inspect.isfunction(own):
                ours, wanted = (inspect.signature(each).parameters for each in (own, theirs))
                assert list(ours) == list(wanted), name


def test_the_planner_drops_the_columns_of_a_join_that_nothing_reads():
    narrow = join(table("a"), table("b"), "k")[["a"]].simplify()
    (step,) = narrow.expr.find_operations(internals.RadixJoin)
    assert (step.columns, step.left.columns, step.right.columns) == (["k", "a"], ["k", "a"], ["k"])


def test_a_join_is_named_by_its_inputs_and_shown_by_its_arguments():
    one, same, other = (join(table(), table(name), "k", "left") for name in "bbc")
    assert one.__dask_keys__() == same.__dask_keys__() != other.__dask_keys__()
    assert repr(one.expr) == "RadixJoin(on=['k'], how='left')"
    assert one.expr.tree_repr().splitlines()[0] == "RadixJoin: on=['k'] how='left'"


def test_the_graph_knows_which_tasks_the_scheduler_takes_for_loaders():
    assert dask.config.get("distributed.scheduler.rootish-taskgroup-dependencies") == _ROOTISH_BELOW
