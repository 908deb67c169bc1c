"""The route by P2P in one process: spilling, buckets that are too large, and the choice of it."""

import gc
import random
from collections import Counter
from decimal import Decimal
from weakref import WeakValueDictionary

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask.utils import key_split

from joinbench import join
from joinbench.common.errors import JoinbenchError
from joinbench_accelerator.columns import bytes_in
from joinbench_accelerator.dask import cluster_view, peers
from joinbench_accelerator.dask.api import plan_of
from joinbench_accelerator.exchange.p2p import exchange
from joinbench_accelerator.exchange.p2p.exchange import Exchange
from joinbench_accelerator.exchange.shards import Shard
from joinbench_accelerator.radix import result
from joinbench_accelerator.radix import slot_join as joining
from tests.accelerator.clusters import open_files
from tests.accelerator.support import HOWS, partitioned, partitions_of, rows_of

pytestmark = pytest.mark.usefixtures("local")
SHAPES = {
    "even": (range(1500), range(700, 2500)),
    "hot on the left": ([*[5] * 600, *[-1] * 300, *range(600)], [5, 5, *range(300, 900)]),
    "hot on the right": ([5, *range(300, 400)], [*[5] * 900, *range(1500)]),
    "hot on both": ([*[5] * 110, *range(400)], [*[5] * 100, *range(300, 600)]),
}


def tables(shape):
    found = []
    for name, keys in zip("ab", SHAPES[shape], strict=True):
        numbers = np.random.default_rng(0).permutation(len(keys))
        text = pd.Series(numbers**2).astype(str).where(numbers % 7 > 0)
        found.append(pd.DataFrame({"k": np.take(keys, numbers), name: numbers, name * 2: text}))
    return found


@pytest.fixture
def spilling(p2p, monkeypatch, tmp_path):
    """Gives the folder."""
    monkeypatch.setattr(Exchange, "_share_bytes", 20_000)
    monkeypatch.setattr(exchange, "KEEPING_SHARE", 0)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        yield tmp_path


@pytest.mark.usefixtures("spilling")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("how", ["inner", "outer", "left_anti", "leftsemi"])
def test_rows_are_those_of_pandas(device, shape, how):
    left, right = tables(shape)
    joined = device.join(partitioned(left, 5), partitioned(right, 4), "k", how)
    expected = (
        left[left["k"].isin(right["k"])] if how == "leftsemi" else left.merge(right, how, "k")
    )
    parts = partitions_of(joined)
    assert device.plan == "radix p2p shuffle"
    assert rows_of(*parts) == rows_of(expected)
    if device.name == "cpu":
        assert {tuple(part.dtypes) for part in parts} == {tuple(expected.dtypes)}


@pytest.mark.usefixtures("spilling")
@pytest.mark.parametrize("how", HOWS)
def test_every_kind_of_column_comes_back_from_the_disk(how):
    numbers = np.arange(300)
    left = pd.DataFrame(
        {
            "k": (numbers % 250).astype(str),
            "j": pd.array([None, 1, 2] * 100, "Int8"),
            "flag": numbers % 2 > 0,
            "kind": pd.Categorical(numbers % 3),
            "object": [(n,) if n % 2 else None for n in range(300)],
            "decimal": pd.array(list(map(Decimal, range(300))), pd.ArrowDtype(pa.decimal128(5, 2))),
            "id": pd.array(2**60 + numbers, "Int64"),
        }
    )
    right = left[100:].assign(k=(numbers[100:] + 30).astype(str))
    joined = join(partitioned(left, 3), partitioned(right, 2), ["k", "j"], how)
    assert rows_of(*partitions_of(joined)) == rows_of(left.merge(right, how, ["k", "j"]))


@pytest.mark.usefixtures("spilling")
def test_integers_that_a_float_would_round_are_kept_in_every_partition():
    left, right = tables("even")
    right.loc[right["k"] == 701, "b"] = 2**60 + 1
    parts = partitions_of(join(partitioned(left, 3), partitioned(right, 3), "k", "left"))
    assert {str(part["b"].dtype) for part in parts} == {"Int64"}
    assert pd.concat(parts)["b"].max() == 2**60 + 1


