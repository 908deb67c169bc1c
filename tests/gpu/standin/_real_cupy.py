"""Imported as `cupy`, this gives the real CuPy, with the calls that it makes to the driver stubbed.

So CuPy checks every call's arguments, chooses each result's type and shape, and packs each launch.
Device memory is the host's. Our own kernels are executed by `_emulator`. CuPy's do nothing, so
NumPy fills in their results, and must agree with CuPy on the type and the shape.

To use a new call of CuPy's, list it here. To save time, only our kernels and a few of CuPy's are
compiled. `STANDIN_COMPILES=all make test-kernels` compiles every one that the tests use.
"""

import ctypes
import mmap
import os
import sys
import threading
import traceback
from functools import wraps
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from itertools import count
from pathlib import Path

import _emulator
import _machine
import numpy as np
from cupy_backends.cuda.api import driver, runtime

_METHODS = "all any astype copy max mean min ravel reshape sum".split()  # noqa: SIM905
_FUNCTIONS = """arange argsort bincount concatenate cumprod cumsum flatnonzero full full_like mean
ones_like packbits searchsorted stack sum take unpackbits where""".split()  # noqa: SIM905
_ARITHMETIC = "add sub mul floordiv truediv mod and or xor lshift rshift".split()  # noqa: SIM905
_OPERATORS = [
    *(f"{form}{name}" for name in _ARITHMETIC for form in ("", "r", "i")),
    *("eq", "ne", "lt", "le", "gt", "ge", "invert", "neg", "getitem", "setitem"),
]
_C_TYPES = {
    "PyObject *": ctypes.py_object,
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
}
_ATTRIBUTES = {10: 32, 75: 9, 76: 0}
"""An H100's: the size of a warp, and the two parts of the compute capability."""
_COPIES = {1: "to device", 2: "to host"}


class _Thread(threading.local):
    true_count = None
    """During a call whose result NumPy will fill in: how many of its mask's values are true."""
    launch = None
    """The grid, the block and the arguments of the last one."""
    arguments = 0
    """How many the kernel that is being launched takes, if it is ours."""


_this_thread, _handles, _mapped, _callbacks, _unlisted = _Thread(), count(1), {}, [], []


def _stub(module, name, function):
    """CuPy's modules take each other's C functions from capsules, as they are imported."""
    setattr(module, name, function)
    if capsule := module.__pyx_capi__.get(name):
        get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
        signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule).decode()
        result, _, listed = signature.removesuffix(")").partition("(")
        kinds = [each.removesuffix("__pyx_skip_dispatch").strip() for each in listed.split(",")]
        kinds = [_C_TYPES[kind] for kind in kinds if kind != "void"]
        prototype = ctypes.PYFUNCTYPE(_C_TYPES[result.strip()], *kinds)
        _callbacks.append(prototype(lambda *arguments: function(*arguments[:-1])))
        point = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
        point(("PyCapsule_SetPointer", ctypes.pythonapi))(capsule, _callbacks[-1])
        # CuPy frees memory until the interpreter is gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_callbacks[-1]))


def _malloc(size_bytes):
    memory = np.frombuffer(mmap.mmap(-1, size_bytes or 1), np.uint8)
    _mapped[memory.ctypes.data] = memory
    return memory.ctypes.data


def _pin(size_bytes, flags):
    _machine.copied_bytes["pinned"] += size_bytes
    return _malloc(size_bytes)


def _memcpy(target, source, size_bytes, kind, stream=None):
    if _this_thread.true_count is None:
        _machine.copied_bytes[_COPIES.get(kind, "within")] += size_bytes
        ctypes.memmove(target, source, size_bytes)
    elif _COPIES.get(kind) == "to host":
        ctypes.memmove(target, _this_thread.true_count.to_bytes(size_bytes, "little"), size_bytes)


def _memset(target, value, size_bytes, stream=None):
    if _this_thread.true_count is None:
        ctypes.memset(target, value, size_bytes)


def _launch(function, blocks, _y, _z, threads, _ty, _tz, shared, stream, parameters, extra):
    # An exception cannot pass from here through CuPy.
    if not _this_thread.arguments and _this_thread.true_count is None:
        _unlisted.append("".join(traceback.format_stack(limit=7)))
    places = (ctypes.c_void_p * _this_thread.arguments).from_address(parameters or 1)
    values = [ctypes.c_int64.from_address(place).value for place in places]
    _this_thread.launch = blocks, threads, values


