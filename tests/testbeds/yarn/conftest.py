import os
from contextlib import ExitStack
from uuid import uuid4

import pytest

from joinbench.clusters.base import Owner
from joinbench.clusters.connection import Connection
from joinbench.clusters.yarn.provider import Yarn
from joinbench.spec import ClusterSpec
from tests.support.command import assert_no_process_left
from tests.support.servers import wait_for
from tests.testbeds.slurm.support import seconds
from tests.testbeds.yarn import testbed


@pytest.fixture(scope="session")
def bystander():
    """Someone else's application, named as one of another run would be. No node can start it."""
    # Anywhere else, skein would submit to whichever real cluster is configured.
    if "TESTBED_YARN_STATE" not in os.environ:
        pytest.skip("make test-yarn runs this, on the Hadoop testbed")
    import skein

    with skein.Client(security=skein.Security.new_credentials(), log=False) as client:
        name, master = f"joinbench-{'b' * 32}", {"script": "true"}
        application = client.submit({"name": name, "node_label": "nowhere", "master": master})
        yield application
        client.kill_application(application)


@pytest.fixture(autouse=True)
def nothing_is_left(bystander, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert testbed.live_applications() == [bystander]
    assert testbed.staged_applications() == [bystander]
    assert_no_process_left(home)
    # Node by node: the cluster's total is a running count, which a change of labels can put out.
    wait_for(
        lambda: (
            not any(node["numContainers"] for node in testbed.manager("nodes")["nodes"]["node"])
        ),
        "empty nodes",
    )


@pytest.fixture
def connect(nothing_is_left, tmp_path):
    """Makes a cluster with one small worker, and the given keys of `cluster` and `cluster.yarn`."""
    with ExitStack() as stack:

        def make(cluster=None, **yarn):
            yarn = {"scheduler_memory": "1GiB", "variables": {"PYTHONPATH": testbed.SKEIN}} | yarn
            given = {"provider": "yarn", "workers": 1, "memory_limit": "1GiB", "yarn": yarn}
            provider = Yarn(ClusterSpec(**given | (cluster or {})), Owner(uuid4().hex))
            assert provider.faults() + provider.machine_faults() == []
            made = Connection(provider, tmp_path)
            stack.callback(made.close, seconds(600))
            return made

        yield make
