"""Ways to get a cluster, one file each."""

from typing import TYPE_CHECKING

from joinbench.common.registry import Registry

if TYPE_CHECKING:
    from joinbench.clusters.base import Provider

_BUILT_IN = {
    "local": "joinbench.clusters.local:Local",
    "attach": "joinbench.clusters.attach:Attach",
    "kubernetes": "joinbench.clusters.kubernetes.provider:Kubernetes",
    "slurm": "joinbench.clusters.batch.provider:Batch",
    "pbs": "joinbench.clusters.batch.provider:Batch",
    "lsf": "joinbench.clusters.batch.provider:Batch",
    "sge": "joinbench.clusters.batch.provider:Batch",
    "mpi": "joinbench.clusters.mpi:Mpi",
    "yarn": "joinbench.clusters.yarn.provider:Yarn",
}
PROVIDERS: "Registry[type[Provider]]" = Registry("joinbench.providers", _BUILT_IN)


def get_provider(name: str) -> "type[Provider]":
    return PROVIDERS[name]
