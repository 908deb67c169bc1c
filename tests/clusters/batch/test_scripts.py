"""Job scripts, as text. This is all that is tested of LSF's."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import dask
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from joinbench.clusters.base import Owner, get_provider
from joinbench.clusters.batch.settings import job_settings
from joinbench.single_run.preflight import check
from joinbench.spec import ClusterSpec
from joinbench.spec.reading import read_file

ROOT = Path(__file__).parents[3]
RUN = "7f3a" * 8
SYSTEMS = ["slurm", "pbs", "lsf", "sge"]


def script(provider, **cluster):
    made = get_provider(provider)(ClusterSpec(provider=provider, **cluster), Owner(RUN))
    assert made.faults() == []
    return made.render()


def directives(text):
    return re.findall(r"(?m)^#(?:SBATCH|PBS|BSUB|\$) (.*)", text)


def worker_line(text):
    return next(line for line in text.splitlines() if " --nthreads " in line)


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        ("slurm", ["-J {name}", "-p q", "--cpus-per-task=4", "--mem=8G", "--gres=gpu:2"]),
        ("pbs", ["-N {name}", "-q q", "-l select=1:ncpus=4:mem=8192MB:ngpus=2", "-j oe"]),
        ("lsf", ["-J {name}", "-q q", "-n 4", '-R "span[hosts=1]"', "-W 00:30"]),
        ("lsf", ['-gpu "num=2:mode=shared:j_exclusive=yes"']),
        ("sge", ["-N {name}", "-q q", "-l gpu=2", "-S /bin/bash"]),
    ],
)
def test_a_gpu_job_asks_for_gpus_and_starts_dask_cuda(provider, expected):
    text = script(
        provider,
        device="gpu",
        workers=6,
        threads_per_worker=2,
        memory_limit="4GiB",
        gpu={"rmm_pool_size": "1GiB"},
        jobqueue={"queue": "q", "processes": 2},
    )
    assert {line.format(name=f"joinbench-{RUN}") for line in expected} <= set(directives(text))
    for words in ("-m dask_cuda.cli", "--nthreads 2", "--memory-limit 4.00GiB", f"size {2**30}"):
        assert words in worker_line(text)
    assert "distributed.cli.dask_scheduler --scheduler-file" in text
    assert text.endswith(": 3\n")
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)


@pytest.mark.parametrize(
    ("provider", "request_", "gpus"),
    [
        ("slurm", {"job_extra_directives": ["--gres=gpu:a100:4"]}, 4),
        ("slurm", {"job_extra_directives": ["--gres=gpu:1g.5gb:2,tmp:10"]}, 2),
        ("slurm", {"job_extra_directives": ["--gres=gpu:v100"]}, 1),
        ("slurm", {"job_extra_directives": ["--gpus-per-node=8"]}, 8),
        ("slurm", {"job_extra_directives": ["-G 2"]}, 2),
        ("pbs", {"resource_spec": "select=1:ncpus=8:ngpus=4"}, 4),
        ("lsf", {"job_extra_directives": ['-gpu "mode=shared:num=4"']}, 4),
        ("lsf", {"cores": 4, "job_extra_directives": ['-gpu "num=1/task"']}, 4),
        ("sge", {"resource_spec": "h_vmem=8G,gpu_card=2"}, 2),
    ],
)
def test_the_users_own_gpu_request_is_kept_and_sets_the_workers(provider, request_, gpus):
    made = job_settings(ClusterSpec(provider=provider, device="gpu", jobqueue=request_))
    assert made.keywords["processes"] == gpus
    assert {"job_extra_directives": []} | request_ == {
        key: made.keywords[key] for key in {"job_extra_directives", *request_}
    }


@pytest.mark.parametrize(("given", "is_told"), [("num=2", True), ("num=2:j_exclusive=yes", False)])
def test_the_user_is_told_when_lsf_may_share_their_gpus(given, is_told):
    jobqueue = {"job_extra_directives": [f'-gpu "{given}"']}
    made = job_settings(ClusterSpec(provider="lsf", device="gpu", jobqueue=jobqueue))
    assert any("j_exclusive" in note for note in made.notes) == is_told


@pytest.mark.parametrize("asked", ["gpu=1", "gpu=4"])
def test_away_from_grid_engine_a_request_of_either_kind_is_accepted(asked):
    jobqueue = {"processes": 4, "resource_spec": asked, "job_extra_directives": ["-pe smp 4"]}
    assert f"-l {asked}" in directives(script("sge", device="gpu", jobqueue=jobqueue))


def test_away_from_grid_engine_a_fraction_is_for_each_slot():
    jobqueue = {"resource_spec": "gpu=0.5", "job_extra_directives": ["-pe smp 4"]}
    made = job_settings(ClusterSpec(provider="sge", device="gpu", jobqueue=jobqueue))
    assert made.keywords["processes"] == 2


@pytest.mark.parametrize("provider", SYSTEMS)
def test_every_system_has_a_default_job_with_tls(provider):
    line = worker_line(script(provider))
    assert "distributed.cli.dask_worker tls://" in line
    assert "--tls-key" in line
    assert "--dashboard-address 127.0.0.1:0" in line


@pytest.mark.parametrize("choice", [{"jobqueue": {"security": False}}, {"protocol": "ucx"}])
def test_a_job_without_tls_gets_no_credentials(choice):
    assert "tls" not in worker_line(script("slurm", **choice))


def test_the_spec_adds_to_the_users_own_yaml(tmp_path):
    given = {
        "cores": 16,
        "memory": "24GB",
        "queue": "slow",
        "account": "physics",
        "job-extra": ["--qos=high"],
        "env-extra": ["module load python", "export API_TOKEN=hunter2"],
        "log-directory": str(tmp_path / "my logs"),
    }
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in given.items()}):
        text = script("slurm", workers=8, jobqueue={"queue": "fast"})

    assert {"-p fast", "-A physics", "--mem=23G", "--qos=high"} <= set(directives(text))
    assert [line for line in directives(text) if line.startswith(("-o", "-e"))] == [
        f"-o '{tmp_path}/my logs/joinbench-7f3a7f3a-0.out'"
    ]
    assert "module load python\nexport API_TOKEN=***\n" in text
    assert re.search("--nthreads 4 .* --nworkers 4", text)
    assert not (tmp_path / "my logs").exists()


def test_workers_are_rounded_up_to_whole_jobs_and_it_is_said():
    made = job_settings(ClusterSpec(provider="pbs", workers=5, jobqueue={"processes": 4}))
    assert (made.jobs, made.workers) == (2, 8)
    assert "cluster.workers was rounded up to 8, to fill whole jobs." in made.notes


def test_keep_heap_reaches_the_workers():
    assert "export MALLOC_MMAP_MAX_=0\n" in script("lsf", allocator="keep-heap")


def arguments_of_worker(text, tmp_path):
    """Run the script, with a program that records its arguments in place of Python."""
    body = "\n".join(line for line in text.splitlines() if not line.startswith("exec "))
    env = {"SCRATCH": "/scratch/a b"}
    done = subprocess.run(["/bin/sh", "-c", body], capture_output=True, cwd=tmp_path, env=env)
    assert list(tmp_path.iterdir()) == []
    return done.stdout.decode().split("\0")


@settings(max_examples=25, derandomize=True, suppress_health_check=list(HealthCheck), deadline=None)
@given(st.lists(st.sampled_from([*" '\"\\;&|#*%é", "$(>x)", "`>x`", ">x", "a"])).map("".join))
def test_a_folders_name_stays_text(tmp_path, name):
    jobqueue = {
        "python": r"printf '%s\0'",
        "local_directory": f"$SCRATCH/{name}",
        "shared_temp_directory": f"/shared/x{name}x",
    }
    words = arguments_of_worker(script("slurm", jobqueue=jobqueue), tmp_path)
    assert words[words.index("--local-directory") + 1] == f"/scratch/a b/{name}"
    assert words[words.index("--tls-key") + 1] == f"/shared/x{name}x/joinbench-{RUN}/key.pem"


def test_the_mpi_command_has_a_rank_for_each_worker():
    spec = ClusterSpec(provider="mpi", device="cpu", workers=4, mpi={"launcher": "srun -A 'a b'"})
    words = shlex.split(get_provider("mpi")(spec).render())
    assert words[:5] == ["srun", "-A", "a b", "-n", "4"]
    assert words[words.index(sys.executable) :][3:5] == ["dask_mpi.cli", "--no-scheduler"]
    assert json.loads(words[-1])["dashboard_address"] == "127.0.0.1:0"


@pytest.mark.parametrize("provider", [*SYSTEMS, "mpi"])
def test_the_examples_are_sound(provider):
    path = ROOT / "deployments" / f"{provider}.yaml"
    cluster = check(read_file(path), dry_run=True).spec.cluster
    assert cluster.provider == yaml.safe_load(path.read_text())["cluster"]["provider"] == provider
    assert "dask" in get_provider(provider)(cluster).render()
    job = ROOT / "infra" / "batch" / f"{provider}.sh"
    assert f"deployments/{provider}.yaml" in job.read_text()
    subprocess.run(["bash", "-n", job], check=True)
