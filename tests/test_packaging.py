"""joinbench and its accelerator installed as users install them, and run far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.clusters import dask_cluster
from tests.support.command import SMALL

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
MERGE = """
import sys
import dask.dataframe as dd, distributed, numpy as np, pandas as pd
import {package}

random = np.random.default_rng(0)
left, right = (
    pd.DataFrame({{"k": random.integers(10**5, size=10**5), name: range(10**5)}}) for name in "ab"
)
with distributed.Client(sys.argv[1]) as client, distributed.get_task_stream() as stream:
    acceleration = {package}.accelerate()
    merged = dd.from_pandas(left, 4).merge(dd.from_pandas(right, 4)).compute()
given, expected = (
    frame.sort_values(["a", "b"], ignore_index=True) for frame in (merged, left.merge(right))
)
pd.testing.assert_frame_equal(given, expected)
print(acceleration)
print(len({{task["worker"] for task in stream.data if "radix" in str(task["key"])}}), "workers")
"""


def call(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit would hold it."""
    copy = tmp_path_factory.mktemp("repository")
    listed = call("git", "ls-files", "--cached", "--others", "--exclude-standard", "-z", cwd=ROOT)
    for name in filter(None, listed.split("\0")):
        if os.path.lexists(ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    call("git", "init", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call("git", "-c", "user.name=test", "-c", "user.email=t@example.org", "commit", "-mx", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the sdist, as a release would be."""
    folder = tmp_path_factory.mktemp("dist")
    call(UV, "build", "--python", sys.executable, "--out-dir", folder, cwd=repository)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    call(UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    return folder


def install(source, folder, name="joinbench"):
    pinned = ("--python", "venv", "--compile-bytecode", "--constraints", ROOT / "constraints.txt")
    call(UV, "pip", "install", *pinned, "--reinstall-package", name, source, cwd=folder)


def files_below(folder):
    files = (file for file in folder.glob("joinbench_accelerator/**/*") if file.is_file())
    return {
        file.relative_to(folder).as_posix() for file in files if "__pycache__" not in file.parts
    }


def test_the_wheel_holds_the_flows_and_the_whole_accelerator(wheel, repository):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {
        "joinbench/flows/benchmark.py",
        "joinbench/tasks/stages.py",
        "joinbench/py.typed",
    } <= names
    accelerator = files_below(repository / "src")
    assert {".cu", ".cuh", ".typed"} <= {Path(name).suffix for name in accelerator}
    assert accelerator <= names
    tops = {name.split("/")[0] for name in names if ".dist-info" not in name}
    assert tops == {"joinbench", "joinbench_accelerator"}


def test_the_accelerator_installs_from_a_git_url_with_the_products_version(repository, tmp_path):
    url = f"git+{repository.as_uri()}#subdirectory=packages/accelerator"
    alone = ("--python", sys.executable, "--no-deps", "--target", tmp_path)
    call(UV, "pip", "install", *alone, url, cwd=tmp_path)
    assert files_below(tmp_path) == files_below(repository / "src")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    installed = {folder.name for folder in tmp_path.glob("*/")}
    assert installed == {"joinbench_accelerator", f"joinbench_accelerator-{version}.dist-info"}


def test_the_accelerator_alone_is_small_and_serves_clients_of_either_kind(repository, tmp_path):
    call(UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    install(repository / "packages/accelerator", tmp_path, "joinbench-accelerator")
    listed = call(UV, "pip", "list", "--python", "venv", "--format", "json", cwd=tmp_path)
    assert len(json.loads(listed)) <= 35

    small = tmp_path / "venv/bin/python"
    # Or each worker would compile the kernels.
    call(small, "-c", "import joinbench_accelerator.kernels.cpu.device", cwd=tmp_path)
    with dask_cluster(tmp_path, python=(small, "-I")) as client:
        assert not any(client.run(find_spec, "joinbench").values())
        for python, package in ((small, "joinbench_accelerator"), (sys.executable, "joinbench")):
            script = MERGE.format(package=package)
            said = call(python, "-c", script, client.scheduler.address, cwd=tmp_path)
            assert said == "inner merge on ['k']: radix, as Dask would shuffle\n2 workers\n"


def test_the_command_runs_from_a_wheel(wheel, elsewhere, prefect):
    install(wheel, elsewhere)
    command = ("venv/bin/joinbench", "run", *SMALL, "--engine", "radix", "--json")
    results = json.loads(call(*command, cwd=elsewhere))["results"]
    assert {result["engine"] for result in results if result["verified"]} == {"dask-tasks", "radix"}


def test_a_plain_script_runs_from_a_git_install(repository, elsewhere, prefect):
    install(f"git+{repository.as_uri()}", elsewhere)
    # No `if __name__ == "__main__"`, and a client of its own that the run must not use.
    (elsewhere / "script.py").write_text(
        "import distributed, joinbench\n"
        "local = dict(dashboard_address='127.0.0.1:0', worker_dashboard_address='127.0.0.1:0')\n"
        "theirs = distributed.Client(processes=False, n_workers=1, **local)\n"
        "run = joinbench.run({'workload': {'rows': 1e4, 'engines': 'dask-p2p'}, 'repeats': 1})\n"
        "print(run.status, run.results[0].rows_out, len(run.workers))\n"
        "print(theirs.submit(abs, -1).result())\n"
    )
    assert call("venv/bin/python", "script.py", cwd=elsewhere).split() == [
        "completed",
        "3000",
        "2",
        "1",
    ]
