"""CuPy, imported on first use: the machine that runs the flow need not have it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from types import ModuleType

import numpy as np
import pandas as pd
import pyarrow as pa

from joinbench.devices.base import Array, Device, Frame, Series
from joinbench_accelerator.columns import Fixed, Opaque, Text, concat
from joinbench_accelerator.frames.cpu.codecs import masked
from joinbench_accelerator.frames.gpu.device_frame import DeviceFrame, DeviceSeries
from joinbench_accelerator.kernels.gpu import memory


@cache
def _cupy() -> ModuleType:
    """The inputs share the join's pool. A second one would find the GPU taken by the first."""
    cupy = memory.arrays()
    cupy.cuda.set_allocator(memory.allocator())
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
        def whole(name: Hashable) -> DeviceSeries:
            pieces = [frame[name].column for frame in frames]
            return DeviceSeries(frames[0][name].dtype, concat(pieces, self.arrays.empty))

        return DeviceFrame({name: whole(name) for name in frames[0].columns})

    def rows(self, frame: Frame, rows: range) -> Frame:
        span = slice(rows.start, rows.stop)
        if not hasattr(frame, "iloc"):
            named = frame.columns.items()
            return DeviceFrame(
                {name: replace(series, column=series.column[span]) for name, series in named}
            )
        from joinbench_accelerator.frames.gpu.cudf_frames import from_cudf

        return from_cudf(frame.iloc[span])

    def size_bytes(self, frame: Frame) -> int:
        return int(frame.nbytes)

    def nullable(self, integers: Array) -> Series:
        return _series(integers, masked(integers.dtype))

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
        offsets = xp.zeros(len(numbers) + 1, np.int64)
        offsets[1:] = xp.cumsum(is_kept.sum(axis=1))
        return DeviceSeries(pd.StringDtype(na_value=np.nan), Text(offsets, cells[is_kept]))

    def text(self, column: Series) -> Text:
        return column.column  # type: ignore[no-any-return]


def _series(values: Array | Series, dtype: object) -> DeviceSeries:
    if isinstance(values, DeviceSeries):
        return values
    return DeviceSeries(dtype, Fixed(values.view(f"u{values.itemsize}")))
