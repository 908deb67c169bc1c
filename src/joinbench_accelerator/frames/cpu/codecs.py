"""Each type of pandas column, to the join's form and back."""

from collections.abc import Sequence
from operator import length_hint
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.utils import UNKNOWN_CATEGORIES
from pandas.api.types import union_categoricals

from joinbench_accelerator.columns import Array, Column, Fixed, Opaque, Text, concat
from joinbench_accelerator.frames import arrow
from joinbench_accelerator.frames.base import Codec, Dtype
from joinbench_accelerator.kernels.cpu.pool import empty
from joinbench_accelerator.numbers import may_round

_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
_SHORTEST_CHUNK = 4096
_EXACT_UP_TO = 2**53
_SAMPLED_OBJECTS = 100
_OBJECT_BYTES = 56


def is_masked(dtype: Dtype) -> bool:
    return not isinstance(dtype, np.dtype) and dtype.construct_array_type() in _MASKED


def holds_no_nulls(dtype: Dtype) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biu"


def masked(dtype: Dtype) -> Dtype:
    """pandas' nullable form of a NumPy type."""
    return pd.array(np.empty(0, np.float32 if dtype == np.float16 else dtype)).dtype


def is_text(dtype: Dtype) -> bool:
    if isinstance(dtype, pd.ArrowDtype):
        return dtype.pyarrow_dtype in arrow.STRINGS
    return isinstance(dtype, pd.StringDtype)


class PandasColumn(Opaque):
    """Python objects, and extension types of any layout."""

    def __getitem__(self, rows: slice) -> Self:
        values = self.values[rows]
        is_arrow = isinstance(values, pd.arrays.ArrowExtensionArray)
        # A slice of an Arrow array would pickle as the whole of it.
        return type(self)(values.take(np.arange(len(values))) if is_arrow else values)

    def take(self, rows: Array) -> Self:
        return type(self)(pd.api.extensions.take(self.values, rows, allow_fill=True))

    def followed_by(self, others: Sequence[Self]) -> Self:
        return type(self)(concat_values([column.values for column in (self, *others)]))

    @property
    def nbytes(self) -> int:
        if self.values.dtype != object or not len(self):
            return int(self.values.nbytes)
        # Dask's `sizeof` samples at random, and how a result is cut up must not vary.
        sample = self.values[:: len(self) // _SAMPLED_OBJECTS + 1]
        return sum(map(_object_bytes, sample)) * len(self) // len(sample)


def _object_bytes(value: object) -> int:
    if isinstance(value, np.ndarray):
        return _OBJECT_BYTES + value.nbytes
    each_bytes = 1 if isinstance(value, str | bytes) else _OBJECT_BYTES
    return _OBJECT_BYTES + each_bytes * length_hint(value)


class ByPandas(Codec):
    """This one serves any type, by leaving it to pandas. The others are faster."""

    def encode(self, series: pd.Series) -> Column:
        return PandasColumn(series.to_numpy() if isinstance(self.dtype, np.dtype) else series.array)

    def decode(self, pieces: Sequence[Any]) -> Any:
        return concat(pieces, empty).values

    def blank_dtype(self, columns: Sequence[Any]) -> Dtype | None:
        """Dask cannot put partitions together whose categories are of two types."""
        for column in columns if has_unknown_categories(self.dtype) else ():
            if len(categories := column.values.categories):
                return pd.CategoricalDtype(categories[:0], self.dtype.ordered)
        return None


class FloatsOrTimes(Codec):
    """NumPy's floats and times."""

    @property
    def null(self) -> int:
        return int(bits_of(np.array([None], self.dtype)).astype(np.int64)[0])

    def encode(self, series: pd.Series) -> Fixed:
        return Fixed(bits_of(series.to_numpy()))

    def decode(self, pieces: Sequence[Any]) -> Any:
        return concat(pieces, empty).values.view(self.dtype)


class Masked(Codec):
    def encode(self, series: pd.Series) -> Fixed:
        kind = series.dtype.numpy_dtype
        # Zeros under the mask make all nulls the same key.
        values, nulls = series.to_numpy(kind, na_value=kind.type(0)), series.array.isna()
        return Fixed(bits_of(values), ~nulls if nulls.any() else None)

    def decode(self, pieces: Sequence[Any]) -> Any:
        column = concat(pieces, empty)
        nulls = np.zeros(len(column), bool) if column.valid is None else ~column.valid
        return self.dtype.construct_array_type()(column.values.view(self.dtype.numpy_dtype), nulls)


class Integers(Codec):
    """NumPy's integers and booleans. They keep their type unless the result has nulls in them."""

    def encode(self, series: pd.Series) -> Fixed:
        if is_masked(series.dtype):
            return Masked(series.dtype).encode(series)
        return Fixed(bits_of(series.to_numpy()))

    def decode(self, pieces: Sequence[Any]) -> Any:
        column = concat(pieces, empty)
        if column.valid is None:
            return column.values.view(self.dtype)
        if self.dtype.kind == "b":
            return np.array([False, True, np.nan], object)[np.where(column.valid, column.values, 2)]
        return Masked(masked(self.dtype)).decode([column])

    def dtype_with_nulls(self, fits_floats: bool) -> Dtype:
        """That of pandas, unless it would round a value."""
        if self.dtype.kind == "b":
            return np.dtype(object)
        return np.dtype(np.float64) if fits_floats else masked(self.dtype)

    def fits_floats(self, columns: Sequence[Any] | None) -> bool:
        if not may_round(self.dtype) or columns is None:
            return not may_round(self.dtype)
        arrays = (column.values.view(self.dtype) for column in columns if len(column))
        return all(max(-int(array.min()), int(array.max())) <= _EXACT_UP_TO for array in arrays)

    def ready_for_nulls(self, columns: list[Any]) -> tuple[Codec, list[Any]]:
        if self.dtype.kind == "b":
            return self, columns
        converted = []
        for column in columns:
            floats = empty(len(column), np.float64)
            floats[:] = column.values.view(self.dtype)
            if column.valid is not None:
                floats[~column.valid] = np.nan
            converted.append(Fixed(bits_of(floats)))
        return FloatsOrTimes(np.dtype(np.float64)), converted


class ZonedTimes(Codec):
    @property
    def null(self) -> int:
        return int(pd.NaT.value)

    def encode(self, series: pd.Series) -> Fixed:
        return Fixed(bits_of(series.array.view("i8")))

    def decode(self, pieces: Sequence[Any]) -> Any:
        times = concat(pieces, empty).values.view("i8")
        return pd.DatetimeIndex(times, dtype=self.dtype, copy=False).array


class Categories(Codec):
    """Known categories, the same in every partition."""

    @property
    def null(self) -> int:
        return -1

    def encode(self, series: pd.Series) -> Fixed:
        values = series.array
        # Unordered types are equal whatever the order of their categories.
        if not values.categories.equals(self.dtype.categories):
            values = values.set_categories(self.dtype.categories)
        return Fixed(bits_of(values.codes))

    def decode(self, pieces: Sequence[Any]) -> Any:
        codes = concat(pieces, empty).values
        signed = codes.view(f"i{codes.itemsize}")
        return pd.Categorical.from_codes(signed, dtype=self.dtype, validate=False)


class ArrowFixed(Codec):
    """Arrow's numbers and times, in which NaN is a value like any other."""

    def encode(self, series: pd.Series) -> Fixed:
        values = pa.chunked_array(series.array.__arrow_array__()).combine_chunks()
        return arrow.fixed_from(values).zeroed()

    def decode(self, pieces: Sequence[Any]) -> Any:
        chunks = [arrow.to_arrow(piece, self.dtype.pyarrow_dtype) for piece in pieces]
        return pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks))


