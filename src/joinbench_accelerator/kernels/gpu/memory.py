"""CuPy, imported on first use; where its memory comes from, and what is said when that runs out."""

import sys
from collections.abc import Callable
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from dask.utils import format_bytes
from distributed.protocol import dask_deserialize
from numpy.lib.mixins import NDArrayOperatorsMixin
from packaging.version import Version

from joinbench_accelerator.columns import Array
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.internals.dask_cuda import count_as_on_device

Load = Callable[[dict[str, Any], list[Any]], Any]
_OLDEST_CUPY = Version("14.1")


class OnDevice:
    """Its arrays are on that device."""

    device: str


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
    if Version(cupy.__version__) < _OLDEST_CUPY:
        raise JoinbenchError(
            f"CuPy {cupy.__version__} can sort wrongly, with no error, when the GPU is nearly "
            f"full. Install CuPy {_OLDEST_CUPY} or later."
        )
    if "rmm" not in sys.modules:
        # Without RMM, Dask would receive each array through Numba's CUDA and outside any pool.
        dask_deserialize.dispatch(cupy.ndarray)
        dask_deserialize.register(cupy.ndarray, _received_array)
    if "dask_cuda" in sys.modules:
        count_as_on_device(OnDevice, lambda value: value.device != "cpu")
        count_as_on_device(NotReceived, lambda _: True)
    return cupy


def to_device(array: Array) -> Array:
    """`cupy.asarray` would copy through a pool of pinned host memory, which rounds sizes up and
    keeps its blocks. They would count against the worker's limit.
    """
    if not isinstance(array, np.ndarray):
        return arrays().asarray(array)
    copy = arrays().empty(array.shape, array.dtype)
    copy.set(array)
    return copy


def _received_array(header: dict[str, Any], frames: list[Any]) -> Any:
    return received(_array_from, header, frames)


def _array_from(header: dict[str, Any], frames: list[Any]) -> Array:
    shape, dtype, strides = header["shape"], header["typestr"], header["strides"]
    return to_device(np.ndarray(shape, dtype, frames[0], strides=strides))


def received(load: Load, header: dict[str, Any], frames: list[Any]) -> Any:
    """From another worker or from a spill. The frames are on the host."""
    try:
        return load(header, frames)
    except MemoryError:
        return NotReceived(load, header, frames)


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


class NotReceived(NDArrayOperatorsMixin):
    """Data that found no room on the device. It waits on the host, and moves when it is used.

    Dask takes this for the data itself, and deletes the copy that it had spilled. If there is still
    no room, the task that uses it fails. After an error in a transfer, Dask would wait without end.
    """

    __array_priority__ = 101
    """Above CuPy's, so that Dask leaves a list that holds one of these to NumPy's protocols."""

    def __init__(self, load: Load, header: dict[str, Any], frames: list[Any]) -> None:
        self._load, self._header = load, header
        self._frames = [np.frombuffer(frame, np.uint8) for frame in frames]

    @cached_property
    def _value(self) -> Any:
        try:
            return self._load(self._header, self._frames)
        except MemoryError as error:
            raise does_not_fit("A worker was to receive", self.__sizeof__(), error) from None

    def __sizeof__(self) -> int:
        return sum(map(len, self._frames))

    def __reduce__(self) -> tuple[Any, ...]:
        return received, (self._load, self._header, self._frames)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__cuda_array_interface__":
            raise AttributeError(name)
        return getattr(self._value, name)

    def __len__(self) -> int:
        return len(self._value)

    def __contains__(self, key: Any) -> bool:
        return key in self._value

    def __getitem__(self, key: Any) -> Any:
        return self._value[key]

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_moved(arguments), **options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return function(*_moved(arguments), **options)


def _moved(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_moved, value))
    return value._value if isinstance(value, NotReceived) else value  # noqa: SLF001
