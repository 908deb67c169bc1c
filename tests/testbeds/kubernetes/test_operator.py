"""The operator is down or missing. These run last, since they disturb the whole testbed."""

import json
import re
from contextlib import contextmanager

import pytest

from joinbench.clusters.kubernetes import removal
from joinbench.common.deadline import Deadline
from joinbench.common.errors import DeadlinePassed
from tests.testbeds.kubernetes import testbed
from tests.testbeds.kubernetes.testbed import cluster_spec, failure_of, get, kubectl, wait_until

pytestmark = pytest.mark.clusters


@contextmanager
def operator_stopped():
    def scale(replicas):
        kubectl("scale", "deployment", "--all", f"--replicas={replicas}", namespace="dask-operator")

    scale(0)
    try:
        kubectl("delete", "pods", "--all", "--grace-period=1", namespace="dask-operator")
        yield
    finally:
        scale(1)


def test_operator_that_has_stopped_is_named_and_does_not_block_teardown(monkeypatch):
    monkeypatch.setattr(removal, "_FINALIZER_PATIENCE_S", 1)
    earlier = testbed.provider(cluster_spec({"node_selector": {"pool": "none"}}))
    with pytest.raises(DeadlinePassed):
        earlier.start(Deadline("deadlines.provision", 0.01), None, [])
    ours = ("-l", f"joinbench-run={earlier.owner.run_id}")
    wait_until(lambda: get("pods", *ours), "the operator to take the cluster up")
    with operator_stopped():
        assert get("daskclusters", *ours)[0]["metadata"]["finalizers"]
        earlier.stop(Deadline("deadlines.teardown", 120))
        told = failure_of(cluster_spec(), seconds=2)
    assert "The scheduler had not started after 2 s" in told
    assert re.search("operator has not taken up .* not running, .* namespace bench", told)


def test_operator_that_is_not_installed():
    def serve(is_served):
        change = [{"op": "replace", "path": "/spec/versions/0/served", "value": is_served}]
        kind = "daskclusters.kubernetes.dask.org"
        kubectl("patch", "crd", kind, "--type=json", "--patch", json.dumps(change))
        wait_until(lambda: api.serves("daskclusters") == is_served, "the API to follow")

    # The API then answers as if the kind were unknown, and the bystander's cluster is kept.
    api = testbed.provider(cluster_spec())._api
    serve(False)
    try:
        told = failure_of(cluster_spec())
    finally:
        serve(True)
    assert re.match("The Dask operator is not installed.*install-operator.sh", told)
