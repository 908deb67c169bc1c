"""A setting takes effect or is refused, and no cluster is open unless its spec accepts that."""

import re
from pathlib import Path

import pytest
from distributed import Client, Security

from joinbench.clusters.base import get_provider
from joinbench.clusters.connection import Connection
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput
from joinbench.many_runs.sweep import candidates
from joinbench.single_run.preflight import check
from joinbench.spec.providers import PROVIDERS
from joinbench.spec.reading import read_file, read_setting, with_changes

ACCEPT = "set cluster.security to false"
DEPLOYMENTS = Path(__file__).parents[2] / "deployments"


@pytest.fixture(autouse=True)
def every_extra(monkeypatch):
    monkeypatch.setattr("joinbench.common.extras.find_spec", lambda name: name)


def spec_of(text):
    return check(read_setting(f"spec={{{text}}}")[1], dry_run=True).spec


def provider_of(text):
    cluster = spec_of(f"cluster: {{device: cpu, {text}}}").cluster
    return get_provider(cluster.provider)(cluster)


def test_a_choice_may_be_in_any_letter_case():
    text = (
        "runner: DRIVER, limits: {transport: RDMA}, workload: {dataset: H2O-3, engines: "
        "'Dask-Tasks, DASK-P2P'}, cluster: {provider: Kubernetes, device: GPU, protocol: UCX, "
        "allocator: Keep-Heap, kubernetes: {spread: Any}}"
    )
    assert spec_of(text) == spec_of(text.lower())
    assert spec_of("workload: {kind: Array, array: {operations: [Rechunk]}}").workload.rows is None
    assert spec_of("name: SLURM").name == "SLURM"


@pytest.mark.parametrize("text", ["10gb/s", "10Gb/s", "10G", "10g/s", "2gib/s", "100"])
def test_a_rate_that_may_be_bits_or_bytes_is_refused(text):
    with pytest.raises(BadInput, match=r"min_link_bandwidth: .* bits or bytes\?"):
        spec_of(f"limits: {{min_link_bandwidth: {text}}}")


