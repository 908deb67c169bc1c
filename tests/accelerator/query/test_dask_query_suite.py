"""Dask's own tests of what a query does pass when every subtree that can be taken is."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.grids import EVERY_CASE

MODULES = (
    *("dask_expr.tests.test_groupby", "tests.test_groupby"),
    *("dask_expr.tests.test_reductions", "tests.test_arithmetics_reduction"),
    *(
        "dask_expr.tests.test_string_accessor",
        "dask_expr.tests.test_datetime",
        "tests.test_accessors",
    ),
    *("dask_expr.tests.test_shuffle", "tests.test_shuffle"),
    *("dask_expr.io.tests.test_parquet", "io.tests.test_parquet"),
)
ASSERT_DASKS_PLAN = (
    *("test_groupby_split_every", "test_groupby_respect_shuffle_context"),
    *("test_dataframe_mode_split_every", "test_series_split_every"),
    *("test_set_index_pre_sorted", "test_sort_head_nlargest"),
    "test_set_index_sort_values_one_partition",
)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_they_pass_and_many_of_their_steps_are_taken(tmp_path):
    (tmp_path / "pytest.ini").touch()
    chosen = " and not ".join(["(sort or not test_shuffle.py)", *ASSERT_DASKS_PLAN])
    options = "-q", "-c", "pytest.ini", "-p", "tests.accelerator.dask_query_suite", "-k", chosen
    path = os.pathsep.join(filter(None, (os.getenv("PYTHONPATH"), str(Path(__file__).parents[3]))))
    ran = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            *options,
            "--pyargs",
            *(f"dask.dataframe.{name}" for name in MODULES),
        ],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path, "SHARE": "1" if EVERY_CASE else "0.04"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert ran.returncode == 0, ran.stdout[-5000:]
    engines = json.loads((tmp_path / "steps.json").read_text())["engines"]
    assert engines["radix"] > 0.25 * sum(engines.values())
