"""What a device supplies to the join: `Frames` to take tables apart, and `Kernels` to move rows.

The scheduler imports this, and has neither Numba nor CuPy. Only `kernels_of` loads them.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from joinbench_accelerator.columns import Column
from joinbench_accelerator.plan.query import Constant, Level

Dtype: TypeAlias = Any
"""NumPy's, pandas' or cuDF's."""
Frame: TypeAlias = Any
CONSTANT_TYPE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Codec(ABC):
    """One type of a frame's columns, to the join's form and back."""

    dtype: Dtype

    @property
    def null(self) -> int | None:
        """The bits of a missing value, if the type has one and so needs no mask."""
        return None

    @abstractmethod
    def encode(self, series: Any) -> Column | list[Any]:
        """A list is of `Text`, one to each of Arrow's chunks."""

    @abstractmethod
    def decode(self, pieces: Sequence[Any]) -> Any:
        """The values for a frame, given the column in one or more pieces."""

    def blank_dtype(self, columns: Sequence[Any]) -> Dtype | None:
        """For a partition that has none of these values, if only they can tell its type."""
        return None

    # The rest is for NumPy's integers and booleans, which must change type to hold a null.

    def dtype_with_nulls(self, fits_floats: bool) -> Dtype:
        return self.dtype

    def fits_floats(self, columns: Sequence[Any] | None) -> bool:
        """Whether floats hold every value of these columns, or with None of any column."""
        return True

    def ready_for_nulls(self, columns: list[Any]) -> tuple["Codec", list[Any]]:
        """A faster form to gather from, for columns that gain nulls and fit floats."""
        return self, columns


@dataclass(frozen=True)
class Field:
    """A column of an input, in the form in which it travels."""

    name: Hashable
    declared: Dtype
    codec: Codec
    is_key: bool = False


@dataclass(frozen=True)
class Frames(ABC):
    """One library's data frames, and its rules for types."""

    device: ClassVar[str]

    @abstractmethod
    def payload_codec(self, dtype: Dtype, gains_nulls: bool) -> Codec: ...

    @abstractmethod
    def key_codecs(self, left: Dtype, right: Dtype) -> list[Codec]:
        """The one or two columns that both sides become, in which equal keys have equal bits."""

    @abstractmethod
    def result_key_codec(self, left: Dtype, right: Dtype, takes_from_right: bool) -> Codec:
        """Raises `TypeError` or `ValueError` for types that cannot be compared."""

    def index_key_codec(self, left: Dtype, right: Dtype) -> Codec:
        """Likewise, where two whole indexes are joined."""
        return self.result_key_codec(left, right, True)

    def keeps_key_type(self, dtype: Dtype, common: Dtype) -> bool:
        """Whether a key of the result goes back to this type, if all its values have it."""
        return False

    def unit_key_types(self, left: Dtype, right: Dtype, is_level: bool) -> list[Dtype]:
        """A key's type if the left's unit holds the right's times, and if not. Most have none."""
        return []

    @abstractmethod
    def encode(self, series: Any, field: Field) -> Column | list[Any]: ...

    @abstractmethod
    def blank(self, field: Field) -> Column:
        """A column of the right kind with no rows, to read nulls from."""

    @abstractmethod
    def bytes_of(self, series: Any) -> int: ...

    @abstractmethod
    def frame(self, values: Sequence[Any], labels: pd.Index, rows: int) -> Frame: ...

    @abstractmethod
    def meta(self, dtypes: Sequence[Dtype], labels: pd.Index) -> Frame:
        """The empty frame by which Dask knows a table."""

    @abstractmethod
    def from_host(self, frame: pd.DataFrame) -> Frame: ...

    def shared(self, frame: Frame, name: Hashable, dtype: Dtype, rows: slice) -> Any:
        """These rows of a column, as values for `frame`, if the library can share them safely.

        It must copy them as soon as either frame is written to. Otherwise this gives None.
        """
        return None

    def empty(self, meta: Frame) -> Frame:
        """A partition with no rows."""
        return meta.copy()

    def concat(self, frames: list[Frame]) -> Frame:
        return concat(frames, ignore_index=True)

    def indexed(self, frame: Frame, labels: pd.Index, names: Sequence[Hashable]) -> Frame:
        """With the columns after `labels` as the levels of its index."""
        frame = frame.set_index(list(frame.columns[len(labels) :]))
        frame.index.names = names
        return frame

    def constant(self, rows: int) -> Any:
        """The key of a cross join."""
        return pd.Series(np.zeros(rows, CONSTANT_TYPE))

    def series(self, frame: Frame, name: Hashable) -> Any:
        if isinstance(name, Constant):
            return self.constant(len(frame))
        if isinstance(name, Level):
            return frame.index.get_level_values(name.position).to_series()
        return frame[name]

    def listed(self, values: Any) -> list[Any]:
        """What a codec has decoded, as Python objects for a message."""
        return list(pd.Series(values).tolist())
