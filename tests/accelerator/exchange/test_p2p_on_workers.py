"""The route by P2P on real worker processes, and what goes wrong there."""

import re
import resource
import time

import dask
import pandas as pd
import pytest
from distributed import Event, wait

from joinbench import accelerate, join
from joinbench.common.errors import JoinbenchError
from joinbench.measure import readers
from joinbench.workloads.answer import SIDES, answer_in_shares
from joinbench.workloads.join import generated
from joinbench_accelerator.dask.api import plan_of
from joinbench_accelerator.dask.shuffle import Attempt
from joinbench_accelerator.exchange.p2p import exchange
from joinbench_accelerator.exchange.shards import Shard
from tests.accelerator.clusters import (
    CPU,
    answer_of_result,
    as_answer,
    joins_with_a_kill,
    lazy_tables,
    left_behind,
    peak_bytes,
)
from tests.accelerator.support import from_parts, partitioned, rows_of
from tests.support.clusters import on_workers
from tests.support.engines import answer_given, persisted

DATASET = generated("merge", rows=60_000, key_type="string", skew=0.3, how="outer")


def lazy_answer(dataset=DATASET, how="outer", tables=None):
    joined = join(*(tables or lazy_tables(dataset, 8)), "key", how)
    assert plan_of(joined) == "radix p2p shuffle"
    return answer_of_result(joined, dataset)


def right_answer(dataset=DATASET, how="outer"):
    return dataset.known_answer(how, 0, 1, CPU)


@pytest.fixture
def spilling(client):
    """Each worker holds about 200 kB."""

    def hold_little(patch):
        patch.setattr(exchange, "MEMORY_SHARE", 1e-4)
        patch.setattr(exchange, "KEEPING_SHARE", 0)

    with on_workers(client, hold_little):
        yield client


def totals(client):
    names = "transfer_bytes", "shared_bytes", "spilled_bytes", "spill_s"

    def read(dask_worker):
        matched = readers.radix_total(dask_worker, "matched", "bytes")
        found = {name: getattr(readers, name)(dask_worker) for name in names}
        # On a busy machine Dask may also move a partition of an input.
        found["transfer_bytes"] -= dask_worker.transfer_outgoing_bytes_total
        return found | {"matched": matched}

    return pd.DataFrame(client.run(read)).sum(axis=1)


def test_what_is_moved_and_spilled_is_counted(spilling):
    dataset, before = generated("merge", rows=100_000), totals(spilling)
    assert as_answer(lazy_answer(dataset, "inner").compute()) == right_answer(dataset, "inner")
    grown = (totals(spilling) - before) / (2 * 100_000)
    # A row is 16 bytes, and 2 for its partition. Packed, its key takes 4.
    assert grown["transfer_bytes"] + grown["shared_bytes"] == pytest.approx(18 / 2, rel=0.1)
    # It is written, its keys are read, and then all.
    assert grown["spilled_bytes"] == pytest.approx(14 + 6 + 14, rel=0.1)
    assert (grown["matched"], grown["spill_s"] > 0) == (16, True)
    assert left_behind(spilling) == []


@pytest.mark.slow
def test_two_joins_at_once_and_one_of_another(spilling):
    other = generated("merge", rows=40_000, seed=1)
    left, right = lazy_tables(other, 8)
    chained = join(join(left, right, "key"), left[["key"]], "key")
    found = dask.compute(
        lazy_answer(), lazy_answer(other, "inner"), answer_of_result(chained, other)
    )
    assert list(map(as_answer, found)) == [right_answer(), *[right_answer(other, "inner")] * 2]
    assert left_behind(spilling) == []


def held_up(tables):
    """A late partition, which is not sampled, sets the event `reached` and waits for `go`."""

    def pause(partition, partition_info):
        if partition_info["number"] == 6:
            Event("reached").set()
            Event("go").wait(60)
        return partition

    return [tables[0].map_partitions(pause, meta=tables[0]._meta), tables[1]]


def wait_until_spilled(client, before):
    assert Event("reached").wait(60)
    while totals(client)["spilled_bytes"] == before["spilled_bytes"]:
        time.sleep(0.02)


