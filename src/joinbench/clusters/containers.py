"""What Kubernetes and YARN share: workers in containers, each of which has GPUs of its own."""

import re
from typing import Any, ClassVar

import yaml

from joinbench.spec import ClusterSpec

# A container's limit counts the nanny too, and Dask's limit must be met first.
_NANNY_BYTES = 256 * 2**20


class ContainerLayout:
    """How many containers a spec comes to, and what each holds."""

    unit: ClassVar[str]
    """What the back end calls a container."""
    gpus_key: ClassVar[str]
    default_bytes: ClassVar[dict[str, int]]
    """A worker's memory, by device."""

    def __init__(self, spec: ClusterSpec, asked_gpus: int | None) -> None:
        self.spec, self._asked_gpus = spec, asked_gpus
        self.device = {"auto": "gpu" if asked_gpus else "cpu"}.get(spec.device, spec.device)
        self.gpus = (asked_gpus or 1) if self.device == "gpu" else 0
        self.workers_each = self.gpus or 1
        self.workers = spec.workers or max(self.workers_each, 2)
        self.scheduler_has_workers = self.device == "gpu"
        """It needs a GPU to unpickle cuDF frames, and containers cannot share one."""
        self.worker_containers = self.workers // self.workers_each - self.scheduler_has_workers
        self.worker_bytes = spec.memory_limit or self.default_bytes[self.device]
        self.container_bytes = self.workers_each * (self.worker_bytes + _NANNY_BYTES)

    def faults(self) -> list[str]:
        spec, unit, key, faults = self.spec, self.unit, self.gpus_key, []
        if self._asked_gpus and self.device == "cpu":
            faults.append(f"{key}: these workers use no GPU. Set cluster.device to gpu.")
        if self._asked_gpus == 0 and self.device == "gpu":
            faults.append(f"{key}: GPU workers need at least 1.")
        if self.workers % self.workers_each:
            faults.append(
                f"cluster.workers: each GPU has one worker, so {self.workers} do not fill "
                f"{unit}s of {self.gpus}. Use a multiple of {key}."
            )
        if spec.ucx.nvlink and self.gpus == 1:
            faults.append(
                f"cluster.ucx.nvlink: NVLink joins only the GPUs of one {unit}. Raise {key}."
            )
        if spec.interface and not re.fullmatch(r"\w[\w.:-]{0,14}", spec.interface):
            faults.append(
                f"cluster.interface: give the name of one of the {unit}s', such as ib0 or net1."
            )
        return faults


def as_yaml(*documents: object) -> str:
    """For reading: scripts are blocks, and nothing is an alias."""
    return yaml.dump_all(documents, Dumper=_ManifestDumper, sort_keys=False)


class _ManifestDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
