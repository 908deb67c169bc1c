"""A strict stand-in for CuPy, on NumPy. A name is listed only once checked against CuPy 14.

Its `RawModule` executes the CUDA source that it is given: see `_emulator`.
"""

import operator
import os
import sys
import threading
import time
import weakref
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import _emulator
import _machine
import numpy as np

__version__ = os.environ.get("STANDIN_CUPY", "14.1.0")
_METHODS = "all any copy max min ravel reshape sum view".split()  # noqa: SIM905
_FUNCTIONS = """add arange bincount broadcast_to cumprod cumsum empty_like expand_dims
flatnonzero full full_like mean ones_like packbits searchsorted sum take tensordot where
zeros zeros_like""".split()  # noqa: SIM905
_allocations = {}
"""By the id of each NumPy array that owns device memory, its first and past-the-end address."""


class OutOfMemoryError(MemoryError):
    pass


class _Pool:
    """STANDIN_MEMORY is the bytes at which it runs out."""

    def __init__(self):
        self._used_bytes = 0

    def used_bytes(self):
        return self._used_bytes

    def malloc(self, size_bytes):
        if self._used_bytes + size_bytes > int(os.environ.get("STANDIN_MEMORY", 2**62)):
            raise OutOfMemoryError(
                f"Out of memory allocating {size_bytes:,} bytes "
                f"(allocated so far: {self._used_bytes:,} bytes)."
            )
        return _machine.Lease(self._change, size_bytes)

    def _change(self, size_bytes):
        self._used_bytes += size_bytes


_pool = _Pool()
_allocator, _this_thread = [_pool.malloc], threading.local()


def get_default_memory_pool():
    return _pool


def get_default_pinned_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


@contextmanager
def _using_allocator(allocator):
    before, _this_thread.allocator = getattr(_this_thread, "allocator", None), allocator
    try:
        yield
    finally:
        _this_thread.allocator = before


def _allocate(host):
    """Makes the memory of this NumPy array the device's, until the last view of it is dropped."""
    while isinstance(host.base, np.ndarray):
        host = host.base
    if id(host) not in _allocations and host.nbytes:
        _machine.current_card()
        lease = (getattr(_this_thread, "allocator", None) or _allocator[0] or _pool.malloc)(
            host.nbytes
        )
        _allocations[id(host)] = np.lib.array_utils.byte_bounds(host)
        weakref.finalize(host, _free, id(host), lease).atexit = False


def _free(key, lease):
    del _allocations[key]


def _to_host(value):
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, np.ndarray | list) or hasattr(value, "iloc"):
        raise TypeError(f"Unsupported type {type(value)}")
    return tuple(map(_to_host, value)) if type(value) is tuple else value


def _flushed(value):
    """CuPy compiles with -ftz, which takes the smallest float32s for zero."""
    if not isinstance(value, np.ndarray) or value.dtype != np.float32:
        return value
    return np.where(abs(value) < np.finfo(np.float32).tiny, value * 0, value)


def _on_device(function, computes=False):
    def call(*arguments, **options):
        options = {name: _to_host(value) for name, value in options.items()}
        with np.errstate(over="ignore", invalid="ignore"):
            hosts = map(_to_host, arguments)
            result = function(*(map(_flushed, hosts) if computes else hosts), **options)
        # Even a sum stays on the device, as an array of no dimensions.
        return None if result is None else ndarray(np.asarray(result))

    return call


def _in_place(function):
    def call(self, other):
        function(self._host, _to_host(other))
        return self

    return call


class ndarray:
    __hash__ = None

    def __init__(self, host):
        if host.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        self._host = host
        _allocate(host)

    def __getattr__(self, name):
        if name in ("dtype", "itemsize", "nbytes", "ndim", "shape", "size"):
            return getattr(self._host, name)
        if name == "astype":
            return lambda *types, **how: _on_device(np.ndarray.astype, True)(self, *types, **how)
        if name in _METHODS:
            return _on_device(getattr(self._host, name))
        raise AttributeError(f"the stand-in's cupy.ndarray has no attribute {name!r}")

    @property
    def data(self):
        assert self._host.flags.c_contiguous, "a kernel would read this array as if contiguous"
        return SimpleNamespace(ptr=self._host.ctypes.data if self.size else 0)

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__

    def get(self, out=None):
        _machine.copied_bytes["to host"] += self.nbytes
        if out is None:
            return self._host.copy()
        np.copyto(out, self._host, casting="no")
        return out

    def set(self, arr):
        if not isinstance(arr, np.ndarray):
            raise TypeError("Only numpy.ndarray can be set to cupy.ndarray")
        if (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise ValueError(f"{arr.dtype} {arr.shape} cannot be set to {self.dtype} {self.shape}")
        _machine.copied_bytes["to device"] += self.nbytes
        self._host[...] = arr

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return _on_device(getattr(ufunc, method), True)(*arguments, **options)

    def __array_function__(self, function, types, arguments, options):
        namesake = globals().get(function.__name__)
        if not namesake or not all(issubclass(kind, ndarray | np.ndarray) for kind in types):
            return NotImplemented
        return namesake(*arguments, **options)

    def __len__(self):
        return len(self._host)

    def __int__(self):
        return int(self.get())

    def __bool__(self):
        return bool(self.get())

    def __reduce__(self):
        return asarray, (self.get(),)


for _name in "add sub mul floordiv truediv mod and or xor lshift rshift".split():  # noqa: SIM905
    _operation = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", _on_device(_operation, True))
    setattr(ndarray, f"__r{_name}__", _on_device(lambda a, b, f=_operation: f(b, a), True))
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(operator, f"__i{_name}__")))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "invert", "neg", "getitem", "setitem"):
    setattr(ndarray, f"__{_name}__", _on_device(getattr(operator, _name), "item" not in _name))
