"""The whole pipeline, with workers on both of the testbed's nodes."""

import json
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import yaml

from tests.docs.support import ROOT, save_files
from tests.support.command import SMALL, assert_no_process_left, joinbench
from tests.testbeds.slurm.support import GPU_LIBRARIES, NETWORK, sbatch, wait_until_ended

pytestmark = [pytest.mark.clusters, pytest.mark.timeout(600)]


@pytest.fixture
def foreign_home(tmp_path, monkeypatch):
    """On a file system that joinbench does not know to be local, as it would not know NFS."""
    path = tmp_path / "it's a $HOME 100%"
    path.mkdir()
    subprocess.run(["mount", "-t", "ramfs", "ramfs", path], check=True)
    monkeypatch.setenv("JOINBENCH_HOME", str(path))
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def spec_file(folder, runner=None, **cluster):
    spec = {"runner": runner, "cluster": {"interface": NETWORK, **cluster}}
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
    return folder / "spec.yaml"


def verified(run):
    assert run["status"] == "completed", run["error"]
    assert [(result["verified"], result["rows_out"]) for result in run["results"]] == [(True, 6000)]
    return run


def run_in_allocation(folder, *options, arguments):
    command = shlex.join([sys.executable, "-m", "joinbench", "run", *map(str, arguments), "--json"])
    wait_until_ended(sbatch(*options, "-o", "out", "-e", "err", command=command))
    assert (folder / "out").read_text(), (folder / "err").read_text()
    return json.loads((folder / "out").read_text())


def of_workers(run, key):
    return sorted(worker[key] for worker in run["workers"])


def test_verified_join_on_slurm(tmp_path, foreign_home):
    given = {"cores": 1, "memory": "1GiB", "job-extra-directives": ["--exclusive", "--begin=now+5"]}
    (tmp_path / "dask").mkdir()
    (tmp_path / "dask/jobqueue.yaml").write_text(yaml.safe_dump({"jobqueue": {"slurm": given}}))

    spec = spec_file(tmp_path, provider="slurm", price={"worker_hour": 2})
    run = verified(joinbench("run", spec, *SMALL, "--json").json)

    assert of_workers(run, "node") == ["node1", "node2"]
    assert of_workers(run, "memory_limit_bytes") == [2**30, 2**30]
    assert of_workers(run, "protocol") == ["tls", "tls"]
    assert (run["protection"], run["runner"]) == ("tls", "driver")
    stages = {stage["name"]: stage["seconds"] for stage in run["stages"]}
    assert 4 <= run["queue_s"] < stages["provision"]
    assert run["cost"]["money"] == pytest.approx(2 * run["cost"]["worker_hours"])
    assert list(foreign_home.glob("clusters/*")) == []
    assert_no_process_left(foreign_home)
    for name in ("prefect/prefect.db", "joinbench.db"):
        with closing(sqlite3.connect(foreign_home / name)) as database:
            assert database.execute("SELECT name FROM sqlite_master").fetchall()
            assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_verified_join_on_pbs(tmp_path, server):
    # Each job takes both of a node's cores.
    jobqueue = {"cores": 2, "processes": 1, "memory": "1500MiB"}
    spec = spec_file(tmp_path, provider="pbs", jobqueue=jobqueue)
    run = verified(joinbench("run", spec, *SMALL, "--json").json)

    assert of_workers(run, "node") == ["node1", "node2"]
    assert (run["protection"], run["runner"]) == ("tls", "cluster")


def test_verified_join_on_mpi(tmp_path, server):
    arguments = [spec_file(tmp_path, "driver", provider="mpi"), *SMALL]
    run = verified(
        run_in_allocation(tmp_path, "--nodes=2", "--ntasks=2", "--mem=3G", arguments=arguments)
    )

    assert of_workers(run, "node") == ["node1", "node2"]
    assert of_workers(run, "memory_limit_bytes") == [3 * 2**30] * 2
    assert of_workers(run, "protocol") == ["tls", "tls"]


def test_gpu_workers_and_their_scheduler_run_in_jobs(tmp_path, server):
    jobqueue = {
        "memory": "3GiB",
        "job_extra_directives": ["--exclusive"],
        "job_script_prologue": [f"export PYTHONPATH={shlex.quote(GPU_LIBRARIES)}"],
    }
    spec = spec_file(tmp_path, "driver", provider="slurm", device="gpu", jobqueue=jobqueue)
    # Under dask-cuda, the stand-in cannot send the bare CuPy arrays that the warm-up uses.
    run = verified(joinbench("run", spec, *SMALL, "--set=warmup.enabled=false", "--json").json)

    assert run["device"] == "emulated"
    # One to a node as asked, although Slurm gives an exclusive job both of its node's GPUs.
    assert of_workers(run, "node") == ["node1", "node2"]
    assert not run["cost"]["gpu_hours"]


def test_local_is_sized_from_the_allocation(tmp_path):
    shown = run_in_allocation(tmp_path, "--cpus-per-task=1", "--mem=700M", arguments=["--dry-run"])
    assert "n_workers=1," in shown["rendered"]
    assert f"memory_limit={700 * 2**20}," in shown["rendered"]


def test_acceptance_on_slurm(tmp_path):
    jobs = {"cores": 1, "memory": "1GiB", "job-extra-directives": ["--exclusive"]}
    spec = spec_file(tmp_path, provider="slurm", jobqueue=jobs)
    short = "--set=workload.rows=2e4", "--set=workload.engines=dask-tasks", "--set=repeats=1"
    done = joinbench("accept", spec, *short, "--json")
    run = verified(done.json)
    assert (done.code, run["suspects"], of_workers(run, "node")) == (0, [], ["node1", "node2"])
    assert len({(r["worker"], r["test"], r["together"]) for r in run["readings"]}) == 2 * 4 * 2
    assert any(warning.startswith("Too few peers") for warning in run["warnings"])


def test_the_spec_of_the_guide(tmp_path):
    save_files(ROOT / "docs/guides/batch.md", tmp_path)
    verified(
        joinbench("run", "slurm.yaml", f"--set=cluster.interface={NETWORK}", *SMALL, "--json").json
    )
