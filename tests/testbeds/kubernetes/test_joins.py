"""The whole pipeline, across the testbed's two nodes."""

import json
import re
from importlib.util import find_spec

import pytest
import yaml

from tests.support import command, servers
from tests.support.command import joinbench
from tests.testbeds.kubernetes import testbed
from tests.testbeds.kubernetes.testbed import cluster_spec, get, kubectl, spec_file, wait_until

pytestmark = [pytest.mark.clusters, pytest.mark.timeout(600)]


def assert_verified_across_nodes(run):
    assert run["status"] == "completed", run["error"]
    assert all(result["verified"] and result["samples_s"] for result in run["results"])
    assert {result["rows_out"] for result in run["results"]} == {30_000}
    assert sorted(worker["node"] for worker in run["workers"]) == ["node1", "node2"]


def test_verified_join_on_kubernetes(tmp_path, prefect):
    """From outside, on an image without joinbench, under a name too long for Kubernetes."""
    cluster = cluster_spec({"spread": "require"}, price={"worker_hour": 2})
    name = "A Nightly_Join, of ünusual length: ".ljust(60, "x")
    spec = spec_file(tmp_path, cluster, ("dask-tasks", "dask-p2p", "radix"), name=name)
    done = joinbench("run", spec, "--json")
    run = done.json
    assert_verified_across_nodes(run)
    assert (done.code, len(run["results"]), len(run["links"])) == (0, 3, 2)
    assert (run["runner"], run["protection"]) == ("driver", "tls")
    assert {worker["protocol"] for worker in run["workers"]} == {"tls"}
    assert {worker["memory_limit_bytes"] for worker in run["workers"]} == {2**30}
    assert run["cost"]["money"] == pytest.approx(2 * run["cost"]["worker_hours"])
    assert "PRIVATE KEY" not in done.out + done.err


def test_acceptance_on_kubernetes(tmp_path, prefect):
    done = joinbench("accept", spec_file(tmp_path, cluster_spec({"spread": "require"})), "--json")
    assert_verified_across_nodes(run := done.json)
    assert (done.code, run["suspects"]) == (0, [])
    assert len({(r["worker"], r["test"], r["together"]) for r in run["readings"]}) == 2 * 4 * 2


def test_example_job_runs_its_tasks_on_a_cluster_in_its_own_namespace(tmp_path):
    from prefect.client.orchestration import SyncPrefectClient

    example = (testbed.INFRA / "job.yaml").read_text()
    example = example.replace("registry.example.com/joinbench:cpu", "localhost/joinbench:1")
    settings, job = yaml.safe_load_all(example)
    job["spec"]["template"]["spec"]["containers"][0]["args"] += [
        *("--json", "--rows=1e5", "--repeats=1", "--engine=dask-tasks"),
        "--set=cluster.kubernetes.spread=require",
    ]
    with servers.prefect_server(tmp_path, testbed.HOST) as url:
        kubectl("create", "secret", "generic", "joinbench", f"--from-literal=PREFECT_API_URL={url}")
        try:
            testbed.apply(settings, job)
            wait_until(
                lambda: get("jobs", "--field-selector=metadata.name=joinbench")[0]["status"].get(
                    "conditions"
                ),
                "the job",
                400,
            )
            log = kubectl("logs", "job/joinbench")
        finally:
            kubectl("delete", "job,configmap,secret", "joinbench", "--ignore-not-found")
        print(log)
        # A pod's log mixes the lines of its two streams, in any order.
        document = "\n".join(re.findall(r"(?m)^(?:[{}]$|  .*)", log[log.index("\n{\n") :]))
        run, _ = json.JSONDecoder().raw_decode(document)
        assert_verified_across_nodes(run)
        assert (run["runner"], run["protection"]) == ("cluster", "tls")
        with SyncPrefectClient(url) as client:
            (flow_run,) = client.read_flow_runs()
            flow_state, tasks = command.prefect_states(client, str(flow_run.id))
    assert {flow_state, *dict(tasks).values()} == {"COMPLETED"}
    assert "join and verify: dask-tasks, repeat 1" in dict(tasks)