for _name in _FUNCTIONS:
    globals()[_name] = _on_device(getattr(np, _name))


def unpackbits(a, axis=None, bitorder="big"):
    return _on_device(np.unpackbits)(a, axis, bitorder=bitorder)


argsort = _on_device(lambda values: np.argsort(values, kind="stable"))


def empty(shape, dtype=float):
    """Filled with a pattern, since fresh host memory is zeros and would hide a missed write."""
    host = np.empty(shape, dtype)
    host.reshape(-1).view(np.uint8)[:] = 0xA5
    return ndarray(host)


def asarray(value, dtype=None):
    """An explicit move, so this alone takes a host array."""
    if isinstance(value, _machine.DeviceBytes):
        value = value.array
    if isinstance(value, ndarray):
        return value
    array = ndarray(np.array(value, dtype))
    _machine.copied_bytes.update({"to device": array.nbytes, "pinned": array.nbytes})
    return array


def concatenate(arrays, axis=0, out=None):
    return ndarray(np.concatenate([_to_host(array) for array in arrays], axis, _to_host(out)))


def stack(arrays, axis=0):
    return ndarray(np.stack([_to_host(array) for array in arrays], axis))


def result_type(*values):
    return np.result_type(*(getattr(value, "dtype", value) for value in values))


class RawModule:
    def __init__(self, *, code, options=()):
        self._module = _emulator.Module(code)

    def get_function(self, name):
        parameters = self._module.parameters(name)

        def launch(grid, block, arguments):
            (blocks,), (threads,) = grid, block
            values = [_argument(*pair) for pair in zip(parameters, arguments, strict=True)]
            self._module.launch(name, blocks, threads, values, _allocations.copy().values())

        return launch


def _argument(item_bytes, value):
    """CuPy passes whatever it is given. This refuses what the kernel would misread."""
    if isinstance(value, ndarray):
        assert item_bytes in (0, value.itemsize), f"{value.dtype} for items of {item_bytes} bytes"
        return value.data.ptr
    assert type(value) is np.int64, f"{type(value)} for 64 bits"
    assert item_bytes is None or not value, "an integer for a pointer"
    return value


class _Device:
    id = 0
    synchronizations = 0
    """Not in CuPy: lets a test see that the clock waited for the device."""

    def __init__(self):
        card = _machine.current_card()
        self.pci_bus_id, self.mem_info = card.bus_id, (card.free, card.total)

    def synchronize(self):
        _machine.open_context(_machine.current_card())
        _Device.synchronizations += 1


class _Event:
    def record(self):
        self._at_s = time.perf_counter()


cuda = SimpleNamespace(
    Event=_Event,
    get_elapsed_time=lambda start, stop: 1000 * (stop._at_s - start._at_s),
    Device=_Device,
    get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
    set_allocator=lambda allocator: _allocator.__setitem__(0, allocator),
    using_allocator=_using_allocator,
    runtime=SimpleNamespace(
        CUDARuntimeError=_machine.CUDARuntimeError,
        getDeviceProperties=lambda _: {"totalGlobalMem": _machine.current_card().total},
    ),
)


def _send_through_the_host():
    """In place of Dask's own module for CuPy arrays, which reads device pointers."""
    from distributed.protocol import dask_deserialize, dask_serialize

    sys.modules["distributed.protocol.cupy"] = ModuleType("distributed.protocol.cupy")

    @dask_serialize.register(ndarray)
    def dumps(array):
        host = array.get()
        header = {"shape": host.shape, "typestr": host.dtype.str, "strides": host.strides}
        return header, [host.reshape(-1).view(np.uint8).data]

    @dask_deserialize.register(ndarray)
    def loads(header, frames):
        return asarray(np.frombuffer(frames[0], header["typestr"]).reshape(header["shape"]))


_send_through_the_host()
