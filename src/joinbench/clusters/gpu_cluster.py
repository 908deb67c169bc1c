"""A worker to each GPU of this machine, where dask-cuda is not installed."""

from collections.abc import Sequence
from typing import Any

from distributed import LocalCluster, Nanny


class _GpuNanny(Nanny):
    def __init__(self, *arguments: Any, cards: Sequence[str], name: int, **options: Any) -> None:
        options |= {"name": name, "env": {"CUDA_VISIBLE_DEVICES": cards[name]}}
        super().__init__(*arguments, **options)


class GpuCluster(LocalCluster):
    """Takes the keywords of ``LocalCUDACluster`` that mean something without it."""

    def __init__(
        self,
        CUDA_VISIBLE_DEVICES: Sequence[str],
        device_memory_limit: int | None = None,
        threads_per_worker: int = 1,
        **options: Any,
    ) -> None:
        if device_memory_limit:
            # A plain worker counts its results against the host's memory, wherever they are.
            share = device_memory_limit / options["memory_limit"]
            options["config"] = {"distributed.worker.memory.target": share}
        super().__init__(
            worker_class=_GpuNanny,
            cards=CUDA_VISIBLE_DEVICES,
            threads_per_worker=threads_per_worker,
            **options,
        )