def test_dask_cuda_workers_take_every_gpu_and_the_scheduler_is_still_placed(tmp_path, prefect):
    """The real dask-cuda, on the stand-in GPU libraries, for a client that has neither."""
    assert not any(map(find_spec, ("dask_cuda", "cudf", "ucxx")))
    section = {"image": "localhost/cuda:1", "protection": "network-policy"}
    # The testbed's network plug-in enforces no policy.
    cluster = cluster_spec(section, device="gpu", security=False)
    spec = spec_file(tmp_path, cluster, warmup={"enabled": False})
    process = command.start("run", spec, "--json")

    def both_running():
        found = get("pods", "-l", "joinbench-workers", "--field-selector=status.phase=Running")
        return len(found) == 2 and found

    try:
        pods = wait_until(both_running, "the GPU pods")
        (policy,) = get("networkpolicies")
    finally:
        run = command.finish(process).json
    assert_verified_across_nodes(run)
    assert (run["device"], run["protection"]) == ("emulated", "none")
    assert not run["cost"]["gpu_hours"]
    for worker in run["workers"]:
        assert (worker["gpu_model"], worker["protocol"]) == ("a CPU that emulates a GPU", "tcp")
        assert "dask-cuda" in worker["versions"]
    for pod in pods:
        (container,) = pod["spec"]["containers"]
        assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
        assert "exec dask cuda worker" in container["args"][-1]
        assert (
            policy["spec"]["podSelector"]["matchLabels"].items()
            <= pod["metadata"]["labels"].items()
        )
    assert [node["status"]["allocatable"]["nvidia.com/gpu"] for node in get("nodes")] == ["1", "1"]


@pytest.mark.parametrize(
    ("image", "is_gpu_pod", "phase"),
    [("joinbench", False, "Succeeded"), ("dask", True, "Succeeded"), ("dask", False, "Failed")],
)
def test_a_driver_is_found_where_gke_mounts_it(image, is_gpu_pod, phase):
    """By our image, which also reads buckets; and in any image by a GPU pod's script."""
    from joinbench.clusters.kubernetes.pods import worker_pod

    layout = testbed.provider(cluster_spec(device="gpu" if is_gpu_pod else "cpu"))._layout
    script = worker_pod(layout)["spec"]["containers"][0]["args"][-1].partition("echo 'Waiting")[0]
    script += "cp /usr/lib/*/libz.so.1 /usr/local/nvidia/lib64/libcuda.so.1\n"
    modules = "ctypes, gcsfs, s3fs" if image == "joinbench" else "ctypes"
    script += f"python -c 'import {modules}; ctypes.CDLL(\"libcuda.so.1\")'"
    container = {"name": "probe", "image": f"localhost/{image}:1", "args": ["sh", "-c", script]}
    container["volumeMounts"] = [{"name": "driver", "mountPath": "/usr/local/nvidia/lib64"}]
    spec = {"containers": [container], "volumes": [{"name": "driver", "emptyDir": {}}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}}
    testbed.apply(pod | {"spec": spec | {"restartPolicy": "Never"}})

    def ended():
        now = get("pods", "--field-selector=metadata.name=probe")[0]["status"]["phase"]
        return now in ("Succeeded", "Failed") and now

    try:
        assert wait_until(ended, "the pod") == phase, kubectl("logs", "probe")
    finally:
        kubectl("delete", "pod", "probe")


def test_other_dask_release_and_missing_flow_are_told_before_any_timing(tmp_path, prefect):
    from distributed import __version__ as ours

    cluster = cluster_spec({"image": "localhost/old-dask:1"}, workers=1)
    done = joinbench("run", spec_file(tmp_path, cluster, runner="cluster"), "--json")
    run = done.json
    assert (done.code, run["stage"], run["results"]) == (2, "provision", [])
    versions = f"dask is {ours} here, 2026.7.0 on the scheduler, 2026.7.0 on the workers"
    assert any(warning.startswith(versions) for warning in run["warnings"]), run["warnings"]
    assert "the scheduler cannot import prefect, prefect_dask, joinbench.flows" in run["error"]
    assert "set runner to driver" in run["error"]


GLUTTON = """
from distributed import WorkerPlugin
class Glutton(WorkerPlugin):
    def transition(self, key, start, finish, **details):
        if finish == "executing":
            self.meal = b"x" * 2**31
async def dask_setup(worker):
    await worker.plugin_add(Glutton())
"""


def test_stage_that_kills_its_worker_on_every_try_is_stored_and_torn_down(tmp_path, prefect):
    preload = {"name": "DASK_DISTRIBUTED__WORKER__PRELOAD", "value": repr([GLUTTON])}
    patch = {"spec": {"containers": [{"name": "dask", "env": [preload]}]}}
    cluster = cluster_spec({"pod_patch": patch}, workers=1, memory_limit="600MiB")
    done = joinbench("run", spec_file(tmp_path, cluster), "--json")
    run = joinbench("show", done.json["id"], "--json").json
    print(run["error"])
    assert (done.code, run["status"], run["stage"]) == (1, "failed", "inspect")
    assert "A worker was lost in each of 3 tries" in run["error"]
    assert re.search(
        r"joinbench-join-\S+ ran out of memory.* Raise cluster.memory_limit", run["error"]
    )
    (flow_run,) = [each for each in prefect.read_flow_runs() if run["id"][:8] in each.name]
    flow_state, tasks = command.prefect_states(prefect, str(flow_run.id))
    assert flow_state == "FAILED"
    assert not {"RUNNING", "PENDING"} & {state for _, state in tasks}
