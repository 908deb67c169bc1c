"""Everything that a run asks Kubernetes for, as plain data."""

import math

from joinbench.clusters.containers import as_yaml
from joinbench.clusters.kubernetes import pods
from joinbench.clusters.kubernetes.layout import (
    CLIENT_PORT,
    HTTP_PORT,
    RUN_LABEL,
    UCX_PORT,
    PodLayout,
)
from joinbench.clusters.kubernetes.pods import Json


def dask_cluster(layout: PodLayout) -> Json:
    # The operator looks ports up by these names.
    ports = {"tcp-comm": CLIENT_PORT, "http-dashboard": HTTP_PORT}
    service: Json = {
        "type": "ClusterIP",
        "selector": {RUN_LABEL: layout.run_id, "dask.org/component": "scheduler"},
    }
    if layout.spec.protocol == "ucx":
        # UCX tells its peer its own address, so nothing may translate that.
        ports["ucx-comm"], service["clusterIP"] = UCX_PORT, "None"
    service["ports"] = [{"name": name, "port": port} for name, port in ports.items()]
    return _object(layout, "kubernetes.dask.org/v1", "DaskCluster") | {
        "spec": {
            "idleTimeout": math.ceil(layout.spec.kubernetes.idle_timeout),
            "scheduler": {**pods.scheduler_pod(layout), "service": service},
            "worker": {"replicas": layout.worker_containers, **pods.worker_pod(layout)},
        }
    }


def start_timer(layout: PodLayout, patience_s: float) -> Json:
    """A Job that runs no pod, expires, and takes what it owns with it.

    The operator cannot tell that a cluster is idle until its scheduler answers. Until then this
    owns the cluster. It holds the workers' pod, which Kubernetes thus checks before any starts.
    """
    pod = pods.worker_pod(layout)
    return _object(layout, "batch/v1", "Job") | {
        "spec": {
            "parallelism": 0,
            "completions": 1,
            "activeDeadlineSeconds": math.ceil(patience_s + layout.spec.kubernetes.idle_timeout),
            "ttlSecondsAfterFinished": 0,
            "template": pod | {"spec": pod["spec"] | {"restartPolicy": "Never"}},
        }
    }


def job_of(layout: PodLayout, role: str, pod: Json) -> Json:
    job = _object(layout, "batch/v1", "Job")
    job["metadata"]["name"] += f"-{role}"
    template = pod | {"spec": pod["spec"] | {"restartPolicy": "Never"}}
    return job | {"spec": {"backoffLimit": 0, "template": template}}


def guard(layout: PodLayout, certificate_and_key: str) -> Json | None:
    """What keeps others out, if anything does."""
    if layout.protection == "tls":
        content = {"immutable": True, "stringData": {pods.TLS_FILE: certificate_and_key}}
        return _object(layout, "v1", "Secret") | content
    return None if layout.protection == "none" else network_policy(layout)


def network_policy(layout: PodLayout) -> Json:
    ours = {"podSelector": {"matchLabels": {RUN_LABEL: layout.run_id}}}
    # The open port tells the operator whether the cluster is idle, and serves nothing else.
    ingress = [{"from": [ours]}, {"ports": [{"port": HTTP_PORT}]}]
    return _object(layout, "networking.k8s.io/v1", "NetworkPolicy") | {
        "spec": {**ours, "policyTypes": ["Ingress"], "ingress": ingress}
    }


def owned_by(manifest: Json, owner: Json) -> Json:
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [reference]}}


def render(layout: PodLayout) -> str:
    documents = [dask_cluster(layout), guard(layout, "(made for each run)")]
    return (
        "# Until the scheduler answers, a Job without pods also owns this cluster, so that it is\n"
        "# removed even if the run is killed and the scheduler never starts.\n"
    ) + as_yaml(*filter(None, documents))


def _object(layout: PodLayout, version: str, kind: str) -> Json:
    metadata: Json = {"name": layout.name, "labels": layout.labels}
    if namespace := layout.spec.kubernetes.namespace:
        metadata["namespace"] = namespace
    return {"apiVersion": version, "kind": kind, "metadata": metadata}
