"""Runs from Python on a running cluster: every engine and join, and engines broken on purpose."""

import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pandas as pd
import pytest

import joinbench
from joinbench.report.tables import result_rows
from joinbench.store.database import Database
from tests.support import command, sabotage
from tests.support.clusters import dask_cluster, python_with_only, traces_of_joinbench
from tests.support.servers import wait_for

pytestmark = pytest.mark.usefixtures("prefect")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def cluster(folder):
    with dask_cluster(folder, sabotage.environment(folder)) as client:
        yield client


@pytest.fixture
def harm(folder, cluster):
    def harm(plan):
        (folder / "joins").unlink(missing_ok=True)
        (folder / "plan").write_text(plan)

    yield harm
    harm("")


def run_on(client, repeats=1, cluster=None, top=None, **workload):
    size = {} if "files" in workload else {"rows": 20_000}
    return joinbench.run(
        {
            "cluster": {"address": client.scheduler.address, **(cluster or {})},
            "warmup": {"enabled": False},
            "workload": {**size, "engines": ["dask-tasks"], **workload},
            "repeats": repeats,
            **(top or {}),
        }
    )


def test_every_engine_gives_the_answer_and_says_what_plan_it_ran(cluster):
    engines = ["dask-tasks", "dask-p2p", "dask-broadcast", "dask", "radix"]
    run = run_on(cluster, dataset="blog", how="left", engines=engines)
    assert (run.status, run.runner, run.device, run.links) == ("completed", "driver", "cpu", [])
    assert [result.verified for result in run.results] == [True] * 5
    assert [result.plan for result in run.results][:4] == [
        "task shuffle",
        "p2p shuffle",
        "broadcast",
        "p2p shuffle",
    ]
    forced_bytes, chosen_bytes = (run.results[at].breakdown.transfer_bytes for at in (1, 3))
    assert forced_bytes > run.results[1].input_bytes
    assert chosen_bytes == pytest.approx(forced_bytes, rel=0.02)
    assert "device auto chose cpu" in run.notes[0]


def test_a_broadcast_that_dask_will_not_do_is_owned_up_to(cluster):
    run = run_on(cluster, how="outer", engines=["dask-broadcast"], partitions=3)
    assert (run.results[0].rows_out, run.results[0].plan) == (34_000, "task shuffle")
    assert any("would not broadcast" in warning for warning in run.warnings)


def test_the_user_s_files_are_joined(cluster, tmp_path):
    (tmp_path / "a.csv").write_text("\ufeffStock;\r\nk;a\r\nox;1\r\nelk;2\r\n;\r\nox;3\r\n")
    (tmp_path / "b.csv").write_text("k,b\nox,1\nemu,2\n")
    files = {"left": str(tmp_path / "a.csv"), "right": str(tmp_path / "b.csv"), "keys": "k"}
    run = run_on(cluster, files=files, how="right", engines=["dask-tasks", "radix"])
    assert [(result.verified, result.rows_out) for result in run.results] == [(True, 3)] * 2


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        pytest.param("drop 1", "5,999 rows, not 6,000", marks=pytest.mark.slow),
        ("double 2", "6,001 rows, not 6,000"),
        pytest.param(
            "swap 3", "the right number of rows, but other contents", marks=pytest.mark.slow
        ),
        pytest.param(
            "cast 1", "the right number of rows, but other contents", marks=pytest.mark.slow
        ),
        ("lose-column 1", "its columns are"),
    ],
)
def test_a_broken_engine_fails_the_run_and_shows_no_time(cluster, harm, folder, plan, words):
    harm(plan)
    run = run_on(cluster, repeats=3)
    assert (run.status, run.stage, run.fault) == ("failed", "join", "wrong-answer")
    assert words in run.error
    (result,) = run.results
    assert (result.verified, result.samples_s, result.median_s) == (False, [], None)
    assert result_rows(run)[0].items() >= {"median": "-", "checked": "WRONG"}.items()
    assert len((folder / "joins").read_text()) == int(plan[-1]), "a wrong answer is not retried"


def test_a_passing_error_is_tried_again_and_stays_on_the_record(cluster, harm, prefect):
    harm("raise 2")
    run = run_on(cluster)
    assert (run.status, len(run.results[0].samples_s)) == ("completed", 1)
    assert [sample.reason for sample in run.set_aside] == ["RuntimeError: a passing fault"]
    _, tasks = command.prefect_states(prefect, Database().find(run.id).flow_run_id)
    unfinished = [task for task in tasks if task[1] != "COMPLETED"]
    assert unfinished == [("join and verify: dask-tasks, repeat 1", "FAILED")]


def test_an_engine_that_rounds_the_ids_in_a_file_gives_a_wrong_answer(cluster, tmp_path):
    keys = [1, 2, 3, 4]
    pd.DataFrame({"k": [0, *keys]}).to_parquet(tmp_path / "a.parquet")
    right = pd.DataFrame({"k": keys, "id": [2**60 + key for key in keys], "flag": True})
    right.to_parquet(tmp_path / "b.parquet")
    files = {"left": str(tmp_path / "a.parquet"), "right": str(tmp_path / "b.parquet"), "keys": "k"}
    stock = run_on(cluster, files=files, how="left", partitions=1)
    assert (stock.fault, stock.results[0].verified) == ("wrong-answer", False)
    assert "rounds those past 2**53, as may be in id" in stock.error
    assert run_on(cluster, files=files, how="left", engines=["radix"]).results[0].verified


