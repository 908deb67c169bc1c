from dataclasses import replace
from importlib.util import find_spec

import dask
import pytest
from distributed import Client, LocalCluster

from joinbench_accelerator.dask import cluster_view
from joinbench_accelerator.dask.p2p_sending import JoinSpec
from tests.accelerator.support import OnCpu, OnGpu

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


@pytest.fixture
def local(monkeypatch):
    """No cluster: tasks run in this thread, laid out as for three threads on any machine."""
    monkeypatch.setattr("joinbench_accelerator.dask.cluster_view.CPU_COUNT", 3)
    # As large partitions do, since sharing is what could let a write reach the input.
    OnCpu().tune(monkeypatch, shared_rows=0)
    for module in ("cluster_view", "installation"):
        monkeypatch.setattr(f"joinbench_accelerator.dask.{module}.current_client", lambda: None)
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, local, monkeypatch):
    """Joins pandas tables with each device's kernels. The GPU's may be executed on the CPU."""
    if request.param == "cpu":
        return OnCpu()
    if not find_spec("cupy"):
        pytest.skip("CuPy is not installed: make test-kernels runs this on a stand-in")

    def as_many_threads(client, device, real=cluster_view.cluster_of):
        return replace(real(client, "cpu"), device=device, thread_bytes=2**36)

    monkeypatch.setattr(cluster_view, "cluster_of", as_many_threads)
    return OnGpu()


@pytest.fixture
def p2p(monkeypatch):
    """Joins take that route whatever their size, and a few hundred rows overflow a bucket."""

    def with_small_buckets(cls, *arguments):
        return replace(real(*arguments), bucket_bytes=4000)

    real = JoinSpec.of
    monkeypatch.setattr(JoinSpec, "of", classmethod(with_small_buckets))
    monkeypatch.setattr("joinbench_accelerator.plan.route._p2p_reason", lambda *_: "a test says so")


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit="2GiB", **LOOPBACK
    ) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.fixture
def start_cluster(tmp_path):
    """Makes the client of a cluster that the test is free to harm."""
    opened = []

    def start(**settings):
        opened.append(LocalCluster(local_directory=tmp_path, **LOOPBACK, **settings))
        opened.append(Client(opened[-1]))
        return opened[-1]

    yield start
    for each in reversed(opened):
        each.close()
