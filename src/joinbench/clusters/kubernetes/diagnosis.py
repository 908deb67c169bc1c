"""Why a cluster's pods are not working, read from their states, events and logs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from joinbench.clusters.kubernetes.layout import CONTAINER, PodLayout
from joinbench.clusters.kubernetes.pods import GPU, Json
from joinbench.common.secrets import without_secrets

INSTALL_OPERATOR = "Have it installed with infra/kubernetes/install-operator.sh."
# A registry can fail once, and the operator may be restarting.
_PULL_PATIENCE_S = 30
_OPERATOR_PATIENCE_S = 60
_MOST_LOGS = 32
_SIGKILLED = 137
_BAD_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_KILLED = re.compile(r"exceeded \d+% memory budget|was killed by signal 9")
_UNSCHEDULABLE = {
    f"Insufficient {GPU}": "Lower cluster.workers or cluster.kubernetes.gpus_per_pod, wait for "
    "other jobs to free their GPUs, or add a GPU node.",
    "Insufficient memory": "Lower cluster.memory_limit or cluster.workers, or add a node.",
    "Insufficient cpu": "Lower cluster.threads_per_worker or cluster.workers, or add a node.",
    "Insufficient": "Check cluster.kubernetes.rdma and the resources in pod_patch.",
    "anti-affinity": "Add a node, or set cluster.kubernetes.spread to prefer.",
    "": "Check cluster.kubernetes.node_selector and tolerations against the nodes.",
}


@dataclass(frozen=True)
class Cause:
    kind: str
    """Pods that fail in the same way are reported once."""
    message: str
    patience_s: float | None = None
    """How long it may last before waiting is pointless. None: an autoscaler, say, may mend it."""


@dataclass(frozen=True)
class Evidence:
    cluster: Json | None
    pods: list[Json]
    events: list[Json]
    logs: Mapping[str, str] = field(default_factory=dict)
    """By pod."""


def _is_scheduler(pod: Json) -> bool:
    return bool(pod["metadata"]["labels"].get("dask.org/component") == "scheduler")


def is_ready_scheduler(pod: Json) -> bool:
    is_going = "deletionTimestamp" in pod["metadata"]
    return _is_scheduler(pod) and not is_going and _condition(pod, "Ready").get("status") == "True"


def logs_to_read(pods: list[Json], of_running: bool) -> list[tuple[str, bool]]:
    """Pods' names, each with whether the log to read is that of the container's previous life."""
    crashed, running = [], []
    for pod in pods:
        name = pod["metadata"]["name"]
        for container in pod.get("status", {}).get("containerStatuses", []):
            if container["name"] == CONTAINER and _last_end(container):
                crashed.append((name, "running" in container["state"]))
            elif container["name"] == CONTAINER and "running" in container["state"]:
                running.append((name, False))
    return (crashed + running * of_running)[:_MOST_LOGS]


def causes(layout: PodLayout, seen: Evidence) -> list[Cause]:
    found = list(_of_cluster(layout, seen))
    for pod in sorted(seen.pods, key=lambda pod: not _is_scheduler(pod)):
        if "deletionTimestamp" in pod["metadata"]:
            name = pod["metadata"]["name"]
            why = _condition(pod, "DisruptionTarget").get("message", "someone deleted it")
            found.append(Cause("deleted", f"Pod {name} is being removed: {why}."))
        else:
            found += _of_pod(layout, pod, seen)
    first: dict[str, Cause] = {}
    for cause in found:
        first.setdefault(cause.kind, cause)
    return list(first.values())


def _of_cluster(layout: PodLayout, seen: Evidence) -> Iterator[Cause]:
    if seen.cluster is None:
        yield Cause(
            "removed",
            f"The DaskCluster {layout.name} is gone: someone deleted it, or it heard nothing from "
            "this run for cluster.kubernetes.idle_timeout.",
            0,
        )
        return
    if not seen.cluster.get("status", {}).get("phase"):
        yield Cause(
            "operator",
            f"The Dask operator has not taken up the DaskCluster {layout.name}: it is not running, "
            f"or does not watch the namespace {seen.cluster['metadata']['namespace']}. "
            + INSTALL_OPERATOR,
            _OPERATOR_PATIENCE_S,
        )
    if len(seen.pods) > layout.worker_containers:
        return
    for event in seen.events:
        if not event["involvedObject"].get("name", "").startswith(layout.name):
            continue
        said = _last_line(event.get("message", ""))
        if event.get("reason") == "FailedCreate":
            is_quota = "exceeded quota" in said
            remedy = "Ask for less, or have the quota raised" if is_quota else "Change the spec"
            message = f"Kubernetes would not create a pod: {said}. {remedy}."
            yield Cause("create", message, None if is_quota else 10)
        elif event.get("type") == "Error":
            yield Cause("operator", f"The Dask operator failed: {said}. Its log has the rest.")


def _of_pod(layout: PodLayout, pod: Json, seen: Evidence) -> Iterator[Cause]:
    name, status = pod["metadata"]["name"], pod.get("status", {})
    if (placing := _condition(pod, "PodScheduled")).get("status") == "False":
        why = str(placing.get("message") or placing.get("reason"))
        why = re.split(r" preemption:| no new claims", why)[0].rstrip(".,")
        remedy = next(remedy for sign, remedy in _UNSCHEDULABLE.items() if sign in why)
        yield Cause("unschedulable", f"Pod {name} is Pending: {why}. {remedy}")
    if status.get("reason") == "Evicted":
        yield Cause("evicted", f"Pod {name} was evicted: {_last_line(status.get('message', ''))}.")
    warnings = [
        _last_line(event.get("message", ""))
        for event in seen.events
        if event["involvedObject"].get("uid") == pod["metadata"]["uid"]
        and event.get("reason") not in ("FailedScheduling", "BackOff")
    ]
    log = seen.logs.get(name, "")
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        yield from _of_container(layout, pod, container, warnings, log)
    if killed := _KILLED.search(log):
        yield Cause(
            "memory",
            f"A worker in pod {name} ran out of memory: it {killed[0]}. "
            + _more_memory(layout, pod),
        )
    elif _last_line(log).startswith("Waiting for") and any(map(is_ready_scheduler, seen.pods)):
        yield Cause(
            "network",
            f"Pod {name} has not reached the service {layout.name}-scheduler, though the "
            "scheduler is up. Check the cluster's DNS, and the namespace's network policies.",
        )


def _of_container(
    layout: PodLayout, pod: Json, container: Json, warnings: list[str], log: str
) -> Iterator[Cause]:
    name, ended = pod["metadata"]["name"], _last_end(container)
    waiting = container["state"].get("waiting", {})
    reason = waiting.get("reason")
    if reason in _BAD_IMAGE:
        told = next((each for each in warnings if "Failed to pull" in each), None)
        yield Cause(
            "image",
            f"Pod {name} cannot get the image {container['image']}: "
            f"{told or _last_line(waiting.get('message', reason))}. "
            "Check cluster.kubernetes.image and image_pull_secrets.",
            _PULL_PATIENCE_S if "Pull" in reason else 0,
        )
    elif ended and (ended.get("reason") == "OOMKilled" or ended["exitCode"] == _SIGKILLED):
        # The container runtime sometimes misses the kernel's reason.
        how = "OOMKilled" if ended.get("reason") == "OOMKilled" else "it seems: it got SIGKILL"
        yield Cause(
            "memory", f"Pod {name} ran out of memory ({how}). {_more_memory(layout, pod)}", 0
        )
    elif ended and (ended["exitCode"] or (container["name"] == CONTAINER and reason)):
        said = ended.get("message") or (log if container["name"] == CONTAINER else "")
        yield Cause(
            "crash",
            f"Pod {name} exited with code {ended['exitCode']}: "
            f"{_last_line(said) or 'it gave no reason'}. "
            f"Check that the image {container['image']} can run this spec.",
            0 if container["restartCount"] >= 2 else None,
        )
    elif reason == "CreateContainerConfigError":
        why = _last_line(waiting.get("message", reason))
        yield Cause("config", f"Pod {name} cannot start: {why}. Check pod_patch.", 10)
    elif reason:
        why = warnings[-1] if warnings else f"it may still be pulling {container['image']}"
        yield Cause("starting", f"Pod {name} is in {reason}: {why}.")


def _last_end(container: Json) -> Json | None:
    ends = (container.get(state, {}).get("terminated") for state in ("state", "lastState"))
    return next(filter(None, ends), None)


def _more_memory(layout: PodLayout, pod: Json) -> str:
    if _is_scheduler(pod) and not layout.scheduler_has_workers:
        return "Raise cluster.kubernetes.scheduler_memory."
    return "Raise cluster.memory_limit, or use more partitions or fewer rows."


def _condition(pod: Json, kind: str) -> Json:
    conditions = pod.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def _last_line(text: str) -> str:
    """The last that names an error, if any does: Dask logs its shutdown after the cause."""
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
    return without_secrets((errors or lines)[-1][:600]).rstrip(".")
