"""However a run ends: the right status is stored, no process is left, and no task stays Running."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
from uuid import UUID

import psutil
import pytest

from joinbench.store.database import Database
from tests.support import command, sabotage, strangers
from tests.support.clusters import dask_cluster, traces_of_joinbench
from tests.support.command import SMALL, Finished, finish, joinbench, start
from tests.support.servers import Postgres, free_port, wait_for

pytestmark = pytest.mark.slow
UNFINISHED = {"RUNNING", "PENDING", "SCHEDULED", "CANCELLING"}
# Most of a small run is its processes starting, and those that host tasks importing Prefect.
ONE_WORKER = (*SMALL, "--workers", "1")
NOT_HOSTED = ("--set", "runner=driver")


@pytest.fixture
def harm(tmp_path, monkeypatch):
    def harm(plan):
        for name, value in sabotage.environment(tmp_path, plan).items():
            monkeypatch.setenv(name, value)

    return harm


@pytest.fixture
def hanging_run(harm, tmp_path):
    """Starts a run, and returns once it has one sample and is stuck in the next."""
    started = []

    def hanging_run(*flags):
        harm("hang 3")
        started.append(process := start("run", *ONE_WORKER, "--repeats", "2", "--json", *flags))
        wait_for(lambda: (tmp_path / "hanging").exists() or process.poll() is not None, "the join")
        assert process.poll() is None, process.communicate()
        return process

    yield hanging_run
    for process in started:
        process.kill()


def assert_ended(home, prefect, status, flow_state):
    (listed,) = Database().newest(5)
    record = Database().find(listed.id)
    assert record.status == status, record.error
    command.assert_no_process_left(home)
    found, tasks = command.prefect_states(prefect, record.flow_run_id)
    assert found == flow_state
    assert tasks
    assert not UNFINISHED & {state for _, state in tasks}, tasks
    return record


def private_states(home):
    """From the private server's own file, since the server has gone."""
    (file,) = home.glob("prefect/**/prefect.db")
    tables = sqlite3.connect(file)
    flows, tasks = (
        [state for (state,) in tables.execute(f"SELECT state_type FROM {table}")]
        for table in ("flow_run", "task_run")
    )
    assert tasks
    assert not UNFINISHED & set(tasks)
    return flows


@pytest.mark.parametrize(
    ("runner", "victim"), [("cluster", "host"), ("cluster", "other"), ("driver", "host")]
)
def test_a_worker_killed_mid_join(home, prefect, harm, runner, victim):
    harm(f"kill-{victim} 2")
    finished = joinbench(
        "run", *SMALL, "--set", f"runner={runner}", "--set", "workload.partitions=8"
    )
    assert finished.code == 0, finished.out
    record = assert_ended(home, prefect, "completed", "COMPLETED")
    statuses = [sample.status for sample in record.samples]
    assert statuses == ["rehearsal", "rejected", "rehearsal", "accepted"]
    assert "died" in record.samples[1].reason
    assert "rejected: a sample of dask-tasks" in finished.out
    assert [worker.late for worker in record.workers] == [False, False, True]
    assert len(record.links) == 4


def test_a_join_that_kills_a_worker_every_time(home, prefect, harm):
    harm("kill-host 2+")
    assert joinbench("run", *SMALL, "--set", "workload.partitions=8").code == 1
    record = assert_ended(home, prefect, "failed", "FAILED")
    assert [sample.status for sample in record.samples] == ["rehearsal", *["rejected"] * 3]
    assert (record.stage, "3 tries" in record.error, "died" in record.error) == ("join", True, True)


def test_a_stage_that_kills_its_worker_every_time(home, prefect, harm):
    harm("kill-generate 0")
    assert joinbench("run", *SMALL).code == 1
    record = assert_ended(home, prefect, "failed", "FAILED")
    assert record.stage == "generate"
    assert "A worker was lost in each of 3 tries" in record.error


@pytest.mark.parametrize("runner", ["cluster", "driver"])
def test_a_stage_past_its_deadline(home, prefect, harm, runner):
    harm("hang 1")
    finished = joinbench(
        "run", *ONE_WORKER, "--set", "deadlines.join=3s", "--set", f"runner={runner}"
    )
    record = assert_ended(home, prefect, "failed", "FAILED")
    assert (finished.code, record.stage, record.fault) == (1, "join", "deadline")
    (attempt,) = record.samples
    assert (attempt.status, "deadlines.join" in attempt.reason) == ("rejected", True)
    assert "after 3 s. If it only needs longer, raise deadlines.join" in finished.out


