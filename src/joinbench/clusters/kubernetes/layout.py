"""What a spec comes to on Kubernetes: names, labels, counts and defaults."""

import re
import sys
from dataclasses import dataclass
from typing import Any

import dask

from joinbench.clusters.base import Owner, idle_settings
from joinbench.spec import ClusterSpec

RUN_LABEL = "joinbench-run"
CONTAINER = "dask"
CLIENT_PORT, HTTP_PORT, UCX_PORT = 8786, 8787, 8788
_RAPIDS = "26.10"
_POD_INTERFACE, _MORE_NETWORKS = "eth0", "k8s.v1.cni.cncf.io/networks"
_WORKER_BYTES = {"cpu": 4 * 2**30, "gpu": 16 * 2**30}


@dataclass(frozen=True)
class Layout:
    spec: ClusterSpec
    owner: Owner

    @property
    def name(self) -> str:
        """Short enough that pods, whose names are cut at 58 characters, keep all of it."""
        words = re.sub(r"[^a-z0-9]+", "-", self.owner.name.lower())[:18].strip("-")
        return "-".join(filter(None, ("joinbench", words, self.owner.run_id[:8])))

    @property
    def labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/managed-by": "joinbench", RUN_LABEL: self.owner.run_id}

    @property
    def selector(self) -> str:
        return f"{RUN_LABEL}={self.owner.run_id}"

    @property
    def device(self) -> str:
        if self.spec.device != "auto":
            return self.spec.device
        return "gpu" if self.spec.kubernetes.gpus_per_pod else "cpu"

    @property
    def gpus_per_pod(self) -> int:
        return (self.spec.kubernetes.gpus_per_pod or 1) if self.device == "gpu" else 0

    @property
    def workers_per_pod(self) -> int:
        return self.gpus_per_pod or 1

    @property
    def workers(self) -> int:
        return self.spec.workers or max(self.workers_per_pod, 2)

    @property
    def scheduler_has_workers(self) -> bool:
        """The scheduler needs a GPU, to unpickle cuDF frames, and only containers can share one."""
        return self.device == "gpu"

    @property
    def worker_replicas(self) -> int:
        return self.workers // self.workers_per_pod - self.scheduler_has_workers

    @property
    def worker_bytes(self) -> int:
        return self.spec.memory_limit or _WORKER_BYTES[self.device]

    @property
    def protection(self) -> str:
        default = "network-policy" if self.spec.protocol == "ucx" else "tls"
        return self.spec.kubernetes.protection or (
            "none" if self.spec.security is False else default
        )

    @property
    def way_round_policy(self) -> str | None:
        """The key that puts Dask on a network which the NetworkPolicy does not cover, if any."""
        if self.protection != "network-policy":
            return None
        patch: dict[str, Any] = self.spec.kubernetes.pod_patch
        has_more = _MORE_NETWORKS in str(patch.get("metadata", {}).get("annotations"))
        if self.spec.interface not in (None, _POD_INTERFACE):
            return f"cluster.interface: a NetworkPolicy does not cover {self.spec.interface}"
        if patch.get("spec", {}).get("hostNetwork") or has_more:
            network = "a second network" if has_more else "the host's network"
            return f"cluster.kubernetes.pod_patch: a NetworkPolicy does not cover {network}"
        return None

    @property
    def client_scheme(self) -> str:
        """Never UCX, which cannot be forwarded and which the client may lack."""
        return "tls" if self.protection == "tls" else "tcp"

    @property
    def image(self) -> str:
        # Client and cluster exchange pickled code, so they need the same Python.
        python = f"py{sys.version_info.major}.{sys.version_info.minor}"
        if self.device == "gpu":
            return self.spec.kubernetes.image or f"rapidsai/base:{_RAPIDS}-cuda12-{python}"
        return self.spec.kubernetes.image or f"ghcr.io/dask/dask:{dask.__version__}-{python}"

    def faults(self) -> list[str]:
        spec, faults = self.spec, idle_settings(self.spec, self.device)
        if spec.kubernetes.gpus_per_pod and self.device == "cpu":
            faults.append(
                "cluster.kubernetes.gpus_per_pod: these workers use no GPU. "
                "Set cluster.device to gpu."
            )
        if self.workers % self.workers_per_pod:
            faults.append(
                f"cluster.workers: each GPU has one worker, so {self.workers} do not fill pods of "
                f"{self.gpus_per_pod}. Use a multiple of cluster.kubernetes.gpus_per_pod."
            )
        if spec.ucx.nvlink and self.gpus_per_pod == 1:
            faults.append(
                "cluster.ucx.nvlink: NVLink joins only the GPUs of one pod. "
                "Raise cluster.kubernetes.gpus_per_pod."
            )
        if spec.protocol == "ucx" and self.protection == "tls":
            faults.append("cluster.kubernetes.protection: UCX has no TLS. Use network-policy.")
        elif spec.kubernetes.protection and spec.security not in (None, self.protection == "tls"):
            faults.append(
                "cluster.kubernetes.protection: it contradicts cluster.security. "
                "Leave one of them out."
            )
        if spec.interface and not re.fullmatch(r"\w[\w.:-]{0,14}", spec.interface):
            faults.append("cluster.interface: give the name of one of the pods', such as net1.")
        return faults
