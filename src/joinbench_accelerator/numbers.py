"""Comparing numbers exactly: floats by their bits, and integers that no float holds.

CuPy compiles with -ftz, so its arithmetic and casts take the smallest float32s for zero. Nothing
here does either with one.
"""

import numpy as np

from joinbench_accelerator.columns import Array


def may_round(dtype: np.dtype) -> bool:
    """Whether a float64 may be unable to hold a value of this type."""
    return dtype.kind in "iu" and dtype.itemsize == 8


def lack_a_common_type(left: np.dtype, right: np.dtype) -> bool:
    return np.result_type(left, right).kind == "f" and (may_round(left) or may_round(right))


def remainders(values: Array) -> Array:
    """Each value less its nearest float64. Two numbers are equal when both parts are."""
    if not may_round(values.dtype):
        return np.zeros_like(values, np.int16)
    # Each half is exact as a float, and so is each step, since the differences are small.
    low = values & values.dtype.type(2**32 - 1)
    high = (values - low).astype(np.float64) - values.astype(np.float64)
    return (high + low.astype(np.float64)).astype(np.int16)


def as_float64(values: Array) -> Array:
    floats = values.astype(np.float64)
    if values.dtype != np.float32:
        return floats
    bits = values.view(np.int32)
    smallest = (bits & 0x7FFFFF).astype(np.float64) * 2.0**-149
    return np.where(bits & 0x7F800000 != 0, floats, np.where(bits < 0, -smallest, smallest))


def normalised(bits: Array) -> Array:
    """Of floats, with one zero and one NaN, so that equal keys have equal bits."""
    kind = bits.dtype
    infinity, nan = np.array([np.inf, np.nan], f"f{kind.itemsize}").view(kind)
    size = bits & kind.type(np.iinfo(kind).max >> 1)
    return np.where(size > infinity, nan, np.where(size == 0, size, bits))
