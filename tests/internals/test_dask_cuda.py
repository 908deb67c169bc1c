"""The real dask-cuda's store is as `internals.dask_cuda` takes it to be, on the GPU's stand-in."""

import subprocess
import sys
from pathlib import Path

import pytest

from joinbench.internals.dask_cuda import not_on_host, spill_listeners
from joinbench_accelerator.internals.dask_cuda import count_as_on_device
from tests.gpu.cluster import ROOT, STANDIN, environment

DASK_CUDA = Path(sys.prefix, "dask-cuda")


class Value(bytes):
    pass


def check_the_store(folder):
    from dask_cuda.device_host_file import DeviceHostFile

    count_as_on_device(Value, lambda value: value.startswith(b"gpu"))
    store, spilled = DeviceHostFile(folder, device_memory_limit=1500, memory_limit=2**30), []
    spill_listeners(store).append(lambda key, value: spilled.append(key))
    store.update(host=Value(1000), first=Value(b"gpu" * 300), second=Value(b"gpu" * 300))
    assert (spilled, list(not_on_host(store))) == (["first"], ["second"])
    assert spill_listeners(DeviceHostFile(folder, memory_limit=2**30)) == []


@pytest.mark.slow
@pytest.mark.skipif(not (DASK_CUDA / "dask_cuda").exists(), reason="make test-slow installs it")
def test_values_count_towards_the_limit_and_their_spills_are_heard(tmp_path):
    command = sys.executable, "-m", "tests.internals.test_dask_cuda", tmp_path
    subprocess.run(command, cwd=ROOT, env=environment(DASK_CUDA, STANDIN), check=True)


def test_another_store_is_told_apart():
    assert (not_on_host({}), spill_listeners({})) == (None, None)


if __name__ == "__main__":
    check_the_store(sys.argv[1])
