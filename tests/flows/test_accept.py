"""`joinbench accept`, on a running cluster."""

from contextlib import ExitStack

import pytest

from joinbench.store.database import Database
from tests.support import planted
from tests.support.clusters import dask_cluster, on_workers, traces_of_joinbench
from tests.support.command import joinbench

SHORT = "--set=workload.rows=2e4", "--set=workload.engines=dask-tasks", "--set=repeats=1"


@pytest.mark.parametrize(
    ("flag", "fault"),
    [("--soak=2d", "accept.soak"), ("--soak=long", "accept.soak"), ("--hosts=/", "--hosts")],
)
def test_bad_input_starts_nothing(flag, fault):
    from typer.testing import CliRunner

    from joinbench.cli import app

    assert str(CliRunner().invoke(app, ["accept", flag]).exception).startswith(fault)


@pytest.mark.slow
def test_a_sound_cluster_is_accepted_and_later_its_faults_are_named(prefect, tmp_path):
    hosts = tmp_path / "hosts"
    with dask_cluster(tmp_path, worker_flags=["--memory-limit=1GiB"], workers=3) as client:
        command = "accept", "--address", client.scheduler.address, "--track", "--hosts", hosts
        sound = joinbench(*command, *SHORT, "--soak=1s", "--json")
        assert (sound.code, sound.json["suspects"], hosts.read_text()) == (0, [], ""), sound.err
        assert max(reading["round"] for reading in sound.json["readings"]) >= 3

        victim = max(client.nthreads())
        with ExitStack() as faults:
            for plant in (planted.less_memory, planted.slow_disk, planted.one_flipped_bit):
                faults.enter_context(on_workers(client, plant, [victim]))
            bad = joinbench(*command, *SHORT, "--json")
        assert traces_of_joinbench(client) == []
    run = bad.json
    assert (bad.code, run["status"], run["results"][0]["verified"]) == (3, "completed", True)
    assert {each["worker"] for each in run["suspects"]} == {victim}
    assert {"memory", "disk", "join"} <= {each["test"] for each in run["suspects"]}
    assert hosts.read_text() == f"{run['workers'][0]['node']}\n"
    assert all(reading.accepted_bytes_per_s for reading in Database().find(run["id"]).readings)
    assert joinbench("check").code == 3
