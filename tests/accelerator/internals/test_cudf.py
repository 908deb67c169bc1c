"""Each name that joinbench uses of cuDF is in its source, with the arguments that we pass."""

import pytest

from tests.internals.rapids_source import assert_calls_fit

pytestmark = pytest.mark.kernels
USED = {
    "cudf/core/column/column.py": [
        "ColumnBase.create(col, dtype)",
        "ColumnBase.take(indices, nullify)",
    ],
    "cudf/core/dtypes.py": ["DecimalDtype.__init__(precision, scale)", "DecimalDtype.to_arrow()"],
    "cudf/core/dataframe.py": ["DataFrame.set_index(keys)"],
    "cudf/core/index.py": ["Index.get_level_values(level)", "Index.to_series()"],
    "cudf/core/series.py": [
        "Series._from_column(column)",
        "Series.from_arrow(array)",
        "Series.from_pylibcudf(col)",
        "Series.memory_usage(index)",
        "Series.to_pylibcudf()",
    ],
    "cudf/core/single_column_frame.py": ["SingleColumnFrame._column()"],
    "cudf/utils/dtypes.py": ["dtype_to_pylibcudf_type(dtype)"],
    "pylibcudf/column.pyi": [
        "Column.__init__(data_type, size, data, mask, null_count, offset, children)",
        "Column.from_cuda_array_interface(obj)",
        *(f"Column.{name}()" for name in ("data", "null_mask", "null_count", "offset", "type")),
        "Column.child(index)",
    ],
    "pylibcudf/gpumemoryview.pyi": ["gpumemoryview.__init__(data)"],
    "pylibcudf/table.pyi": ["Table.columns()"],
    "pylibcudf/transform.pyi": ["bools_to_mask(input)"],
}


@pytest.mark.parametrize("path", USED)
def test_each_call_fits_its_definition(path):
    assert_calls_fit(path, USED[path])
