"""Rows that pass through shared memory, between real worker processes."""

import dask
import pandas as pd
import pytest
from dask.utils import key_split
from distributed import wait

from joinbench import join
from joinbench.measure import readers
from joinbench.workloads.join import generated
from joinbench_accelerator.dask.api import plan_of
from joinbench_accelerator.exchange import sharing
from joinbench_accelerator.kernels.cpu.arena import arena, borrow
from tests.accelerator.clusters import CPU, answer_of_result, as_answer, lazy_tables, left_behind
from tests.accelerator.support import from_parts, partitions_of
from tests.support.clusters import on_workers
from tests.support.engines import persisted

DATASET = generated("merge", rows=400_000, key_type="sparse")
CROSSING_BYTES = 400_000 * 16


def totals(dask_worker):
    return {
        "sent": readers.transfer_bytes(dask_worker),
        "shared": readers.shared_bytes(dask_worker),
    }


@pytest.fixture(params=["tasks", "p2p"])
def shares_of(request, client):
    """Joins, and gives the shares of the rows that cross which were sent, and shared."""

    def run():
        is_p2p = request.param == "p2p"
        tables = lazy_tables(DATASET, 16) if is_p2p else persisted(client, DATASET, 2)
        joined = join(*tables, "key")
        assert ("p2p" in plan_of(joined)) == is_p2p
        before = pd.DataFrame(client.run(totals)).sum(axis=1)
        given = as_answer(answer_of_result(joined, DATASET).compute())
        assert given == DATASET.known_answer("inner", 0, 1, CPU)
        grown = (pd.DataFrame(client.run(totals)).sum(axis=1) - before) / CROSSING_BYTES
        return grown["sent"], grown["shared"]

    yield run
    assert left_behind(client) == []


def test_workers_of_one_machine_share_memory_unless_it_is_turned_off(shares_of):
    sent, shared = shares_of()
    assert 0 <= sent < shared
    assert shared > 0.8
    with dask.config.set({"joinbench.shared-memory": False}):
        sent, shared = shares_of()
    assert (sent > 0.8, shared) == (True, 0)


def refuse(*_):
    raise PermissionError


@pytest.mark.slow
@pytest.mark.parametrize("is_known", [True, False])
def test_workers_that_cannot_reach_each_other_send_their_rows(client, shares_of, is_known):
    def as_in_containers(patch):
        patch.setattr(sharing, "borrow", refuse)
        if is_known:
            patch.setattr(sharing, "reach", lambda: arena().origin.name)

    with on_workers(client, as_in_containers):
        sent, shared = shares_of()
    assert (sent > 0.8, shared) == (True, 0)


@pytest.mark.parametrize(
    ("workers", "hosts"),
    [([2], 1), ([1, 1], 0), ([4] * 6, 6), ([4] * 7, 0), ([1, 9], 1)],
)
def test_a_host_shares_if_enough_of_the_workers_are_on_it(workers, hosts):
    addresses = [
        f"tcp://10.0.0.{host}:{port}" for host, count in enumerate(workers) for port in range(count)
    ]
    assert len(sharing.sharing_hosts(addresses)) == hosts


def test_borrowed_memory_is_not_in_a_workers_peak():
    size_bytes = 2**27
    block = arena().allocate(size_bytes)
    alone_bytes = readers.peak_host_bytes(None)()
    reading = readers.peak_host_bytes(None)
    assert not borrow(arena().origin, arena().spans_of([block]))[0].any()
    assert reading() - alone_bytes < size_bytes / 2


def rounds_of(joined):
    """The steps on the longest path from the persisted inputs to the result."""
    graph = dict(joined.optimize().dask)

    def path(key):
        if not str(key_split(key)).startswith("radix"):
            return []
        return [*max(map(path, graph[key].dependencies), key=len, default=[]), key_split(key)[6:]]

    return max(map(path, joined.optimize().__dask_keys__()), key=len)


def test_an_inner_shuffle_has_no_round_that_only_decides(client):
    tables = persisted(client, DATASET, 2)
    assert rounds_of(join(*tables, "key")) == ["survey", "split", "piece", "match", "partition"]
    assert "tally" in rounds_of(join(*tables, "key", "left"))


def test_without_a_tally_every_partition_still_has_one_type(client):
    parts = [
        pd.DataFrame({"k": range(500), "v": 1}),
        pd.DataFrame({"k": [500], "v": [None]}, dtype=float),
    ]
    left = from_parts([parts[0], parts[1].astype({"k": int})], parts[0][:0]).persist()
    wait(right := from_parts([pd.DataFrame({"k": range(501)})] * 2, parts[0][["k"]][:0]).persist())
    wait(left)
    assert "tally" not in rounds_of(joined := join(left, right, "k"))
    assert {str(part["v"].dtype) for part in partitions_of(joined)} == {"float64"}
