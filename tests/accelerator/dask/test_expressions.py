"""Dask's query planner is still as `internals.dask` takes it to be."""

import inspect
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.dataframe.dask_expr import _merge, _shuffle
from distributed import Client, futures_of

from joinbench import join
from joinbench.internals import dask as internals
from joinbench_accelerator.dask import expressions as ours
from joinbench_accelerator.dask import radix_merge, tables
from joinbench_accelerator.dask.accelerate import TESTED_DASK
from joinbench_accelerator.dask.graph import _ROOTISH_BELOW
from joinbench_accelerator.dask.merge import OfferedMerge
from joinbench_accelerator.frames.cpu.codecs import has_unknown_categories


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


def test_the_partitions_that_persist_gave_are_found_behind_a_table():
    quiet = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, processes=False, set_as_default=False, **quiet) as client:
        held = client.persist(table())
        found = tables.persisted_partitions(held[["k"]].expr)
        assert set(found) == set(futures_of(held))
        assert pd.concat(client.gather(found))["k"].tolist() == list(range(9))
        filtered = held[held["k"] > 3].expr
        assert tables.persisted_partitions(filtered) is None
        assert tables.persisted_partitions(filtered, or_derived=True) == found
        assert tables.persisted_partitions(held.partitions[1:].expr, or_derived=True) is None
    assert tables.persisted_partitions(table().persist(scheduler="sync").expr) is None


def test_the_size_of_a_pandas_frame_is_found_behind_a_table():
    long = dd.from_pandas(pd.DataFrame({"k": np.arange(10_000)}), npartitions=2)
    assert 80_000 <= tables.local_bytes(long[long["k"] > 3].expr) < 90_000
    assert tables.local_bytes(long.map_partitions(pd.DataFrame.copy).expr) is None


@pytest.mark.parametrize("reader", [{}, {"filesystem": "arrow"}])
def test_the_files_are_found_behind_a_table(tmp_path, reader):
    table().assign(b=1, c=2).to_parquet(tmp_path, write_index=False)
    read = dd.read_parquet(tmp_path, **reader)[["k", "a"]]
    for step in (read.simplify(), read[read["k"] > 3].optimize(fuse=False)):
        system, paths, dtypes = tables.parquet_files(step.expr)
        assert sum(info.size > 0 for info in system.get_file_info(paths)) == 3
        assert dtypes == [int, float]
    assert len(tables.origins_of(read.merge(table(), on="k").expr)) == 2


def test_unknown_categories_are_told_from_known_ones():
    unknown = table()["k"].astype("category")
    assert has_unknown_categories(unknown.dtype)
    assert not has_unknown_categories(unknown.cat.set_categories([1]).dtype)


@pytest.mark.parametrize(
    "step",
    [
        radix_merge.RadixMerge,
        ours.RadixJoin,
        ours.RadixBroadcast,
        ours.RadixBlockwise,
        radix_merge._Unfused,
        OfferedMerge,
    ],
)
def test_each_hook_that_a_step_overrides_is_still_called_so(step):
    theirs = step.__bases__[-1]
    helpers = {
        "_prefix",
        "_stock",
        "_streams",
        "_pushed_into",
        "_tested_by",
        "_sides_for",
        "_filtered",
    }
    # Dask itself gives the class its `_instances`, once one is made.
    for name in vars(step).keys() - helpers - {"_instances"}:
        if name.startswith("_") and not name.startswith("__"):
            overriding, wanted = (inspect.getattr_static(each, name) for each in (step, theirs))
            if inspect.isfunction(overriding):
                overriding, wanted = (
                    inspect.signature(each).parameters for each in (overriding, wanted)
                )
                assert list(overriding) == list(wanted), name


def test_the_planner_drops_the_columns_of_a_join_that_nothing_reads():
    narrow = join(table("a"), table("b"), "k")[["a"]].simplify()
    (step,) = narrow.expr.find_operations(radix_merge.RadixMerge)
    assert (step.columns, step.left.columns, step.right.columns) == (["a"], ["k", "a"], ["k"])


def test_a_join_is_named_by_its_inputs_and_shown_by_its_arguments():
    one, same, other = (join(table(), table(name), "k", "left") for name in "bbc")
    assert one.__dask_keys__() == same.__dask_keys__() != other.__dask_keys__()
    assert repr(one.expr) == "RadixMerge(keys=[('k', 'k')], how='left')"
    assert one.expr.tree_repr().splitlines()[0] == "RadixMerge: keys=[('k', 'k')] how='left'"


def test_the_pinned_release_is_one_that_accelerate_is_said_to_be_tested_on():
    pins = (Path(__file__).parents[3] / "constraints.txt").read_text().splitlines()
    assert {f"dask=={version}" for version in TESTED_DASK} & set(pins)


def test_the_graph_knows_which_tasks_the_scheduler_takes_for_loaders():
    assert dask.config.get("distributed.scheduler.rootish-taskgroup-dependencies") == _ROOTISH_BELOW
