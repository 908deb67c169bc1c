"""The hardware as it was delivered, and workers that are short of CPU."""

import os
from dataclasses import replace

import pytest

from joinbench.analysis.nodes import differences, nodes_of
from joinbench.analysis.summary import summarise
from joinbench.measure import cpu, hardware
from joinbench.report.description import overview
from joinbench.report.verdict import findings
from tests.report.support import unacceptable
from tests.support.records import A, B, load, run, sample, worker


@pytest.mark.parametrize(
    ("line", "files", "cores", "throttled_s"),
    [
        (
            "0::/job/step",
            {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"},
            [1.5],
            2,
        ),
        ("0::/", {"cpu.max": "max 100000"}, [], 0),
        # As in a container, whose own cgroup is mounted as the root.
        (
            "3:cpu,cpuacct:/docker/abc",
            {"cpu/cpu.cfs_quota_us": "25000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            [0.25],
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, [], 0),
    ],
)
def test_a_quota_is_found_in_either_kind_of_cgroup(
    tmp_path, monkeypatch, line, files, cores, throttled_s
):
    monkeypatch.setattr(cpu, "PROCESS", tmp_path)
    monkeypatch.setattr(cpu, "CGROUPS", tmp_path)
    stat = "throttled_usec 2000000" if line.startswith("0") else "throttled_time 3000000000"
    for name, text in (files | {"cgroup": f"5:cpuset:/other\n{line}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).with_name("cpu.stat").write_text(f"nr_periods 9\n{stat}\n")
    assert ([quota.cores for quota in cpu.quotas()], cpu.throttled_s(None)) == (cores, throttled_s)


def test_cores_and_quotas_that_workers_share_are_counted_once():
    found = [
        {"node": "a", "cpus": [0, 1], "quota": (1.0, 7)},
        {"node": "a", "cpus": [1, 2], "quota": (1.0, 7)},
        {"node": "a", "cpus": [1, 2], "quota": (1.0, 8)},
        {"node": "b", "cpus": [0, 1], "quota": (8.0, 7)},
        {"node": "c", "cpus": [0, 1, 2, 3], "quota": None},
    ]
    hardware.share_cores(found)
    nodes = nodes_of([worker(str(at), **facts) for at, facts in enumerate(found)])
    assert [(node.cores, node.cpu_quota, node.usable_cores) for node in nodes] == [
        (3, 2, 2),
        (2, 8, 2),
        (4, None, 4),
    ]


def test_the_disk_test_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "DISK_TEST_BYTES", 1)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_size))
    assert hardware._time_writes(tmp_path) > 0
    assert (synced, list(tmp_path.iterdir())) == ([2**25], [])


def test_the_node_that_differs_is_named_and_small_differences_are_none():
    workers = unacceptable().workers
    workers[0] = replace(workers[0], node_memory_bytes=2**35 - 2**20)
    workers[2:4] = [replace(member, spill_free_bytes=0.6 * 2**40) for member in workers[2:4]]
    nodes = nodes_of(workers[:-1])
    assert {node.name: len(node.differs) for node in nodes if node.differs} == {"node3": 8}
    assert "cores: 32 on node3, and 64 on the rest." in differences(nodes)


def short_of_cpu(first, second, threads=1, **limits):
    loads = {A: load(**{"cpu_s": 0.9} | first), B: load(**{"cpu_s": 0.9} | second)}
    workers = [worker(at, threads=threads, node_cores=2) for at in (A, B)]
    return summarise(run({"limits": limits}, workers=workers, samples=[sample(loads=loads)] * 3))


@pytest.mark.parametrize(
    ("lack", "threads", "words"),
    [
        ({"cpu_wait_s": 0.9}, 1, "Other programs"),
        ({"throttled_s": 0.9}, 1, "CPU quota"),
        ({"throttled_s": 1.6, "cpu_wait_s": 1.7}, 1, "CPU quota"),
        ({"steal_s": 0.9}, 1, "hypervisor"),
        ({"cpu_wait_s": 6.0, "cpu_s": 1.0}, 6, "12 threads on 2 cores"),
    ],
)
def test_workers_that_get_a_sixth_of_a_core_are_starved(lack, threads, words):
    lack = {"cpu_s": 1 / 6} | lack
    cause = short_of_cpu(lack, lack, threads).results[0].bottleneck
    assert (cause.kind, cause.worker) == ("starved", None)
    assert "got 17%" in cause.message and words in cause.message
    assert "More workers" not in cause.message


def test_one_starved_worker_is_named_and_the_links_are_not_blamed():
    found = short_of_cpu({}, {"cpu_s": 0.3, "cpu_wait_s": 0.8}, min_link_bandwidth="9GB/s")
    assert (found.starved, found.results[0].bottleneck.worker) == (True, B)
    assert any("not the network's" in line for line in overview(found))
    assert any("not the network's" in warning for warning in found.warnings)
    assert "starved of CPU" in found.missed_limits[0]
    assert "network" not in {finding.label for finding in findings(found)}


def test_a_worker_that_waits_for_something_else_is_not_starved():
    idle = {"cpu_s": 0.05, "cpu_wait_s": 0.1}
    assert not short_of_cpu(idle, idle).starved
