"""What P2P decides as it runs: hot keys, a filter, a broadcast, and what stays in memory."""

from collections import Counter

import dask
import numpy as np
import pandas as pd
import pytest

from joinbench import accelerate, join
from joinbench_accelerator.columns import rows_in
from joinbench_accelerator.exchange.p2p import exchange
from joinbench_accelerator.exchange.p2p.exchange import Exchange
from joinbench_accelerator.exchange.p2p.spill import SpillFile
from joinbench_accelerator.exchange.shards import ROLES
from tests.accelerator.support import HOWS, OnCpu, partitioned, partitions_of, rows_of

pytestmark = pytest.mark.usefixtures("local", "p2p")
EVERY_HOW = [*HOWS, "leftsemi", "left_anti", "right_anti"]


@pytest.fixture
def moved(monkeypatch):
    """Rows, by their side and how they went."""
    rows = Counter()

    def send(self, side, number, shard, buckets, real=Exchange.send):
        rows.update({(side, role): rows_in(getattr(shard, role)) for role in ROLES})
        real(self, side, number, shard, buckets)

    def keep(self, side, number, blocks, copied, real=Exchange.keep):
        rows[side, "kept"] += rows_in(blocks)
        return real(self, side, number, blocks, copied)

    monkeypatch.setattr(Exchange, "send", send)
    monkeypatch.setattr(Exchange, "keep", keep)
    return rows


def table(keys, name):
    keys = np.random.default_rng(0).permutation(keys)
    return pd.DataFrame({"k": keys, name: range(len(keys)), name * 2: keys.astype(str)})


def assert_right(joined, left, right, how):
    is_semi = how == "leftsemi"
    expected = left[left["k"].isin(right["k"])] if is_semi else left.merge(right, how, "k")
    assert rows_of(*partitions_of(joined)) == rows_of(expected)


@pytest.mark.parametrize("how", EVERY_HOW)
def test_hot_keys_are_spread_and_their_partners_copied(device, monkeypatch, moved, how):
    device.tune(monkeypatch, broadcast_bytes=0)
    left = table([*[1] * 400, 2, 2, *[3] * 300, *range(10, 900)], "a")
    right = table([1, 1, 1, *[2] * 500, *[4] * 300, *range(500, 1200)], "b")
    joined = device.join(partitioned(left, 6), partitioned(right, 6), "k", how)
    assert_right(joined, left, right, how)
    assert [moved[side, role] for side in (0, 1) for role in ROLES[1:]] == [700, 2, 800, 3]


@pytest.mark.parametrize("how", EVERY_HOW)
@pytest.mark.parametrize("small", [0, 1])
def test_a_side_that_proves_small_meets_the_other_where_that_is(device, moved, how, small):
    tables = table(np.arange(8000) % 70, "a"), table([*range(50, 90), 55], "b")
    lazy = partitioned(tables[0], [0, 2000, 2000, 4000]), partitioned(tables[1], 2)
    order = 1 if small else -1
    assert_right(device.join(*lazy[::order], "k", how), *tables[::order], how)
    assert moved[1 - small, "kept"] > 0 == moved[1 - small, "hashed"] + moved[1 - small, "spread"]


@pytest.mark.parametrize("how", ["inner", "right", "leftsemi", "left"])
@pytest.mark.parametrize("key_type", [int, str])
def test_rows_that_cannot_match_are_not_sent(monkeypatch, moved, how, key_type):
    OnCpu().tune(monkeypatch, broadcast_bytes=0)
    left = table((np.arange(4000) * 1009).astype(key_type), "a")
    right = table((np.arange(400) * 1009 * 33).astype(key_type), "b")
    assert_right(join(partitioned(left, 8), partitioned(right, 8), "k", how), left, right, how)
    assert moved[0, "hashed"] == 4000 if how == "left" else 122 <= moved[0, "hashed"] < 250


def test_a_filtered_merge_keeps_dasks_partitions(moved):
    left, right = partitioned(table(range(4000), "a"), 8), table(np.arange(400) * 33, "b")
    expected = left.merge(right := partitioned(right, 8), on="k", shuffle_method="tasks")
    with accelerate():
        joined = left.merge(right, on="k", shuffle_method="tasks")
    for ours, stock in zip(
        *(dask.compute(*each.to_delayed()) for each in (joined, expected)), strict=True
    ):
        pd.testing.assert_frame_equal(ours, stock)
    assert 0 < moved[0, "hashed"] < 250


@pytest.mark.parametrize("right_rows", [30, 400, 4000])
def test_rows_have_one_order_whichever_columns_are_computed(right_rows):
    left = table(np.maximum(np.arange(-1000, 3000), 0), "a").assign(wide="x" * 300)
    right = table(range(right_rows), "b").assign(broad="y" * 3000)
    joined = join(partitioned(left, 8), partitioned(right, 8), "k")
    whole = joined.compute()
    for name in "ab":
        assert joined[name].compute().tolist() == whole[name].tolist()


@pytest.mark.parametrize(("keeping_share", "is_spilled"), [(10, False), (0, True)])
def test_only_what_does_not_fit_is_written_and_only_once(monkeypatch, keeping_share, is_spilled):
    written = []

    def write(self, block, bounds, real=SpillFile.write):
        written.append(len(block[0]))
        return real(self, block, bounds)

    monkeypatch.setattr(SpillFile, "write", write)
    monkeypatch.setattr(Exchange, "_share_bytes", 20_000)
    monkeypatch.setattr(exchange, "KEEPING_SHARE", keeping_share)
    monkeypatch.setattr("joinbench_accelerator.plan.sizes.Cluster.slot_bytes", 3000)
    left, right = table(range(3000), "a"), table(range(1000, 4000), "b")
    assert_right(join(partitioned(left, 4), partitioned(right, 4), "k"), left, right, "inner")
    # Keys and the other columns are written apart.
    assert 5000 < sum(written) / 2 <= 6000 if is_spilled else not written
