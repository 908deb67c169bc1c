"""Every try at a sample is on the record, whatever ended it."""

import pytest

import joinbench
from joinbench.clusters.connection import Connection
from joinbench.store.database import Database
from joinbench.tasks import stages
from tests.support import command, sabotage
from tests.support.clusters import dask_cluster

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def harmed(folder):
    """Gives a way to make a run under a plan of sabotage, and get its record."""

    def harmed(plan, **top):
        (folder / "joins").unlink(missing_ok=True)
        (folder / "plan").write_text(plan)
        spec = {
            "cluster": {"address": client.scheduler.address},
            "warmup": {"enabled": False},
            "workload": {"rows": 20_000, "engines": ["dask-tasks"]},
            "repeats": 1,
        }
        record = Database().find(joinbench.run(spec | top).id)
        assert len(record.samples) == len((folder / "joins").read_text())
        return record

    with dask_cluster(folder, sabotage.environment(folder)) as client:
        yield harmed


def tries(record):
    return [(sample.repeat, sample.status) for sample in record.samples]


@pytest.mark.parametrize("runner", ["driver", "cluster"])
def test_a_sample_that_raises_is_rejected_and_taken_again(harmed, prefect, runner):
    record = harmed("raise 2", runner=runner)
    assert record.status == "completed"
    assert tries(record) == [(0, "rehearsal"), (1, "rejected"), (1, "accepted")]
    assert record.samples[1].reason == "RuntimeError: a passing fault"
    _, tasks = command.prefect_states(prefect, record.flow_run_id)
    assert [name for name, _ in tasks].count("join and verify: dask-tasks, repeat 1") == 2


def test_a_sample_that_always_fails_is_tried_three_times_and_the_run_names_the_cause(harmed):
    record = harmed("fail 2+")
    assert (record.status, record.stage) == ("failed", "join")
    assert tries(record) == [(0, "rehearsal"), *[(1, "rejected")] * 3]
    assert record.samples[1].reason == "OSError: a task's fault at https://me:***@disk"
    assert "in each of 3 tries: OSError: a task's fault" in record.error


def test_a_rehearsal_during_which_a_worker_paused_is_rejected(harmed):
    record = harmed("pause 1")
    assert tries(record) == [(0, "rejected"), (0, "rehearsal"), (1, "accepted")]
    assert "paused" in record.samples[0].reason


def test_another_stage_that_is_tried_again_says_so(harmed, folder):
    (folder / "fail-generate").touch()
    record = harmed("")
    assert record.status == "completed"
    warning = "The task 'generate the data' was tried again: RuntimeError: a passing fault."
    assert warning in record.warnings


def test_provisioning_storing_and_teardown_are_on_the_record_too(harmed, monkeypatch):
    def fail_once(owner, name):
        real, errors = getattr(owner, name), [OSError(f"no {name}")]

        def flaky(*arguments, **options):
            if errors:
                raise errors.pop()
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, flaky)

    fail_once(Connection, "open")
    fail_once(stages, "create_markdown_artifact")
    fail_once(Connection, "close")
    record = harmed("")
    assert (record.status, record.torn_down) == ("completed", True)
    assert [warning for warning in record.warnings if "tried again" in warning] == [
        "The task 'provision' was tried again: OSError: no open.",
        "The task 'store' was tried again: OSError: no create_markdown_artifact.",
        "The task 'tear down' was tried again: OSError: no close.",
    ]