@pytest.mark.slow
def test_a_cancelled_join_leaves_nothing_and_can_be_run_again(spilling):
    answer, before = lazy_answer(tables=held_up(lazy_tables(DATASET, 8))), totals(spilling)
    future = spilling.compute(answer)
    wait_until_spilled(spilling, before)
    future.cancel()
    Event("go").set()
    assert left_behind(spilling) == []
    assert as_answer(answer.compute()) == right_answer()


@pytest.mark.slow
def test_a_full_disk_is_named_and_leaves_nothing(spilling):
    def limit_files(size_bytes):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, resource.RLIM_INFINITY))

    address = min(spilling.nthreads())
    folder = spilling.run(lambda dask_worker: dask_worker.local_directory)[address]
    spilling.run(limit_files, 100_000, workers=[address])
    future = spilling.compute(lazy_answer())
    try:
        with pytest.raises(JoinbenchError, match=f"could not spill to {folder}: File too large"):
            future.result()
    finally:
        spilling.run(limit_files, resource.RLIM_INFINITY)
        future.release()
    assert left_behind(spilling) == []


@pytest.mark.slow
def test_a_message_whose_answer_is_lost_is_stored_once(client):
    def lose_answers(patch):
        async def receive(self, data, real=Attempt.receive):
            reply = await real(self, data)
            if data[:2] not in (seen := vars(self).setdefault("seen", set())):
                seen.add(data[:2])
                raise ConnectionResetError
            return reply

        patch.setattr(Attempt, "receive", receive)
        patch.setattr(Attempt, "restart", None)

    with on_workers(client, lose_answers):
        assert as_answer(lazy_answer().compute()) == right_answer()


@pytest.mark.slow
def test_a_partition_that_is_sent_twice_starts_the_exchange_again(client, tmp_path):
    def send_twice(patch):
        def send(self, side, number, shard, buckets, real=exchange.Exchange.send):
            real(self, side, number, shard, buckets)
            if (side, number) == (1, 0):
                with (tmp_path / "attempts").open("a") as file:
                    is_first = not file.tell()
                    file.write("x")
                real(self, side, 99, shard if is_first else Shard("cpu"), buckets)

        patch.setattr(exchange.Exchange, "send", send)

    with on_workers(client, send_twice):
        assert as_answer(lazy_answer().compute()) == right_answer()
    assert (tmp_path / "attempts").read_text() == "xx"
    assert left_behind(client) == []


@pytest.mark.slow
def test_a_task_that_was_not_placed_goes_to_its_slot(client):
    def place_only_itself(patch):
        def place(self, addresses, real=Attempt.place):
            real(self, addresses if len(addresses) == 1 else {})

        patch.setattr(Attempt, "place", place)

    with on_workers(client, place_only_itself):
        assert as_answer(lazy_answer().compute()) == right_answer()


@pytest.mark.filterwarnings("ignore:You are merging on int and float")
@pytest.mark.parametrize(
    ("odd", "attempts"),
    [
        ({"k": [2.0, None], "v": [7.0, None]}, 1),
        ({"k": [2, 3], "v": [7.0, 8]}, 1),
        ({"k": [2.5, 3], "v": [0.5, 1]}, 2),
    ],
)
def test_accelerate_takes_partitions_that_belie_their_types(client, p2p, tmp_path, odd, attempts):
    def noted(partition):
        with (tmp_path / "reads").open("a") as file:
            file.write("x")
        return partition

    parts = [pd.DataFrame({"k": [1, 2], "v": [5, 6]}), pd.DataFrame(odd)]
    right, left = pd.DataFrame({"k": [1, 2, 3], "w": 0.5}), from_parts(parts, parts[0][:0])
    with accelerate():
        joined = left.map_partitions(noted, meta=left._meta, enforce_metadata=False).merge(
            partitioned(right), on="k", how="left", broadcast=False
        )
    found, expected = joined.compute(), pd.concat(parts).merge(right, on="k", how="left")
    assert rows_of(found) == rows_of(expected)
    assert found.dtypes.equals(expected.dtypes)
    assert len((tmp_path / "reads").read_text()) == 2 * attempts


