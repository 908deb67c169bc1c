"""A strict stand-in for cuDF, on pandas. A name is listed only once checked against cuDF 26.10.

It holds what joinbench and Dask's merges call, and differs from pandas where cuDF does.
"""

from types import SimpleNamespace

import cupy
import numpy as np
import pandas as pd
import pyarrow as pa
import pylibcudf
from rmm.allocators.cupy import rmm_cupy_allocator

from cudf.core.column import ColumnBase
from cudf.core.dtypes import Decimal128Dtype, own_dtype, pandas_dtype
from cudf.core.frame import Frame, Positions, forward, to_device, to_host

__all__ = ["Decimal128Dtype"]

cupy.cuda.set_allocator(rmm_cupy_allocator)
_options = {"spill": False}
get_option, set_option = _options.__getitem__, _options.__setitem__


class Index(Frame):
    _pandas = pd.Index
    _methods = ("__getitem__", "get_level_values", "to_series")
    _attributes = ("dtype", "name", "nlevels")
    names = property(
        lambda self: self._host.names, lambda self, names: setattr(self._host, "names", names)
    )


RangeIndex = MultiIndex = Index
_index = property(
    lambda self: to_device(self._host.index),
    lambda self, index: setattr(self._host, "index", to_host(index)),
)


class Series(Frame):
    _pandas = pd.Series
    _methods = (
        *("__floordiv__", "__mod__", "head", "isna", "max", "mean", "memory_usage", "rename"),
        *("fillna", "reset_index", "sum"),
    )
    _attributes = ("name",)
    dtype = property(lambda self: own_dtype(self._host.dtype))
    _column = property(lambda self: ColumnBase(self._host))
    groupby = None  # Dask knows a series by this name.
    iloc, index = property(Positions), _index

    def __init__(self, data, dtype=None):
        self._hold(pd.Series(getattr(data, "_host", data), dtype=pandas_dtype(dtype)))

    @classmethod
    def _from_column(cls, column):
        return to_device(column._host)

    @classmethod
    def from_arrow(cls, values):
        """Of the types that pandas holds only in Arrow. This gives cuDF's own."""
        return to_device(pd.Series(values, dtype=pandas_dtype(own_dtype(values.type))))

    @property
    def values(self):
        host = self._host
        if host.dtype.kind not in "biufmM":
            raise TypeError(f"cupy does not support {host.dtype}")
        if host.hasnans and host.dtype not in (np.float32, np.float64):
            raise ValueError(f"Column must have no nulls for dtype={host.dtype}")
        return cupy.asarray(host.to_numpy())

    @property
    def cat(self):
        categorical = self._host.cat
        return SimpleNamespace(
            codes=to_device(categorical.codes), categories=to_device(categorical.categories)
        )

    def to_arrow(self):
        return pa.chunked_array(pa.array(self.to_pandas(), from_pandas=True)).combine_chunks()

    def to_pylibcudf(self):
        values = pa.chunked_array(pa.array(self._host, from_pandas=True)).combine_chunks()
        return pylibcudf.Column._from_arrow(values), {"name": self.name, "index": self.index}

    @classmethod
    def from_pylibcudf(cls, column):
        values = column._to_arrow()
        if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
            # cuDF's has NumPy's type and a mask, which pandas cannot imitate.
            nullable = pd.array(np.empty(0, values.type.to_pandas_dtype())).dtype
            return to_device(pd.Series(nullable.__from_arrow__(values)))
        return to_device(values.to_pandas())


class DataFrame(Frame):
    _pandas = pd.DataFrame
    _methods = (
        *("__contains__", "__delitem__", "__getitem__", "assign", "drop", "head", "mean"),
        *("memory_usage", "reset_index", "select_dtypes", "set_index"),
    )
    _attributes = ("columns",)
    dtypes = property(lambda self: self._host.dtypes.map(own_dtype))
    _constructor_sliced = Series
    groupby = None  # Dask knows a frame by this name.
    iloc, index = property(Positions), _index

    def __init__(self, data):
        self._hold(pd.DataFrame({name: to_host(column) for name, column in data.items()}))

    def __iter__(self):
        return iter(self.columns)

    def merge(self, right, *arguments, **options):
        # cuDF promises no order of rows.
        joined = forward("merge")(self, right, *arguments, **options)._host.iloc[::-1]
        return to_device(joined if options.get("right_index") else joined.reset_index(drop=True))


def from_pandas(host, nan_as_null=None):
    for dtype in host.dtypes if host.ndim == 2 else [host.dtype]:
        kind = dtype.pyarrow_dtype if isinstance(dtype, pd.ArrowDtype) else pa.null()
        if pa.types.is_date(kind) or pa.types.is_time(kind) or pa.types.is_large_binary(kind):
            raise NotImplementedError(f"cuDF does not yet support {dtype}")
    return to_device(host.copy())


def concat(frames, axis=0, ignore_index=False):
    return to_device(pd.concat(map(to_host, frames), axis=axis, ignore_index=ignore_index))
