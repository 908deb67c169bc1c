"""A worker to each GPU of this machine, where dask-cuda is not installed."""

from collections.abc import Sequence
from typing import Any

from distributed import LocalCluster


class GpuCluster(LocalCluster):
    """Takes the keywords of ``LocalCUDACluster`` that mean something without it."""

    def __init__(
        self,
        CUDA_VISIBLE_DEVICES: Sequence[str],
        device_memory_limit: int | None = None,
        threads_per_worker: int = 1,
        **options: Any,
    ) -> None:
        self._cards, self._spill_bytes = CUDA_VISIBLE_DEVICES, device_memory_limit
        super().__init__(threads_per_worker=threads_per_worker, **options)

    def new_worker_spec(self) -> dict[Any, Any]:
        ((number, spec),) = super().new_worker_spec().items()
        options = spec["options"] | {"env": {"CUDA_VISIBLE_DEVICES": self._cards[number]}}
        if self._spill_bytes:
            # A plain worker counts its results against the host's memory, wherever they are.
            share = self._spill_bytes / options["memory_limit"]
            options["config"] = {"distributed": {"worker": {"memory": {"target": share}}}}
        return {number: spec | {"options": options}}