@pytest.mark.slow
def test_a_sample_during_which_a_worker_paused_is_taken_again(cluster, harm):
    harm("pause 2")
    run = run_on(cluster)
    assert (run.status, len(run.results[0].samples_s)) == ("completed", 1)
    (rejected,) = run.set_aside
    assert "paused for lack of memory" in rejected.reason


@pytest.mark.slow
def test_a_worker_that_stays_paused_fails_the_run_long_before_the_deadline(
    cluster, harm, monkeypatch
):
    monkeypatch.setattr("joinbench.orchestration.runner.STUCK_S", 0.5)
    harm("stall 1")
    try:
        run = run_on(cluster, top={"deadlines": {"provision": "3s"}})
    finally:
        cluster.run(
            lambda dask_worker: setattr(dask_worker.memory_manager, "memory_pause_fraction", 0.8)
        )
    assert (run.status, run.stage) == ("failed", "join")
    assert "stayed paused for lack of memory" in run.error
    wait_for(lambda: not traces_of_joinbench(cluster), "the cluster to be clean", 20)


NAP_S = 0.5
NAPPING = f"""
import time
import dask

def nap():
    time.sleep({NAP_S})
    return 1

def build():
    return dask.delayed(nap)()
"""


def run_napping(cluster, tmp_path):
    """Gives the run, and the trace of its sample."""
    (tmp_path / "job.py").write_text(NAPPING)
    workload = {"custom": {"entrypoint": f"{tmp_path}/job.py:build"}}
    spec = {"cluster": {"address": cluster.scheduler.address}, "warmup": {"enabled": False}}
    run = joinbench.run(spec | {"workload": workload, "repeats": 1})
    assert run.status == "completed", run.error
    return run, Database().find(run.id, traces=True).traces[-1]


def test_a_job_that_sleeps_is_said_to_wait_and_its_function_leads_the_profile(cluster, tmp_path):
    run, trace = run_napping(cluster, tmp_path)
    ((stack, _),) = Counter(trace.profile).most_common(1)
    assert stack.rpartition(";")[2] == "nap (your job.py:6)"
    longest = run.results[0].steps[0]
    assert (longest.name.endswith("(nap)"), longest.source[:7]) == (True, "job.py:")
    assert "def nap" in Database().code_of(run.id)["job.py"]
    cause = run.results[0].bottleneck
    assert (cause.kind, cause.message[:12]) == ("waiting", "Tasks waited")
    assert not any("other tasks" in warning for warning in run.warnings)


def test_a_colleague_s_tasks_are_in_none_of_our_figures(cluster, tmp_path):
    def spin():
        until = time.monotonic() + 0.02
        while time.monotonic() < until:
            pass

    def colleague(worker):
        # Their tasks have the name of ours.
        while not ended.is_set():
            cluster.submit(spin, key=f"nap-{uuid4().hex}", workers=[worker]).result()

    ended = threading.Event()
    with ThreadPoolExecutor() as pool:
        jobs = pool.map(colleague, cluster.nthreads())
        try:
            run, trace = run_napping(cluster, tmp_path)
        finally:
            ended.set()
        list(jobs)
    (task,), (result,) = trace.task_stream, run.results
    ((_, start, stop),) = task["spans"]
    assert result.breakdown.tasks == 1
    assert result.breakdown.compute_s == pytest.approx(stop - start, abs=1e-3)
    assert trace.profile and not any("spin" in stack for stack in trace.profile)
    (warning,) = [each for each in run.warnings if "other tasks" in each]
    assert re.search(r"which took [\d.]+ s, or \d+% of", warning)


def test_a_gpu_that_is_not_there_is_bad_input_and_the_run_is_stored(cluster):
    with pytest.raises(ValueError, match="2 of 2 workers cannot use a GPU"):
        run_on(cluster, cluster={"device": "gpu"})
    (stored,) = Database().newest(5)
    assert (stored.status, stored.stage, stored.samples) == ("failed", "inspect", [])


def test_data_too_large_for_the_attached_workers_is_refused_before_it_is_made(cluster):
    with pytest.raises(ValueError, match=r"TiB.*of memory and .* of free disk"):
        run_on(cluster, rows=10**12)


@pytest.mark.slow
def test_workers_with_only_dask_are_enough_and_are_left_as_they_were(tmp_path):
    bare = python_with_only(tmp_path / "packages", "dask[dataframe]", "distributed")

    def importable():
        from importlib.util import find_spec

        names = ("joinbench", "joinbench_accelerator", "prefect", "pydantic", "numba")
        return list(filter(find_spec, names))

    with dask_cluster(tmp_path, **bare) as client:
        workers = client.nthreads()
        client.publish_dataset(theirs=client.submit(abs, -5, key="theirs"))
        assert list(client.run(importable).values()) == [[], []]

        run = run_on(client, engines=None, top={"warmup": {"enabled": True}})
        assert [(result.engine, result.verified) for result in run.results] == [
            ("dask-tasks", True),
            ("dask", True),
        ]
        assert "radix was left out: it needs numba on every worker." in run.notes
        with pytest.raises(ValueError, match=r"cannot import prefect.*set runner to driver"):
            run_on(client, top={"runner": "cluster"})

        wait_for(lambda: traces_of_joinbench(client) == ["theirs"] * 3, "only their own data", 20)
        assert list(client.run(importable).values()) == [[], []]
        assert client.run_on_scheduler(importable) == []
        assert (client.nthreads(), client.get_dataset("theirs").result()) == (workers, 5)
