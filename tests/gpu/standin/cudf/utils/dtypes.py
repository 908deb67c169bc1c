import pandas as pd
import pyarrow as pa
import pylibcudf


def dtype_to_pylibcudf_type(dtype):
    if hasattr(dtype, "to_arrow"):
        return pylibcudf.DataType._of(dtype.to_arrow())
    return pylibcudf.DataType._of(pa.array(pd.Series([], dtype=dtype)).type)
