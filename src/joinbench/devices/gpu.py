"""CuPy, imported on first use: the machine that runs the flow need not have it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinbench.devices.base import Array, Device, Frame, Series
from joinbench_accelerator.harness import (
    DeviceFrame,
    DeviceSeries,
    Fixed,
    Opaque,
    Text,
    allocator,
    arrays,
)


@cache
def _cupy() -> ModuleType:
    """The inputs share the join's pool. A second one would find the GPU taken by the first."""
    cupy = arrays()
    cupy.cuda.set_allocator(allocator())
    return cupy


class Gpu(Device):
    name = "gpu"
    partition_bytes = 512 * 2**20
    batch_rows = 2**21

    @property
    def arrays(self) -> ModuleType:
        return _cupy()

    def synchronize(self) -> None:
        self.arrays.cuda.Device().synchronize()

    def from_host(self, frame: pd.DataFrame) -> Frame:
        _cupy()
        return DeviceFrame.from_pandas(frame)

    def frame(self, columns: Mapping[str, Array | Series]) -> Frame:
        return DeviceFrame(
            {name: _series(values, values.dtype) for name, values in columns.items()}
        )

    def concat(self, frames: Sequence[Frame]) -> Frame:
        if len(frames) == 1:
            return frames[0]
        return DeviceFrame(
            {
                name: replace(series, column=_end_to_end([frame[name].column for frame in frames]))
                for name, series in frames[0].columns.items()
            }
        )

    def rows(self, frame: Frame, rows: range) -> Frame:
        span = slice(rows.start, rows.stop)
        if not hasattr(frame, "iloc"):
            named = frame.columns.items()
            return DeviceFrame(
                {name: replace(series, column=series.column[span]) for name, series in named}
            )
        batch = frame.iloc[span]
        return DeviceFrame({name: _from_cudf(batch[name]) for name in batch.columns})

    def size_bytes(self, frame: Frame) -> int:
        return int(frame.nbytes)

    def nullable(self, integers: Array) -> Series:
        return _series(integers, pd.array(np.empty(0, integers.dtype)).dtype)

    def nulls(self, column: Series) -> Array:
        if isinstance(column.column, Opaque):
            return column.column.values.isna().values
        valid = column.column.valid
        return self.arrays.zeros(len(column), bool) if valid is None else ~valid

    def numbers(self, column: Series) -> Array:
        return column.numbers

    def to_arrow(self, column: Series) -> pa.Array:
        return column.to_arrow()

    def to_text(self, prefix: str, numbers: Array) -> Series:
        xp, start = self.arrays, list(prefix.encode())
        digits = len(str(int(numbers.max()))) if len(numbers) else 1
        powers = xp.asarray([10**place for place in reversed(range(digits))])
        # Every row is written as wide as the widest, and its leading zeros are then left out.
        cells = xp.empty((len(numbers), len(start) + digits), np.uint8)
        cells[:, : len(start)] = xp.asarray(np.array(start, np.uint8))
        cells[:, len(start) :] = numbers[:, None] // powers % 10 + ord("0")
        is_kept = xp.full(cells.shape, True)
        is_kept[:, len(start) : -1] = numbers[:, None] >= powers[:-1]
        offsets = _offsets(is_kept.sum(axis=1))
        return DeviceSeries(pd.StringDtype(na_value=np.nan), Text(offsets, cells[is_kept]))

    def text(self, column: Series) -> Text:
        return column.column  # type: ignore[no-any-return]


def _series(values: Array | Series, dtype: object) -> DeviceSeries:
    if isinstance(values, DeviceSeries):
        return values
    return DeviceSeries(dtype, Fixed(values.view(f"u{values.itemsize}")))


def _from_cudf(series: Any) -> DeviceSeries:
    """By cuDF's own conversions, so that a fault in the engine's cannot hide itself."""
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype) or dtype.kind not in "iufb":
        on_host = pd.Series(pd.arrays.ArrowExtensionArray(series.to_arrow()))
        return DeviceSeries.from_pandas(on_host)
    values = series.fillna(dtype.type(0)).values
    return DeviceSeries(dtype, Fixed(values.view(f"u{values.itemsize}"), ~series.isna().values))


def _end_to_end(pieces: Sequence[Any]) -> Fixed | Text | Opaque:
    xp, first, valid = _cupy(), pieces[0], None
    if isinstance(first, Opaque):
        return first.followed_by(pieces[1:])
    if any(piece.valid is not None for piece in pieces):
        valid = xp.concatenate(
            [xp.full(len(piece), True) if piece.valid is None else piece.valid for piece in pieces]
        )
    if isinstance(first, Fixed):
        return Fixed(xp.concatenate([piece.values for piece in pieces]), valid)
    lengths = xp.concatenate([piece.offsets[1:] - piece.offsets[:-1] for piece in pieces])
    return Text(_offsets(lengths), xp.concatenate([piece.data for piece in pieces]), valid)


def _offsets(lengths: Array) -> Array:
    offsets = _cupy().zeros(len(lengths) + 1, np.int64)
    offsets[1:] = _cupy().cumsum(lengths)
    return offsets
