"""What the flow's machine makes of its GPUs and a spec, without cuDF."""

import os
import pickle
import sys
from importlib.util import module_from_spec, spec_from_file_location

import pytest
from distributed import Client

from joinbench.clusters import cuda
from joinbench.clusters.gpu_cluster import GpuCluster
from joinbench.devices import get_device
from joinbench.measure.gpu import describe_gpu, gpu_fault
from joinbench.spec import ClusterSpec
from tests.gpu.cluster import LOOPBACK, STANDIN

GIB = 2**30
SMALL, LARGE = (f"GPU-{letter * 4}0000-0000-0000-0000-000000000000" for letter in "ab")


def load(name):
    spec = spec_from_file_location(name, STANDIN / f"{name}.py")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


@pytest.fixture
def nvml(monkeypatch):
    """A Linux machine with the extra, an 8 GiB GPU with 7 free and a 16 GiB GPU with 15 free."""
    monkeypatch.setitem(sys.modules, "_machine", load("_machine"))
    monkeypatch.setattr(cuda, "pynvml", load("pynvml"))
    monkeypatch.setattr(cuda.sys, "platform", "linux")
    monkeypatch.setattr("joinbench.common.extras.find_spec", lambda module: True)
    monkeypatch.setattr(cuda, "find_spec", lambda module: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return cuda.pynvml


def keys_at_fault(**settings):
    return [fault.split(": ")[0] for fault in cuda.faults(ClusterSpec(**settings))]


@pytest.mark.parametrize(
    ("chosen", "names"),
    [
        (None, ["0", "1"]),
        ("1,0", ["1", "0"]),
        ("1, 1", ["1"]),
        ("0,7,1", ["0"]),
        ("GPU-bb", [LARGE]),
        (f"0,{LARGE}", [SMALL, LARGE]),
        *((hidden, []) for hidden in ("", "-1", "-1,0", "NoDevFiles", "GPU-", "MIG-unknown")),
    ],
)
def test_visible_gpus_are_those_that_cuda_would_use(nvml, monkeypatch, chosen, names):
    if chosen is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert cuda.visible_gpus() == len(names)
    assert cuda.cluster_options(ClusterSpec())["CUDA_VISIBLE_DEVICES"] == (names or None)
    assert nvml._openings == 0


def test_no_driver_means_no_gpu(nvml, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "0")
    assert cuda.visible_gpus() == 0
    assert "no NVIDIA GPU" in cuda.faults(ClusterSpec())[0]


def test_sound_settings_have_no_fault(nvml):
    assert keys_at_fault(workers=2, gpu={"rmm_pool_size": "7GiB"}) == []


def test_every_fault_is_listed_under_its_key(nvml, monkeypatch):
    monkeypatch.setattr("joinbench.common.extras.find_spec", lambda module: None)
    too_much = {"rmm_pool_size": "7.5GiB", "device_memory_limit": "9GiB"}
    assert keys_at_fault(workers=3, gpu=too_much) == [
        "cluster.device",
        "cluster.gpu.rmm_pool_size",
        "cluster.workers",
        "cluster.gpu.rmm_pool_size",
        "cluster.gpu.device_memory_limit",
    ]
    assert "cupy-cu12" in cuda.faults(ClusterSpec())[0]


def test_only_linux_has_gpu_workers(nvml, monkeypatch):
    monkeypatch.setattr(cuda.sys, "platform", "darwin")
    assert "only on Linux" in cuda.faults(ClusterSpec())[0]


@pytest.mark.parametrize(("workers", "free_gib", "total_gib"), [(1, 15, 16), (2, 7, 8)])
def test_memory_defaults_fit_the_least_gpu_in_use(nvml, monkeypatch, workers, free_gib, total_gib):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    options = cuda.cluster_options(ClusterSpec(workers=workers))
    assert options["rmm_pool_size"] == pytest.approx(0.8 * free_gib * GIB)
    assert options["device_memory_limit"] == pytest.approx(0.8 * total_gib * GIB)


def test_a_gpu_without_memory_of_its_own_gets_a_small_pool(nvml, monkeypatch):
    def unsupported(handle):
        raise nvml.NVMLError_NotSupported

    monkeypatch.setattr(nvml, "nvmlDeviceGetMemoryInfo", unsupported)
    options = cuda.cluster_options(ClusterSpec())
    assert (options["rmm_pool_size"], options["device_memory_limit"]) == (GIB, "default")


def test_without_dask_cuda_a_plain_cluster_gets_the_gpus_and_the_limit(nvml, monkeypatch):
    monkeypatch.setattr(cuda, "find_spec", lambda module: None)
    assert cuda.cluster_class().endswith(":GpuCluster")
    assert cuda.cluster_options(ClusterSpec(gpu={"device_memory_limit": "1GiB"})) == {
        "CUDA_VISIBLE_DEVICES": ["0", "1"],
        "device_memory_limit": GIB,
    }


def test_ucx_switches_keep_their_three_states(nvml):
    cluster = ClusterSpec(protocol="ucx", ucx={"nvlink": True, "infiniband": False})
    options = cuda.cluster_options(cluster)
    switches = [options[f"enable_{name}"] for name in ("nvlink", "infiniband", "rdmacm")]
    assert switches == [True, False, None]
    assert cuda.worker_arguments(cluster)[4:] == ["--disable-infiniband", "--enable-nvlink"]


def test_the_device_travels_without_cudf(monkeypatch):
    for name in ("cudf", "cupy", "dask_cudf"):
        monkeypatch.setitem(sys.modules, name, None)
    device = pickle.loads(pickle.dumps(get_device("gpu")))
    assert (device.name, device) == ("gpu", get_device("gpu"))


def test_a_cpu_worker_has_no_gpu_figures_and_names_the_extra(monkeypatch):
    for name in ("cudf", "cupy"):
        monkeypatch.setitem(sys.modules, name, None)
    assert describe_gpu() is None
    assert "cupy-cu12 or cupy-cu13" in gpu_fault()


@pytest.mark.slow
def test_a_plain_cluster_gives_each_worker_its_gpu_and_the_limit():
    def settings(dask_worker):
        return os.environ["CUDA_VISIBLE_DEVICES"], dask_worker.data.n

    with (
        GpuCluster(["3", "5"], GIB // 4, n_workers=2, memory_limit=GIB, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        assert sorted(client.run(settings).values()) == [("3", GIB // 4), ("5", GIB // 4)]
