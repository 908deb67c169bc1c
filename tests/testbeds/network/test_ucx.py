"""Real UCX between CPU workers. With no InfiniBand here, it carries the data over TCP."""

import subprocess
from pathlib import Path

import pytest

from joinbench.many_runs.sweep import candidates
from joinbench.spec.reading import read_file
from tests.support.command import assert_no_process_left, joinbench

pytestmark = pytest.mark.clusters
UCX = ("run", "--protocol", "ucx", "--device", "cpu", "--repeats", "1", "--json")
UCX += ("--set", "cluster.security=false")
JOIN = ("--rows", "2e4", "--engine", "dask-tasks")
RECHUNK = ("--set", "workload.array={operations: rechunk, chunk_size: 4MB, chunks_per_worker: 1}")


def over_ucx(home, *arguments):
    done = joinbench(*UCX, "--set", "runner=driver", *arguments)
    assert (done.code, [result["verified"] for result in done.json["results"]]) == (0, [True])
    assert [worker["protocol"] for worker in done.json["workers"]] == ["ucx", "ucx"]
    assert [link["transport"] for link in done.json["links"]] == ["ucx:tcp"] * 2
    assert_no_process_left(home)
    return done.json


def test_verified_join_over_ucx(prefect, home):
    run = over_ucx(home, *JOIN, "--set", "runner=cluster", "--set", "limits.transport=ucx")
    assert {link["first_bytes"] for link in run["links"]} == {2**16}


def test_verified_rechunk_over_ucx_stores_its_transports_without_a_warm_up(prefect, home):
    run = over_ucx(home, *RECHUNK, "--set", "warmup.enabled=false")
    assert {link["cold_s"] for link in run["links"]} == {None}


def test_the_warm_up_follows_a_changed_threshold(prefect, home, monkeypatch):
    monkeypatch.setenv("UCX_RNDV_THRESH", "300K")
    assert {link["first_bytes"] for link in over_ucx(home, *RECHUNK)["links"]} == {2 * 300 * 1024}


@pytest.fixture
def infiniband(tmp_path):
    """What the kernel shows of an adapter, in this mount namespace alone."""
    classes = tmp_path / "class"
    port = classes / "infiniband" / "mlx5_0" / "ports" / "1"
    port.mkdir(parents=True)
    (port / "state").write_text("4: ACTIVE\n")
    (port / "link_layer").write_text("InfiniBand\n")
    subprocess.run(["cp", "--archive", "/sys/class/net", classes], check=True)
    subprocess.run(["mount", "--bind", classes, "/sys/class"], check=True)
    yield
    subprocess.run(["umount", "/sys/class"], check=True)


def test_ucx_without_rdma_on_an_infiniband_node_is_refused_before_any_timing(prefect, infiniband):
    done = joinbench(*UCX, *JOIN, "--workers", "1", "--set", "runner=driver")
    assert (done.code, done.json["stage"], done.json["results"]) == (2, "inspect", [])
    for words in ("has InfiniBand (mlx5_0)", "its UCX has no RDMA", "rdma-core"):
        assert words in done.json["error"]


def test_the_shipped_comparison_is_sound():
    given = read_file(Path(__file__).parents[3] / "deployments" / "tcp-vs-ucx.yaml")
    found = candidates(given, given["vary"])
    assert [each.checked.spec.cluster.protocol for each in found] == ["tcp", "ucx"]
