"""By every route, what a join copies to and from the host does not grow with its rows."""

from dataclasses import replace
from functools import partial
from unittest.mock import Mock, patch

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from joinbench import join
from joinbench_accelerator.dask import cluster_view
from joinbench_accelerator.dask.api import plan_of
from joinbench_accelerator.dask.graph import on_device
from joinbench_accelerator.dask.p2p_sending import JoinSpec
from joinbench_accelerator.exchange.p2p.exchange import Exchange
from joinbench_accelerator.exchange.p2p.spec import ExchangeSpec
from joinbench_accelerator.exchange.p2p.spill import SpillFile
from joinbench_accelerator.exchange.shards import Shard
from joinbench_accelerator.frames.gpu.cupy_frames import CupyFrames
from joinbench_accelerator.frames.schema import dtypes_of, schema_of
from joinbench_accelerator.kernels.base import RowFormat
from joinbench_accelerator.plan.query import query_of
from joinbench_accelerator.plan.sizes import Cluster
from joinbench_accelerator.radix.broadcast import join_partition
from tests.accelerator.support import from_parts

pytestmark = pytest.mark.gpu
FEW, MANY = 2400, 9600
"""Rows. Each half of the fewest fills the survey's sample."""


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    cluster = Cluster("gpu", {"": 3}, 2**34)
    monkeypatch.setattr(cluster_view, "cluster_of", lambda *_: cluster)
    monkeypatch.setattr("joinbench_accelerator.dask.api._frames_of", lambda _: CupyFrames())
    with dask.config.set(scheduler="sync"):
        yield


def table(keys):
    return pd.DataFrame({"k": keys, "text": pd.Series(keys % 7, dtype="str")})


def distinct(rows):
    return table(np.arange(rows)), table(np.arange(rows) + rows // 2)


def one_hot_key(rows):
    left, right = distinct(rows)
    left.loc[::2, "k"] = rows
    return left, right


def one_small_side(rows):
    """Of which half has no match, and which grows too."""
    return table(np.arange(4 * rows)), table(np.arange(rows) - rows // 2)


def one_row_beside(rows):
    return table(np.arange(rows)), table(np.arange(2))


def planned(gpu, plan, how, tables, **options):
    halves = [[frame[: len(frame) // 2], frame[len(frame) // 2 :]] for frame in tables]
    sides = [from_parts(list(map(gpu.from_host, parts)), parts[0][:0]) for parts in halves]
    joined = join(*sides, None if how == "cross" else "k", how, **options)
    assert plan_of(joined) == plan
    joined = joined.optimize()
    return partial(dask.get, dict(joined.dask), joined.__dask_keys__())


def assert_copies_do_not_grow(copied_bytes, how, tables_of, prepare, most_rows=MANY):
    totals = []
    for rows in (FEW, most_rows):
        left, right = tables = tables_of(rows)
        run = prepare(how, tables)
        copied_bytes.clear()
        found_rows = sum(map(len, run()))
        totals.append(copied_bytes["to host"] + copied_bytes["to device"])
        if how == "leftsemi":
            assert found_rows == left["k"].isin(right["k"]).sum()
        else:
            assert found_rows == len(left.merge(right, how, None if how == "cross" else "k"))
    # Less than a bit for each further row.
    assert 0 < totals[1] < totals[0] + (most_rows - FEW) / 8


@pytest.mark.parametrize(
    ("plan", "how", "tables_of", "options"),
    [
        ("radix shuffle", "outer", distinct, {"validate": "1:1", "indicator": True}),
        ("radix shuffle", "leftsemi", distinct, {}),
        ("radix shuffle, hot keys spread", "outer", one_hot_key, {}),
        ("radix broadcast", "outer", one_small_side, {}),
        ("radix broadcast", "cross", one_row_beside, {}),
    ],
    ids=["shuffle", "semi", "hot key", "broadcast", "cross"],
)
def test_by_tasks(gpu, copied_bytes, monkeypatch, plan, how, tables_of, options):
    monkeypatch.setattr(
        "joinbench_accelerator.plan.strategy.is_broadcast", lambda *_: "broadcast" in plan
    )
    assert_copies_do_not_grow(copied_bytes, how, tables_of, partial(planned, gpu, plan, **options))


def test_streamed_past_a_small_table(gpu, copied_bytes):
    def prepare(how, tables):
        schema = schema_of(CupyFrames(), dtypes_of(tables), query_of(tables, how, [["k"], ["k"]]))
        frames = list(map(gpu.from_host, tables))
        return lambda: [on_device(join_partition, schema, 0, *frames)]

    assert_copies_do_not_grow(copied_bytes, "left", distinct, prepare)


@pytest.fixture
def by_p2p(gpu, monkeypatch):
    monkeypatch.setattr("joinbench_accelerator.plan.route._p2p_reason", lambda *_: "a test says so")
    # Otherwise a small result is cut less often than a large one, and each cut has its copies.
    monkeypatch.setattr("joinbench_accelerator.radix.result._FEWEST_ROWS", 1)
    return partial(planned, gpu, "radix p2p shuffle")


def test_by_p2p(copied_bytes, by_p2p):
    assert_copies_do_not_grow(copied_bytes, "outer", distinct, by_p2p)


def test_the_lists_that_p2p_keeps_on_their_worker_are_copied_on_the_device(gpu, cudf, copied_bytes):
    lists = pd.array([[row] for row in range(MANY)], pd.ArrowDtype(pa.list_(pa.int64())))
    frame = gpu.from_host(pd.DataFrame({"k": np.arange(MANY), "tags": lists}))
    spec = ExchangeSpec("lists", RowFormat("gpu", 1), (1,), 2, 1, 2**30, False, False)
    peers = Mock(address="here", owners=["here", "there"], folder=None, neighbours=list)
    exchange, kept = Exchange(spec, peers), []
    exchange.inbox.add = kept.append
    copied_bytes.clear()
    with patch.object(Exchange, "_share_bytes", 2**30):
        block = [series.column for series in frame.columns.values()]
        exchange.send(0, 0, Shard("gpu", [block]), 1)
        exchange.flush()
    assert copied_bytes["to host"] + copied_bytes["to device"] < MANY / 8
    ((keys, _, tags),) = [message.block for message in kept]
    assert 0 < len(keys) < MANY
    assert tags.values.to_arrow().to_pylist() == [[key] for key in keys.values.get().tolist()]


def test_by_p2p_with_a_hot_key_nothing_but_the_spill_grows(copied_bytes, by_p2p, monkeypatch):
    def uncounted(method):
        def call(*arguments):
            before, found = copied_bytes.copy(), method(*arguments)
            spills.append(copied_bytes - before)
            copied_bytes.subtract(spills[-1])
            return found

        return call

    def prepare(how, tables):
        bucket_bytes = 8 * len(tables[0])
        monkeypatch.setattr(
            JoinSpec, "of", lambda *given: replace(job(*given), bucket_bytes=bucket_bytes)
        )
        return by_p2p(how, tables)

    job, spills = JoinSpec.of, []
    for name in ("write", "read"):
        monkeypatch.setattr(SpillFile, name, uncounted(getattr(SpillFile, name)))
    # The number of spilled batches moves the total a little, so the sizes are further apart.
    assert_copies_do_not_grow(copied_bytes, "outer", one_hot_key, prepare, 3 * MANY)
    assert any(spills)
