"""pandas and NumPy."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from joinbench.devices.base import Array, Device, Frame, Series
from joinbench_accelerator.harness import Text


class Cpu(Device):
    name = "cpu"
    partition_bytes = 128 * 2**20
    batch_rows = 2**16
    arrays = np

    def from_host(self, frame: pd.DataFrame) -> Frame:
        return frame

    def frame(self, columns: Mapping[str, Array | Series]) -> Frame:
        return pd.DataFrame(columns)

    def concat(self, frames: Sequence[Frame]) -> Frame:
        return pd.concat(frames, ignore_index=True)

    def rows(self, frame: Frame, rows: range) -> Frame:
        return frame.iloc[rows.start : rows.stop]

    def size_bytes(self, frame: Frame) -> int:
        return int(frame.memory_usage(index=False, deep=True).sum())

    def nullable(self, integers: Array) -> Series:
        return pd.array(integers, copy=False)

    def nulls(self, column: Series) -> Array:
        return column.isna().to_numpy()

    def numbers(self, column: Series) -> Array:
        column = _decoded(column)
        if column.dtype == object:
            # As are booleans that have gained nulls.
            has_values = column.notna().any()
            column = column.convert_dtypes() if has_values else column.astype("Int64")
        if column.dtype.kind in "mM":
            return column.array.view("i8")
        kind = getattr(column.dtype, "numpy_dtype", None)
        return column.to_numpy() if kind is None else column.to_numpy(kind, na_value=kind.type(0))

    def to_arrow(self, column: Series) -> pa.Array | pa.ChunkedArray:
        column = _decoded(column)
        if column.dtype == object and infer_dtype(column) == "decimal":
            # Dask's P2P makes these. Arrow takes ten times as long if it must find their type.
            values, is_null = column.to_numpy(), self.nulls(column)
            with suppress(pa.ArrowInvalid):
                scale = pa.scalar(values[is_null.argmin()]).type.scale
                return pa.array(values, pa.decimal128(38, scale), is_null)
        return pa.array(column, from_pandas=True)

    def to_text(self, prefix: str, numbers: Array) -> Series:
        digits = pa.array(numbers).cast(pa.large_string())
        start, separator = (pa.scalar(text, pa.large_string()) for text in (prefix, ""))
        return pd.Series(pc.binary_join_element_wise(start, digits, separator), dtype="str")

    def text(self, column: Series) -> Text:
        strings = pa.chunked_array(self.to_arrow(column)).cast(pa.large_string()).combine_chunks()
        _, offsets, data = strings.buffers()
        bounds = np.frombuffer(offsets, np.int64)[strings.offset :][: len(strings) + 1]
        return Text(bounds, np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]])


def _decoded(column: pd.Series) -> pd.Series:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    categories = column.cat.categories
    if isinstance(categories.dtype, np.dtype) and categories.dtype.kind in "iub":
        # Or integers would become floats, to hold their nulls.
        categories = pd.Index(pd.array(categories.to_numpy()))
    values = categories.array.take(column.array.codes, allow_fill=True)
    return pd.Series(values, column.index, categories.dtype, copy=False)
