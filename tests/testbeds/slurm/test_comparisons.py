"""Comparisons that keep their jobs, and UCX that does not get through."""

import os
import sys
from pathlib import Path

import pytest
import yaml

from joinbench.clusters.batch.pool import pooling_jobs
from joinbench.store.database import Database
from tests.support.command import joinbench
from tests.testbeds.slurm.support import NETWORK, queue, seconds, slurm

pytestmark = pytest.mark.clusters
UCX = str(Path(sys.prefix, "ucx"))


def jobs_so_far():
    return set(slurm("squeue", "-h", "--states=all", "-o", "%A").split())


def spec_file(name, **spec):
    cluster = {"provider": "slurm", "interface": NETWORK, "workers": 1, **spec.pop("cluster", {})}
    small = {"rows": 20_000, "engines": ["dask-tasks"]}
    usual = {"runner": "driver", "repeats": 2, "workload": small, "cluster": cluster}
    Path(name).write_text(yaml.safe_dump(usual | spec))
    return name


def test_both_sides_of_a_comparison_run_in_one_job(server):
    before = jobs_so_far()
    sides = spec_file("a.yaml"), spec_file("b.yaml", cluster={"allocator": "keep-heap"})
    done = joinbench("compare", *sides, "--rounds", "1", "--json")
    assert (done.code, done.json["failures"], done.json["interleaved"]) == (0, [], True)
    assert len(jobs_so_far() - before) == 1
    first, second = (run.workers[0] for run in Database().of_sweep(done.json["id"]))
    assert (first.allocator, second.allocator, first.node) == ("stock", "keep-heap", second.node)


def test_a_held_job_that_ended_is_replaced_and_a_killed_runs_hold_is_found(connect, bystander):
    first, second = connect(), connect()
    with pooling_jobs([first.provider.spec], print) as lend_jobs:
        lend_jobs(first.provider)
        first.open(seconds(120), [])
        first.close(seconds(60))
        (held,) = queue().keys() - {bystander}
        assert f"Slurm job {held}" in [left.what for left in first.provider.leftovers()]
        slurm("scancel", held)
        lend_jobs(second.provider)
        second.open(seconds(120), [])
        second.close(seconds(60))
        assert len(queue().keys() - {bystander, held}) == 1


def test_verified_join_over_ucx_on_slurm(server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", UCX, prepend=os.pathsep)
    spec = spec_file(
        "a.yaml", repeats=1, cluster={"protocol": "ucx", "security": False, "workers": 2}
    )
    run = joinbench("run", spec, "--json").json
    assert (run["error"], [result["verified"] for result in run["results"]]) == (None, [True])
    assert [link["transport"] for link in run["links"]] == ["ucx:tcp"] * 2


def test_workers_that_reach_the_scheduler_over_tcp_but_not_over_ucx(server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", UCX, prepend=os.pathsep)
    # Their UCX is held to an interface that leads nowhere. Their sockets are not.
    astray = {"job_script_prologue": ["export UCX_NET_DEVICES=lo"]}
    cluster = {"protocol": "ucx", "security": False, "jobqueue": astray}
    done = joinbench(
        "run", spec_file("a.yaml", cluster=cluster, deadlines={"provision": 30}), "--json"
    )
    run = done.json
    assert (done.code, run["stage"], run["fault"], run["results"]) == (
        1,
        "provision",
        "deadline",
        [],
    )
    assert "the scheduler at ucx://10.78.0.1:" in run["error"], run["error"]
    assert "UCX said" in run["error"], run["error"]
