"""Clusters that do not come up, or do not last. `nothing_is_left` follows each."""

import os
import shutil
import signal
import site
import sys
import tarfile
import venv
from pathlib import Path

import pytest

from joinbench.common.errors import JoinbenchError
from tests.support.servers import wait_for
from tests.testbeds.slurm.support import message_of, seconds
from tests.testbeds.yarn import testbed

pytestmark = pytest.mark.clusters


def failure(cluster):
    with pytest.raises(JoinbenchError) as caught, cluster.diagnosing():
        cluster.open(seconds(240), [])
    return message_of(caught)


def test_an_unknown_queue(connect):
    message = failure(connect(queue="gpus"))
    assert "unknown queue: gpus" in message
    assert message.endswith(
        "cluster.yarn.queue to one that you may use. There are: default, small."
    )


def test_a_request_over_the_queues_maximum(connect):
    message = failure(connect({"memory_limit": "3GiB"}, queue="small"))
    assert "maximum allowed allocation=<memory:2048" in message
    assert "The worker container needs memory 3.25 GiB, vcores 1: lower cluster.memory_" in message
    assert "The scheduler container" not in message


def test_a_request_for_more_than_any_node_has(connect):
    message = failure(connect({"workers": 4}, gpus=4))
    assert "GPUs 4, and the largest has memory 8.00 GiB, vcores 5, GPUs 2. Lower " in message


def test_gpus_where_yarn_has_no_such_resource(connect, tmp_path, monkeypatch):
    without = shutil.ignore_patterns("resource-types.xml")
    shutil.copytree(os.environ["HADOOP_CONF_DIR"], tmp_path / "conf", ignore=without)
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path / "conf"))
    message = failure(connect(gpus=1))
    assert "Add yarn.io/gpu to yarn.resource-types in resource-types.xml" in message


def test_a_container_that_does_not_see_its_gpus(connect):
    variables = {"PYTHONPATH": testbed.WITH_GPU_LIBRARIES, "STANDIN_GPUS": 1}
    message = failure(connect({"workers": 2}, gpus=2, variables=variables))
    cause, _, log = message.partition("\n")
    assert "sees 1 of the 2 GPUs that YARN gave it. Compare nvidia-smi on that node" in cause
    assert "ends:\n  This container sees 1 of the 2" in log


def test_a_python_that_lacks_even_skein(connect):
    message = failure(connect(variables={}))
    assert "lacks software. Install this machine's Python environment on every node" in message
    assert message.endswith("ModuleNotFoundError: No module named 'skein'")


def test_a_container_that_yarn_kills_for_its_memory(connect, tmp_path):
    provider = connect(scheduler_memory="64MiB").provider
    with pytest.raises(JoinbenchError) as caught:
        # The scheduler may start before YARN next looks at it.
        provider.start(seconds(240), tmp_path, [])
        wait_for(provider.check, "YARN to kill it")
    cause = str(caught.value)
    assert "ran out of memory: " in cause and "of 64 MB physical memory used" in cause
    assert "Raise cluster.yarn.scheduler_memory." in cause


@pytest.fixture
def packed(tmp_path):
    """A small environment, which borrows its packages from this one."""
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join([testbed.SKEIN, *site.getsitepackages()]))
    with tarfile.open(path := tmp_path / "it's packed.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "venv", ".")
    shutil.rmtree(tmp_path / "venv")
    return path


@pytest.fixture
def fast_node():
    testbed.set_labels("node2", "fast")
    yield "node2"
    testbed.set_labels("node2")


def test_a_container_that_dies_with_a_packed_environment_and_a_label(fast_node, connect, packed):
    text = {"TEXT": "$HOME `id` 'a\" {{PWD}}"}
    cluster = connect(environment=str(packed), node_label="fast", security=False, variables=text)
    cluster.open(seconds(240), [])
    (facts,) = cluster.client.run(lambda: (sys.prefix, dict(os.environ), os.getpgid(0))).values()
    prefix, variables, group = facts
    assert Path(prefix).name == "environment"
    assert (variables["NM_HOST"], variables["TEXT"]) == (fast_node, text["TEXT"])
    assert (cluster.address[:6], cluster.provider.protection) == ("tcp://", "none")

    cluster.client.run(print, "last words: API_TOKEN=hunter2", flush=True)
    assert group != os.getpgid(0)
    os.killpg(group, signal.SIGKILL)
    wait_for(lambda: not cluster.workers(), "the worker to be missed")
    with pytest.raises(JoinbenchError) as caught, cluster.diagnosing():
        cluster.wait_for_workers(1, seconds(120))

    message = message_of(caught)
    assert message.startswith("Container worker_0 on node2 ended: ")
    assert "\n  last words: API_TOKEN=***" in message
    assert message.count("worker_0 on") == 1
