"""What a spec asks of Kubernetes, with no cluster."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from joinbench.clusters.base import Owner
from joinbench.clusters.kubernetes import permissions
from joinbench.clusters.kubernetes.layout import PodLayout
from joinbench.clusters.kubernetes.provider import Kubernetes
from joinbench.single_run.preflight import check
from joinbench.spec import ClusterSpec
from joinbench.spec.reading import read_file, read_setting
from tests.support.command import joinbench

ROOT = Path(__file__).parents[3]
RUN_ID = "7f3a" * 8


def rendered(text="{}"):
    """The DaskCluster and what guards it, for the YAML of a `cluster` section."""
    spec = ClusterSpec.model_validate(read_setting(f"cluster={text}")[1])
    provider = Kubernetes(spec, Owner(RUN_ID))
    assert provider.faults() == []
    return list(yaml.safe_load_all(provider.render()))


def pods(text):
    cluster = rendered(text)[0]["spec"]
    return cluster["scheduler"]["spec"], cluster["worker"]["spec"]


def last_command(pod):
    return shlex.split(pod["containers"][0]["args"][-1].rpartition("exec ")[2])


def gpus_asked(cluster):
    def of(part):
        limits = cluster["spec"][part]["spec"]["containers"][0]["resources"]["limits"]
        return int(limits.get("nvidia.com/gpu", 0))

    return of("scheduler") + cluster["spec"]["worker"]["replicas"] * of("worker")


def test_dry_run_prints_the_manifest_without_a_kubeconfig_and_stores_nothing(home, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(home / "absent"))
    done = joinbench("run", ROOT / "deployments/kubernetes-blog.yaml", "--dry-run")
    cluster, policy = yaml.safe_load_all(done.out)
    assert (done.code, cluster["kind"], policy["kind"]) == (0, "DaskCluster", "NetworkPolicy")
    assert not list(home.rglob("*.*"))


@pytest.mark.parametrize(("name", "rows", "gpus"), [("blog", 10**9, 8), ("blog-10x", 10**10, 32)])
def test_shipped_specs_ask_for_a_gpu_for_each_worker_on_several_nodes(name, rows, gpus):
    spec = check(read_file(ROOT / f"deployments/kubernetes-{name}.yaml"), dry_run=True).spec
    cluster = next(yaml.safe_load_all(Kubernetes(spec.cluster).render()))
    assert (spec.workload.dataset, spec.workload.rows, gpus_asked(cluster)) == ("blog", rows, gpus)
    assert cluster["spec"]["worker"]["replicas"] >= 1


@pytest.mark.parametrize(("workers", "per_pod"), [(1, 1), (2, 1), (4, 4), (12, 4)])
def test_scheduler_takes_no_gpu_from_the_workers(workers, per_pod):
    text = f"{{workers: {workers}, kubernetes: {{gpus_per_pod: {per_pod}}}}}"
    assert gpus_asked(rendered(text)[0]) == workers
    for pod in pods(text):
        assert last_command(pod)[:3] == ["dask", "cuda", "worker"]
        assert pod["containers"][0]["image"].startswith("rapidsai/base:")


def test_cpu_pods_ask_for_no_gpu_and_hold_more_than_dasks_memory_limit():
    text = "{memory_limit: 1GiB, threads_per_worker: 3, allocator: keep-heap}"
    scheduler, worker = pods(text)
    (container,) = worker["containers"]
    assert gpus_asked(rendered(text)[0]) == 0
    assert container["resources"]["requests"] == {"cpu": "3000m", "memory": "1280Mi"}
    assert f"--nthreads 3 --memory-limit {2**30}" in container["args"][-1]
    assert {"name": "MALLOC_MMAP_MAX_", "value": "0"} in container["env"]
    assert last_command(scheduler)[:2] == ["dask", "scheduler"]


def test_placement_settings_reach_every_pod():
    for pod in pods(
        "{device: gpu, kubernetes: {runtime_class: nvidia, node_selector: {spot: true, rack: 07},"
        " tolerations: [{key: spot, value: true, tolerationSeconds: 5}], image_pull_secrets: [ngc],"
        " shm_size: 8GiB, rdma: {rdma/hca: 1}, spread: require}}"
    ):
        (container,) = pod["containers"]
        assert pod["runtimeClassName"] == "nvidia"
        assert pod["nodeSelector"] == {"spot": "true", "rack": "07"}
        assert pod["tolerations"][1:] == [{"key": "spot", "value": "true", "tolerationSeconds": 5}]
        assert pod["imagePullSecrets"] == [{"name": "ngc"}]
        assert pod["volumes"][0]["emptyDir"] == {"medium": "Memory", "sizeLimit": "8192Mi"}
        assert container["resources"]["limits"]["rdma/hca"] == "1"
        assert container["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}
        assert list(pod["affinity"]["podAntiAffinity"]) == [
            "requiredDuringSchedulingIgnoredDuringExecution"
        ]


def test_ucx_workers_leave_the_client_a_tcp_port():
    text = "{protocol: ucx, interface: net1, ucx: {nvlink: true}, kubernetes: {gpus_per_pod: 2}}"
    cluster, guard = rendered(text)
    scheduler, worker = pods(text)
    assert guard["kind"] == "NetworkPolicy"
    assert "--protocol tcp,ucx --port 8786,8788" in scheduler["containers"][0]["args"][-1]
    command = last_command(worker)
    assert command[3] == f"ucx://{cluster['metadata']['name']}-scheduler:8788"
    assert {"--enable-nvlink", "net1"} <= set(command)


@pytest.mark.parametrize("text", ["{}", "{device: gpu}"])
def test_scripts_are_valid_shell(text):
    for pod in pods(text):
        subprocess.run(["sh", "-n", "-c", pod["containers"][0]["args"][-1]], check=True)


def test_patch_merges_by_name_removes_by_null_and_cannot_take_the_label_off():
    patch = (
        "{metadata: {labels: {joinbench-run: null, team: 7}}, spec: {enableServiceLinks: null,"
        " hostNetwork: true, containers: [{name: dask, env: [{name: UCX_RNDV, value: 8192}],"
        " resources: {limits: {cpu: 2}}}, {name: log, image: tail}]}}"
    )
    worker = rendered(f"{{kubernetes: {{pod_patch: {patch}}}}}")[0]["spec"]["worker"]
    dask, log = worker["spec"]["containers"]
    assert worker["metadata"]["labels"].items() >= {"joinbench-run": RUN_ID, "team": "7"}.items()
    assert (worker["spec"]["hostNetwork"], "enableServiceLinks" in worker["spec"]) == (True, False)
    assert dask["env"][0]["name"] == "JOINBENCH_NODE"
    assert dask["env"][-1] == {"name": "UCX_RNDV", "value": "8192"}
    assert dask["resources"]["limits"] == {"memory": "4352Mi", "cpu": "2"}
    assert log == {"name": "log", "image": "tail"}


@pytest.mark.parametrize(
    ("protection", "guards"),
    [("tls", ["Secret"]), ("network-policy", ["NetworkPolicy"]), ("none", [])],
)
def test_everything_is_labelled_and_guarded_as_asked(protection, guards):
    documents = rendered(f"{{kubernetes: {{protection: {protection}, namespace: bench}}}}")
    assert [each["kind"] for each in documents] == ["DaskCluster", *guards]
    for each in documents:
        assert each["metadata"]["labels"]["joinbench-run"] == RUN_ID
        assert each["metadata"]["namespace"] == "bench"
    scheme = last_command(documents[0]["spec"]["worker"]["spec"])[2][:3]
    assert scheme == ("tls" if protection == "tls" else "tcp")


def test_network_policy_admits_others_only_to_the_idle_check():
    _, policy = rendered("{kubernetes: {protection: network-policy}}")
    ours = {"podSelector": {"matchLabels": {"joinbench-run": RUN_ID}}}
    assert policy["spec"]["podSelector"] == ours["podSelector"]
    assert policy["spec"]["ingress"] == [{"from": [ours]}, {"ports": [{"port": 8787}]}]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(min_size=1, max_size=200))
def test_any_spec_name_gives_a_valid_cluster_name(name):
    made = PodLayout(ClusterSpec(), Owner(RUN_ID, name)).name
    assert re.fullmatch(r"joinbench(-[a-z0-9]+)*-7f3a7f3a", made)
    assert len(f"{made}-default-worker-0123456789") <= 63


def test_shipped_role_grants_what_is_needed_and_no_more():
    _, role, _ = yaml.safe_load_all((ROOT / "infra/kubernetes/account.yaml").read_text())
    granted = {
        (group, verb, resource)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
    }
    needed = permissions.needed("tls", True) + permissions.needed("network-policy", True)
    assert granted == {(permissions.GROUPS[each.resource.split("/")[0]], *each) for each in needed}
