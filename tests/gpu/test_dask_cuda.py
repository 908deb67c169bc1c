"""The real dask-cuda starts with our settings. Run as a module, this serves a LocalCUDACluster."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from joinbench.clusters import cuda
from joinbench.devices import get_device
from joinbench.measure.gpu import describe_gpu, gpu_fault
from joinbench.spec import ClusterSpec
from joinbench.workloads.join import generated
from tests.gpu.cluster import LOOPBACK, STANDIN, environment, process, serve, serving
from tests.support.engines import engine_for, start_meter, stop_meter

DASK_CUDA = Path(sys.prefix, "dask-cuda")
MIB = 2**20
SETTINGS = {"rmm_pool_size": "64MiB", "device_memory_limit": "1MiB"}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (DASK_CUDA / "dask_cuda").exists(),
        reason="make test-slow installs dask-cuda for these, on Linux only",
    ),
]


@contextmanager
def local_cuda_cluster(spec, env):
    with (
        serving("tests.gpu.test_dask_cuda", spec.model_dump_json(), env=env) as address,
        Client(address) as client,
    ):
        yield client


@contextmanager
def dask_cuda_worker(spec, env):
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster, Client(cluster) as client:
        command = ["-m", "dask", "cuda", "worker", cluster.scheduler_address]
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with process(*command, *loopback, *cuda.worker_arguments(spec), env=env):
            client.wait_for_workers(2, timeout=120)
            yield client


STARTS = pytest.mark.parametrize("start", [local_cuda_cluster, dask_cuda_worker])


def memory_settings(dask_worker):
    import rmm

    return rmm.mr.get_current_device_resource().pool_size(), dask_worker.data.device_buffer.n


def metered_join(name):
    """Runs on a worker, as a stage does: the test's own process has no cuDF."""
    from distributed import worker_client

    gpu, dataset = get_device("gpu"), generated("merge", rows=200_000)
    with worker_client() as client, engine_for(client, name, dataset, "inner", gpu, 8) as engine:
        client.run(start_meter)
        engine.run()
        figures = client.run(stop_meter)
        answer = engine.answer()
    return answer == dataset.known_answer("inner", 0, 1, get_device("cpu")), figures


@STARTS
def test_workers_start_without_a_gpu_and_the_probe_finds_them_out(start, tmp_path):
    if cuda.visible_gpus():
        pytest.skip("this machine has a GPU")
    # With the real NVML. dask-cuda accepts a pool only if it can import something called rmm.
    for name in ("rmm", "_machine.py"):
        (tmp_path / name).symlink_to(STANDIN / name)
    env = environment(
        DASK_CUDA, tmp_path, DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC="1", CUDA_VISIBLE_DEVICES="0,1"
    )
    spec = ClusterSpec(gpu=SETTINGS, ucx={"infiniband": False, "rdmacm": False})
    with start(spec, env) as client:
        assert client.submit(sum, [1, 2]).result() == 3
        assert set(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == {"0,1", "1,0"}
        assert list(client.run(describe_gpu).values()) == [None, None]
        assert all("no usable GPU" in fault for fault in client.run(gpu_fault).values())


@pytest.mark.parametrize(
    ("start", "free_or_total_gib"), [(local_cuda_cluster, 7), (dask_cuda_worker, 8)]
)
def test_workers_have_a_pool_and_a_spill_limit_by_default(start, free_or_total_gib):
    with start(ClusterSpec(), environment(DASK_CUDA, STANDIN)) as client:
        pools_bytes, limits_bytes = zip(*client.run(memory_settings).values(), strict=True)
    assert pools_bytes == pytest.approx([0.8 * free_or_total_gib * 2**30] * 2)
    assert min(limits_bytes) == pytest.approx(0.8 * 8 * 2**30)


@pytest.fixture(scope="module")
def cramped():
    """A client of GPUs with little room, and what the meter read on them before any work."""
    with local_cuda_cluster(ClusterSpec(gpu=SETTINGS), environment(DASK_CUDA, STANDIN)) as client:
        client.run(start_meter)
        yield client, client.run(stop_meter)


@pytest.mark.parametrize("name", ["dask-tasks", "radix"])
def test_spills_are_counted_and_the_meter_leaves_nothing_behind(cramped, name):
    client, idle = cramped
    is_right, figures = client.submit(metered_join, name).result()
    assert set(client.run(memory_settings).values()) == {(64 * MIB, MIB)}
    left = client.run(lambda dask_worker: dask_worker.data.device_buffer.fast_to_slow_callbacks)
    assert is_right
    assert list(left.values()) == [[], []]
    assert list(idle.values()) == [{"peak_device_bytes": 0, "device_spilled_bytes": 0}] * 2
    # 6.4 MB of input passes through two GPUs that keep 1 MiB each.
    assert sum(each["device_spilled_bytes"] for each in figures.values()) > 2 * MIB


if __name__ == "__main__":
    from dask_cuda import LocalCUDACluster

    common = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": 2**31, "protocol": "tcp"}
    options = cuda.cluster_options(ClusterSpec.model_validate_json(sys.argv[1]))
    serve(LocalCUDACluster(**options, **common, **LOOPBACK, interface=None, silence_logs=40))
