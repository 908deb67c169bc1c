"""cuDF's frames as `DeviceFrame`s and back. Values are shared, and none goes through the host."""

from collections.abc import Sequence
from typing import Any

import cudf
import numpy as np
import pandas as pd
import pyarrow as pa
import pylibcudf as plc

from joinbench_accelerator.columns import Array, Fixed, Opaque, Text
from joinbench_accelerator.errors import BadInput
from joinbench_accelerator.frames.base import Dtype, Field, Frame
from joinbench_accelerator.frames.gpu.cudf_column import CudfColumn
from joinbench_accelerator.frames.gpu.cupy_frames import CupyFrames
from joinbench_accelerator.frames.gpu.device_frame import (
    DeviceFrame,
    DeviceSeries,
    arrow_type,
    is_fixed,
    is_text,
)
from joinbench_accelerator.internals.cudf import series_over
from joinbench_accelerator.kernels.gpu.memory import arrays


class CudfFrames(CupyFrames):
    def bytes_of(self, series: Any) -> int:
        return int(series.memory_usage(index=False))

    def frame(self, values: Sequence[Any], labels: pd.Index, rows: int) -> Frame:
        return to_cudf(super().frame(values, labels, rows))

    def meta(self, dtypes: Sequence[Dtype], labels: pd.Index) -> Frame:
        empties = (cudf.Series([], dtype=dtype) for dtype in dtypes)
        return cudf.DataFrame(dict(zip(labels, empties, strict=True)))

    def empty(self, meta: Frame) -> Frame:
        return meta.copy()

    def from_host(self, frame: pd.DataFrame) -> Frame:
        return cudf.from_pandas(frame)

    def concat(self, frames: list[Frame]) -> Frame:
        return cudf.concat(frames, ignore_index=True)

    def encode(self, series: Any, field: Field) -> Any:
        if series.dtype.name == "category" and field.codec.dtype.name != "category":
            series = series.astype(series.dtype.categories.dtype)
        return super().encode(_from_series(series), field)


def to_cudf(frame: DeviceFrame) -> Frame:
    faults = [
        f"cuDF cannot hold the column {name!r}, of type {series.dtype}. "
        "Drop it or store it as text, or use the engine radix."
        for name, series in frame.columns.items()
        if not _is_held_by_cudf(arrow_type(series.dtype))
    ]
    if faults:
        raise BadInput(*faults)
    return cudf.DataFrame({name: _to_series(series) for name, series in frame.columns.items()})


def _is_held_by_cudf(kind: pa.DataType) -> bool:
    types = pa.types
    refused = types.is_time, types.is_date, types.is_large_binary, types.is_decimal256
    return not any(is_kind(kind) for is_kind in refused)


def _from_series(series: Any) -> DeviceSeries:
    xp, kind = arrays(), arrow_type(series.dtype)
    if series.dtype.name == "category" or not (is_fixed(kind) or is_text(kind)):
        return DeviceSeries(series.dtype, CudfColumn(series.reset_index(drop=True)))
    column, _ = series.to_pylibcudf()
    # A slice keeps the whole of its parent's buffers.
    start, stop = column.offset(), column.offset() + len(series)
    data, valid = _bytes(column.data()), None
    if column.null_count():
        valid = xp.unpackbits(_bytes(column.null_mask()), bitorder="little")[start:stop].view(bool)
    if is_fixed(kind):
        width = max(kind.bit_width // 8, 1)
        values = data[width * start : width * stop].view(f"u{width}")
        return DeviceSeries(series.dtype, Fixed(values, valid))
    if pa.types.is_decimal(kind):
        offsets = xp.arange(start, stop + 1, dtype=np.int64) * kind.byte_width
    elif len(series):
        child = column.child(0)
        width = 4 if child.type().id() == plc.TypeId.INT32 else 8
        offsets = _bytes(child.data())[width * start : width * (stop + 1)].view(f"i{width}")
        offsets = offsets.astype(np.int64, copy=False)
    else:  # It may have no offsets at all.
        offsets = xp.zeros(1, np.int64)
    return DeviceSeries(
        series.dtype, Text(offsets, data[int(offsets[0]) : int(offsets[-1])], valid)
    )


def _bytes(buffer: Any) -> Array:
    if buffer is None or not buffer.size:
        return arrays().empty(0, np.uint8)
    return arrays().asarray(buffer).view(np.uint8).ravel()


def _to_series(series: DeviceSeries) -> Any:
    column, dtype, kind = series.column, series.dtype, arrow_type(series.dtype)
    if isinstance(column, Opaque):
        return column.values
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal128(kind):
        dtype = cudf.Decimal128Dtype(kind.precision, kind.scale)
    if not len(column):
        return cudf.Series([], dtype=dtype)
    children = []
    if isinstance(column, Fixed):
        data = column.values.view(np.uint8)
    elif pa.types.is_decimal(kind):
        data = series.decimals
    else:
        data, offsets = column.data, column.offsets - column.offsets[0]
        offsets = offsets.astype(np.int32) if len(data) < 2**31 else offsets
        children = [plc.Column.from_cuda_array_interface(offsets)]
    mask, nulls = None, 0
    if column.valid is not None:
        mask, nulls = plc.transform.bools_to_mask(
            plc.Column.from_cuda_array_interface(column.valid)
        )
    buffer = plc.gpumemoryview(data) if len(data) else None
    return series_over(dtype, len(column), buffer, mask, nulls, children)
