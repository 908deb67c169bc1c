"""joinbench installed as users install it, and run far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.command import SMALL

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")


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


def install(source, folder):
    pinned = ("--python", "venv", "--compile-bytecode", "--constraints", ROOT / "constraints.txt")
    call(UV, "pip", "install", *pinned, "--reinstall-package", "joinbench", source, cwd=folder)


def test_the_wheel_holds_the_flows_and_claims_one_name(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {"joinbench/flows/benchmark.py", "joinbench/tasks/stages.py"} <= set(names)
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"joinbench"}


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
        "own = distributed.Client(processes=False, n_workers=1, **local)\n"
        "run = joinbench.run({'workload': {'rows': 1e4, 'engines': 'dask-p2p'}, 'repeats': 1})\n"
        "print(run.status, run.results[0].rows_out, len(run.workers))\n"
        "print(own.submit(abs, -1).result())\n"
    )
    assert call("venv/bin/python", "script.py", cwd=elsewhere).split() == [
        "completed",
        "3000",
        "2",
        "1",
    ]
