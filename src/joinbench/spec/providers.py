"""The values of `cluster.provider`, each with where its class is."""

from typing import Any

from joinbench.common.registry import Registry

_BUILT_IN = {
    "local": "joinbench.clusters.local:LocalProvider",
    "attach": "joinbench.clusters.attach:Attach",
    "kubernetes": "joinbench.clusters.kubernetes.provider:Kubernetes",
    "slurm": "joinbench.clusters.batch.provider:Batch",
    "pbs": "joinbench.clusters.batch.provider:Batch",
    "lsf": "joinbench.clusters.batch.provider:Batch",
    "sge": "joinbench.clusters.batch.provider:Batch",
    "mpi": "joinbench.clusters.mpi:Mpi",
    "yarn": "joinbench.clusters.yarn.provider:Yarn",
}
PROVIDERS = Registry[type[Any]]("joinbench.providers", _BUILT_IN)
