"""What is left when a run is killed, or falls silent."""

import pytest

from joinbench.common.errors import JoinbenchError
from tests.support import command
from tests.support.servers import wait_for
from tests.testbeds.slurm.support import seconds
from tests.testbeds.yarn import testbed

pytestmark = pytest.mark.clusters


def test_cleanup_removes_a_killed_runs_application(bystander, prefect):
    # Too many for the nodes, so the run is still waiting when it is killed.
    run = command.start(
        *("run", "--workers=3", "--set=cluster.provider=yarn", "--set=cluster.yarn.vcores=5"),
        f"--set=cluster.yarn.variables.PYTHONPATH={testbed.SKEIN}",
    )
    try:
        (ours,) = wait_for(lambda: testbed.applications(states="RUNNING"), "the application")
    finally:
        run.kill()
        run.communicate()
    assert sorted(testbed.live_applications()) == [bystander, ours["id"]]

    done = command.joinbench("cleanup")
    assert (done.code, done.out.splitlines()) == (
        0,
        [f"Run {ours['name'][10:18]} left YARN application {ours['id']}", "Removed 1."],
    )


def test_containers_that_wait_are_explained_and_a_silent_runs_application_ends(
    connect, bystander, tmp_path
):
    # The master takes a vcore on one node, and the scheduler the whole of the other.
    provider = connect(vcores=5, scheduler_vcores=5, idle_timeout="8s").provider

    def give_up_once_one_is_placed():
        check()
        if len(provider._submission.waiting()) == 1:
            raise JoinbenchError("as the deadline would")

    check, provider.check = provider.check, give_up_once_one_is_placed
    with pytest.raises(JoinbenchError, match="as the deadline would"):
        provider.start(seconds(240), tmp_path, [])
    waiting, free, remedy = provider.diagnose()
    assert "containers wait in the queue" in waiting
    assert waiting.endswith(", vcores 5.")
    assert free == "The node with the most free has memory 7.00 GiB, vcores 4, GPUs 2."
    assert remedy.startswith("Lower cluster.workers")

    provider._submission.stop_heartbeat()
    wait_for(lambda: testbed.live_applications() == [bystander], "the application to end")
    wait_for(lambda: testbed.staged_applications() == [bystander], "its files to go")
    with pytest.raises(JoinbenchError, match="ended by itself, after its run was silent for 8 s"):
        wait_for(check, "the end to be noticed")
