"""Key columns: the type in which two sides are compared, and the type that the result shows.

Both sides are brought to a form in which equal keys, nulls included, have equal bits.
"""

import datetime as dt
import numbers
import warnings
from collections.abc import Hashable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from joinbench_accelerator.columns import Array, Fixed, Text, concat
from joinbench_accelerator.frames import arrow
from joinbench_accelerator.frames.base import Codec, Dtype
from joinbench_accelerator.frames.cpu.codecs import (
    ByPandas,
    Masked,
    PandasColumn,
    bits_of,
    codec_for,
    has_unknown_categories,
    holds_no_nulls,
    is_masked,
    is_text,
    masked,
)
from joinbench_accelerator.frames.cpu.conversion import UNTYPED_NULLS, converted
from joinbench_accelerator.kernels.cpu.pool import empty
from joinbench_accelerator.numbers import lack_a_common_type, may_round, remainders

_UNITS = ("s", "ms", "us", "ns")
_OBJECT = np.dtype(object)
_TIME_OF_DAY = pd.ArrowDtype(pa.time64("ns"))


class OfAnyType(Codec):
    """Takes a column of either side as it is."""


class Canonical(OfAnyType):
    """Keys of any type, as bytes that are equal just when Python says that the keys are."""

    def encode(self, series: pd.Series) -> Any:
        if is_text(series.dtype):
            return codec_for(series.dtype).encode(series)
        if series.dtype == object and pd.api.types.infer_dtype(series) == "string":
            # pandas would tell these apart only as far as a NUL.
            return self.encode(series.astype("str"))
        if series.isna().all():
            return [arrow.text_from(pa.nulls(len(series), pa.large_binary()))]
        codes, distinct = pd.factorize(series)
        canonical = pa.array(map(_canonical, distinct), pa.large_binary(), size=len(distinct))
        return [arrow.text_from(canonical.take(pa.array(codes, mask=codes < 0)))]

    def decode(self, pieces: Sequence[Text]) -> Any:
        """As strings, for a message or for sorting."""
        canonical = codec_for(pd.ArrowDtype(pa.large_binary())).decode(pieces)
        texts = [
            None if key is pd.NA else key.removeprefix(b"\xff").decode(errors="replace")
            for key in canonical
        ]
        return np.array(texts, object)


class Rounded(OfAnyType):
    """The nearest float, for numbers that no one type holds. `Remainder` has the rest."""

    def encode(self, series: pd.Series) -> Fixed:
        values, valid = _numbers(series)
        return Fixed(bits_of(values.astype(np.float64)), valid)

    def decode(self, pieces: Sequence[Fixed]) -> Any:
        return Masked(masked(self.dtype)).decode(pieces)


class Remainder(Rounded):
    def encode(self, series: pd.Series) -> Fixed:
        return Fixed(bits_of(remainders(_numbers(series)[0])))


class FloatsOrObjects(OfAnyType):
    """A key that pandas shows as floats. A partition in which they would round has objects."""

    def encode(self, series: pd.Series) -> PandasColumn:
        values, valid = _numbers(series)
        parts = values.astype(np.complex128)
        parts.imag = remainders(values)
        if valid is not None:
            parts[~valid] = complex(np.nan, np.nan)
        return PandasColumn(parts)

    def decode(self, pieces: Sequence[PandasColumn]) -> Any:
        parts = concat(pieces, empty).values
        floats, is_null = parts.real.copy(), np.isnan(parts.imag)
        if parts.imag[~is_null].any():
            exact = [int(x.real) + int(x.imag) if x.real.is_integer() else x.real for x in parts]
            return np.array(exact, object)
        if isinstance(self.dtype, np.dtype):
            return floats
        return codec_for(self.dtype).decode([Fixed(bits_of(floats), ~is_null)])


def _numbers(series: pd.Series) -> tuple[Array, Array | None]:
    """The values, with 0 for a null, and the mask."""
    kind = _numpy_type(series.dtype)
    nullable = masked(kind)
    column = Masked(nullable).encode(converted(series, nullable))
    return column.values.view(nullable.numpy_dtype), column.valid


def _numpy_type(dtype: Dtype) -> Dtype:
    values = _values_of(dtype)
    return getattr(values, "numpy_dtype", values)


def _canonical(key: Hashable) -> bytes:
    if isinstance(key, str):
        return key.encode(errors="surrogatepass")
    # No UTF-8 holds this byte.
    return b"\xff" + repr(_plainly(key)).encode()


def _plainly(key: Any) -> object:
    if isinstance(key, np.number | np.bool_ | np.str_) and not isinstance(key, np.timedelta64):
        key = key.item()
    if isinstance(key, numbers.Real | Decimal):
        is_finite = key == key and abs(key) != np.inf
        if not is_finite:
            return float(key)
        exact = Fraction(key)  # type: ignore[arg-type]
        return exact.numerator if exact.denominator == 1 else exact
    if isinstance(key, dt.datetime | np.datetime64):
        time = pd.Timestamp(key)
        return "time", (time.tz_convert("UTC") if time.tz else time).isoformat()
    if isinstance(key, dt.timedelta | np.timedelta64):
        return "duration", pd.Timedelta(key).isoformat()
    if isinstance(key, tuple):
        return list(map(_plainly, key))
    if isinstance(key, pd.Interval):
        return "interval", _plainly(key.left), _plainly(key.right), key.closed
    if key is None or isinstance(key, str | bytes | dt.date | dt.time | pd.Period | UUID):
        return key
    raise TypeError(f"a {type(key).__name__} cannot be a key")


