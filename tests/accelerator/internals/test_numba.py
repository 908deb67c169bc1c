"""Numba still takes the options, and builds the instructions, of `internals.numba`."""

import numpy as np
import pytest
from numba.core.errors import NumbaError

from joinbench_accelerator.internals.numba import (
    copy,
    copy_16,
    kernel,
    load,
    opaque,
    prefetch,
    store,
    subroutine,
)


@subroutine
def plus_one(value):
    return opaque(value) + 1


def test_each_instruction_touches_just_its_own_bytes():
    @kernel("void(i8, i8, i8)")
    def move(target, source, width):
        prefetch(0)
        store(target + 1, width, plus_one(load(source + 1, width)))
        copy(target + 16, source, width)
        copy_16(target + 32, source + 1)

    source = np.arange(1, 33, dtype=np.uint8)
    for width in (1, 2, 4, 8):
        target, wanted = np.zeros((2, 64), np.uint8)
        move(target.ctypes.data, source.ctypes.data, width)
        wanted[1 : 1 + width], wanted[16 : 16 + width] = source[1 : 1 + width], source[:width]
        wanted[1], wanted[32:48] = wanted[1] + 1, source[1:17]
        assert target.tolist() == wanted.tolist()


def test_kernels_are_compiled_without_reference_counts():
    """Such a kernel can be given an array, and cannot give one back."""
    with pytest.raises(NumbaError, match="Only accept returning of array passed"):

        @kernel("i8[::1](i8[::1])")
        def tail(array):
            return array[1:]
