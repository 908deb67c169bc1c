"""The merge and join tests in Dask's own wheel pass under `accelerate`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ASSERT_DASKS_PLAN = ["test_merge_combine_similar_intermediate_projections"]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "module",
    ["dask_expr.tests.test_merge", "tests.test_multi", "tests.test_merge_column_and_index"],
)
def test_they_pass_and_radix_does_what_dask_would_shuffle(tmp_path, module):
    # Each test with `disk` has a twin with `tasks`, and radix takes no notice of which it is.
    chosen = " and not ".join(["(merge or join)", "asof", "disk", *ASSERT_DASKS_PLAN])
    (tmp_path / "pytest.ini").touch()
    options = [
        "-q",
        "-c",
        "pytest.ini",
        "-p",
        "tests.accelerator.dask_suite",
        "-k",
        chosen,
        "--pyargs",
    ]
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", *options, f"dask.dataframe.{module}"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])},
        capture_output=True,
        text=True,
        check=False,
    )
    assert ran.returncode == 0, ran.stdout[-5000:]
    engines = json.loads((tmp_path / "engines.json").read_text())
    assert engines["radix"] >= 0.9 * sum(engines.values()) > 0
