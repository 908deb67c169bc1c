"""Every test has only the shipped account's rights, and must leave the namespace as it found it."""

import os
import sys

import pytest

from tests.testbeds.kubernetes import testbed
from tests.testbeds.kubernetes.testbed import apply, everything, get, kubectl, wait_until


def pytest_collection_modifyitems(items):
    """An operator that restarts while its kind is not served may never watch that kind."""
    items.sort(key=lambda item: item.path.name == "test_operator.py")


def _bystander():
    """The cluster of somebody else's run, in the same namespace."""
    container = {"name": "dask", "image": "localhost/dask:1", "args": ["sleep", "86400"]}
    pod = {"spec": {"containers": [container]}}
    service = {"type": "ClusterIP", "ports": [{"name": "tcp-comm", "port": 8786}]}
    labels = {"app.kubernetes.io/managed-by": "joinbench", "joinbench-run": "b" * 32}
    return {
        "apiVersion": "kubernetes.dask.org/v1",
        "kind": "DaskCluster",
        "metadata": {"name": "joinbench-join-bbbbbbbb", "labels": labels},
        "spec": {"scheduler": {**pod, "service": service}, "worker": {**pod, "replicas": 1}},
    }


@pytest.fixture(scope="session")
def account(tmp_path_factory):
    if os.getenv("KUBECONFIG") != testbed.ADMIN:
        pytest.skip("needs the Kubernetes testbed, which make test-kubernetes starts")
    kubectl("create", "namespace", testbed.NAMESPACE)
    kubectl("apply", "-f", testbed.INFRA / "account.yaml")
    apply(_bystander())
    wait_until(
        lambda: [pod["status"]["phase"] for pod in get("pods")] == ["Running"] * 2, "the bystander"
    )
    yield testbed.kubeconfig_of("joinbench", tmp_path_factory.mktemp("kube") / "config")
    kubectl("delete", "namespace", testbed.NAMESPACE, "--wait=false")


@pytest.fixture(autouse=True)
def _nothing_left_and_bystander_untouched(account, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", account)
    before = everything()
    yield
    try:
        # Kubernetes collects Secrets and ReplicaSets in the background.
        wait_until(lambda: everything().keys() <= before.keys(), "the rest to be collected", 30)
    except AssertionError:
        print(kubectl("get", "events"), file=sys.stderr)
    assert everything() == before
