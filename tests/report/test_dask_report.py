"""Dask's own performance report, which needs Bokeh."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import browser
from tests.support.command import SMALL, joinbench

BOKEH = Path(sys.prefix, "bokeh")


@pytest.mark.skipif(find_spec("bokeh") is not None, reason="Bokeh is installed")
def test_without_bokeh_the_extra_is_named_before_anything_starts(tmp_path):
    done = joinbench("run", "--dask-report", tmp_path / "missing" / "dask.html")
    assert done.code == 2
    assert "dask-report" in done.err.replace("--dask-report", "")
    assert "a folder that exists" in done.err


@pytest.mark.slow
@pytest.mark.skipif(not BOKEH.exists(), reason="make test-slow installs Bokeh")
def test_it_is_drawn_offline_and_adds_no_sample(prefect, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BOKEH), prepend=os.pathsep)
    path = tmp_path / "dask.html"
    run = joinbench("run", *SMALL, "--workers", "1", "--dask-report", path, "--json").json
    assert len(run["results"][0]["samples_s"]) == 1
    assert not any("Dask's report" in warning for warning in run["warnings"]), run["warnings"]
    with browser.chromium() as chromium, browser.visit(chromium, path.as_uri()) as tab:
        tab.page.get_by_text("Task Stream", exact=True).first.wait_for()
        assert tab.errors == tab.blocked == []
