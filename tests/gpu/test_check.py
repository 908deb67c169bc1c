"""make gpu-wheels and make gpu-check, from a Python that has nothing installed."""

import json
import platform
import subprocess
import sys

import pytest

from joinbench.clusters import cuda
from tests.gpu.cluster import ROOT, cupy_alone, environment
from tests.gpu.gather_wheels import USUALLY_THERE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
CARD_BYTES = 80 * 10**9


def make(*arguments, before=(), env=None):
    command = [*before, "make", "--no-print-directory", *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """All of them, for a Python that has nothing."""
    folder = tmp_path_factory.mktemp("gpu-check") / "wheels"
    flags = f"--python {platform.python_version()} --machine {platform.machine()} --has"
    gathered = make("gpu-wheels", f"PYTHON={sys.executable}", f"ARGS={flags} --wheels {folder}")
    assert not gathered.returncode, gathered.stderr
    return folder


@pytest.fixture(scope="module")
def check(wheels):
    folder = wheels.parent
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*offline, "true"], check=False).returncode:
        pytest.skip("taking the network away needs root, unshare and ip")

    def run(*libraries, **variables):
        flags = f"ARGS=--wheels {folder}/wheels --out {folder}/found.json --rows 2e4"
        # The default is for a GPU's machine. This test shares two cores, and judges no speed.
        flags += " --budget 850"
        python = f"PYTHON={folder}/bare/bin/python"
        env = environment(*libraries, **variables)
        done = make("gpu-check", python, flags, before=offline, env=env)
        return done, json.loads((folder / "found.json").read_text())

    return run


def outcomes(found):
    return {name: step["outcome"] for name, step in found["steps"].items()}


def test_it_installs_offline_and_says_that_there_is_no_gpu(check):
    if cuda.visible_gpus():
        pytest.skip("this machine has a GPU")
    done, found = check()
    assert done.returncode
    assert list(outcomes(found).values()) == ["passed", "passed", "failed"]
    assert "no usable GPU" in done.stdout
    assert "Traceback" not in done.stdout + done.stderr
    assert found["steps"]["find the GPU"]["report"]["versions"]["dask"]


def test_on_the_standin_every_step_passes_and_the_whole_does_not(check, tmp_path):
    # make test-kernels runs all of the last step's tests. Here, all are collected and some are run.
    done, found = check(
        cupy_alone(tmp_path),
        PYTEST_ADDOPTS="-k 'test_device or test_refusals'",
        STANDIN_CARD_BYTES=str(CARD_BYTES),
    )
    assert set(outcomes(found).values()) <= {"passed", "skipped"}, done.stdout
    skipped = {name for name, outcome in outcomes(found).items() if outcome == "skipped"}
    assert skipped <= {"memcheck", "racecheck"}
    steps = found["steps"]
    assert {"the card's size", "whole run", "join by P2P", "joins that spill"} <= set(steps)
    assert {"benchmark", "two workers on one card", "acceptance", "kernel tests"} <= set(steps)
    assert steps["the card's size"]["report"]["planned_bytes"] == CARD_BYTES
    assert (bool(done.returncode), found["passed"]) == (True, False)
    assert "proves nothing of a GPU" in found["verdict"]
    assert len(json.dumps(found)) < 30_000


def test_the_joins_for_a_sanitizer_use_every_kernel(tmp_path):
    script = (
        "import re; from joinbench_accelerator.kernels.gpu import launch;"
        "from tests.gpu import steps;"
        "used, real = set(), launch._kernel;"
        "launch._kernel = lambda name: used.add(name) or real(name);"
        "steps.joins({}, None);"
        "assert used == set(re.findall(r'(?m)^KERNEL (\\w+)', launch.source())), used"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=environment(cupy_alone(tmp_path)), check=True
    )


def test_the_wheels_that_are_gathered_by_default_take_under_60_mib(wheels):
    # The releases are pinned, so their sizes hardly depend on the release of Python.
    carried = [
        wheel for wheel in wheels.glob("*.whl") if wheel.name.split("-")[0] not in USUALLY_THERE
    ]
    assert len(carried) > 100
    assert sum(wheel.stat().st_size for wheel in carried) < 60 * 2**20
