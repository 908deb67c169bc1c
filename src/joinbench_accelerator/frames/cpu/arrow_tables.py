"""The edge of a query: pandas' columns to Arrow's, and back, by the names of `plan.terms.TYPES`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinbench_accelerator.plan.terms import TEXTS, TYPES, UNSURE


def type_of(dtype: Any) -> str | None:
    """None for one that the engine is not given."""
    if isinstance(dtype, pd.StringDtype):
        return dtype.name if dtype.storage == "pyarrow" else None
    return name if (name := str(dtype)) in TYPES and name not in TEXTS else None


@cache
def dtype_of(type: str) -> Any:
    if type in TEXTS:
        return pd.StringDtype("pyarrow", np.nan if type == "str" else pd.NA)
    return pd.api.types.pandas_dtype(type)


@cache
def arrow_type(type: str) -> pa.DataType:
    if type in TEXTS:
        return pa.large_string()
    dtype = dtype_of("int64" if type == UNSURE else type)
    return pa.from_numpy_dtype(getattr(dtype, "numpy_dtype", dtype))


def to_arrow(values: pd.Series | pd.Index, type: str) -> pa.Array | pa.ChunkedArray:
    # An empty partition may have any type.
    if not len(values):
        return pa.array([], arrow_type(type))
    return pa.array(values, from_pandas=True).cast(arrow_type(type), safe=type != UNSURE)


def to_pandas(values: pa.Array | pa.ChunkedArray, type: str) -> Any:
    """An array that shares nothing that can be written to."""
    values = values.cast(arrow_type(type))
    if isinstance(dtype := dtype_of(type), np.dtype):
        array = values.to_numpy(zero_copy_only=False)
        return array.astype(dtype, copy=not array.flags.writeable)
    return dtype.__from_arrow__(values).copy()


def frame_of(columns: Sequence[Any], index: pd.Index, meta: Any) -> Any:
    """A frame or a series, labelled as `meta` is."""
    if meta.ndim == 1:
        return pd.Series(columns[0], index, name=meta.name, copy=False)
    frame = pd.DataFrame(dict(enumerate(columns)), index, copy=False)
    frame.columns = meta.columns
    return frame


def index_of(levels: Sequence[Any], names: Sequence[Any], starts: Sequence[int] | None) -> pd.Index:
    """`starts` are the rows at which Dask's later partitions begin. None sorts several levels."""
    if len(levels) > 1:
        codes, values = zip(*(_level(labels, starts) for labels in levels), strict=True)
        return pd.MultiIndex(values, codes, names=names, verify_integrity=False)
    (labels,), (name,) = levels, names
    if name is None and labels.dtype == np.int64:
        first, last = (int(labels[0]), int(labels[-1])) if len(labels) else (0, -1)
        if last - first == len(labels) - 1 and (np.diff(labels) == 1).all():
            return pd.RangeIndex(first, last + 1)
    return pd.Index(labels, name=name, copy=False)


def _level(labels: Any, starts: Sequence[int] | None) -> tuple[Any, pd.Index]:
    """A group-by lists values as it meets them. `concat` sorts them unless its parts agree."""
    codes, values = pd.Index(labels, copy=False).factorize(use_na_sentinel=False)
    if starts is not None:
        met = map(pd.unique, np.split(codes, starts)) if starts else ()
        if all(np.array_equal(part, np.arange(len(values))) for part in met):
            return codes, values
    ranks, values = values.factorize(sort=True, use_na_sentinel=False)
    return ranks[codes], values
