"""The workers' probes, on the stand-in libraries."""

import json
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.gpu.cluster import ROOT, STANDIN, environment

PROBE = """
import json
from joinbench.measure.gpu import describe_gpu, gpu_fault
print(json.dumps([describe_gpu(), gpu_fault()]))
"""


def python(*arguments, **variables):
    env = environment(STANDIN, **variables)
    done = subprocess.run(
        [sys.executable, *arguments], env=env, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_gpu_described_is_the_one_that_cuda_uses():
    # The stand-in's CUDA calls 0 what its NVML calls 1.
    described, fault = json.loads(python("-c", PROBE, CUDA_VISIBLE_DEVICES="0,1"))
    assert fault is None
    assert described["gpu_model"] == "a CPU that emulates a GPU"
    assert described["gpu_uuid"].startswith("GPU-bbbb")
    assert described["gpu_memory_bytes"] == 16 * 2**30


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({"STANDIN_GPUS": "0"}, "Driver Not Loaded"), ({"CUDA_VISIBLE_DEVICES": ""}, "NoDevice")],
)
def test_libraries_without_a_gpu_are_a_fault(variables, cause):
    described, fault = json.loads(python("-c", PROBE, **variables))
    assert described is None
    assert "no usable GPU" in fault
    assert cause in fault


@pytest.mark.kernels
def test_a_cupy_that_can_sort_wrongly_is_refused_and_no_extra_allows_one():
    _, fault = json.loads(python("-c", PROBE, STANDIN_CUPY="14.0.1"))
    assert "Install CuPy 14.1 or later" in fault
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    for name in ("cupy-cu12", "cupy-cu13", "gpu-cu12", "gpu-cu13"):
        (cupy,) = (Requirement(each) for each in extras[name] if each.startswith("cupy"))
        assert list(cupy.specifier.filter(["14.0.1", "14.1.0"])) == ["14.1.0"]


def test_an_installed_package_named_tests_does_not_hide_the_check(tmp_path):
    for name in ("tests", "benchmarks"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
    find = "from importlib.util import find_spec; assert find_spec('benchmarks.gpu')"
    assert "usage" in python("-m", "tests.gpu.check", "--help", PYTHONPATH=str(tmp_path))
    python("-c", find, PYTHONPATH=str(tmp_path))