@pytest.mark.usefixtures("p2p")
@pytest.mark.parametrize("shape", SHAPES)
def test_each_attempt_gives_the_same_partitions_however_rows_arrive(monkeypatch, shape):
    held, send, flush = [], Exchange.send, Exchange.flush

    def in_any_order(self, least_bytes=0):
        if not least_bytes:
            chance.shuffle(held)
            while held:
                send(self, *held.pop())
        flush(self, least_bytes)

    monkeypatch.setattr(Exchange, "send", lambda _, *arguments: held.append(arguments))
    monkeypatch.setattr(Exchange, "flush", in_any_order)
    monkeypatch.setattr(result, "_FEWEST_ROWS", 1)
    joined = join(*(partitioned(table, 6) for table in tables(shape)), "k", "outer")
    monkeypatch.setattr(exchange, "KEEPING_SHARE", 0)
    attempts = []
    for share_bytes in (10**9, 30_000, 1):
        chance = random.Random(share_bytes)
        monkeypatch.setattr(Exchange, "_share_bytes", share_bytes)
        attempts.append(partitions_of(joined))
    for first, *others in zip(*attempts, strict=True):
        for other in others:
            pd.testing.assert_frame_equal(first, other)


@pytest.mark.usefixtures("spilling")
@pytest.mark.parametrize("shape", ["even", "hot on the right"])
def test_no_step_holds_much_more_than_a_bucket_and_partitions_are_even(monkeypatch, shape):
    loaded = []

    def measured(schema, blocks, runs, real=joining.Builder):
        loaded.append(sum(map(bytes_in, blocks)))
        return real(schema, blocks, runs)

    monkeypatch.setattr(joining, "Builder", measured)
    monkeypatch.setattr(result, "_FEWEST_ROWS", 1)
    joined = join(*(partitioned(table, 24) for table in tables(shape)), "k", "right")
    lengths = list(map(len, partitions_of(joined)))
    assert max(loaded) < 2 * 4000
    assert max(lengths) < 1.8 * np.mean(lengths)


@pytest.mark.usefixtures("p2p")
def test_a_bucket_that_outgrows_the_cache_is_scattered(device, monkeypatch):
    device.tune(monkeypatch, bucket_rows=2)
    left, right = tables("even")
    joined = device.join(partitioned(left), partitioned(right), "k", "outer")
    assert rows_of(*partitions_of(joined)) == rows_of(left.merge(right, "outer", "k"))


@pytest.mark.usefixtures("spilling")
def test_validate_finds_a_hot_key_and_a_single_repeat():
    hot, even = tables("hot on the left")[0], tables("even")[1]
    for left, key in ((hot[hot["k"] >= 0], 5), (pd.concat([even, even[even["k"] == 800]]), 800)):
        with pytest.raises(pd.errors.MergeError, match=f"left table, and it repeats k={key}"):
            join(partitioned(left, 5), partitioned(even), "k", validate="1:1").compute()
    assert len(join(partitioned(hot, 5), partitioned(even), "k", validate="m:1").compute()) == 0


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ({"k": [7] * 200}, {"k": [7] * 200}, r"would give 40,000 rows(?s:.*)k=7 \(40,000 rows\)"),
        ({"k": [7] * 9000}, {"k": [7] * 9000}, "k=7 has at least 70.31 kiB of rows in each table"),
        (
            {"k": [0] * 50},
            {"k": range(1000), "v": ["x" * 10**4] + [""] * 999},
            "One share of the join would give 25 rows",
        ),
    ],
)
def test_a_result_that_cannot_fit_is_refused(p2p, monkeypatch, left, right, message):
    monkeypatch.setattr(result, "_share_bytes", lambda _: 50_000)
    with pytest.raises(JoinbenchError, match=message):
        join(partitioned(pd.DataFrame(left)), partitioned(pd.DataFrame(right)), "k").compute()


