"""Specs that cannot work are refused before anything starts."""

import pytest

from joinbench.common.errors import BadInput
from joinbench.single_run.preflight import check
from joinbench.spec import Spec
from joinbench.spec.reading import read_setting


def checked(keys, dry_run=True):
    cluster = {"provider": "kubernetes", **read_setting(f"cluster={{{keys}}}")[1]}
    return check({"cluster": cluster}, dry_run=dry_run).spec


def refusal(keys, dry_run=True):
    with pytest.raises(BadInput) as caught:
        checked(keys, dry_run)
    return str(caught.value)


def in_container(keys):
    return f"kubernetes: {{pod_patch: {{spec: {{containers: [{{name: dask, {keys}}}]}}}}}}"


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        (
            "workers: 6, kubernetes: {gpus_per_pod: 4}",
            "cluster.workers: .* 6 do not fill pods of 4",
        ),
        ("device: cpu, kubernetes: {gpus_per_pod: 2}", "gpus_per_pod: these workers use no GPU"),
        ("protocol: ucx, kubernetes: {protection: tls}", "protection: UCX has no TLS"),
        ("protocol: ucx, kubernetes: {rdma: {rdma/hca: 1}}", "NetworkPolicy does not cover RDMA"),
        (
            "device: gpu, protocol: ucx, ucx: {nvlink: true}",
            "NVLink joins only the GPUs of one pod",
        ),
        ("interface: 'ib0; $(id)'", "cluster.interface: give the name"),
        ("kubernetes: {namespace: ../x}", "namespace: .* lower-case letters"),
        ("kubernetes: {image: 'https://x/y'}", "image: .* registry/name:tag"),
        ("kubernetes: {pod_patch: {hostNetwork: true}}", "pod_patch: .* under metadata and spec"),
        ("kubernetes: {pod_patch: {spec: {containers: []}}}", None),
        ("kubernetes: {pod_patch: {spec: {containers: null}}}", "pod_patch: .* containers"),
        ("kubernetes: {pod_patch: {spec: {containers: [{env: []}]}}}", "pod_patch: .* containers"),
        ("kubernetes: {rdma: {rdma/hca: many}}", "rdma.rdma/hca: .* whole number"),
        ("kubernetes: {gpu_per_pod: 2}", "Did you mean cluster.kubernetes.gpus_per_pod"),
        ("provider: local, kubernetes: {image: x}", "cluster.kubernetes: this is for kubernetes"),
        ("provider: local, kubernetes: {}", None),
        ("kubernetes: {node_selector: null, tolerations: null, pod_patch: null}", None),
    ],
)
def test_fault_names_its_key(keys, told):
    if told:
        with pytest.raises(BadInput, match=told):
            checked(keys)
    else:
        assert checked(keys)


@pytest.mark.parametrize(
    "keys",
    [
        in_container("env: [{name: AWS_SECRET_ACCESS_KEY, value: hunter2}]"),
        in_container("env: [{name: PREFECT_API_KEY, value: hunter2}]"),
        in_container("env: [{name: DB, value: 'postgresql://me:hunter2@db/x'}]"),
        in_container("env: [{name: PEM, value: '-----BEGIN PRIVATE KEY----- hunter2'}]"),
        in_container("args: [login, --token, hunter2]"),
        "kubernetes: {pod_patch: {metadata: {annotations: {vault-token: hunter2}}}}",
    ],
)
def test_secret_in_the_patch_is_refused_and_not_repeated(keys):
    told = refusal(keys)
    assert "secretKeyRef" in told
    assert "hunter2" not in told


def test_references_to_secrets_are_accepted_and_survive_being_stored():
    spec = checked(
        in_container(
            "env: [{name: API_KEY, valueFrom: {secretKeyRef: {name: my-secret, key: token}}},"
            " {name: GOOGLE_APPLICATION_CREDENTIALS, value: /keys/sa.json},"
            " {name: TOKEN, value: $(API_KEY)}], image: 'a:1@sha256:abc'"
        )
    )
    assert Spec.model_validate_json(spec.model_dump_json()) == spec


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("joinbench.common.extras.find_spec", lambda name: None)
    assert "install joinbench with the extra kubernetes" in refusal("", dry_run=False)
