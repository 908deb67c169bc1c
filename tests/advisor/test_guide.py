"""Every example in docs/guides/choosing-settings.md."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from joinbench.cli import app
from tests.advisor.support import figures, serious

GIB = 2**30
GUIDE = (Path(__file__).parents[2] / "docs/guides/choosing-settings.md").read_text()
# Runs each job at once, on this machine.
SBATCH = """#!/bin/sh
PATH=/usr/bin:/bin
bash -c "$(cat "$1")" >/dev/null 2>&1 &
echo "Submitted batch job $!"
"""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


PROGRAMS = {
    name[1] if (name := re.match(r"# (\S+\.py)\n", code)) else "arguments.py": code
    for code in blocks("python")
}


@pytest.fixture(autouse=True)
def programs(tmp_path):
    for name, code in PROGRAMS.items():
        (tmp_path / name).write_text(code)


@pytest.mark.parametrize("example", blocks("yaml") + blocks("bash"), ids=lambda text: len(text))
def test_files_are_sound(plan_of, example):
    assert serious(plan_of(example)) == []


def test_figures_in_the_text(plan_of):
    plan = plan_of(blocks("yaml")[0])
    assert figures(plan) == (1, 8, 4, 16 * GIB)
    assert [(scaling.jobs, scaling.workers) for scaling in plan.scaling] == [(2, 16), (10, 80)]
    assert figures(plan_of(blocks("bash")[-1])) == (4, 30, 4, 16 * GIB)


@pytest.mark.parametrize("line", blocks("sh"))
def test_commands(line):
    result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert (result.exit_code, "scale(jobs=4)" in result.stdout) == (0, True)


def test_every_program_is_run():
    """ranks.py needs MPI, and is run by tests/testbeds/slurm/test_plan_predictions.py."""
    assert set(PROGRAMS) == {"one_node.py", "many_jobs.py", "arguments.py", "ranks.py"}
    assert len(PROGRAMS) == len(blocks("python"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "printed"),
    [("one_node.py", "6\n"), ("many_jobs.py", "6\n"), ("arguments.py", "--mem-per-cpu=4G\n")],
)
def test_programs(tmp_path, name, printed):
    for command, text in (("sbatch", SBATCH), ("scancel", '#!/bin/sh\nkill "$1"\n')):
        (tmp_path / "bin" / command).write_text(text)
        (tmp_path / "bin" / command).chmod(0o755)
    (tmp_path / "dask").mkdir()
    (tmp_path / "dask/jobqueue.yaml").write_text("""
        jobqueue:
          slurm:
            cores: 1
            memory: 1GiB
            worker-extra-args: [--host, 127.0.0.1, --dashboard-address, '127.0.0.1:0']
            scheduler-options: {host: 127.0.0.1, dashboard_address: '127.0.0.1:0'}
    """)
    in_a_job = {"SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_NODE": "1024"}
    done = subprocess.run(
        [sys.executable, name],
        env=os.environ | in_a_job,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, printed in done.stdout) == (0, True), done.stderr
    assert "--mem=" not in done.stdout
