"""Accepting a cluster: its limits, its slow links, and what carried its data."""

from dataclasses import replace
from itertools import permutations

import pytest

from joinbench.analysis.network import rdma_faults, unused_switches
from joinbench.analysis.summary import summarise
from joinbench.common.errors import BadInput
from joinbench.measure.records import Link
from joinbench.single_run.preflight import check
from joinbench.spec.model import Limits
from tests.support.records import run, sample, worker

GIB = 2**30


def cluster(spec, nodes="aabb", rate=lambda *_: GIB, within="tcp", between="tcp", **each):
    protocol = between.partition(":")[0]
    workers = [
        worker(
            f"w{at}",
            node=f"node-{node}",
            gpu_uuid=f"GPU-{at}",
            protocol=protocol,
            ready_s=at,
            **each,
        )
        for at, node in enumerate(nodes)
    ]
    links = [
        Link(
            source=a.address,
            target=b.address,
            cold_s=0.1,
            bytes_per_s=rate(a, b),
            transport=within if a.node == b.node else between,
        )
        for a, b in permutations(workers, 2)
    ]
    return run(spec, workers=workers, links=links, device="gpu")


def missed(limits, **shape):
    return summarise(cluster({"limits": limits}, **shape)).missed_limits


def test_a_cluster_that_meets_every_limit_misses_none():
    limits = {"min_throughput": "5GiB/s", "min_link_bandwidth": "1GiB/s", "min_gpus": 4}
    limits |= {"transport": "rdma", "max_startup": "3s"}
    assert missed(limits, between="ucx:rc_mlx5+tcp") == []


@pytest.mark.parametrize(
    ("limits", "shape", "words"),
    [
        ({"min_throughput": "7GiB/s"}, {}, "dask-tasks reached 6.00 GiB/s, on node-a, node-b"),
        (
            {"min_link_bandwidth": "1GiB/s"},
            {"rate": lambda a, b: 2**20 if (a.address, b.address) == ("w3", "w0") else GIB},
            "from node-b #2 (w3, GPU-3) to node-a #1 (w0, GPU-0) reached 0.000977 GiB/s",
        ),
        ({"min_link_bandwidth": "1B/s"}, {"nodes": "a"}, "no link was measured"),
        ({"min_gpus": 4}, {"nodes": "aab"}, "3 were used: 1 on node-b, 2 on node-a"),
        ({"transport": "ucx"}, {}, "node-a #1 (w0, GPU-0) spoke tcp"),
        ({"transport": "tcp"}, {"between": "ucx:tcp"}, "spoke ucx"),
        ({"transport": "rdma"}, {"between": "ucx:tcp"}, "node-b #1 (w2, GPU-2) used ucx:tcp"),
        ({"transport": "rdma"}, {"nodes": "aa"}, "no link between nodes"),
        ({"transport": "cuda_ipc"}, {"within": "ucx:cuda_copy+tcp"}, "used ucx:cuda_copy+tcp"),
        ({"max_startup": "2s"}, {}, "is 2 s, but node-b #2 (w3, GPU-3) came after 3.00 s"),
    ],
)
def test_a_miss_names_the_limit_the_figure_and_the_node(limits, shape, words):
    (miss,) = missed(limits, **shape)
    assert miss.startswith(f"limits.{next(iter(limits))} is ")
    assert words in miss


@pytest.mark.parametrize(
    ("name", "met", "unmet", "measured", "words"),
    [
        ("min_workers", 3, 4, 3, "had 3 workers: 1 on node-b, 2 on node-a"),
        ("min_memory", "24GiB", "25GiB", 24 * GIB, "24.0 GiB: 8.00 GiB on node-b, 16.0 GiB"),
        ("max_link_latency", "2ms", "900us", 0.002, "took 2,000 us (5 more of 6 links miss it"),
        ("max_spread", "2%", 0.01, pytest.approx(0.0152, abs=1e-4), "dask-tasks vary by 1.5%"),
        ("min_cores", 3, 3.5, 3, "came to 3: 1 on node-b, 2 on node-a"),
        (
            "min_disk_bandwidth",
            "1GiB/s",
            "2GiB/s",
            GIB,
            "node-a took 1.00 GiB/s (1 more of 2 nodes",
        ),
        ("min_gpus", 3, 4, 3, "3 were used"),
        ("transport", "tcp", "ucx", "tcp", "spoke tcp"),
    ],
)
def test_a_limit_is_listed_with_its_figure_whether_or_not_it_is_met(
    name, met, unmet, measured, words
):
    delivered = {"node_cores": 8, "cpu_quota": 1.0, "disk_bytes_per_s": GIB}
    for required, passed in ((met, True), (unmet, False)):
        record = cluster({"limits": {name: required}}, "aab", **delivered)
        record.links = [replace(link, latency_s=0.002) for link in record.links]
        (limit,) = (found := summarise(record)).limits
        assert (limit.name, limit.measured, limit.passed) == (name, measured, passed)
        assert found.missed_limits == [limit.message] * (not passed)
    assert words in limit.message


