"""What a spec comes to on Kubernetes: names, labels, counts and defaults."""

import re
import sys
from typing import Any, ClassVar

import dask

from joinbench.clusters.base import Owner
from joinbench.clusters.containers import ContainerLayout
from joinbench.spec import ClusterSpec

RUN_LABEL = "joinbench-run"
CONTAINER = "dask"
CLIENT_PORT, HTTP_PORT, UCX_PORT = 8786, 8787, 8788
_RAPIDS = "26.10"
_POD_INTERFACE, _MORE_NETWORKS = "eth0", "k8s.v1.cni.cncf.io/networks"


class PodLayout(ContainerLayout):
    unit, gpus_key = "pod", "cluster.kubernetes.gpus_per_pod"
    default_bytes: ClassVar = {"cpu": 4 * 2**30, "gpu": 16 * 2**30}

    def __init__(self, spec: ClusterSpec, owner: Owner) -> None:
        super().__init__(spec, spec.kubernetes.gpus_per_pod or None)
        self.run_id = owner.run_id
        words = re.sub(r"[^a-z0-9]+", "-", owner.name.lower())[:18].strip("-")
        self.name = "-".join(filter(None, ("joinbench", words, owner.run_id[:8])))
        """Short enough that pods, whose names are cut at 58 characters, keep all of it."""
        self.labels = {"app.kubernetes.io/managed-by": "joinbench", RUN_LABEL: owner.run_id}
        self.selector = f"{RUN_LABEL}={owner.run_id}"
        best = "network-policy" if spec.protocol == "ucx" else "tls"
        self.protection = spec.kubernetes.protection or ("none" if spec.security is False else best)
        self.client_scheme = "tls" if self.protection == "tls" else "tcp"
        """Never UCX, which cannot be forwarded and which the client may lack."""

    @property
    def exposure(self) -> str | None:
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
        if self.spec.protocol == "ucx" and self.spec.kubernetes.rdma:
            return "cluster.kubernetes.rdma: a NetworkPolicy does not cover RDMA"
        return None

    @property
    def image(self) -> str:
        # Client and cluster exchange pickled code, so they need the same Python.
        python = f"py{sys.version_info.major}.{sys.version_info.minor}"
        if self.device == "gpu":
            return self.spec.kubernetes.image or f"rapidsai/base:{_RAPIDS}-cuda12-{python}"
        return self.spec.kubernetes.image or f"ghcr.io/dask/dask:{dask.__version__}-{python}"

    def faults(self) -> list[str]:
        spec, faults = self.spec, super().faults()
        if spec.protocol == "ucx" and self.protection == "tls":
            faults.append("cluster.kubernetes.protection: UCX has no TLS. Use network-policy.")
        elif spec.kubernetes.protection and spec.security not in (None, self.protection == "tls"):
            faults.append(
                "cluster.kubernetes.protection: it contradicts cluster.security. "
                "Leave one of them out."
            )
        return faults
