"""The warm-up and the link test."""

import logging
from collections import Counter
from itertools import combinations, permutations

import dask.datasets
import pytest
from distributed import Client, wait
from hypothesis import given, settings
from hypothesis import strategies as st

import joinbench
from joinbench.measure import link_probe, links
from joinbench.measure.rounds import MOST_ROUNDS, rounds
from tests.support.clusters import dask_cluster, python_with_only, traces_of_joinbench


def tcp_client(workers):
    """Real sockets between workers that share this process."""
    return Client(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        memory_limit=0,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        set_as_default=False,
        silence_logs=logging.CRITICAL,
    )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(sizes=st.lists(st.integers(1, 40), min_size=1, max_size=8))
def test_rounds_hold_every_pair_or_a_sample_that_covers_every_node(sizes):
    nodes = {f"w{node}-{at}": f"n{node}" for node, size in enumerate(sizes) for at in range(size)}
    planned = rounds(nodes)
    for pairs in planned:
        ends = [end for pair in pairs for end in pair]
        assert len(ends) == len(set(ends))
    pairs = Counter(frozenset(pair) for each in planned for pair in each)
    assert set(pairs.values()) <= {1}
    assert len(planned) <= MOST_ROUNDS + len(sizes)
    if len(nodes) <= 16:
        assert set(pairs) == set(map(frozenset, combinations(nodes, 2)))
    else:
        assert frozenset().union(*pairs) == set(nodes)
    joined = {nodes[end] for a, b in pairs if nodes[a] != nodes[b] for end in (a, b)}
    assert len(joined) == (len(sizes) if sizes[1:] else 0)


@pytest.mark.parametrize(
    ("thresholds", "above"),
    [
        (["intra:8K,inter:8K"], 8192),
        (["intra:1M,inter:64K", None], 2**20),
        (["intra:8K,inter:8K", "intra:8K,inter:3000001"], 3_000_001),
        (["intra:auto,inter:auto"], 2**21),
        (["intra:inf,inter:200K"], 200 * 1024),
    ],
)
def test_the_first_message_is_above_every_workers_threshold(thresholds, above):
    assert above < links.first_bytes(thresholds) <= max(2 * above, links.LEAST_FIRST_BYTES)


def connections_made(client):
    """From now on, count the connections that workers open to each other."""
    workers, made = set(client.nthreads()), []
    for worker in client.cluster.workers.values():

        def counted(addr, timeout=None, connect=worker.rpc._connect):
            made.extend(workers & {addr})
            return connect(addr, timeout)

        worker.rpc._connect = counted
    return made


def shuffle(client):
    count = len(client.nthreads())
    table = dask.datasets.timeseries("2000-01-01", f"2000-01-{count + 1:02}", freq="1min")
    with client.as_current():
        wait(client.persist(table[["id"]].shuffle("id", shuffle_method="tasks")))


def test_a_shuffle_on_cold_links_pays_for_first_contacts():
    with tcp_client(4) as client:
        made = connections_made(client)
        shuffle(client)
        assert made


@pytest.mark.slow
def test_all_240_links_of_16_workers_are_warmed_and_a_shuffle_opens_none():
    with tcp_client(16) as client:
        measured = joinbench.all_to_all(client)
        assert [(link.source, link.target) for link in measured] == list(
            permutations(sorted(client.nthreads()), 2)
        )
        assert all(link.cold_s and link.latency_s and link.bytes_per_s for link in measured)
        made = connections_made(client)
        shuffle(client)
        workers = client.cluster.workers.values()
        moved = [log for w in workers for log in w.transfer_incoming_log]
        assert (len(measured), made) == (240, [])
        assert len(moved) > 30


def test_the_link_test_sends_each_size_alone_and_together_and_leaves_nothing():
    with tcp_client(3) as client:
        measured, transfers = links.measure_links(client, "cpu")
        assert traces_of_joinbench(client) == []
    cases = Counter(
        (each.size_bytes, each.together) for each in transfers if each.source != each.target
    )
    assert sum(each.source == each.target for each in transfers) == 3
    assert cases == {(size, at): 6 for size in links.SIZES_BYTES["host"] for at in (False, True)}
    assert {link.transport for link in measured} == {"tcp"}


def test_a_run_on_many_workers_opens_only_the_links_that_it_times(monkeypatch):
    for module in ("links", "rounds"):
        monkeypatch.setattr(f"joinbench.measure.{module}.MOST_OPENED", 4)
    monkeypatch.setattr("joinbench.measure.rounds.MOST_ROUNDS", 4)
    monkeypatch.setitem(links.SIZES_BYTES, "host", (8, 2**16))
    with tcp_client(7) as client:
        sampled, _ = links.measure_links(client, "cpu")
        opened = client.run(link_probe.open_transports, sorted(client.nthreads()))
        assert len(joinbench.all_to_all(client)) == 7 * 6
    assert len(sampled) == 3 * 3 * 2
    assert all(link.bytes_per_s for link in sampled)
    pairs = {(source, at) for at, sources in opened.items() for source in sources if source != at}
    assert pairs == {(link.source, link.target) for link in sampled}


def test_a_pair_that_cannot_be_reached_is_named():
    with tcp_client(3) as client:
        one, other, _ = client.cluster.workers.values()
        connect = one.rpc._connect

        async def blocked(addr, timeout=None):
            if addr == other.address:
                raise OSError("No route to host")
            return await connect(addr, timeout)

        one.rpc._connect = blocked
        with pytest.raises(ConnectionError, match=f"{one.address} could not .* {other.address}"):
            joinbench.all_to_all(client)
        assert traces_of_joinbench(client) == []


def test_one_worker_has_no_links_and_a_cluster_is_no_client():
    with tcp_client(1) as client:
        assert joinbench.all_to_all(client) == []
        with pytest.raises(ValueError, match="needs a distributed"):
            joinbench.all_to_all(client.cluster)


@pytest.mark.slow
def test_the_workers_need_no_joinbench(tmp_path):
    bare = python_with_only(tmp_path / "packages", "distributed", "numpy")
    with dask_cluster(tmp_path, **bare) as client:
        assert len(joinbench.all_to_all(client)) == 2
        assert traces_of_joinbench(client) == []
        assert not any(client.run(lambda: "joinbench" in __import__("sys").modules).values())