def compared_as(left: Dtype, right: Dtype) -> list[Codec]:
    """The form that both sides of a key take."""
    if has_unknown_categories(left) or has_unknown_categories(right):
        return [Canonical(_OBJECT)]
    if isinstance(left, pd.CategoricalDtype) and left == right:
        return [codec_for(left)]
    left, right = _values_of(left), _values_of(right)
    common = _OBJECT
    if is_text(left) and is_text(right):
        common = left if left == right else pd.StringDtype("pyarrow")
    elif left == right == _TIME_OF_DAY:
        common = left
    elif left.kind == right.kind and left.kind in "mM":
        common = _finer(left, right)
    elif left.kind in "biuf" and right.kind in "biuf":
        kinds = _numpy_type(left), _numpy_type(right)
        if lack_a_common_type(*kinds):
            return [Rounded(np.dtype(np.float64)), Remainder(np.dtype(np.int16))]
        common = np.result_type(*kinds)
        if is_masked(left) or is_masked(right):
            common = masked(common)
    codec = codec_for(common)
    return [Canonical(_OBJECT) if type(codec) is ByPandas else codec]


def shown_as(left: Dtype, right: Dtype, takes_from_right: bool) -> Codec:
    dtype = _type_in_pandas(left, right, takes_from_right)
    sources = [_numpy_type(side) for side in (left, right)[: 1 + takes_from_right]]
    if dtype.kind == "f" and any(
        isinstance(source, np.dtype) and may_round(source) for source in sources
    ):
        return FloatsOrObjects(dtype)
    return codec_for(dtype)


def indexed_as(left: Dtype, right: Dtype) -> Codec:
    """pandas brings two indexes to one type before it joins them."""
    if isinstance(left, pd.DatetimeTZDtype) and isinstance(right, pd.DatetimeTZDtype):
        zone = left.tz if str(left.tz) == str(right.tz) else "UTC"
        return codec_for(pd.DatetimeTZDtype(_finer(left, right).unit, zone))
    if all(isinstance(dtype, np.dtype) and dtype.kind == "m" for dtype in (left, right)):
        return codec_for(_finer(left, right))
    return shown_as(left, right, True)


def shown_by_unit(left: Dtype, right: Dtype, is_level: bool) -> list[Dtype]:
    """pandas writes the right's times into a level, or a key of two zones, of the left's type."""
    are_zoned = all(isinstance(dtype, pd.DatetimeTZDtype) for dtype in (left, right))
    are_plain = all(isinstance(dtype, np.dtype) for dtype in (left, right))
    if not are_zoned and not (are_plain and left.kind == right.kind in "mM"):
        return []
    if (finer := _finer(left, right)) == left and left.kind == "M":
        return []
    if are_zoned and str(left.tz) != str(right.tz):
        return [left, _OBJECT]
    return [left, finer] if is_level else []


def _type_in_pandas(left: Dtype, right: Dtype, takes_from_right: bool) -> Dtype:
    """The key's type in the result of ``pandas.merge``. Raises what pandas raises."""
    if left == right:
        return left
    if right == UNTYPED_NULLS or left == UNTYPED_NULLS:
        return right if takes_from_right and left == UNTYPED_NULLS else left
    if has_unknown_categories(left) and has_unknown_categories(right):
        return left.update_dtype(pd.CategoricalDtype(ordered=False))
    if has_unknown_categories(left) or has_unknown_categories(right):
        # The type of unknown categories is unknown too.
        return right if is_text(right) else _OBJECT
    # pandas fills the key from the right column as it was, not as it was compared.
    left = _coerced(left, right)
    if not takes_from_right:
        return left
    if isinstance(left, pd.DatetimeTZDtype) and isinstance(right, pd.DatetimeTZDtype):
        return _finer(left, right)
    return pd.concat([pd.Series(dtype=left), pd.Series(dtype=right)]).dtype


def _coerced(dtype: Dtype, other: Dtype) -> Dtype:
    """What pandas makes of a key column before it meets one of another type."""
    tables = [pd.DataFrame({"key": pd.Series(dtype=each)}) for each in (dtype, other)]
    with warnings.catch_warnings(action="ignore"):
        return pd.merge(*tables, on="key")["key"].dtype


def _values_of(dtype: Dtype) -> Dtype:
    """A type that holds the same values, and that has a fast codec if any does."""
    if isinstance(dtype, pd.CategoricalDtype):
        values = _values_of(dtype.categories.dtype)
        return masked(values) if holds_no_nulls(values) else values
    if isinstance(dtype, pd.SparseDtype):
        return _OBJECT
    if not isinstance(dtype, pd.ArrowDtype):
        return dtype
    kind = dtype.pyarrow_dtype
    if pa.types.is_timestamp(kind) and kind.tz:
        return pd.DatetimeTZDtype(kind.unit, kind.tz)
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return dtype.numpy_dtype
    if pa.types.is_time(kind):
        # Python's own times stop at microseconds.
        return _TIME_OF_DAY
    if dtype.kind in "biuf":
        return masked(dtype.numpy_dtype)
    return dtype if is_text(dtype) else _OBJECT


def _finer(left: Dtype, right: Dtype) -> Dtype:
    units = (getattr(each, "unit", None) or np.datetime_data(each)[0] for each in (left, right))
    unit = max(units, key=_UNITS.index)
    is_zoned = [isinstance(each, pd.DatetimeTZDtype) for each in (left, right)]
    if all(is_zoned):
        return pd.DatetimeTZDtype(unit, left.tz)
    return _OBJECT if any(is_zoned) else np.dtype(f"{left.kind}8[{unit}]")
