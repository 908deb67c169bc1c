"""The interface for a benchmark."""

import subprocess
import sys

import pytest

from joinbench_accelerator import harness

_PROBE = """
import sys
sys.modules.update(dict.fromkeys(["cupy", "cudf", "numba"]))
from joinbench_accelerator import harness
assert not {"dask", "distributed", "pandas", "pyarrow"} & set(sys.modules)
for names in harness._NAMES.values():
    for name in set(names) - {"to_cudf"}:
        getattr(harness, name)
"""


def test_it_imports_little_and_needs_no_gpu_library_and_no_numba():
    subprocess.run([sys.executable, "-c", _PROBE], check=True)


def test_what_it_does_not_declare_is_not_there():
    with pytest.raises(AttributeError, match="schema_of"):
        _ = harness.schema_of
