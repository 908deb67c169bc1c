"""pandas frames, taken apart and put together by the rules of ``pandas.merge``."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.utils import strip_unknown_categories
from pandas.api.internals import create_dataframe_from_blocks

from joinbench_accelerator.columns import Column, Fixed, Text
from joinbench_accelerator.frames.base import Codec, Dtype, Field, Frames
from joinbench_accelerator.frames.cpu import keys
from joinbench_accelerator.frames.cpu.codecs import ByPandas, as_series, codec_for, concat_values
from joinbench_accelerator.frames.cpu.conversion import converted, exactly, is_same
from joinbench_accelerator.internals.pandas import is_writable
from joinbench_accelerator.numbers import normalised


class PandasFrames(Frames):
    device = "cpu"
    key_codecs = staticmethod(keys.compared_as)
    result_key_codec = staticmethod(keys.shown_as)
    index_key_codec = staticmethod(keys.indexed_as)
    unit_key_types = staticmethod(keys.shown_by_unit)

    def keeps_key_type(self, dtype: Dtype, common: Dtype) -> bool:
        # On the way back from objects, Arrow's NaN would become a null.
        loses_nans = (
            common == np.dtype(object) and isinstance(dtype, pd.ArrowDtype) and dtype.kind == "f"
        )
        return dtype.kind in "iufmM" and not loses_nans

    def payload_codec(self, dtype: Dtype, gains_nulls: bool) -> Codec:
        if gains_nulls and type(codec_for(dtype)) is ByPandas:
            dtype = pd.Series(dtype=dtype).reindex([0]).dtype
        return codec_for(dtype)

    def encode(self, series: pd.Series, field: Field) -> Any:
        return _encoded(exactly(series, field.declared), field)

    def blank(self, field: Field) -> Column:
        column = _encoded(self.empty(pd.Series(dtype=field.declared)), field)
        is_text = isinstance(column, list)
        return Text(np.zeros(1, np.int64), np.empty(0, np.uint8)) if is_text else column

    def empty(self, meta: Any) -> Any:
        return strip_unknown_categories(meta)

    def bytes_of(self, series: pd.Series) -> int:
        return int(series.array.nbytes)

    def from_host(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame

    def shared(self, frame: pd.DataFrame, name: Hashable, dtype: Dtype, rows: slice) -> Any:
        if name not in frame or not is_same((series := frame[name]).dtype, dtype):
            return None
        # Unordered types are equal whatever the order of their categories.
        if dtype.name == "category" and not series.dtype.categories.equals(dtype.categories):
            return None
        return series.iloc[rows].reset_index(drop=True) if is_writable(series) else None

    def frame(self, values: Sequence[Any], labels: pd.Index, rows: int) -> pd.DataFrame:
        if any(isinstance(column, pd.Series) for column in values):
            # Only a Series takes pandas' copy-on-write along with it.
            frame = pd.DataFrame(dict(enumerate(map(as_series, values))), copy=False)
            frame.columns = labels
            return frame
        # The DataFrame constructor is slower, and would guess a new type for objects.
        blocks = [
            (array[None] if isinstance(array, np.ndarray) else array, np.array([place]))
            for place, array in enumerate(values)
        ]
        return create_dataframe_from_blocks(blocks, index=pd.RangeIndex(rows), columns=labels)

    def concat(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        """Dask's own fails on categories of different types."""
        columns = zip(
            *([_values(series) for _, series in frame.items()] for frame in frames), strict=True
        )
        values = [concat_values(list(pieces)) for pieces in columns]
        return self.frame(values, frames[0].columns, sum(map(len, frames)))

    def indexed(
        self, frame: pd.DataFrame, labels: pd.Index, names: Sequence[Hashable]
    ) -> pd.DataFrame:
        # `set_index` would give integers that happen to form a range another type.
        levels = [
            pd.Index(level := frame[label], level.dtype, False, tupleize_cols=False).rename(name)
            for label, name in zip(frame.columns[len(labels) :], names, strict=True)
        ]
        index = pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
        return frame.iloc[:, : len(labels)].set_axis(labels, axis=1).set_axis(index)

    def meta(self, dtypes: Sequence[Dtype], labels: pd.Index) -> pd.DataFrame:
        empties = [
            np.empty(0, dtype) if isinstance(dtype, np.dtype) else pd.array([], dtype)
            for dtype in dtypes
        ]
        return self.frame(empties, labels, 0)


def _values(series: pd.Series) -> Any:
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def _encoded(series: pd.Series, field: Field) -> Any:
    codec = field.codec
    if not isinstance(codec, keys.OfAnyType):
        # A type to compare in holds all of both sides. One that pandas chose may not.
        series = (converted if field.is_key else exactly)(series, codec.dtype)
    column = codec.encode(series)
    if field.is_key and isinstance(column, Fixed) and codec.dtype.kind == "f":
        return Fixed(normalised(column.values), column.valid)
    return column