def test_files_are_closed_as_soon_as_the_result_is_computed(spilling):
    joined = join(*(partitioned(table, 4) for table in tables("even")), "k")
    meta = pd.Series(dtype=int)
    gc.disable()
    try:
        during = joined.map_partitions(lambda _: pd.Series(len(open_files(spilling))), meta=meta)
        assert during.compute(scheduler="threads").max() > 0
        assert open_files(spilling) == list(spilling.iterdir()) == []
    finally:
        gc.enable()


def test_rows_that_go_missing_fail_the_join(p2p, monkeypatch):
    def lossy(self, side, number, shard, buckets, real=Exchange.send):
        real(self, side, number, shard if number else Shard("cpu"), buckets)

    monkeypatch.setattr(Exchange, "send", lossy)
    with pytest.raises(JoinbenchError, match="lost 900 rows"):
        join(*map(partitioned, tables("even")), "k").compute()


def test_a_worker_is_sent_no_more_at_once_than_half_of_its_share(monkeypatch, p2p):
    sizes = []
    monkeypatch.setattr(exchange, "_SMALLEST_MESSAGE_BYTES", 1)
    # The tracebacks of earlier tests keep their exchanges, which would share it.
    monkeypatch.setattr(peers, "_ALONE", WeakValueDictionary())
    monkeypatch.setattr(Exchange, "_share_bytes", 10_000)

    def measured(self, message, is_lent, real=Exchange.receive):
        sizes.append(bytes_in([message.block]))
        real(self, message, is_lent)

    monkeypatch.setattr(Exchange, "receive", measured)
    side = partitioned(pd.DataFrame({"k": range(9000)}))
    assert len(join(side, side, "k").compute()) == 9000
    assert max(sizes) == 5000


@pytest.fixture
def as_on_a_cluster(monkeypatch):
    def sized(threads, memory_bytes):
        monkeypatch.setattr(cluster_view, "CPU_COUNT", threads)
        monkeypatch.setattr(cluster_view, "machine_bytes", lambda: memory_bytes)

    def named(self, device, real=cluster_view.ClusterView.__init__):
        real(self, device)
        self.name = "a cluster"

    monkeypatch.setattr(cluster_view.ClusterView, "__init__", named)
    return sized


def unknown(partitions):
    return partitioned(pd.DataFrame({"k": range(partitions)}), partitions)


def test_the_graph_for_a_thousand_workers(as_on_a_cluster):
    as_on_a_cluster(1000, 4000 * 2**30)
    graph = join(unknown(2000), unknown(2000), "k").expr.lower_completely()._layer()
    assert Counter(map(key_split, graph)) == {
        "radix-survey": 8,
        "radix-decide": 1,
        "radix-send": 4000,
        "radix-refine": 1,
        "shuffle-barrier-radix": 1,
        "radix-count": 1000,
        "radix-tally": 1,
        "radix-partition": 4000,
    }
    assert sum(len(task.dependencies) for task in graph.values()) < 3 * len(graph)


@pytest.mark.parametrize(
    ("partitions", "memory_gib", "how", "is_p2p"),
    [(2, 8, "inner", False), (2, 0.5, "inner", True), (30, 99, "inner", True)],
)
def test_the_route_is_chosen_by_size(as_on_a_cluster, partitions, memory_gib, how, is_p2p):
    as_on_a_cluster(2, memory_gib * 2**30)
    assert ("p2p" in plan_of(join(unknown(partitions), unknown(partitions), "k", how))) == is_p2p
    assert "p2p" not in plan_of(join(unknown(partitions), unknown(partitions), how="cross"))


def test_with_no_cluster_only_tables_known_not_to_fit_go_through_the_disk(monkeypatch, tmp_path):
    side = pd.DataFrame({"k": range(10**5)})
    dd.from_pandas(side, 4).to_parquet(tmp_path)
    monkeypatch.setattr(cluster_view, "machine_bytes", lambda: 3 * 10**6)
    stored = dd.read_parquet(tmp_path)
    assert "p2p" not in plan_of(join(unknown(30), unknown(30), "k"))
    assert plan_of(joined := join(stored, stored, "k")) == "radix p2p shuffle"
    assert len(joined.compute()) == 10**5
