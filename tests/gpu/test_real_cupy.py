"""Our code against the real CuPy, as our extra installs it. standin/_real_cupy.py says how."""

import json
import os
import re
import subprocess
import venv

import pytest

from tests.gpu import check
from tests.gpu.cluster import REAL_CUPY, ROOT, environment, stubbed_driver

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.skipif(not REAL_CUPY.exists(), reason="make test-kernels installs the real CuPy"),
]
CHOSEN = [
    "tests/gpu/test_host_copies.py",
    "tests/gpu/test_radix.py",
    "tests/gpu/test_arrays.py",
    "tests/gpu/test_joins.py::test_each_worker_has_a_working_gpu",
    "tests/gpu/test_joins.py::test_p2p_spills_to_the_host",
]
"""Every route, the tables and their check, the array operations, and sending between workers."""


def run(folder, python, *arguments, **variables):
    env = environment(stubbed_driver(folder), **variables)
    # Only what the extra brings may be found.
    env = {name: value for name, value in env.items() if name not in ("CUDA_PATH", "CUDA_HOME")}
    done = subprocess.run([python, *arguments], env=env, cwd=ROOT, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


def test_the_checks_environment_finds_the_compiler_and_headers_that_the_extra_brings(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    check.lend(list(REAL_CUPY.glob("lib/*/site-packages")), tmp_path / "env")
    (libraries := tmp_path / "libraries").mkdir()
    probe = "-m", "tests.gpu.steps", "probe", "--json", (report := tmp_path / "report.json")
    run(libraries, tmp_path / "env/bin/python", *probe, CUPY_CACHE_DIR=f"{tmp_path}/cache")
    assert json.loads(report.read_text())["device"] == "emulated"
    assert list((tmp_path / "cache").glob("*.cubin"))


@pytest.mark.timeout(900)
def test_joins_and_array_operations_give_the_right_answers(tmp_path):
    flags = (
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "-k",
        "not (cudf or rmm or spill_grows or lists_that)",
    )
    command = REAL_CUPY / "bin/python", "-m", "pytest", *flags, *CHOSEN
    output = run(tmp_path, *command, STANDIN_COMPILES=os.environ.get("STANDIN_COMPILES", "nothing"))
    assert re.search(r"\d+ passed", output)
    assert "skipped" not in output
