import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from distributed import Client

from joinbench.devices import get_device
from tests.gpu.cluster import STANDIN, standin_cluster, two_workers


@pytest.fixture(scope="session")
def gpu():
    """The GPU device, on the real libraries or on the stand-in: whichever this process imports."""
    if not find_spec("cupy"):
        pytest.skip("CuPy is not installed: make test-kernels runs this on a stand-in")
    return get_device("gpu")


@pytest.fixture(scope="session")
def cudf(gpu):
    pytest.importorskip("dask_cudf", reason="the extra gpu-cu12 or gpu-cu13 is not installed")
    return pytest.importorskip("cudf")


@pytest.fixture(scope="session")
def is_standin(gpu):
    return STANDIN in Path(gpu.arrays.__file__).parents


@pytest.fixture
def copied_bytes(gpu):
    """Counts those that go "to host" and "to device" from now on, and those that are "pinned"."""
    if "_machine" not in sys.modules:
        pytest.skip("only a stand-in counts the bytes that go to and from the host")
    sys.modules["_machine"].copied_bytes.clear()
    return sys.modules["_machine"].copied_bytes


@pytest.fixture(scope="module")
def gpu_client(is_standin):
    cluster = standin_cluster() if is_standin else two_workers()
    with cluster as running, Client(running) as client:
        yield client