def test_a_cluster_that_is_not_up_by_its_deadline(home, prefect):
    finished = joinbench("run", *SMALL, "--workers", "4", "--set", "deadlines.provision=10ms")
    record = assert_ended(home, prefect, "failed", "FAILED")
    assert (finished.code, record.stage, record.fault) == (1, "provision", "deadline")


def test_a_scheduler_that_is_not_there(home, prefect):
    address = f"tcp://127.0.0.1:{free_port()}"
    finished = joinbench("run", "--address", address, "--set", "deadlines.provision=2s")
    assert (finished.code, assert_ended(home, prefect, "failed", "FAILED").stage) == (
        1,
        "provision",
    )
    assert f"No Dask scheduler answered at {address}" in finished.out


def test_a_port_that_takes_the_call_and_says_nothing(home, prefect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        finished = joinbench("run", "--address", address, "--set", "deadlines.provision=1s")
    assert (finished.code, assert_ended(home, prefect, "failed", "FAILED").stage) == (
        1,
        "provision",
    )
    assert f"No Dask scheduler answered at {address}" in finished.out


def test_a_scheduler_killed_mid_join(home, prefect, hanging_run):
    process = hanging_run()
    (scheduler,) = [
        p for p in psutil.Process(process.pid).children() if "local_process" in p.cmdline()[-1]
    ]
    scheduler.kill()
    assert finish(process).code == 1
    record = assert_ended(home, prefect, "failed", "FAILED")
    assert "stopped answering" in record.error
    assert [sample.status for sample in record.samples] == ["rehearsal", "accepted", "rejected"]


def test_a_prefect_server_that_is_not_there(home, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{free_port()}/api")
    run = (finished := joinbench("run", "--json")).json
    assert (finished.code, run["status"], run["stage"]) == (1, "failed", "start")
    assert "unset PREFECT_API_URL" in run["error"]
    command.assert_no_process_left(home)


@pytest.mark.parametrize(
    ("number", "runner"), [(signal.SIGINT, "cluster"), (signal.SIGTERM, "driver")]
)
def test_ctrl_c_and_sigterm(home, prefect, hanging_run, number, runner):
    process = hanging_run("--set", f"runner={runner}")
    os.killpg(process.pid, number)
    finished = finish(process, timeout_s=60)
    record = assert_ended(home, prefect, "cancelled", "CANCELLED")
    assert (finished.code, record.stage, record.torn_down) == (1, "join", True)
    assert len(finished.json["results"][0]["samples_s"]) == 1
    (attempt,) = finished.json["set_aside"]
    assert (attempt["repeat"], "stopped by" in attempt["reason"]) == (2, True)


def test_a_signal_does_not_wait_for_a_prefect_server_that_has_died(home, hanging_run):
    process = hanging_run(*NOT_HOSTED)
    children = psutil.Process(process.pid).children()
    (server,) = [child for child in children if "server_process" in child.cmdline()[-1]]
    server.kill()
    process.terminate()
    run = finish(process, timeout_s=120).json
    assert (run["status"], Database().find(run["id"]).torn_down) == ("cancelled", True)
    assert "Prefect did not get the results: Prefect's server does not answer." in run["warnings"]
    command.assert_no_process_left(home)


def test_a_sigterm_whose_exception_is_swallowed_still_stops_the_run(home, prefect):
    script = """
import contextlib, signal, joinbench
from joinbench.orchestration.runner import Runner

def swallow_one(self, real=Runner._choose_host):
    Runner._choose_host = real
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    return real(self)

Runner._choose_host = swallow_one
small = {"rows": 2e4, "engines": "dask-tasks"}
joinbench.run({"cluster": {"workers": 1}, "workload": small, "repeats": 1})
"""
    subprocess.run([sys.executable, "-c", script], check=False)
    assert assert_ended(home, prefect, "cancelled", "CANCELLED").torn_down


def with_signals(patches, *arguments):
    """Run a command in which `before(owner, name, act)` has had things done at exact moments."""
    script = f"""
import contextlib, signal
from joinbench.cli import main
from joinbench.clusters.connection import Connection
from joinbench.orchestration.runner import Runner

def before(owner, name, act):
    def once(*arguments, real=getattr(owner, name)):
        setattr(owner, name, real)
        act()
        return real(*arguments)
    setattr(owner, name, once)

{patches}
main()
"""
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=240
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Finished(done.returncode, done.stdout, done.stderr)


def test_a_ctrl_c_that_pydantic_wraps_cancels_and_more_signals_wait_for_teardown(home, prefect):
    patches = """
import pydantic
from joinbench.store.recovery import RunWriter

class Interrupted(pydantic.BaseModel):
    value: int = 0

    @pydantic.field_serializer("value")
    def interrupt(self, value):
        signal.raise_signal(signal.SIGINT)

before(RunWriter, "begin_sample", Interrupted().model_dump)
for name, number in [("close", signal.SIGTERM), ("_remove_source", signal.SIGINT)]:
    before(Connection, name, lambda number=number: signal.raise_signal(number))
"""
    assert with_signals(patches, "run", *ONE_WORKER).code == 1
    record = assert_ended(home, prefect, "cancelled", "CANCELLED")
    assert (record.error, record.torn_down, record.samples) == ("Stopped by Ctrl-C.", True, [])


def test_a_signal_during_teardown_lets_the_run_end_and_stops_its_sweep(home, prefect):
    patches = "before(Connection, 'close', lambda: signal.raise_signal(signal.SIGHUP))"
    finished = with_signals(patches, "sweep", *SMALL, *NOT_HOSTED, "--vary", "cluster.workers=1,2")
    assert (finished.code, "resumes the sweep" in finished.err) == (1, True)
    record = assert_ended(home, prefect, "completed", "COMPLETED")
    assert record.torn_down
    parent = prefect.read_task_run(
        prefect.read_flow_run(UUID(record.flow_run_id)).parent_task_run_id
    )
    assert prefect.read_flow_run(parent.flow_run_id).state.is_cancelled()


def test_a_ctrl_c_that_is_swallowed_before_the_flow_starts_nothing(home):
    patches = """
from joinbench.single_run import preflight

def swallow():
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGINT)

before(preflight, "_limit_faults", swallow)
"""
    assert with_signals(patches, "run", *SMALL).code in (1, 130)
    assert {run.status for run in Database().newest(5)} <= {"cancelled"}
    assert not (home / "prefect").exists()


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_signal_while_a_local_cluster_is_slow_to_start(home, prefect, tmp_path, number):
    (tmp_path / "slow.py").write_text("import time; time.sleep(120)")
    env = {
        "DASK_TEMPORARY_DIRECTORY": str(scratch := tmp_path / "scratch"),
        "DASK_DISTRIBUTED__NANNY__PRELOAD": repr([str(tmp_path / "slow.py")]),
    }
    process = start("run", *SMALL, env=os.environ | env)
    wait_for(lambda: list(scratch.glob("*/dask-scratch-space")), "the cluster to begin", 120)
    # As when a terminal closes, nothing can be printed from here on.
    process.stdout.close()
    process.stderr.close()
    os.killpg(process.pid, number)
    assert process.wait(120)
    command.assert_no_process_left(home)
    assert list(scratch.iterdir()) == []
    assert Database().newest(1)[0].status == ("cancelled" if number == signal.SIGHUP else "running")


def test_a_cancel_on_the_page_of_a_run_that_a_command_started(home, prefect, hanging_run):
    from prefect.states import Cancelling

    process = hanging_run()
    prefect.set_flow_run_state(Database().newest(1)[0].flow_run_id, Cancelling())
    assert finish(process, timeout_s=60).code == 1
    record = assert_ended(home, prefect, "cancelled", "CANCELLED")
    assert (record.error, record.torn_down) == ("Stopped by a cancel in Prefect.", True)


@strangers.needs_root
def test_a_default_run_shows_nothing_to_the_machines_other_users(home, hanging_run, tmp_path):
    process = hanging_run(*NOT_HOSTED, "--workers", "2")
    family = strangers.family(process.pid)
    ports = strangers.ports_of(family)
    (refusal,) = strangers.answers(ports).values()
    assert refusal.startswith("HTTP/1.1 401"), "only Prefect answers, and asks for its password"
    assert list(strangers.answers(ports, os.geteuid())) == ports
    (password,) = {each.environ().get("PREFECT_SERVER_API_AUTH_STRING") for each in family} - {None}
    assert password.partition(":")[2] not in str([each.cmdline() for each in family])
    assert [path.name for path in home.iterdir() if path.stat().st_mode & 0o077] == []
    (tmp_path / "hanging").unlink()
    assert finish(process).json["protection"] == "loopback"


def test_ctrl_c_while_a_private_server_starts_on_a_new_home(home):
    process = start("run", *ONE_WORKER, "--json")
    wait_for(lambda: list(home.glob("prefect/**/prefect.db")), "the server's first start")
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process).json["status"] == "cancelled"
    command.assert_no_process_left(home)
    assert joinbench("run", *ONE_WORKER, *NOT_HOSTED).code == 0


def test_kill_9(home, prefect, hanging_run):
    process = hanging_run("--workers", "2")
    process.kill()
    command.assert_no_process_left(home)
    (listed,) = (finished := joinbench("runs", "--json")).json
    assert (listed["status"], listed["stage"]) == ("crashed", "join")
    assert len(listed["results"][0]["samples_s"]) == 1, "nothing that was measured is lost"
    (attempt,) = listed["set_aside"]
    assert (attempt["repeat"], attempt["reason"]) == (2, "the run's process was killed")
    assert "marked crashed" in finished.err
    assert_ended(home, prefect, "crashed", "CRASHED")


def test_kill_9_with_a_private_server(home, hanging_run, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(scratch := tmp_path / "scratch"))
    process = hanging_run()
    assert strangers.ports_of(command.processes_of(home))
    process.kill()
    command.assert_no_process_left(home)
    assert [run["status"] for run in joinbench("runs", "--json").json] == ["crashed"]
    assert private_states(home) == ["CRASHED"]
    assert list(scratch.iterdir()) == []


def test_kill_9_leaves_nothing_on_an_attached_cluster(prefect, hanging_run, tmp_path):
    with dask_cluster(tmp_path, sabotage.environment(tmp_path)) as client:
        process = hanging_run("--address", client.scheduler.address, "--workers", "2")
        assert traces_of_joinbench(client)
        process.kill()
        (tmp_path / "hanging").unlink()
        wait_for(lambda: not traces_of_joinbench(client), "the cluster to be clean", 30)
        assert len(client.nthreads()) == 2


def test_two_runs_at_once_on_a_new_home(home):
    both = [start("run", *ONE_WORKER, "--repeats", "3", "--json") for _ in range(2)]
    runs = [finish(process).json for process in both]
    assert [run["status"] for run in runs] == ["completed"] * 2, runs
    assert {run.id for run in Database().newest(5)} == {run["id"] for run in runs}
    assert any("at the same time" in warning for run in runs for warning in run["warnings"])
    assert command.processes_of(home) == []
    assert private_states(home) == ["COMPLETED"] * 2


def test_a_database_that_is_down_at_the_end(prefect, postgres, hanging_run, tmp_path, home):
    process = hanging_run(*NOT_HOSTED, "--db", postgres.url())
    postgres.stop()
    try:
        (tmp_path / "hanging").unlink()
        finished = finish(process)
    finally:
        postgres.start()
    assert (finished.code, len(finished.json["results"][0]["samples_s"])) == (0, 2)
    assert "the next joinbench command will store it" in finished.err
    shown = joinbench("show", finished.json["id"], "--json", "--db", postgres.url())
    assert shown.json == finished.json
    assert Postgres.PASSWORD not in finished.out + finished.err + shown.err


def test_data_that_spills_runs_with_a_warning(prefect, monkeypatch):
    # Spill early, and long before a worker would pause.
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MEMORY__TARGET", "0.01")
    run = joinbench(
        "run", *SMALL, *NOT_HOSTED, "--rows", "1e6", "--set", "cluster.memory_limit=1GB", "--json"
    ).json
    (result,) = run["results"]
    assert (result["verified"], result["spilled"]) == (True, True)
    assert min(result["breakdown"]["spilled_bytes"], result["breakdown"]["spill_s"]) > 0
    assert any("spilled" in warning for warning in run["warnings"])
