"""Each fault is caused for real, and must be named without a look at any log."""

import json
import re

import pytest

from joinbench.clusters.kubernetes import diagnosis
from joinbench.common.deadline import Deadline
from joinbench.common.errors import DeadlinePassed
from tests.testbeds.kubernetes import testbed
from tests.testbeds.kubernetes.testbed import cluster_spec, failure_of, kubectl, wait_until

pytestmark = pytest.mark.clusters


def container_patch(**keys):
    return {"pod_patch": {"spec": {"containers": [{"name": "dask", **keys}]}}}


def diagnosis_when(cluster, sign):
    """For faults that are waited out: what is said at a deadline, without a race against one."""
    provider = testbed.provider(cluster)
    try:
        with pytest.raises(DeadlinePassed, match=r"scheduler had not started after 0\.01 s"):
            provider.start(Deadline("deadlines.provision", 0.01), None, [])
        told = wait_until(lambda: sign in (text := "\n".join(provider.diagnose())) and text, sign)
    finally:
        provider.stop(Deadline("deadlines.teardown", 120))
    print(told)
    return told


def test_more_workers_than_free_gpus():
    cluster = cluster_spec({"image": "localhost/cuda:1"}, device="gpu", workers=3)
    told = diagnosis_when(cluster, "2 Insufficient nvidia")
    assert re.search(
        r"Pod joinbench-join-\S+ is Pending: 0/2 nodes are available: .*"
        r"2 Insufficient nvidia.com/gpu. Lower cluster.workers",
        told,
    )


def test_node_selector_that_no_node_has():
    told = diagnosis_when(cluster_spec({"node_selector": {"pool": "none"}}), "Pending")
    assert "didn't match Pod's node affinity/selector. Check cluster.kubernetes.node_sel" in told


def test_image_that_cannot_be_pulled_fails_before_the_deadline(monkeypatch):
    monkeypatch.setattr(diagnosis, "_PULL_PATIENCE_S", 1)
    told = failure_of(cluster_spec({"image": "localhost/absent:1"}))
    assert re.match(r"Pod \S+ cannot get the image localhost/absent:1: .*connection refused", told)
    assert told.count("Check cluster.kubernetes.image and image_pull_secrets") == 1


def test_image_without_dask_cuda():
    told = diagnosis_when(cluster_spec(device="gpu", workers=1), "No such command")
    assert "exited with code 2: Error: No such command 'cuda'" in told
    assert "Check that the image localhost/dask:1 can run this spec" in told


def test_scheduler_out_of_memory():
    told = failure_of(cluster_spec({"scheduler_memory": "32MiB"}, workers=1))
    assert re.match(r"Pod \S+-scheduler-\S+ ran out of memory", told)
    assert "Raise cluster.kubernetes.scheduler_memory" in told


def test_runtime_class_that_does_not_exist():
    told = diagnosis_when(cluster_spec({"runtime_class": "nvidia"}), "RuntimeClass")
    assert re.search('would not create a pod: .*RuntimeClass "nvidia" not found', told)


def test_misspelt_key_in_the_pod_patch():
    told = failure_of(cluster_spec(container_patch(imagePulPolicy="Always")))
    assert re.match(r"Kubernetes refused: .*unknown field \S+imagePulPolicy", told)


def test_namespace_in_which_the_account_has_no_rights():
    told = failure_of(cluster_spec({"namespace": "default"}))
    assert "account system:serviceaccount:bench:joinbench may not create daskclusters, " in told
    assert "in the namespace default" in told
    assert not json.loads(kubectl("get", "jobs,daskclusters", "-o=json", namespace="default"))[
        "items"
    ]