@pytest.mark.parametrize(
    "text", ["10Gbit/s", "10 gbit/s", "10Gbps", "10000Mbps", "1.25GB/s", "1.25GBps", "1250000000.0"]
)
def test_a_rate_that_says_which_is_read(text):
    assert spec_of(f"limits: {{min_throughput: {text}}}").limits.min_throughput == 1.25e9


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ("jobqueue: {name: mine}", "jobqueue.name: jobs are named"),
        ("jobqueue: {config_name: nowhere}", "config_name: .* no such section"),
        ("jobqueue: {job-cpu: 2, job_cpu: 4}", "job_cpu: job-cpu replaces it"),
        ("jobqueue: {env_extra: [a], job_script_prologue: [b]}", "env_extra: job_script_prologue"),
        ("jobqueue: {project: a, account: b}", "project: .* old name"),
        ("interface: ib0, jobqueue: {interface: eth0}", "jobqueue.interface: cluster.interface"),
        ("jobqueue: {nanny: false, processes: 2}", "jobqueue.nanny"),
        ("jobqueue: {scheduler_options: {protocol: tcp}}", "set cluster.protocol instead"),
        ("device: gpu, jobqueue: {scheduler_options: {port: 8786}}", "port: .* only idle_timeout"),
        ("threads_per_worker: 1, jobqueue: {cores: 16}", "threads_per_worker: .* 4 x 4 threads"),
        ("threads_per_worker: 4, jobqueue: {cores: 16, processes: 2}", "take 8 cores, not 16"),
        ("threads_per_worker: 4, jobqueue: {cores: '4', processes: 2}", "need 8 cores, not 4"),
        ("memory_limit: 1GB, jobqueue: {worker_extra_args: [--memory-limit, 2GB]}", "memory_limit"),
        ("jobqueue: {worker_extra_args: [--nworkers=4]}", "--nworkers would override"),
        ("jobqueue: {worker_extra_args: ['--protocol tcp']}", "--protocol would override"),
        ("protocol: ucx, security: false, ucx: {rdmacm: true, infiniband: false}", "ucx.rdmacm"),
        ("price: {gpu_hour: 3}", "gpu_hour: these workers use no GPU"),
        ("price: {currency: EUR}", "currency: there is no rate"),
        ("provider: mpi, mpi: {launcher: mpirun -np 4}", "launcher: .* cluster.workers"),
        ("provider: attach, address: 'tcp://h:1', security: true", "security: .* be changed"),
        ("provider: attach, address: 'tcp://h:1', ucx: {rdmacm: true}", "rdmacm: .* be changed"),
        ("security: true, jobqueue: {security: false}", "jobqueue.security: it contradicts"),
        ("provider: kubernetes, security: false, kubernetes: {protection: tls}", "contradicts"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(keys, told):
    provider = "" if "provider" in keys else "provider: slurm, "
    with pytest.raises(BadInput, match=told) as refusal:
        spec_of(f"cluster: {{{provider}{keys}}}")
    assert len(refusal.value.args) == 1


def test_a_memory_limit_that_dask_would_ignore_is_refused():
    with pytest.raises(BadInput, match="memory_limit: Dask ignores"):
        check({"cluster": {"device": "cpu", "memory_limit": "1PB"}})


def test_a_stored_batch_spec_is_not_held_to_its_default_threads():
    spec = spec_of("cluster: {provider: slurm, jobqueue: {cores: 16}}")
    assert check(spec.model_dump(mode="json"), dry_run=True).spec == spec


def test_an_array_has_one_size():
    given = {"workload": {"array": {"size": "1GB", "chunks_per_worker": 3}}}
    with pytest.raises(BadInput, match=r"either this or workload\.array\.size"):
        check(given)
    changed = with_changes(given, [("workload.array.chunks_per_worker", 2)])
    assert check(changed).workload.sized(1).field.size_bytes == pytest.approx(2 * 2**24, rel=0.01)


def test_the_users_own_ucx_log_level_is_not_overridden():
    given = "jobqueue: {job_script_prologue: [export UCX_LOG_LEVEL=info]}"
    script = provider_of(f"provider: slurm, protocol: ucx, security: false, {given}").render()
    assert re.findall(r"UCX_LOG_LEVEL=(\w+)", script) == ["info"]


@pytest.mark.parametrize("provider", sorted(set(PROVIDERS) - {"attach", "kubernetes"}))
def test_ucx_is_refused_until_an_open_cluster_is_accepted(provider):
    with pytest.raises(BadInput, match=f"cluster.protocol: UCX .* {ACCEPT}"):
        provider_of(f"provider: {provider}, protocol: ucx")
    with pytest.raises(BadInput, match=r"cluster\.security: UCX has no TLS"):
        provider_of(f"provider: {provider}, protocol: ucx, security: true")
    assert "ucx" in provider_of(f"provider: {provider}, protocol: ucx, security: false").render()


@pytest.mark.parametrize("provider", sorted(set(PROVIDERS) - {"attach"}))
def test_one_setting_turns_tls_on_and_off_on_every_provider(provider):
    for asked in (True, False):
        rendered = provider_of(f"provider: {provider}, security: {asked}").render()
        assert bool(re.search(r"\btls\b", rendered)) == asked


@pytest.mark.parametrize(
    "keys",
    [
        "protocol: ucx, interface: net1",
        "protocol: ucx, kubernetes: {pod_patch: {spec: {hostNetwork: true}}}",
        "kubernetes: {protection: network-policy, pod_patch: {metadata: {annotations: "
        "{k8s.v1.cni.cncf.io/networks: fabric}}}}",
    ],
)
def test_a_way_round_the_network_policy_is_refused_until_it_is_accepted(keys):
    with pytest.raises(BadInput, match=f"NetworkPolicy does not cover .* {ACCEPT}"):
        provider_of(f"provider: kubernetes, {keys}")
    assert provider_of(f"provider: kubernetes, security: false, {keys}").workers == 2


def test_the_samples_for_ucx_accept_an_open_cluster():
    given = read_file(DEPLOYMENTS / "tcp-vs-ucx.yaml")
    specs = [each.checked.spec for each in candidates(given, given["vary"])]
    specs.append(check(read_file(DEPLOYMENTS / "kubernetes-blog-10x.yaml"), dry_run=True).spec)
    assert [spec.cluster.security for spec in specs] == [False] * 3


def test_a_local_cluster_gets_tls_where_it_leaves_loopback(monkeypatch):
    import psutil

    (loopback, *_), *_ = psutil.net_if_addrs().values()
    known = {"lo": [loopback], "ib0": [loopback._replace(address="192.0.2.1")]}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: known)
    protocols = [
        provider_of(keys).options()["protocol"]
        for keys in ("interface: ib0", "interface: lo", "interface: ib0, security: false")
    ]
    assert protocols == ["tls", "tcp", "tcp"]


@pytest.mark.slow
def test_only_the_runs_own_credentials_get_into_a_local_cluster(tmp_path):
    cluster = Connection(provider_of("workers: 1, security: true"), tmp_path)
    try:
        cluster.open(Deadline("", 120), [])
        assert cluster.client.submit(abs, -3).result() == 3
        assert [address[:16] for address in cluster.workers()] == ["tls://127.0.0.1:"]
        with pytest.raises(OSError):
            Client(cluster.address, security=Security.temporary(), timeout=1, set_as_default=False)
    finally:
        cluster.close(Deadline("", 30))
