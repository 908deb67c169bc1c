"""A machine with no Dask configuration of its own, no lsf.conf and no batch system."""

import os
import textwrap

import dask
import pytest

from joinbench.advisor.explain import explain
from joinbench.clusters.batch import sge


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("DASK_JOBQUEUE", "PBS_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("LSF_ENVDIR", str(tmp_path))
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "dask"))
    monkeypatch.setattr(dask.config, "paths", [str(tmp_path / "dask")])
    monkeypatch.chdir(tmp_path)
    sge.resources.cache_clear()
    yield
    sge.resources.cache_clear()


@pytest.fixture
def plan_of(tmp_path):
    def plan_of(content, name="settings", **options):
        path = tmp_path / name
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return explain(path, **options)

    return plan_of


@pytest.fixture
def install(tmp_path):
    """Put a program that prints `output` on the PATH."""

    def install(name, output="", code=0):
        path = tmp_path / "bin" / name
        path.write_text(f"#!/bin/sh\necho '{output}'\nexit {code}\n")
        path.chmod(0o755)

    return install
