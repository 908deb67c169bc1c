"""Nights on Prefect's Kubernetes pool, in the image of infra/Dockerfile."""

import pytest

from tests.support import servers
from tests.testbeds.kubernetes import testbed
from tests.testbeds.kubernetes.testbed import HOST, get, kubectl, wait_until

pytestmark = [pytest.mark.clusters, pytest.mark.timeout(900)]
IMAGE = "localhost/joinbench:1"


def pods_of(flow_run_id):
    return get("pods", "-l", f"prefect.io/flow-run-id={flow_run_id}")


def template():
    """With the change that prefect.yaml asks for."""
    from prefect_kubernetes.worker import KubernetesWorker

    made = KubernetesWorker.get_default_base_job_template()
    pod = made["job_configuration"]["job_manifest"]["spec"]["template"]["spec"]
    pod["containers"][0]["envFrom"] = [{"secretRef": {"name": "joinbench"}}]
    # So that one signal reaches all of the container, whose first process is otherwise immune.
    pod["shareProcessNamespace"] = True
    return made


def test_nights_never_start_are_killed_whole_cancelled_and_completed(tmp_path):
    from tests.support.pools import HEARTBEAT, work_pool

    if not servers.Postgres.programs():
        pytest.skip("PostgreSQL's server programs (initdb, pg_ctl) are not installed")
    with (
        servers.Postgres(HOST) as postgres,
        work_pool("kubernetes", tmp_path, postgres.url(), HOST) as pool,
    ):
        variables = HEARTBEAT | {"JOINBENCH_DB": postgres.url()}
        literals = [f"--from-literal={name}={value}" for name, value in variables.items()]
        # The worker has rights of its own. Its pods have only those of the shipped account.
        pool.env["KUBECONFIG"] = testbed.ADMIN
        pool.deploy(template(), limit=None, image=IMAGE)
        given = {"image": IMAGE, "idle_timeout": "15s", "scheduler_memory": "1GiB"}
        kubectl("create", "secret", "generic", "joinbench", *literals)
        try:
            with pool.worker():
                nights(pool, {"kubernetes": given})
        finally:
            kubectl("delete", "jobs", "-l", "prefect.io/flow-run-id", "--cascade=foreground")
            kubectl("delete", "secret", "joinbench")


def nights(pool, cluster):
    unborn = pool.start_night(image="localhost/absent:1", image_pull_policy="Never")

    pool.wait_for_samples(killed := pool.start_night(1000, cluster))
    (pod,) = pods_of(killed)
    assert pod["spec"]["containers"][0]["resources"]["requests"]["memory"] == "2Gi"
    # It fails if the container ends first.
    kill = ["exec", pod["metadata"]["name"], "--", "sh", "-c", "kill -STOP -1; kill -KILL -1"]
    kubectl(*kill, check=False)

    pool.wait_for_samples(cancelled := pool.start_night(1000, cluster))
    pool.cancel(cancelled)
    assert pool.ended(cancelled).is_cancelled()
    pool.until(lambda: pool.record(cancelled).finished_at, "the run to be stored")
    run = pool.record(cancelled)
    assert (run.status, run.torn_down) == ("cancelled", True)

    completed = pool.start_night(1, cluster)
    assert pool.ended(completed).is_completed()
    run = pool.record(completed)
    assert (run.status, run.runner, run.spec["track"]) == ("completed", "cluster", True)

    for crashed in (unborn, killed):
        assert pool.ended(crashed).is_crashed()
        pool.assert_alerted_once(crashed)
    assert len(pool.alerts) == 4
    ours = f"joinbench-run={pool.record(killed).id}"
    wait_until(lambda: not get("pods", "-l", ours), "the killed night's cluster to end")
