"""Changing a pandas column's type without changing a value."""

import numpy as np
import pandas as pd
import pyarrow as pa

from joinbench_accelerator.frames.base import Dtype
from joinbench_accelerator.frames.cpu.codecs import (
    ArrowFixed,
    Masked,
    has_unknown_categories,
    holds_no_nulls,
    is_masked,
    is_text,
    masked,
)

UNTYPED_NULLS = pd.ArrowDtype(pa.null())


def is_same(dtype: Dtype, declared: Dtype) -> bool:
    if dtype is declared:
        return True
    if has_unknown_categories(declared):
        return isinstance(dtype, pd.CategoricalDtype)
    return type(dtype) is type(declared) and bool(dtype == declared)


def converted(series: pd.Series, dtype: Dtype) -> pd.Series:
    """To a type that holds all its values. NumPy's integers get a mask if there are nulls."""
    if is_same(series.dtype, dtype):
        return series
    if has_unknown_categories(dtype):
        return series.astype("category")
    if holds_no_nulls(dtype) and series.hasnans:
        dtype = masked(dtype)
    if is_same(series.dtype, UNTYPED_NULLS):
        return pd.Series(index=series.index, dtype=dtype)
    if isinstance(series.dtype, pd.CategoricalDtype):
        # By way of the categories, or integers would pass through floats to hold their nulls.
        values = series.cat.categories.to_series().astype(dtype).array
        taken = values.take(series.array.codes, allow_fill=True)
        return pd.Series(taken, series.index, dtype, copy=False)
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind in "iuf" and is_masked(dtype):
        # pandas would make Arrow's NaN a null.
        column, kind = ArrowFixed(series.dtype).encode(series), series.dtype.numpy_dtype
        if kind != np.float16:
            series = pd.Series(Masked(masked(kind)).decode([column]), series.index, copy=False)
    return series.astype(dtype)


def exactly(series: pd.Series, dtype: Dtype) -> pd.Series:
    """To a type that may not hold its values. Raises `ValueError` if it does not.

    Dask does not hold partitions to their declared types: its own left join breaks them.
    """
    are_text = is_text(series.dtype) and is_text(dtype)
    if is_same(series.dtype, dtype) or are_text or is_same(series.dtype, UNTYPED_NULLS):
        return converted(series, dtype)
    if isinstance(dtype, pd.CategoricalDtype) and not has_unknown_categories(dtype):
        if series.dropna().isin(dtype.categories).all():
            return series.astype(dtype)
        raise ValueError("a partition holds values that are not among its categories")
    fault = f"a partition holds {series.dtype} values that do not fit the type {dtype}"
    try:
        with np.errstate(invalid="ignore"):
            result = converted(series, dtype)
            # Between signed and unsigned integers, a value wraps round and back again.
            wraps = {series.dtype.kind, dtype.kind} == {"i", "u"}
            is_exact = not wraps and converted(result, series.dtype).equals(series)
    except (TypeError, ValueError) as error:
        raise ValueError(fault) from error
    if not is_exact and not result.astype(object).dropna().equals(series.astype(object).dropna()):
        raise ValueError(fault)
    return result
