import os
from pathlib import Path

import pytest

from tests.support import namespaces


@pytest.fixture(scope="session", autouse=True)
def private_network():
    # UCX listens on every interface, and these tests add interfaces and mounts. The variable
    # names the mount namespace that they must not be in.
    if "TESTBED_NETWORK" not in os.environ:
        pytest.skip("make test-network runs this, in namespaces of its own")
    assert Path("/proc/self/ns/mnt").readlink() != Path(os.environ["TESTBED_NETWORK"])
    namespaces.prepare()
