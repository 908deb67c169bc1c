"""Reading pods' states. tests/testbeds/kubernetes causes the common faults for real."""

from joinbench.clusters.base import Owner
from joinbench.clusters.kubernetes.diagnosis import Evidence, causes, logs_to_read
from joinbench.clusters.kubernetes.layout import PodLayout
from joinbench.spec import ClusterSpec

LAYOUT = PodLayout(ClusterSpec(), Owner())
CLUSTER = {"metadata": {"namespace": "bench"}, "status": {"phase": "Pending"}}


def pod(name, state=None, **container):
    status = {"name": "dask", "image": "mine:1", "restartCount": 0, **container}
    return {
        "metadata": {"name": name, "uid": name, "labels": {"dask.org/component": name}},
        "status": {
            "conditions": [{"type": "Ready", "status": str(state is None)}],
            "containerStatuses": [status | {"state": state or {"running": {}}}],
        },
    }


def found(pods, events=(), **logs):
    return causes(LAYOUT, Evidence(CLUSTER, pods, list(events), logs))


def test_healthy_cluster_has_no_cause_whatever_its_neighbours_suffer():
    theirs = {"involvedObject": {"name": "other"}, "reason": "FailedCreate", "message": "no"}
    assert found([pod("scheduler"), pod("worker")], [theirs], worker="It answers") == []


def test_pods_that_fail_alike_are_told_once_and_a_pull_gets_time():
    pulling = {"waiting": {"reason": "ErrImagePull", "message": "not found"}}
    (cause,) = found([pod(name, pulling) for name in ("a", "scheduler", "b")])
    assert cause.message.startswith("Pod scheduler cannot get the image mine:1: not found.")
    assert cause.patience_s > 0


def test_crash_gives_its_error_without_secrets_and_is_fatal_only_when_it_repeats():
    log = "Traceback\nOSError: no route to s3://me:hunter2@store\n12:00 - INFO - End worker\n"
    crashed = {"terminated": {"exitCode": 1}}
    once, again = (
        found([pod("worker", lastState=crashed, restartCount=count)], worker=log)[0]
        for count in (1, 2)
    )
    assert "exited with code 1: OSError: no route to s3://me:***@store." in once.message
    assert (once.patience_s, again.patience_s) == (None, 0)
    assert logs_to_read([pod("a"), pod("b", lastState=crashed)], False) == [("b", True)]


def test_worker_that_cannot_reach_a_ready_scheduler_points_to_dns():
    (cause,) = found([pod("scheduler"), pod("worker")], worker="Waiting for x to answer\n")
    assert "Check the cluster's DNS" in cause.message


def test_full_quota_is_told_and_waited_out():
    about = {"name": f"{LAYOUT.name}-scheduler-5d"}
    event = {"involvedObject": about, "reason": "FailedCreate", "message": "exceeded quota: gpus"}
    (cause,) = found([], [event])
    assert ("exceeded quota: gpus" in cause.message, cause.patience_s) == (True, None)


def test_volume_that_cannot_be_mounted_is_told():
    event = {"involvedObject": {"uid": "worker"}, "reason": "FailedMount", "message": "no secret x"}
    (cause,) = found([pod("worker", {"waiting": {"reason": "ContainerCreating"}})], [event])
    assert cause.message == "Pod worker is in ContainerCreating: no secret x."
