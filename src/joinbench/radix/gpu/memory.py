"""CuPy, imported on first use; where its memory comes from, and what is said when that runs out."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from dask.utils import format_bytes
from distributed.protocol import dask_deserialize

from joinbench.common.errors import JoinbenchError
from joinbench.internals.dask_cuda import count_as_on_device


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
        from joinbench.radix.sending import HoldsBuffers

        count_as_on_device(HoldsBuffers, lambda value: value.device != "cpu")
    return cupy


def _received(header: dict[str, Any], frames: list[Any]) -> Any:
    shape, dtype, strides = header["shape"], header["typestr"], header["strides"]
    host = np.ndarray(shape, dtype, frames[0], strides=strides)
    try:
        return arrays().asarray(host)
    except MemoryError as error:
        return NotReceived(host.nbytes, error)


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


def does_not_fit(what: str, size_bytes: int, error: object) -> JoinbenchError:
    return JoinbenchError(
        f"The work does not fit on the GPU. {what} {format_bytes(size_bytes)} on a GPU of "
        f"{format_bytes(total_bytes())}, and failed with: {error}\n"
        "Use more GPUs, or have the workers spill sooner: lower "
        "cluster.gpu.device_memory_limit (dask-cuda's --device-memory-limit)."
    )


class NotReceived:
    """In place of data that found no room on the device. The task that uses it fails.

    After an error in the transfer itself, Dask would wait for that data without end.
    """

    def __init__(self, size_bytes: int, error: MemoryError) -> None:
        self._size_bytes, self._cause = size_bytes, str(error)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._fail()

    def _fail(self, *_: object) -> NoReturn:
        raise does_not_fit("A worker was to receive", self._size_bytes, self._cause)

    __len__ = __getitem__ = _fail
