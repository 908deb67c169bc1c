"""Comparing numbers that no one type holds: int64 with uint64, or either with a float."""

import numpy as np

from joinbench.radix.columns import Array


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


def normalised(floats: Array) -> Array:
    """The same floats with one zero and one NaN, so that equal keys have equal bits."""
    zero, nan = floats.dtype.type(0), floats.dtype.type("nan")
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(floats), nan, floats + zero)