class Strings(Codec):
    @property
    def _arrow_type(self) -> pa.DataType:
        return pa.large_string() if is_text(self.dtype) else pa.large_binary()

    def encode(self, series: pd.Series) -> list[Text]:
        strings = series.array.__arrow_array__()
        if strings.type != self._arrow_type:
            strings = strings.cast(self._arrow_type)
        if isinstance(strings, pa.Array):
            return [arrow.text_from(strings)]
        is_ragged = strings.num_chunks > 1 + len(strings) // _SHORTEST_CHUNK
        chunks = [strings.combine_chunks()] if is_ragged else strings.chunks
        return [arrow.text_from(chunk) for chunk in chunks if len(chunk)]

    def decode(self, pieces: Sequence[Any]) -> Any:
        chunks = [arrow.to_arrow(_from_zero(text), self._arrow_type) for text in pieces]
        return self.dtype.__from_arrow__(pa.chunked_array(chunks))


def codec_for(dtype: Dtype) -> Codec:
    if isinstance(dtype, np.dtype):
        if dtype.kind not in "biufmM" or dtype.itemsize > 8 or not dtype.isnative:
            return ByPandas(dtype)
        return Integers(dtype) if holds_no_nulls(dtype) else FloatsOrTimes(dtype)
    if isinstance(dtype, pd.CategoricalDtype):
        return ByPandas(dtype) if has_unknown_categories(dtype) else Categories(dtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ZonedTimes(dtype)
    kind = dtype.pyarrow_dtype if isinstance(dtype, pd.ArrowDtype) else pa.null()
    if is_text(dtype) or kind in arrow.BINARIES:
        return Strings(dtype)
    if arrow.is_fixed(kind):
        return ArrowFixed(dtype)
    return Masked(dtype) if is_masked(dtype) else ByPandas(dtype)


def bits_of(values: Array) -> Array:
    return np.ascontiguousarray(values).view(f"u{values.itemsize}")


def _from_zero(text: Text) -> Text:
    if not (first := text.offsets[0]):
        return text
    return Text(np.subtract(text.offsets, first, out=empty(len(text) + 1)), text.data, text.valid)


def concat_values(arrays: list[Any]) -> Any:
    if isinstance(arrays[0], np.ndarray):
        is_plain = arrays[0].dtype.kind != "O"
        room = empty(sum(map(len, arrays)), arrays[0].dtype) if is_plain else None
        return np.concatenate(arrays, out=room)
    if not isinstance(arrays[0], pd.Categorical):
        return pd.concat(map(as_series, arrays)).array
    if len({array.categories.dtype for array in arrays}) > 1:
        # A partition that is all null has categories of some other type.
        known = [array.categories for array in arrays if len(array.categories)]
        categories = known[0].append(known[1:]).unique() if known else arrays[0].categories
        arrays = [array.set_categories(categories) for array in arrays]
    return union_categoricals(arrays, ignore_order=True).set_ordered(arrays[0].ordered)


def as_series(values: Any) -> pd.Series:
    return pd.Series(values, dtype=values.dtype, copy=False)


def has_unknown_categories(dtype: object) -> bool:
    """Dask's mark for a column whose partitions each have categories of their own.

    With Arrow's file system, `read_parquet` declares no categories instead.
    """
    return isinstance(dtype, pd.CategoricalDtype) and (
        dtype.categories.empty or UNKNOWN_CATEGORIES in dtype.categories
    )
