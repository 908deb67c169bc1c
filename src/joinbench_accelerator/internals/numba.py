"""What the kernels are written in: Numba's compiler, and the instructions that it does not offer.

Kernels reach columns by address. That gives each kernel one signature, whatever the column's type,
alignment and write flag, so there is little to compile. Their callers keep the arrays alive.
"""

import ctypes
import mmap
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

WORD = ir.IntType(64)
_BYTE = ir.IntType(8)
# Kernels allocate nothing, so they do without Numba's reference counts.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}

Kernel = Callable[..., Any]


def kernel(signature: str) -> Callable[[Kernel], Kernel]:
    """Compile on import, so that a worker's first task of any kind readies it for all."""

    def compiled(function: Kernel) -> Any:
        try:
            return njit(signature, cache=True, **_OPTIONS)(function)
        except (RuntimeError, OSError):
            # Neither the package's folder nor the user's cache folder can be written to.
            return njit(signature, **_OPTIONS)(function)

    return compiled


def unmap_compiler() -> None:
    """Once all kernels are loaded. LLVM's code is 80 MB that Dask would count against the worker.

    Only pages that are unchanged from the library's file go, and they come back if they are read.
    """
    if sys.platform != "linux":
        return
    for region in psutil.Process().memory_maps(grouped=False):
        if "libllvmlite" in region.path and "w" not in region.perms:
            start = ctypes.c_void_p(int(region.addr.partition("-")[0], 16))
            if not region.anonymous and not region.swap:
                ctypes.CDLL(None).madvise(start, ctypes.c_size_t(region.size), mmap.MADV_DONTNEED)


def subroutine(function: Kernel) -> Any:
    """A function that only kernels call. It is compiled and cached as a part of them."""
    return njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def instruction(arguments: int, emit: Callable[..., Any], gives: Any = types.int64) -> Any:
    """A function for kernels that takes int64s, and is replaced by what `emit` builds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = emit(builder, *values)
        return context.get_dummy_value() if gives is types.void else result

    typed = gives(*[types.int64] * arguments), generate
    # Numba reads the number of arguments off the function.
    typers = [lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed]
    return intrinsic(typers[arguments - 1])


def _at(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _by_width(builder: Any, width: Any, emit: Callable[[Any], None]) -> None:
    """Branch on a width of 1, 2, 4 or 8 bytes. A constant width leaves no branch."""
    done, widest = builder.append_basic_block(), builder.append_basic_block()
    switch = builder.switch(width, widest)
    for size in (8, 4, 2, 1):
        case = widest if size == 8 else builder.append_basic_block()
        if size < 8:
            switch.add_case(WORD(size), case)
        builder.position_at_end(case)
        emit(ir.IntType(8 * size))
        builder.branch(done)
    builder.position_at_end(done)


def _load(builder: Any, address: Any, width: Any) -> Any:
    result = cgutils.alloca_once(builder, WORD)

    def emit(kind: Any) -> None:
        value = builder.load(_at(builder, address, kind), align=1)
        builder.store(builder.zext(value, WORD), result)

    _by_width(builder, width, emit)
    return builder.load(result)


def _word_at(builder: Any, address: Any, place: Any) -> Any:
    return builder.load(builder.gep(_at(builder, address, WORD), [place], inbounds=True), align=1)


def _store(builder: Any, address: Any, width: Any, value: Any) -> None:
    def emit(kind: Any) -> None:
        builder.store(builder.trunc(value, kind), _at(builder, address, kind), align=1)

    _by_width(builder, width, emit)


def _copy(builder: Any, target: Any, source: Any, size: Any) -> None:
    cgutils.raw_memcpy(builder, _at(builder, target, _BYTE), _at(builder, source, _BYTE), size, 1)


def _copy_words(builder: Any, target: Any, source: Any, words: int) -> None:
    kind = ir.VectorType(WORD, words)
    builder.store(builder.load(_at(builder, source, kind), align=1), _at(builder, target, kind), 1)


def _opaque(builder: Any, value: Any) -> Any:
    return builder.asm(ir.FunctionType(WORD, [WORD]), "", "=r,0", [value], side_effect=False)


def _prefetch(builder: Any, address: Any) -> None:
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [_at(builder, address, _BYTE), flag(0), flag(3), flag(1)])


load = instruction(2, _load)
"""(address, width): the unsigned integer there."""
word_at = instruction(2, _word_at)
"""(address, place): as `load` of 8 bytes. Unlike that, it lets a loop be vectorised."""
store = instruction(3, _store, types.void)
"""(address, width, value)"""
copy = instruction(3, _copy, types.void)
"""(target, source, bytes)"""
copy_16 = instruction(2, partial(_copy_words, words=2), types.void)
"""(target, source): unlike a `copy` of 16 bytes, this is never turned into a call."""
opaque = instruction(1, _opaque)
"""(value): the same value. The compiler cannot see through it, to make arithmetic a branch."""
prefetch = instruction(1, _prefetch, types.void)
"""(address): any address is safe."""
