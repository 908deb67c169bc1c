"""Each name that joinbench uses of RAPIDS is in its published source, with the arguments we pass.

None of it can be imported without a GPU, so the source is parsed.
"""

import ast
import re
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.kernels
RAPIDS = Path(sys.prefix, "rapids-source")
USED = {
    "cudf/core/column/column.py": [
        "ColumnBase.create(col, dtype)",
        "ColumnBase.take(indices, nullify)",
    ],
    "cudf/core/dtypes.py": ["DecimalDtype.__init__(precision, scale)", "DecimalDtype.to_arrow()"],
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
    "cudf_polars/containers/dataframe.py": [
        "DataFrame.from_table(table, names, dtypes, stream)",
        "DataFrame.column_names()",
    ],
    "cudf_polars/containers/datatype.py": ["DataType.__init__(polars_dtype)"],
    "cudf_polars/engine/dask.py": [
        "DaskEngine.__init__(dask_client, executor_options, engine_options)",
        "DaskEngine.execute(lf)",
        "DaskEngine.shutdown()",
    ],
    "cudf_polars/engine/persisted_result.py": ["PersistedQueryResult.release()"],
    "cudf_polars/engine/rank_local_store.py": [
        "require_store(uid)",
        "RankLocalStore.pop(query_id, rank)",
    ],
    "cudf_polars/streaming/rank_aware_source.py": [
        "RankAwareSource.__call__(with_columns, predicate, n_rows, batch_size, rank, nranks)",
        "SizedChunks.__init__(count, chunks)",
    ],
    "cudf_polars/utils/cuda_stream.py": ["get_cuda_stream()"],
}
SETTINGS = {
    "cudf_polars/engine/dask.py": [r'\(\s*"hardware_binding"', r'\(\s*"memory_resource_config"'],
    "cudf_polars/engine/hardware_binding.py": [r"\n    enabled: bool"],
    "cudf_polars/engine/persisted_result.py": [
        rf"self\.{name} =" for name in ("_uid", "_query_id", "_ranks", "_schema")
    ],
    "cudf_polars/utils/config.py": [
        *(rf"\n    {name}: " for name in ("fallback_mode", "raise_on_fail", "qualname", "options")),
        'RAISE = "raise"',
        r"return cls\(\*\*options or \{\}\)",
    ],
}


def source(path):
    if not RAPIDS.exists():
        pytest.skip("make test-kernels downloads RAPIDS' source")
    return (RAPIDS / path).read_text()


@pytest.mark.parametrize("path", USED)
def test_each_call_fits_its_definition(path):
    for call in USED[path]:
        dotted, _, listed = call.rstrip(")").partition("(")
        node, passed = ast.parse(source(path)), listed.split(", ") if listed else []
        for name in dotted.split("."):
            node = next(each for each in node.body if getattr(each, "name", None) == name)
        taken = [own.arg for own in node.args.args if own.arg not in ("self", "cls")]
        by_keyword = {own.arg for own in node.args.kwonlyargs}
        in_order = [name for name in passed if name not in by_keyword]
        assert taken[: len(in_order)] == in_order, call
        assert len(in_order) >= len(taken) - len(node.args.defaults), call


@pytest.mark.parametrize("path", SETTINGS)
def test_each_setting_and_attribute_is_there(path):
    assert [pattern for pattern in SETTINGS[path] if not re.search(pattern, source(path))] == []