@pytest.mark.slow
def test_a_join_laid_out_for_a_cluster_runs_without_it_too(client):
    assert as_answer(lazy_answer().compute(scheduler="sync")) == right_answer()


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
@pytest.mark.slow
def test_some_partitions_and_other_collections(client):
    joined = join(*lazy_tables(DATASET, 8), "key")
    lengths = joined.map_partitions(len).compute().tolist()
    assert len(joined.partitions[-1].compute()) == lengths[-1]
    assert len(joined["payload_x"].to_dask_array().compute()) == sum(lengths)
    assert dask.compute(*map(dask.delayed(len), joined.to_delayed())) == tuple(lengths)


@pytest.mark.slow
def test_workers_that_come_and_go(start_cluster):
    client = start_cluster(n_workers=2, threads_per_worker=1, memory_limit="1GB")
    answer = client.compute(lazy_answer(tables=held_up(lazy_tables(DATASET, 8))))
    assert Event("reached").wait(60)
    first = set(client.nthreads())
    client.cluster.scale(3)
    client.wait_for_workers(3)
    Event("go").set()
    assert as_answer(answer.result()) == right_answer()

    Event("go").clear(), Event("reached").clear(), answer.release()
    assert left_behind(client) == []
    answer = client.compute(lazy_answer(tables=held_up(lazy_tables(DATASET, 8))))
    assert Event("reached").wait(60)
    busy = {at for at, keys in client.processing().items() if keys}
    client.retire_workers([min(first - busy or first)])
    Event("go").set()
    assert as_answer(answer.result()) == right_answer()
    answer.release()
    assert left_behind(client) == []


@pytest.mark.slow
def test_workers_killed_at_random(start_cluster):
    client = start_cluster(n_workers=3, threads_per_worker=1, memory_limit="600MB")
    steps = [
        re.search(r"radix-\w+", line)[0] for line in joins_with_a_kill(client, (0, 1, 5), 10**6)
    ]
    assert steps == ["radix-send", "radix-count", "radix-partition"]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("is_persisted", [False, True])
def test_inputs_of_twice_the_workers_memory(start_cluster, is_persisted):
    limit_bytes = 600 * 10**6
    client = start_cluster(n_workers=2, threads_per_worker=1, memory_limit=limit_bytes)
    workers = set(client.nthreads())
    dataset = generated("merge", rows=19 * 10**6, key_type="sparse", payload_columns=7)
    assert sum(map(dataset.table_bytes, SIDES)) >= 2 * 2 * limit_bytes
    if is_persisted:
        wait(result := client.persist(join(*persisted(client, dataset, 64), "key")))
        given = answer_given(client, result, dataset.columns())
    else:
        given = as_answer(lazy_answer(dataset, "inner", lazy_tables(dataset, 80)).compute())
    peaks = client.run(peak_bytes)
    assert given == answer_in_shares(client, dataset.known_answer, "inner", CPU)
    assert peaks.keys() == workers
    # What is persisted, Dask itself keeps in memory until a worker is 70% full.
    assert is_persisted or max(peaks.values()) < 0.8 * limit_bytes


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_four_joins_at_once_keep_within_one_budget(start_cluster):
    client = start_cluster(n_workers=2, threads_per_worker=4, memory_limit="500MB")
    workers = set(client.nthreads())
    shape = {"rows": 3 * 10**6, "key_type": "sparse", "payload_columns": 7}
    datasets = [generated("merge", seed=seed, **shape) for seed in range(4)]
    found = dask.compute(*(lazy_answer(each, "inner", lazy_tables(each, 24)) for each in datasets))
    assert set(client.nthreads()) == workers
    # Dask's own rule for spilling comes back.
    while any(client.run(lambda dask_worker: dask_worker.data.fast.offset).values()):
        time.sleep(0.1)
    for dataset, given in zip(datasets, found, strict=True):
        assert as_answer(given) == answer_in_shares(client, dataset.known_answer, "inner", CPU)
