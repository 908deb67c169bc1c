"""A table on a GPU that needs only CuPy: named columns, each with its pandas or cuDF type."""

from collections.abc import Hashable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinbench_accelerator.columns import Array, Column, Fixed, Opaque, Text
from joinbench_accelerator.errors import BadInput
from joinbench_accelerator.frames import arrow
from joinbench_accelerator.frames.base import Dtype
from joinbench_accelerator.kernels.gpu.memory import arrays, to_device
from joinbench_accelerator.kernels.gpu.sending import HoldsBuffers

_LARGE = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}


def arrow_type(dtype: Dtype) -> pa.DataType:
    """What a column's values are. Categories are their values, and strings are large."""
    if dtype.name == "category":
        return arrow_type(dtype.categories.dtype)
    if isinstance(dtype, pd.ArrowDtype):
        kind = dtype.pyarrow_dtype
        return _LARGE.get(kind, kind)
    if isinstance(dtype, pd.StringDtype) or (isinstance(dtype, np.dtype) and dtype.kind == "O"):
        return pa.large_string()
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pa.timestamp(dtype.unit, str(dtype.tz))
    if hasattr(dtype, "to_arrow"):  # cuDF's decimals, lists, structs and intervals
        return dtype.to_arrow()
    return pa.from_numpy_dtype(getattr(dtype, "numpy_dtype", dtype))


def is_fixed(kind: pa.DataType) -> bool:
    return arrow.is_fixed(kind) or kind == pa.bool_()


def is_text(kind: pa.DataType) -> bool:
    """A decimal is held as a string of its bytes, since it may be wider than a word."""
    return kind in arrow.STRINGS + arrow.BINARIES or bool(pa.types.is_decimal(kind))


@dataclass(frozen=True)
class DeviceSeries:
    dtype: Dtype
    column: Any

    def __len__(self) -> int:
        return len(self.column)

    @classmethod
    def from_pandas(cls, series: pd.Series) -> "DeviceSeries":
        """As in pandas, NaN is a null unless the type is Arrow's."""
        kind = arrow_type(series.dtype)
        values = pa.chunked_array(pa.array(series, from_pandas=True)).cast(kind).combine_chunks()
        return cls(series.dtype, _uploaded(values))

    @property
    def numbers(self) -> Array:
        """The values of a fixed-width column, with times as integers. A null's is any."""
        kind, bits = arrow_type(self.dtype), self.column.values
        is_time = pa.types.is_temporal(kind)
        return bits.view(f"i{bits.itemsize}" if is_time else kind.to_pandas_dtype())

    @property
    def decimals(self) -> Array:
        """A decimal column's bytes, as many to each row, where a null may have had none."""
        xp, text, width = arrays(), self.column, arrow_type(self.dtype).byte_width
        if len(text.data) == width * len(text):
            return text.data
        data = xp.zeros((len(text), width), np.uint8)
        data[text.offsets[1:] > text.offsets[:-1]] = text.data.reshape(-1, width)
        return data.ravel()

    def to_arrow(self) -> pa.Array:
        column, kind = self.column, arrow_type(self.dtype)
        if isinstance(column, Opaque):
            return column.values.to_arrow()
        valid = None if column.valid is None else column.valid.get()
        if kind == pa.bool_():
            return pa.array(self.numbers.get(), mask=None if valid is None else ~valid)
        if isinstance(column, Fixed):
            return arrow.to_arrow(Fixed(column.values.get(), valid), kind)
        if pa.types.is_decimal(kind):
            data = self.decimals.get().view(f"V{kind.byte_width}")
            return arrow.to_arrow(Fixed(data, valid), kind)
        offsets = column.offsets.get()
        return arrow.to_arrow(Text(offsets - offsets[0], column.data.get(), valid), kind)


def _uploaded(values: pa.Array) -> Column:
    kind = values.type
    if not is_fixed(kind) and not is_text(kind):
        if not find_spec("cudf"):
            raise NotImplementedError("that needs cuDF, which the extra gpu-cu12 or gpu-cu13 has")
        from joinbench_accelerator.frames.gpu.cudf_column import CudfColumn

        return CudfColumn.from_arrow(values)
    mask = arrow.validity_of(values)
    valid = None if mask is None else to_device(mask)
    if is_fixed(kind):
        fixed = arrow.fixed_from(values.cast(pa.uint8()) if kind == pa.bool_() else values)
        return Fixed(to_device(fixed.values), valid)
    if pa.types.is_decimal(kind):
        values = values.view(pa.binary(kind.byte_width)).cast(pa.large_binary())
    text = arrow.text_from(values)
    return Text(to_device(text.offsets), to_device(text.data), valid)


class DeviceFrame(HoldsBuffers):
    device = "gpu"

    def __init__(self, columns: dict[Hashable, DeviceSeries]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __contains__(self, name: Hashable) -> bool:
        return name in self.columns

    def __getitem__(self, name: Hashable) -> DeviceSeries:
        return self.columns[name]

    def __sizeof__(self) -> int:
        return self.nbytes

    @property
    def nbytes(self) -> int:
        return sum(series.column.nbytes for series in self.columns.values())

    @classmethod
    def from_pandas(cls, frame: pd.DataFrame) -> "DeviceFrame":
        columns, faults = {}, []
        for name, series in frame.items():
            try:
                columns[name] = DeviceSeries.from_pandas(series)
            except (NotImplementedError, TypeError, ValueError) as error:
                faults.append(
                    f"A GPU cannot hold the column {name!r}, of type {series.dtype}: {error}. "
                    "Drop it or store it as text, or set cluster.device to cpu."
                )
        if faults:
            raise BadInput(*faults)
        return cls(columns)
