"""The keys under `cluster.kubernetes`."""

import re
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from joinbench.spec.section import Section
from joinbench.spec.units import (
    NULL_IS_EMPTY,
    Count,
    Label,
    Memory,
    Names,
    PassedOn,
    Seconds,
    SecretInSpec,
    no_secret,
)

_NO_SECRET = no_secret("Put that in a Kubernetes Secret, and name it under valueFrom.secretKeyRef")


def _pod_template(patch: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if patch.keys() - {"metadata", "spec"} or not all(isinstance(v, dict) for v in patch.values()):
        raise ValueError("write it as part of a pod, with keys under metadata and spec")
    containers = cast(dict[str, Any], patch.get("spec", {})).get("containers", [])
    if not isinstance(containers, list) or not all(
        isinstance(each, dict) and isinstance(each.get("name"), str) for each in containers
    ):
        raise ValueError("give a list of containers, each with its name. Dask's is named dask")
    return patch


def _namespace(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise ValueError("use up to 63 lower-case letters, digits and hyphens")
    return name


def _image(name: str) -> str:
    if re.search(r":[^/]*@(?!sha\d+:)", name):
        raise SecretInSpec("an image's name cannot hold a password. Use image_pull_secrets")
    if not re.fullmatch(r"\w[\w.:/@-]*", name) or "://" in name:
        raise ValueError("write it as registry/name:tag")
    return name


class KubernetesSpec(Section):
    """A pod requests a core for each thread and has no CPU limit, since throttling would be timed.
    Its memory limit is 256 MiB a worker above Dask's, so that Dask spills before the kernel kills.
    """

    context: Label | None = None
    """The context in the kubeconfig. Unset: its current one or, in a pod, the pod's service
    account."""
    namespace: Annotated[str, AfterValidator(_namespace)] | None = None
    """Unset: the context's, or the one that this pod is in."""
    image: Annotated[Label, AfterValidator(_image)] | None = None
    """Unset: `rapidsai/base` for GPUs and `ghcr.io/dask/dask` for CPUs, for this Python. A GPU pod
    also looks for the driver in `/usr/local/nvidia/lib64`, where GKE mounts it."""
    image_pull_secrets: Names = ()
    """As in a pod."""
    gpus_per_pod: Annotated[Count, Field(ge=1, le=64)] | None = None
    """Each GPU has a worker. NVLink works only within a pod. The scheduler shares the first pod's
    GPUs. Unset: 1 if the device is `gpu`."""
    runtime_class: Label | None = None
    """As in a pod."""
    node_selector: Annotated[dict[Label, str], NULL_IS_EMPTY, no_secret()] = Field(default={})
    """As in a pod."""
    tolerations: Annotated[
        tuple[PassedOn, ...], BeforeValidator(lambda given: given or ()), no_secret()
    ] = ()
    """As in a pod. GPU pods always tolerate the taint `nvidia.com/gpu`."""
    spread: Literal["prefer", "require", "any"] = "prefer"
    """Whether pods with workers go on different nodes."""
    shm_size: Memory = 2**30
    """The size of each pod's `/dev/shm`. What it holds counts towards the pod's memory."""
    rdma: Annotated[dict[Label, Annotated[Count, Field(ge=1)]], NULL_IS_EMPTY] = Field(default={})
    """Resources for each pod with workers, such as `rdma/hca: 1`. They add the capability
    `IPC_LOCK`."""
    scheduler_memory: Memory = 2 * 2**30
    """The memory of the scheduler."""
    protection: Literal["tls", "network-policy", "none"] | None = None
    """What keeps others out. Unset: `tls`, or `network-policy` with UCX, or `none` if
    `cluster.security` is false."""
    idle_timeout: Annotated[Seconds, Field(ge=15)] = 300
    """The cluster removes itself when its run has been silent for this long."""
    pod_patch: Annotated[PassedOn, _NO_SECRET, AfterValidator(_pod_template)] = Field(default={})
    """It is merged into every pod, whose container is named `dask`. Maps merge, `null` removes a
    key, lists of named things merge by name, and other lists are replaced."""
