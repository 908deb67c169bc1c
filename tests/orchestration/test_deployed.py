"""The deployed flows, on the shared Prefect server; and what `serve` refuses."""

import re
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from joinbench.cli import app
from joinbench.cli.serve import _as_given
from joinbench.common.errors import BadInput
from joinbench.single_run.preflight import check
from joinbench.spec.reading import read_file
from joinbench.spec.validation import validate
from joinbench.store.database import Database
from tests.support.command import logs_of

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameters", "words"),
    [
        ("ad_hoc", {"settings": ["repeats"]}, "settings: repeats: write it as key=value"),
        ("ad_hoc", {"settings": ["repeats=2\r\n\nrunner=far"]}, "runner: 'far' will not do"),
        ("ad_hoc", {"workers": 10**6}, "workers: 1000000 will not do"),
        ("ad_hoc", {"settings": ["cluster.worker=2"]}, "Did you mean cluster.workers?"),
        ("sweep", {}, "at least two values"),
    ],
)
def test_a_mistake_in_a_form_is_the_flow_run_s_message(prefect, name, parameters, words):
    from joinbench.flows import deployments

    state = getattr(deployments, name)(**parameters, return_state=True)
    assert state.is_failed()
    assert words in state.message
    assert not re.search(r"--set|--vary|cluster.workers: ", state.message)
    assert "Traceback" not in logs_of(prefect, state)
    assert Database().newest(1) == []


@pytest.mark.slow
def test_missed_nights_run_once(prefect):
    from prefect.states import Running, Scheduled

    from joinbench.flows import deployments
    from joinbench.orchestration import run_states

    now = datetime.now(UTC)
    deployment_id = deployments.nightly.to_deployment("missed", cron="0 2 * * *").apply()
    # As if the runner had been away for three nights.
    prefect.request(
        "POST",
        "/deployments/{id}/schedule",
        path_params={"id": deployment_id},
        json={"min_runs": 4, "max_runs": 4, "start_time": (now - timedelta(days=3)).isoformat()},
    )
    due = Scheduled(scheduled_time=now)
    by_hand = prefect.create_flow_run_from_deployment(deployment_id, state=due)
    first, *_ = prefect.get_scheduled_flow_runs_for_deployments([deployment_id], now)
    prefect.set_flow_run_state(first.id, Running(), force=True)
    assert run_states.skip_other_due_runs(str(first.id)) == 2
    left = prefect.get_scheduled_flow_runs_for_deployments([deployment_id])
    assert [run.id for run in left if run.expected_start_time <= now] == [by_hand.id]
    assert len(left) > 1, "the coming nights stay"
    prefect.delete_deployment(deployment_id)


@pytest.mark.slow
def test_prefect_deploys_the_flows_to_both_kinds_of_work_pool(prefect, tmp_path):
    import json

    import jsonschema
    import prefect as package
    from prefect.client.schemas.actions import WorkPoolCreate

    # Prefect's own copy of its pools' templates. Its command would look for a newer one online.
    known = Path(package.__file__).parent / "server/api/collections_data/views"
    workers = json.loads((known / "aggregate-worker-metadata.json").read_text())
    templates = {
        kind: worker["default_base_job_configuration"]
        for each in workers.values()
        for kind, worker in each.items()
    }
    for kind in ("process", "kubernetes"):
        pool = WorkPoolCreate(
            name=f"joinbench-{kind}", type=kind, base_job_template=templates[kind]
        )
        prefect.create_work_pool(pool)
    file = ROOT / "deployments/prefect.yaml"
    deploy = [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all", "--prefect-file"]
    done = subprocess.run([*deploy, file], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for kind in ("process", "kubernetes"):
        for name in ("nightly", "ad-hoc", "sweep"):
            made = prefect.read_deployment_by_name(f"joinbench/{name}-{kind}")
            prefect.delete_deployment(made.id)
            assert (made.work_pool_name, bool(made.schedules)) == (
                f"joinbench-{kind}",
                name == "nightly",
            )
            assert "spec" in made.parameter_openapi_schema["properties"]
            variables = templates[kind]["variables"]
            jsonschema.validate(made.job_variables, variables)
            assert made.job_variables.keys() <= variables["properties"].keys()
        assert validate(made.parameters["spec"])[1] == {}


def test_a_served_spec_keeps_its_meaning_and_its_unset_keys(tmp_path):
    (file := tmp_path / "spec.yaml").write_text("workload: {rows: 1e7}\nlimits:\nname: 010\n")
    given = read_file(file)
    spec = check(given).spec
    served = _as_given(spec.model_dump(mode="json"), given)
    assert served["workload"] == {"rows": 10**7}
    assert check(served).spec == spec
    spec = check(given := {"limits": {"min_link_bandwidth": "1Mbit/s"}}).spec
    assert check(_as_given(spec.model_dump(mode="json"), given)).spec.limits == spec.limits


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--timezone", "Mars/Olympus"], "--timezone"),
        (["--cron", " "], "--cron"),
        (["--collect", "inbox"], "give both"),
        (["--collect", "s3://me:hunter2@bucket", "--publish", "site"], "no password"),
        (["--set", "repeats=0"], "repeats"),
    ],
)
def test_serve_refuses_bad_input_before_it_starts_anything(arguments, words, home):
    with pytest.raises(BadInput, match=words):
        CliRunner().invoke(app, ["serve", *arguments], catch_exceptions=False)
    assert not (home / "serve").exists()


@pytest.mark.slow
def test_serve_refuses_a_bad_schedule_and_a_port_that_is_taken():
    with pytest.raises(BadInput, match="not a schedule"):
        CliRunner().invoke(app, ["serve", "--cron", "61 * * * *"], catch_exceptions=False)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BadInput, match="in use"):
        port = str(taken.getsockname()[1])
        CliRunner().invoke(app, ["serve", "--port", port], catch_exceptions=False)


def test_a_pools_run_that_is_paused_is_not_taken_for_a_silent_one(prefect):
    from joinbench.orchestration import pools

    pools.watch()
    (automation,) = prefect.read_automations_by_name("joinbench: end silent runs")
    for each in prefect.read_automations():
        prefect.delete_automation(each.id)
    pauses = {f"prefect.flow-run.{state}" for state in ("Paused", "Suspended")}
    assert pauses <= automation.trigger.expect - automation.trigger.after


def test_the_bar_of_a_run_that_was_killed_ends(prefect):
    from prefect.client.schemas.actions import ArtifactCreate
    from prefect.client.schemas.filters import ArtifactFilter

    from joinbench.flows import deployments
    from joinbench.orchestration import run_states

    flow_run = prefect.create_flow_run(deployments.ad_hoc, tags=[run_states.tag("0badcafe")])
    bar = {"key": "joinbench-progress", "type": "progress", "data": 39.0}
    made = prefect.create_artifact(ArtifactCreate(flow_run_id=flow_run.id, **bar))
    run_states.mark_killed("0badcafe")
    (ended,) = prefect.read_artifacts(artifact_filter=ArtifactFilter(id={"any_": [made.id]}))
    assert (ended.data, ended.description) == (100, "crashed")
