"""What a spec comes to on YARN: how many containers, and of what size."""

import math
import sys
from dataclasses import dataclass

from joinbench.clusters.batch.settings import DEFAULT_MEMORY_BYTES
from joinbench.clusters.containers import ContainerLayout
from joinbench.common.words import size
from joinbench.spec import ClusterSpec

MIB = 2**20
PACKED = "environment"
"""Where YARN unpacks `cluster.yarn.environment`, in each container's folder."""


@dataclass(frozen=True)
class ContainerRequest:
    """For containers that are alike."""

    count: int
    memory_mib: int
    vcores: int
    gpus: int = 0

    def __str__(self) -> str:
        gpus = f", GPUs {self.gpus}" if self.gpus else ""
        return f"memory {size(self.memory_mib * MIB)}, vcores {self.vcores}{gpus}"


MASTER = ContainerRequest(1, 1024, 1)
"""For skein's application master, and the watch beside it."""


class YarnLayout(ContainerLayout):
    unit, gpus_key, default_bytes = "container", "cluster.yarn.gpus", DEFAULT_MEMORY_BYTES

    def __init__(self, spec: ClusterSpec) -> None:
        wanted = spec.yarn
        super().__init__(spec, wanted.gpus)
        on_nodes = wanted.python or sys.executable
        self.python = f"{PACKED}/bin/python" if wanted.environment else on_nodes

        memory_mib = math.ceil(self.container_bytes / MIB)
        vcores = wanted.vcores or self.workers_each * spec.threads_per_worker
        own_mib, own_vcores = math.ceil(wanted.scheduler_memory / MIB), wanted.scheduler_vcores
        if self.scheduler_has_workers:
            scheduler = ContainerRequest(1, own_mib + memory_mib, own_vcores + vcores, self.gpus)
        else:
            scheduler = ContainerRequest(1, own_mib, own_vcores)
        self.services = {"scheduler": scheduler}
        if self.worker_containers > 0:
            self.services["worker"] = ContainerRequest(
                self.worker_containers, memory_mib, vcores, self.gpus
            )

    def keys_of(self, service: str) -> str:
        """Those that set the size of its containers."""
        scheduler_keys = ["cluster.yarn.scheduler_memory", "cluster.yarn.scheduler_vcores"]
        workers = ["cluster.memory_limit", "cluster.yarn.vcores"]
        workers += ["cluster.yarn.gpus"] if self.gpus else []
        keys = workers if service == "worker" else scheduler_keys + (workers if self.gpus else [])
        return f"{', '.join(keys[:-1])} or {keys[-1]}"
