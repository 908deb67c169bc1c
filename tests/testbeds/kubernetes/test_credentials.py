"""Reading a kubeconfig. These are here because they need Kubernetes' client library."""

import pytest
import yaml

from joinbench.clusters.kubernetes.provider import Kubernetes
from joinbench.spec import ClusterSpec

pytestmark = pytest.mark.clusters


def refusal(**keys):
    (fault,) = Kubernetes(ClusterSpec(kubernetes=keys)).machine_faults()
    return fault


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    """Two contexts. Nothing here sends a request."""
    config = {
        "current-context": "one",
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"token": "hunter2"}}],
        "contexts": [
            {"name": "one", "context": {"cluster": "c", "user": "u", "namespace": "first"}},
            {"name": "two", "context": {"cluster": "c", "user": "u"}},
        ],
    }
    path = tmp_path / "kubeconfig"
    path.write_text(yaml.safe_dump(config))
    monkeypatch.setenv("KUBECONFIG", str(path))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return path


@pytest.mark.parametrize(
    ("keys", "context", "namespace"),
    [
        ({}, "one", "first"),
        ({"context": "two"}, "two", "default"),
        ({"namespace": "x"}, "one", "x"),
    ],
)
def test_place_is_the_chosen_contexts(kubeconfig, keys, context, namespace):
    place = Kubernetes(ClusterSpec(kubernetes=keys)).place
    assert place == {"server": "https://127.0.0.1:1", "context": context, "namespace": namespace}


def test_unknown_context_is_named(kubeconfig):
    assert "three" in refusal(context="three")


@pytest.mark.parametrize("content", [None, "", "token: [hunter2", "hunter2", "users: hunter2"])
def test_missing_or_damaged_kubeconfig_is_named_and_not_quoted(kubeconfig, content):
    kubeconfig.unlink() if content is None else kubeconfig.write_text(content)
    told = refusal()
    assert f"No Kubernetes cluster could be read from {kubeconfig}" in told
    assert "hunter2" not in told
