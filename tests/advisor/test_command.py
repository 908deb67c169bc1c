"""The command: its output, its exit codes, and that it only reads."""

import json
import socket
import subprocess

import pytest
from typer.testing import CliRunner

from joinbench.cli import app
from joinbench.common.errors import BadInput
from tests.advisor.support import jobqueue, script
from tests.support.command import joinbench

SECRET = "s3cr3tvalue"


@pytest.fixture
def command(tmp_path):
    def command(content, *arguments):
        (tmp_path / "file").write_text(content)
        arguments = ["plan", "file", *arguments]
        return CliRunner().invoke(app, arguments, env={"COLUMNS": "80"}, catch_exceptions=False)

    return command


def test_an_error_exits_2_with_one_json_document(tmp_path):
    (tmp_path / "file").write_text("jobqueue:\n  slurm:\n    queue: short\n")
    finished = joinbench("plan", "file", "--json")
    assert finished.code == 2
    assert {finding["setting"] for finding in finished.json["findings"]} == {"cores", "memory"}
    assert "cores and memory" in finished.err


def test_a_warning_exits_0(command):
    result = command(
        jobqueue("slurm", "memory: 32GiB; walltime: 1:00:00"), "--json", "--workers", "1e1"
    )
    found = json.loads(result.stdout)
    keys = ("jobs", "workers", "threads_per_worker", "memory_per_worker_bytes")
    assert (result.exit_code, [found[key] for key in keys]) == (0, [3, 12, 2, 8 * 2**30])
    assert set(found["findings"][0]) == {"severity", "setting", "message"}


def test_the_screen_has_every_part_and_fits_80_columns(command):
    settings = jobqueue("slurm", "cores: 36; queue: '[red]a'; walltime: 1:00:00")
    shape = ("--node-cores", "36", "--node-memory", "128GB", "--data-size", "50GB")
    screen = command(settings, *shape).stdout
    for part in (
        *("1 job: 6 workers, 36 threads", "scale(jobs=10) gives 10 jobs, 60 workers"),
        *("cores (required)", "#SBATCH -p [red]a", "cores=36,", "    cores: 36"),
        *("warning: walltime", "Proposal: jobqueue-login-node"),
    ):
        assert part in screen
    assert all(len(line) <= 80 for line in screen.splitlines() if "--nthreads" not in line)


def test_bad_flags_are_refused_together(command):
    with pytest.raises(BadInput) as refusal:
        command(jobqueue("slurm"), "--workers", "0", "--node-memory", "256", "--data-size", "big")
    assert [fault.split(":")[0] for fault in refusal.value.args] == [
        *("--workers", "--node-memory", "--data-size")
    ]


@pytest.mark.parametrize(
    "content",
    [
        jobqueue("slurm", "log-directory: logs; job-script-prologue: [touch made]"),
        jobqueue("pbs", "worker-extra-args: [--preload, work.py]"),
        script("slurm", "--mem=1G; -o logs/a", "touch made\nA=$(touch made)\npython work.py"),
        "cluster: {provider: slurm, jobqueue: {log_directory: logs}}",
    ],
    ids=range(4),
)
def test_nothing_is_run_made_or_connected_to(command, tmp_path, monkeypatch, content):
    (tmp_path / "work.py").write_text("open('made', 'w')")
    command(content)  # Imports ask the system about itself.
    for owner, name in ((subprocess, "Popen"), (socket, "socket")):
        monkeypatch.setattr(owner, name, lambda *_, name=name, **__: pytest.fail(name))
    assert command(content).exit_code == 0
    assert {path.name for path in tmp_path.iterdir()} <= {"bin", "dask", "file", "work.py"}


@pytest.mark.parametrize(
    "content",
    [
        jobqueue("slurm", f"job-script-prologue: ['export AWS_SECRET_ACCESS_KEY={SECRET}']"),
        jobqueue("slurm", f"job-script-prologue: export HF_TOKEN={SECRET}"),
        jobqueue("slurm", f"job-script-prologue: [ls]; env-extra: ['DB=pg://me:{SECRET}@db/a']"),
        jobqueue("slurm", f"job-script-prologue: ['curl -H \"X-Token: {SECRET}\" -u me:{SECRET}']"),
        jobqueue("slurm", f"worker-extra-args: [--preload, a, --password, {SECRET}]"),
        jobqueue("slurm", f"scheduler-options: {{token: {SECRET}}}; mistake: {SECRET}"),
        script("slurm", f"--export=ALL,API_KEY={SECRET} stray", f"export A={SECRET}\nsrun python"),
        script("pbs", "-q a", f"mpirun -np 2 python a.py {SECRET}\n#PBS -v TOKEN={SECRET}"),
        f"cluster: {{provider: slurm, jobqueue: {{job_script_prologue: [TOKEN={SECRET}]}}}}",
    ],
    ids=range(9),
)
def test_secrets_are_not_echoed(command, content):
    for arguments in ((), ("--json",)):
        printed = command(content, *arguments).output
        assert "findings" in printed.lower()
        assert SECRET not in "".join(printed.replace("\\n", "").split())