@pytest.mark.parametrize("share", [5, "5", "0", "100%", "-1%", "5,5%", "five", True])
def test_a_share_that_could_be_misread_is_refused(share):
    with pytest.raises(BadInput, match=r"max_spread: .*such as 5% or 0\.05"):
        check({"limits": {"max_spread": share}})


def test_a_limit_on_what_was_not_measured_is_missed():
    limits = {"min_throughput": 1, "min_link_bandwidth": 1, "min_gpus": 1, "transport": "tcp"}
    limits |= {"max_startup": 99, "min_workers": 1, "min_memory": "1MiB", "max_spread": "50%"}
    limits |= {"min_cores": 1, "min_disk_bandwidth": "1MB/s"}
    empty = run({"limits": limits | {"max_link_latency": 9}}, samples=[], workers=[], links=[])
    found = summarise(empty).limits
    assert {limit.name for limit in found} == set(Limits.model_fields) - {"units"}
    assert {(limit.measured, limit.passed) for limit in found} == {(None, False)}


def test_gpus_that_held_no_data_do_not_count():
    record = cluster({"limits": {"min_gpus": 1}})
    record.device, record.samples = "cpu", [sample()]
    assert "0 were used" in summarise(record).missed_limits[0]


def test_a_limit_that_could_never_be_measured_is_refused():
    limits = {"min_link_bandwidth": "1GB/s", "max_startup": "1m"}
    given = {"cluster": {"address": "tcp://127.0.0.1:1"}, "warmup": {"enabled": False}}
    with pytest.raises(BadInput, match=r"(?s)min_link_bandwidth: .*max_startup: "):
        check(given | {"limits": limits})


@pytest.mark.parametrize("nodes", ["abc", "abcd", "abcdefgh"])
def test_the_node_with_the_slow_links_is_named(nodes):
    record = cluster({}, nodes, lambda a, b: GIB / 10 if "node-c" in (a.node, b.node) else GIB)
    (warning,) = summarise(record).warnings
    assert "links of node-c (w2, GPU-2) reach only 102.40 MiB/s" in warning


def test_links_between_nodes_are_not_slow_for_being_slower_than_those_within():
    record = cluster({}, "aaab", lambda a, b: 50 * GIB if a.node == b.node else GIB)
    assert summarise(record).warnings == []


@pytest.mark.parametrize(
    ("devices", "transports", "asked", "words"),
    [
        (["mlx5_0"], ["self", "tcp"], None, "n1 has InfiniBand (mlx5_0), but its UCX has no RDMA"),
        (["mlx5_0"], ["self", "tcp"], False, None),
        (["mlx5_0"], ["rc_mlx5", "tcp"], True, None),
        (["mlx5_0"], None, None, None),
        ([], ["tcp"], True, "n1 has no active InfiniBand port"),
        ([], ["tcp"], None, None),
    ],
)
def test_ucx_without_rdma_on_infiniband_is_refused(devices, transports, asked, words):
    faults = rdma_faults([worker(rdma_devices=devices, ucx_transports=transports)], asked)
    assert [words in fault for fault in faults] == [True] * bool(words)


def test_a_transport_that_was_turned_on_and_not_used_is_a_fault():
    spec = {"cluster": {"ucx": {"infiniband": True, "nvlink": True}}}
    assert unused_switches(cluster(spec, within="ucx:cuda_ipc", between="ucx:dc_mlx5")) == []
    assert unused_switches(cluster(spec, "aa", within="ucx:cuda_ipc")) == []
    faults = unused_switches(cluster(spec, within="ucx:tcp", between="ucx:tcp"))
    assert [fault.split()[0] for fault in faults] == [
        "cluster.ucx.infiniband",
        "cluster.ucx.nvlink",
    ]


def test_rdma_that_was_there_and_passed_over_is_a_warning():
    record = cluster({}, between="ucx:tcp", ucx_transports=["rc_verbs", "tcp"])
    assert "UCX could use RDMA" in summarise(record).warnings[0]
