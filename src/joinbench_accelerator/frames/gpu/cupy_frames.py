"""Frames on a GPU, taken apart and put together. Any type may hold nulls, in a mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinbench_accelerator.columns import Array, Column, Fixed, concat
from joinbench_accelerator.frames.base import CONSTANT_TYPE, Codec, Dtype, Field, Frame, Frames
from joinbench_accelerator.frames.cpu.codecs import holds_no_nulls, masked
from joinbench_accelerator.frames.cpu.pandas_frames import PandasFrames
from joinbench_accelerator.frames.gpu.device_frame import (
    DeviceFrame,
    DeviceSeries,
    arrow_type,
    is_fixed,
    is_text,
)
from joinbench_accelerator.kernels.gpu.memory import arrays
from joinbench_accelerator.numbers import (
    as_float64,
    lack_a_common_type,
    may_round,
    normalised,
    remainders,
)

_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Exact(Codec):
    """Raises `ValueError` for a value that its type cannot hold."""

    def encode(self, series: DeviceSeries) -> Column:
        given, wanted = arrow_type(series.dtype), arrow_type(self.dtype)
        if given == wanted or not is_fixed(wanted):
            column: Column = series.column
            return column
        values = _without_nulls(series)
        if pa.types.is_temporal(wanted):
            factor = _TICKS[wanted.unit] // _TICKS[given.unit]
            most = (2**63 - 1) // factor
            is_lost, values = (values > most) | (values < -most), values * factor
        else:
            may_be_lost = may_round(values.dtype) and pa.types.is_floating(wanted)
            is_lost = remainders(values if may_be_lost else values[:0])
            is_double = wanted == pa.float64()
            values = as_float64(values) if is_double else values.astype(wanted.to_pandas_dtype())
        if is_lost.any():
            raise ValueError(f"it holds values that {self.dtype} cannot")
        return _fixed(values, series)

    def decode(self, pieces: Sequence[Any]) -> DeviceSeries:
        return DeviceSeries(self.dtype, concat(pieces, arrays().empty))


class RoundedOnGpu(Exact):
    """The nearest float, for numbers that no one type holds. `RemainderOnGpu` has the rest."""

    def encode(self, series: DeviceSeries) -> Column:
        return _fixed(as_float64(series.numbers), series)


class RemainderOnGpu(Exact):
    def encode(self, series: DeviceSeries) -> Column:
        return Fixed(remainders(_without_nulls(series)).view(np.uint16))


def _without_nulls(series: DeviceSeries) -> Array:
    return series.column.zeroed().values.view(series.numbers.dtype)


def _fixed(values: Array, like: DeviceSeries) -> Fixed:
    return Fixed(values.view(f"u{values.itemsize}"), like.column.valid)


class CupyFrames(Frames):
    """`DeviceFrame`s. Dask knows a table of them by a pandas frame of the same types."""

    device = "gpu"

    def payload_codec(self, dtype: Dtype, gains_nulls: bool) -> Codec:
        # On its way to pandas, a plain integer column with nulls would be rounded to floats.
        return Exact(masked(dtype) if gains_nulls and holds_no_nulls(dtype) else dtype)

    def key_codecs(self, left: Dtype, right: Dtype) -> list[Codec]:
        if (kinds := _number_types(left, right)) and lack_a_common_type(*kinds):
            return [RoundedOnGpu(np.dtype(np.float64)), RemainderOnGpu(np.dtype(np.int16))]
        return [Exact(_common(left, right))]

    def result_key_codec(self, left: Dtype, right: Dtype, takes_from_right: bool) -> Codec:
        common = _common(left, right)
        return Exact(common if takes_from_right and left != right else left)

    def encode(self, series: Any, field: Field) -> Any:
        if arrow_type(series.dtype) != arrow_type(field.declared):
            raise ValueError(f"a partition holds {series.dtype} values")
        column = field.codec.encode(series)
        if not field.is_key or not isinstance(column, Fixed):
            return column
        column, is_float = column.zeroed(), pa.types.is_floating(arrow_type(field.codec.dtype))
        return Fixed(normalised(column.values), column.valid) if is_float else column

    def blank(self, field: Field) -> Any:
        return self.encode(self.empty(self.meta([field.declared], pd.Index([0])))[0], field)

    def bytes_of(self, series: Any) -> int:
        return int(series.column.nbytes)

    def frame(self, values: Sequence[Any], labels: pd.Index, rows: int) -> Frame:
        return DeviceFrame(dict(zip(labels, values, strict=True)))

    def meta(self, dtypes: Sequence[Dtype], labels: pd.Index) -> Frame:
        return PandasFrames().meta(dtypes, labels)

    def from_host(self, frame: pd.DataFrame) -> Frame:
        return DeviceFrame.from_pandas(frame)

    def empty(self, meta: Frame) -> Frame:
        return self.from_host(meta)

    def concat(self, frames: list[Frame]) -> Frame:
        whole = {
            name: Exact(series.dtype).decode([frame[name].column for frame in frames])
            for name, series in frames[0].columns.items()
        }
        return DeviceFrame(whole)

    def constant(self, rows: int) -> Any:
        zeros = DeviceSeries(CONSTANT_TYPE, Fixed(arrays().zeros(rows, CONSTANT_TYPE)))
        return self.frame([zeros], pd.Index([0]), rows)[0]

    def listed(self, values: DeviceSeries) -> list[Any]:
        return list(values.to_arrow().to_pylist())


def _number_types(left: Dtype, right: Dtype) -> list[np.dtype]:
    kinds = list(map(arrow_type, (left, right)))
    are_numbers = all(is_fixed(kind) and not pa.types.is_temporal(kind) for kind in kinds)
    return [np.dtype(kind.to_pandas_dtype()) for kind in kinds] if are_numbers else []


def _common(left: Dtype, right: Dtype) -> Dtype:
    """The type that both sides of a key take. Raises `TypeError` if there is none."""
    left, right = (
        dtype.categories.dtype if dtype.name == "category" else dtype for dtype in (left, right)
    )
    one, other = arrow_type(left), arrow_type(right)
    if one == other and (is_fixed(one) or is_text(one)):
        return right if holds_no_nulls(left) else left
    if kinds := _number_types(left, right):
        common = np.result_type(*kinds)
        return (
            common
            if all(isinstance(dtype, np.dtype) for dtype in (left, right))
            else masked(common)
        )
    are_instants = pa.types.is_timestamp(one) and pa.types.is_timestamp(other)
    if (are_instants and bool(one.tz) == bool(other.tz)) or (
        pa.types.is_duration(one) and pa.types.is_duration(other)
    ):
        return left if _TICKS[one.unit] >= _TICKS[other.unit] else right
    raise TypeError
