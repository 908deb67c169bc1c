"""cuDF's columns, which lie beneath its series."""

from typing import Any

import cudf
import pylibcudf as plc
from cudf.core.column import ColumnBase
from cudf.utils.dtypes import dtype_to_pylibcudf_type


def take_or_null(series: Any, rows: Any) -> Any:
    """A row that is past the end gives a null, where `Series.take` would raise."""
    return cudf.Series._from_column(series._column.take(cudf.Series(rows)._column, nullify=True))


def series_over(
    dtype: Any, rows: int, data: Any, mask: Any, nulls: int, children: list[Any]
) -> Any:
    """On these buffers, and of this very type: `Series.from_pylibcudf` would choose its own."""
    column = plc.Column(dtype_to_pylibcudf_type(dtype), rows, data, mask, nulls, 0, children)
    return cudf.Series._from_column(ColumnBase.create(column, dtype))
