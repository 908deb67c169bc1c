"""The check of the nodes, and the one in each container."""

import sys
from types import SimpleNamespace

import pynvml
import pytest

from joinbench.clusters.yarn import container
from joinbench.clusters.yarn.driver import in_one_line
from joinbench.clusters.yarn.nodes import refusal
from tests.clusters.yarn.support import provider

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def node(memory=65536, vcores=8, gpus=0, labels=()):
    size = SimpleNamespace(memory=memory, vcores=vcores, gpus=gpus)
    return SimpleNamespace(total_resources=size, labels=set(labels))


@pytest.mark.parametrize(
    ("yarn", "nodes", "expected"),
    [
        ({"gpus": 1}, [node()], "knows the resource yarn.io/gpu on no node. Add yarn.io/gpu"),
        ({"gpus": 1}, [node(), node(1024, gpus=1)], "the largest has memory 1.00 GiB"),
        ({"vcores": 9}, [node()], "Lower cluster.memory_limit or cluster.yarn.vcores."),
        ({"scheduler_memory": "1TiB"}, [node()], "Lower cluster.yarn.scheduler_memory or"),
        ({"node_label": "a"}, [node(labels="bc")], "has the label a. The labels in use: b, c."),
        ({"gpus": 1, "node_label": "a"}, [node(gpus=1), node(labels="a")], "with the label a"),
    ],
)
def test_a_request_that_no_node_can_hold_is_refused(yarn, nodes, expected):
    assert expected in refusal(provider(yarn=yarn).layout, yarn.get("node_label"), nodes)


@pytest.mark.parametrize("nodes", [[], [node(1024), node(gpus=1, labels="a")]])
def test_a_cluster_that_may_yet_grow_is_not_refused(nodes):
    assert refusal(provider(workers=50, device="gpu").layout, None, nodes) is None


def test_a_container_lists_all_that_its_python_lacks():
    assert container.faults(PYTHON, ["dask", "pandas"], 0) == []
    version, modules = container.faults("3.4", ["dask", "no_such", "nor_this"], 0)
    assert version.startswith(f"has Python {PYTHON}, and the run has 3.4.")
    assert modules.startswith(f"lacks no_such, nor_this in {sys.executable}.")
    assert "cluster.yarn.environment" in modules


@pytest.mark.parametrize(
    ("seen", "expected"),
    [(1, ["sees 1 of the 2 GPUs"]), (2, []), (4, ["sees 4 GPUs and was given 2, so workers"])],
)
def test_a_container_must_see_just_its_own_gpus(monkeypatch, seen, expected):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: seen)
    found = container.faults(PYTHON, [], 2)
    assert [fault[: len(start)] for fault, start in zip(found, expected, strict=True)] == expected


def test_a_node_with_no_driver(monkeypatch):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    (fault,) = container.faults(PYTHON, [], 1)
    assert fault.startswith("sees no GPU: Driver Not Loaded. Install NVIDIA's driver")


def test_hadoops_messages_lose_their_stack_traces():
    said = (
        "Failed:\norg.apache.hadoop.yarn.YarnException: No.\n\tat a.B.c(B.java:1)\n\t... 9 more\n"
    )
    assert in_one_line(said) == "Failed: No"
