"""The columns that only cuDF can move."""

from collections.abc import Sequence
from typing import Self

import cudf
import numpy as np
import pyarrow as pa

from joinbench_accelerator.columns import Array, Opaque
from joinbench_accelerator.internals.cudf import take_or_null


class CudfColumn(Opaque):
    """Lists, structs and categories, as a cuDF series."""

    @classmethod
    def from_arrow(cls, values: pa.Array) -> Self:
        # `from_pandas` would keep pandas' ArrowDtype, for which dask-cudf cannot make a `meta`.
        return cls(cudf.Series.from_arrow(values))

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.values.iloc[rows].reset_index(drop=True))

    def take(self, rows: Array) -> Self:
        # cuDF counts -1 from the end, and makes a null of a row that is past it.
        places = np.where(rows < 0, len(self), rows).astype(np.int32)
        return type(self)(take_or_null(self.values, places))

    def followed_by(self, others: Sequence[Self]) -> Self:
        return type(self)(
            cudf.concat([column.values for column in (self, *others)], ignore_index=True)
        )

    @property
    def nbytes(self) -> int:
        return int(self.values.memory_usage(index=False))
