"""One `joinbench serve`, from its start to Ctrl-C. The tests share it, and run in this order."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise
from operator import call
from uuid import uuid4

import httpx
import psutil
import pytest

from joinbench.internals.prefect import is_made_up
from joinbench.store.database import Database
from tests.support import browser, command
from tests.support.serving import Service, add_block, webhook

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NAME = "<b>night</b>"
SPEC = f"""
name: {NAME}
runner: driver
cluster: {{workers: 1}}
workload: {{rows: 2e4, engines: [dask-tasks]}}
repeats: 1
limits: {{min_throughput: 900TiB/s}}
"""
NO_LIMIT = "limits.min_throughput=null"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    from prefect.settings import temporary_settings

    home = tmp_path_factory.mktemp("served")
    (home / "spec.yaml").write_text(SPEC)
    env = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    process = command.start(
        *("serve", home / "spec.yaml", "--cron", "* * * * *", "--timezone", "Asia/Tokyo"),
        *("--port", 0, "--db", f"sqlite:///{home}/results.db"),
        env=env | {"JOINBENCH_HOME": str(home)},
    )
    try:
        with webhook() as (url, received):
            served = Service(process, home)
            served.alerts, served.database = received, Database(f"sqlite:///{home}/results.db")
            with temporary_settings({"api.url": served.url, "api.auth_string": served.password}):
                add_block("joinbench", url)
            yield served
    finally:
        process.terminate()
        process.wait(120)


def record_of(service, flow_run_id):
    return next((r for r in service.database.newest(99) if r.flow_run_id == flow_run_id), None)


@pytest.fixture
def running(service, first_night):
    """The id of a flow run that has taken a sample, and will take many more."""
    flow_run_id = service.start("ad-hoc", "Small-Boggle", repeats=1000)
    service.until(lambda: (run := record_of(service, flow_run_id)) and run.samples, "a sample")
    yield flow_run_id
    # Runs go one at a time, so one that a failed test left would hold up all that follow.
    if not record_of(service, flow_run_id).finished_at:
        service.post(f"/flow_runs/{flow_run_id}/set_state", state={"type": "CANCELLING"})


@pytest.fixture(scope="module")
def ad_hoc(service):
    flow_run_id = service.start(
        "ad-hoc", "my-test", rows=30_000, settings=[f"{NO_LIMIT}\nrunner=cluster"]
    )
    service.ended(flow_run_id)
    return flow_run_id


@pytest.fixture(scope="module")
def first_night(service):
    nightly = service.deployment("nightly")
    begun = {"deployment_id": {"any_": [nightly["id"]]}, "start_time": {"is_null_": False}}
    flow_run, *_ = service.until(lambda: service.flow_runs(**begun), "the schedule to fire")
    service.post(f"/deployments/{nightly['id']}/pause_deployment")
    service.ended(flow_run["id"])
    return flow_run


def test_it_listens_on_loopback_behind_a_password(service):
    listening = {
        connection.laddr.ip
        for process in psutil.Process(service.process.pid).children(recursive=True)[:2]
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}
    assert httpx.post(f"{service.url}/flows/filter", trust_env=False).status_code == 401
    assert (service.home / "serve/password").stat().st_mode & 0o077 == 0
    assert service.password.partition(":")[2] not in service.said
    nightly = service.deployment("nightly")
    assert nightly["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
    assert "results.db" not in str(nightly)


def test_one_changed_parameter_keeps_the_others(service, ad_hoc):
    assert service.ended(ad_hoc)["type"] == "COMPLETED"
    run = record_of(service, ad_hoc)
    assert (run.left_rows, run.runner, run.track) == (30_000, "cluster", False)
    assert (run.name, len(run.workers), run.engines) == (NAME, 1, ["dask-tasks"])
    assert service.artifacts(ad_hoc)["joinbench-progress"]["data"] == 100
    assert service.get(f"/flow_runs/{ad_hoc}")["name"] == "my-test"
    assert re.search(r"dask-tasks, repeat 1: [\d.]+ s, and the answer", service.logs(ad_hoc))


def test_the_schedule_fires_and_a_missed_limit_fails_the_run_and_alerts(service, first_night):
    state = service.ended(first_night["id"])
    assert first_night["auto_scheduled"]
    assert state["type"] == "FAILED"
    assert "limits.min_throughput" in state["message"]
    run = record_of(service, first_night["id"])
    assert (run.status, run.track) == ("completed", True)
    (alert,) = service.alerts
    assert alert["subject"] == f"joinbench: {NAME} missed a limit"
    assert f"{service.ui}/runs/flow-run/{first_night['id']}" in alert["body"]


def test_a_bad_parameter_is_named_in_the_words_of_the_form(service, first_night):
    flow_run_id = service.start("ad-hoc", settings=["repeats"])
    assert service.ended(flow_run_id)["message"].startswith("settings: repeats: write it")


def test_a_regression_alerts_and_the_limit_does_not_again(service, first_night):
    run = record_of(service, first_night["id"])

    def store_night(days_later, seconds):
        samples = [replace(sample, seconds=seconds) for sample in run.samples]
        started_at = run.started_at + timedelta(days=days_later)
        service.database.save(
            replace(run, id=uuid4().hex, flow_run_id=None, started_at=started_at, samples=samples)
        )

    for days in range(1, 9):
        store_night(-days, 1e-4)
    # Or a night that by chance took twice as long as the first would begin a new regression.
    store_night(1e-6, 1e4)
    state = service.ended(service.start("nightly"))
    assert state["type"] == "FAILED"
    assert "got slower" in state["message"] and "missed a limit" in state["message"]
    _, alert = service.alerts
    assert alert["subject"] == f"joinbench: {NAME}, dask-tasks got slower"
    assert run.id[:8] in alert["body"] and "--accept" in alert["body"]
    assert "limit" not in alert["body"]


def test_run_and_delete_are_not_refused_while_a_run_writes_its_logs(service):
    """The UI's buttons ask once. Only Prefect's Python clients try again."""
    login = tuple(service.password.split(":"))
    entry = {"name": "run", "level": 20, "message": "m", "timestamp": "2031-01-01T00:00:00Z"}
    with httpx.Client(base_url=service.url, auth=login, trust_env=False, timeout=120) as once:
        flow = once.post("/flows/", json={"name": "another"}).raise_for_status().json()

        def run_and_delete():
            made = once.post("/flow_runs/", json={"flow_id": flow["id"]}).raise_for_status()
            once.delete(f"/flow_runs/{made.json()['id']}").raise_for_status()

        def write_log():
            once.post("/logs/", json=[entry]).raise_for_status()

        with ThreadPoolExecutor(3) as threads:
            list(threads.map(call, [run_and_delete, write_log] * 20))
    assert service.post("/flow_runs/count", flows={"id": {"any_": [flow["id"]]}}) == 0


@contextmanager
def logged_in(service):
    with browser.chromium() as chromium, browser.visit(chromium, service.ui) as tab:
        tab.page.locator("input[type=password]").fill(service.password)
        tab.page.keyboard.press("Enter")
        tab.page.get_by_role("link", name="Deployments").first.wait_for()
        tab.errors.clear()  # The refusals before the login.
        yield tab.page
        assert tab.errors == tab.blocked == []


def test_the_ui_shows_a_form_results_and_plots(service, ad_hoc, first_night):
    shots, artifacts = service.home / "screenshots", service.artifacts(first_night["id"])
    with logged_in(service) as page:
        page.goto(f"{service.ui}/deployments/deployment/{service.deployment('ad-hoc')['id']}/run")
        page.get_by_text("Of the larger table, over the whole cluster.").wait_for()
        page.screenshot(path=shots / "form.png", full_page=True)
        assert is_made_up(page.get_by_role("textbox", name="Run Name").input_value())

        page.goto(f"{service.ui}/artifacts/artifact/{artifacts['joinbench-results']['id']}")
        page.get_by_role("cell", name="dask-tasks", exact=True).wait_for()
        page.screenshot(path=shots / "results.png", full_page=True)

        page.goto(f"{service.ui}/artifacts/artifact/{artifacts['joinbench-verdict']['id']}")
        page.get_by_text("limits.min_throughput").first.wait_for()
        page.wait_for_function(
            "document.images.length && [...document.images].every(each => each.naturalWidth)"
        )
        page.screenshot(path=shots / "verdict.png", full_page=True)


def test_a_cancel_in_the_ui_removes_the_cluster_and_is_stored(service, running):
    with logged_in(service) as page:
        page.goto(f"{service.ui}/runs/flow-run/{running}?tab=Artifacts")
        page.get_by_text("join: dask-tasks").first.wait_for()
        page.get_by_text(NAME).first.wait_for()
        assert 30 <= service.artifacts(running)["joinbench-progress"]["data"] < 100
        page.get_by_role("button", name="Open menu").first.click()
        page.screenshot(path=service.home / "screenshots/progress.png", full_page=True)
        page.get_by_role("menuitem", name="Cancel").click()
        page.get_by_role("button", name="Cancel Flow Run").click()
        assert service.ended(running)["type"] == "CANCELLED"
    run = record_of(service, running)
    assert (run.status, run.stage, run.torn_down) == ("cancelled", "join", True)
    assert run.error == "Stopped by a cancel in Prefect."
    bar = service.artifacts(running)["joinbench-progress"]
    assert (bar["data"], bar["description"]) == (100, "cancelled in join")
    assert not [p for p in command.processes_of(service.home) if "clusters" in str(p.cmdline())]
    assert len(service.alerts) == 1 + any("slower" in alert["subject"] for alert in service.alerts)


def stopped(service, flow_run_id):
    def ended():
        return (run := record_of(service, flow_run_id)).finished_at and run

    run = service.until(ended, "the run to stop")
    assert not [p for p in command.processes_of(service.home) if "clusters" in str(p.cmdline())]
    return run


def test_pause_cancels_retry_is_a_new_run_by_name_and_delete_stops_it(service, running):
    details = {"pause_reschedule": True}
    pause = {"type": "PAUSED", "name": "Suspended", "state_details": details}
    service.post(f"/flow_runs/{running}/set_state", state=pause)
    paused = stopped(service, running)
    assert (paused.status, paused.torn_down) == ("cancelled", True)
    state = service.get(f"/flow_runs/{running}")["state"]
    assert (state["type"], state["message"]) == ("CANCELLED", paused.error)
    assert paused.error == "Stopped by a pause in Prefect."
    assert service.post(f"/flow_runs/{running}/resume")["status"] == "ABORT"

    service.until(lambda: not flow_processes(service), "its process to end")
    retry = {"type": "SCHEDULED", "name": "AwaitingRetry"}
    service.post(f"/flow_runs/{running}/set_state", state=retry, force=True)

    def again():
        return (run := record_of(service, running)).id != paused.id and run.samples and run

    second = service.until(again, "a sample of the second run")
    assert service.get(f"/flow_runs/{running}")["name"] == f"{NAME} {second.id[:8]}"
    service.delete(f"/flow_runs/{running}")
    deleted = stopped(service, running)
    assert (deleted.status, deleted.torn_down) == ("cancelled", True)
    assert deleted.error == "Stopped by a deletion in Prefect."


def flow_processes(service):
    return [p for p in command.processes_of(service.home) if "PREFECT__FLOW_RUN_ID" in p.environ()]


def test_ctrl_c_cancels_a_sweep_and_leaves_nothing(service, first_night):
    service.start("sweep", vary=["repeats=1,1000"], rounds=1, settings=[NO_LIMIT])

    def swept():
        return [run for run in service.database.newest(2) if run.sweep_id and run.samples]

    service.until(lambda: len(swept()) == 2, "the sweep's second run")
    names = {flow_run["name"] for flow_run in service.flow_runs()}
    assert {f"{NAME} repeats={run.spec['repeats']} {run.id[:8]}" for run in swept()} <= names
    # Runs go one at a time, so the processes of those that failed have logged all that they will.
    failed = [
        flow_run["id"] for flow_run in service.flow_runs() if flow_run["state_type"] == "FAILED"
    ]
    assert failed and not re.search("Traceback|--set", "".join(map(service.logs, failed)))
    os.killpg(service.process.pid, signal.SIGINT)
    assert command.finish(service.process).code == 0
    command.assert_no_process_left(service.home)
    assert [(run.status, run.torn_down) for run in swept()] == [
        ("cancelled", True),
        ("completed", True),
    ]
    made = [run for run in reversed(service.database.newest(99)) if run.flow_run_id]
    assert all(one.finished_at < following.started_at for one, following in pairwise(made))
