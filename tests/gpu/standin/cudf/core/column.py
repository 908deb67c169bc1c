import numpy as np
import pandas as pd
from cudf.core.dtypes import pandas_dtype
from cudf.utils.dtypes import dtype_to_pylibcudf_type


class ColumnBase:
    def __init__(self, host):
        self._host = host.reset_index(drop=True)

    @staticmethod
    def create(column, dtype):
        if dtype_to_pylibcudf_type(dtype) != column.type():
            raise ValueError(f"dtype {dtype} does not match the type of the plc_column")
        values = column._to_arrow()
        if isinstance(dtype, np.dtype):
            if dtype.kind in "biu" and values.null_count:
                raise NotImplementedError("cuDF can hold this, and the stand-in cannot")
            return ColumnBase(pd.Series(values.to_numpy(zero_copy_only=False), dtype=dtype))
        if isinstance(dtype, pd.DatetimeTZDtype):
            return ColumnBase(values.to_pandas().dt.tz_localize("UTC").dt.tz_convert(dtype.tz))
        in_pandas = pandas_dtype(dtype)
        return ColumnBase(pd.Series(in_pandas.__from_arrow__(values)).astype(in_pandas))

    def take(self, indices, *, nullify=False):
        """As in cuDF, -1 is the last row."""
        rows, length = indices._host.to_numpy(), len(self._host)
        assert nullify or (rows < length).all()
        rows = np.where(rows >= length, -1, np.where(rows < 0, rows + length, rows))
        return ColumnBase(pd.Series(self._host.array.take(rows, allow_fill=True)))