def _stub_the_driver():
    card = _machine.current_card
    answers = {
        "getDevice": lambda: 0,
        "getDeviceCount": lambda: 1,
        "driverGetVersion": lambda: 12090,
        "runtimeGetVersion": lambda: 12090,
        "deviceGetAttribute": lambda attribute, device: _ATTRIBUTES.get(attribute, 0),
        "deviceGetPCIBusId": lambda device: card().bus_id,
        "getDeviceProperties": lambda device: {"totalGlobalMem": card().total, "warpSize": 32},
        "memGetInfo": lambda: (card().free, card().total),
        "malloc": _malloc,
        "hostAlloc": _pin,
        "memcpy": _memcpy,
        "memcpyAsync": _memcpy,
        "memset": _memset,
        "memsetAsync": _memset,
        "eventCreateWithFlags": lambda flags: next(_handles),
        "eventElapsedTime": lambda start, stop: 0.0,
    }
    answers |= dict.fromkeys(
        ["eventQuery", "streamIsCapturing", "pointerGetMemoryType"], lambda _: 0
    )
    idle = """_ensure_context setDevice deviceSynchronize streamSynchronize free freeHost
    eventRecord eventSynchronize eventDestroy"""
    for name, answer in (dict.fromkeys(idle.split(), lambda *_: None) | answers).items():
        _stub(runtime, name, answer)
    for name in ("ctxGetCurrent", "moduleLoadData", "moduleGetFunction"):
        _stub(driver, name, lambda *_: next(_handles))
    _stub(driver, "moduleUnload", lambda module: None)
    _stub(driver, "launchKernel", _launch)


def _import_cupy():
    # CUB has a copy of the CUDA runtime of its own. Without it, CuPy has kernels for the same jobs.
    os.environ["CUPY_ACCELERATORS"] = ""
    here = Path(__file__).parent
    spec = PathFinder.find_spec("cupy", [each for each in sys.path if Path(each) != here])
    sys.modules["cupy"] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    # So has Thrust.
    module.cuda.thrust.argsort = lambda *_: None
    return module


def _on_host(value):
    """A device array's own memory, as NumPy's."""
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    if not isinstance(value, cupy.ndarray):
        return value
    if not value.size:
        return np.empty(value.shape, value.dtype)
    chunk = value.data.mem
    memory = (ctypes.c_char * chunk.size).from_address(chunk.ptr)
    return np.ndarray(value.shape, value.dtype, memory, value.data.ptr - chunk.ptr, value.strides)


def _filled_in(real, model, mask_at=None):
    """`real` is CuPy's function and `model` is NumPy's. `mask_at` is an argument's place."""

    @wraps(real)
    def call(*arguments, **options):
        if _this_thread.true_count is not None:
            return real(*arguments, **options)
        assert not _unlisted, f"List this call, so that NumPy fills it in:\n{_unlisted.pop()}"
        hosts = _on_host(arguments)
        mask = None if mask_at is None else hosts[mask_at]
        _this_thread.true_count = int(np.count_nonzero(mask)) if type(mask) is np.ndarray else 0
        try:
            result = real(*arguments, **options)
        finally:
            _this_thread.true_count = None
        if result is NotImplemented:
            return result
        with np.errstate(over="ignore", invalid="ignore"):
            expected = model(*hosts, **{name: _on_host(each) for name, each in options.items()})
        if result is not None:
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), real
            _on_host(result)[...] = expected
        return result

    return call


def _fill_in_results():
    models = {name: getattr(np, name) for name in _FUNCTIONS}
    models["argsort"] = lambda values: np.argsort(values, kind="stable")
    for name, model in models.items():
        setattr(cupy, name, _filled_in(getattr(cupy, name), model, {"flatnonzero": 0}.get(name)))
    models = {name: getattr(np.ndarray, name) for name in _METHODS}
    models |= {f"__{name}__": getattr(np.ndarray, f"__{name}__") for name in _OPERATORS}
    models["__array_ufunc__"] = lambda _, ufunc, method, *arguments, **options: getattr(
        ufunc, method
    )(*arguments, **options)
    for name, model in models.items():
        mask_at = 1 if name.endswith("item__") else None
        setattr(cupy.ndarray, name, _filled_in(getattr(cupy.ndarray, name), model, mask_at))
    get = cupy.ndarray.get
    cupy.ndarray.get = lambda array, *options, **named: get(
        array if array.flags.c_contiguous else array.copy(), *options, **named
    )


def _execute_our_kernels():
    class RawModule(cupy.RawModule):
        def get_function(self, name):
            kernel, emulated = super().get_function(name), _emulator.Module(self.code)

            def launch(grid, block, arguments):
                _this_thread.arguments = len(emulated.parameters(name))
                assert len(arguments) == _this_thread.arguments, name
                try:
                    kernel(grid, block, arguments)
                finally:
                    _this_thread.arguments = 0
                mapped = [(at, at + len(memory)) for at, memory in _mapped.copy().items()]
                emulated.launch(name, *_this_thread.launch, mapped)

            return launch

    cupy.RawModule = RawModule


def _compile_nothing():
    """No compiled kernel is executed here, and compiling CuPy's takes most of a minute."""
    nvrtc, os.environ["CUPY_CACHE_IN_MEMORY"] = cupy.cuda.nvrtc, "1"
    create = nvrtc.createProgram
    nvrtc.createProgram = lambda source, *others: create("", *others)


_stub_the_driver()
cupy = _import_cupy()
_fill_in_results()
_execute_our_kernels()
if os.environ.get("STANDIN_COMPILES") == "nothing":
    _compile_nothing()
