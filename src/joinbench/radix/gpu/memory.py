"""CuPy, imported on first use, and where its memory comes from."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from distributed.protocol import dask_deserialize


class CupyPool:
    """CuPy's own pool, which keeps no peak."""

    def __init__(self, cupy: ModuleType) -> None:
        self._pool = cupy.get_default_memory_pool()
        self.reset_peak()

    def reset_peak(self) -> None:
        self._start_bytes, self.peak_bytes = self._pool.used_bytes(), 0

    def allocate(self, size_bytes: int) -> Any:
        pointer = self._pool.malloc(size_bytes)
        self.peak_bytes = max(self.peak_bytes, self._pool.used_bytes() - self._start_bytes)
        return pointer


@cache
def arrays() -> ModuleType:
    """Not done on import, when a worker may not yet have loaded RMM or dask-cuda."""
    cupy = import_module("cupy")
    if "rmm" not in sys.modules:
        # Without RMM, Dask would receive each array through Numba's CUDA and outside any pool.
        dask_deserialize.dispatch(cupy.ndarray)
        dask_deserialize.register(cupy.ndarray, _received)
    if "dask_cuda" in sys.modules:
        from dask_cuda.is_device_object import is_device_object

        from joinbench.radix.sending import HoldsBuffers

        # So that they count towards its device_memory_limit.
        is_device_object.register(HoldsBuffers, lambda value: value.device != "cpu")
    return cupy


def _received(header: dict[str, Any], frames: list[Any]) -> Any:
    shape, dtype, strides = header["shape"], header["typestr"], header["strides"]
    return arrays().asarray(np.ndarray(shape, dtype, frames[0], strides=strides))


@cache
def cupy_pool() -> CupyPool:
    return CupyPool(arrays())


@cache
def allocator() -> Callable[[int], Any]:
    """The worker's RMM pool if it was started with one, as that holds most of the GPU."""
    rmm = sys.modules.get("rmm")
    if rmm and not isinstance(rmm.mr.get_current_device_resource(), rmm.mr.CudaMemoryResource):
        return import_module("rmm.allocators.cupy").rmm_cupy_allocator  # type: ignore[no-any-return]
    return cupy_pool().allocate


@cache
def total_bytes() -> int:
    return int(arrays().cuda.Device().mem_info[1])
