"""Each name that joinbench uses of cudf-polars is in its source, with the arguments we pass."""

import re

import pytest

from tests.internals.rapids_source import assert_calls_fit, source

pytestmark = pytest.mark.kernels
USED = {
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


@pytest.mark.parametrize("path", USED)
def test_each_call_fits_its_definition(path):
    assert_calls_fit(path, USED[path])


@pytest.mark.parametrize("path", SETTINGS)
def test_each_setting_and_attribute_is_there(path):
    assert [pattern for pattern in SETTINGS[path] if not re.search(pattern, source(path))] == []
