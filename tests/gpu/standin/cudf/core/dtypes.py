"""cuDF's own types for decimals, lists and structs. The hidden pandas column has a marked type."""

import pandas as pd
import pyarrow as pa


class _Marked(pd.ArrowDtype):
    """Tells a column of cuDF's own type from one that has kept pandas' `ArrowDtype`."""

    @classmethod
    def construct_array_type(cls):
        return _MarkedArray


class _MarkedArray(pd.arrays.ArrowExtensionArray):
    dtype = property(lambda self: _Marked(self._pa_array.type))


class _Own:
    kind = "O"

    def __init__(self, kind):
        self._kind, self.name = kind, str(kind)

    def to_arrow(self):
        return self._kind

    def __eq__(self, other):
        return isinstance(other, _Own) and self._kind == other._kind

    def __hash__(self):
        return hash(self._kind)

    def __repr__(self):
        return f"cudf {self.name}"


def Decimal128Dtype(precision, scale):
    return _Own(pa.decimal128(precision, scale))


def is_own_kind(kind):
    return pa.types.is_decimal(kind) or pa.types.is_nested(kind)


def own_dtype(dtype):
    """Of a hidden column's type, or of an Arrow type."""
    if isinstance(dtype, pa.DataType):
        if not is_own_kind(dtype):
            raise NotImplementedError(f"cuDF does not yet support {dtype}")
        return _Own(dtype)
    return _Own(dtype.pyarrow_dtype) if isinstance(dtype, _Marked) else dtype


def pandas_dtype(dtype):
    return _Marked(dtype.to_arrow()) if isinstance(dtype, _Own) else dtype
