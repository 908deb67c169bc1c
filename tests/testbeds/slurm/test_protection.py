"""Who can reach a cluster, and what is left when its run is killed."""

import os
import shlex
import signal
import stat

import psutil
import pytest
from distributed import Client, Security

from joinbench.common.errors import JoinbenchError
from tests.support import command
from tests.support.servers import wait_for
from tests.testbeds.slurm.support import GPU_LIBRARIES, NETWORK, queue, seconds

pytestmark = pytest.mark.clusters


def open_ports():
    listeners = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
    return {address for address in listeners if address.ip != "127.0.0.1"}


def test_only_the_runs_own_credentials_get_in(connect):
    before = open_ports()
    cluster = connect()
    cluster.open(seconds(120), [])
    folder = cluster.provider.folder

    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert "PRIVATE KEY" not in (folder / "job-0.sh").read_text()
    with pytest.raises(OSError):
        Client(cluster.address, security=Security.temporary(), timeout=2, set_as_default=False)
    with pytest.raises(OSError):
        Client(cluster.address.replace("tls", "tcp"), timeout=2, set_as_default=False)
    # The scheduler, the nanny and the worker. Their HTTP servers are on loopback.
    assert len(open_ports() - before) == 3


def test_an_idle_cluster_ends_by_itself_and_cancels_its_queued_job(connect, bystander):
    jobqueue = {
        "security": False,
        "job_extra_directives": ["--hold"],
        "scheduler_options": {"idle_timeout": "5s"},
    }
    cluster = connect(jobqueue=jobqueue)
    with pytest.raises(JoinbenchError, match=r"ended by itself, after it was idle for 5\.00 s"):
        cluster.open(seconds(120), [])

    assert list(queue()) == [bystander]
    wait_for(lambda: not cluster.provider.folder.exists(), "the folder to go")
    assert cluster.provider.protection == "none"


def test_an_idle_gpu_job_ends_by_itself(connect, bystander, tmp_path):
    jobqueue = {
        "death_timeout": 20,
        "job_script_prologue": [f"export PYTHONPATH={shlex.quote(GPU_LIBRARIES)}"],
        "scheduler_options": {"idle_timeout": "8s"},
    }
    provider = connect(device="gpu", memory_limit="1GiB", jobqueue=jobqueue).provider
    provider.start(seconds(120), tmp_path, [])
    wait_for(lambda: list(queue()) == [bystander], "the job to end")


def test_gpu_ranks_start_a_worker_on_each_gpu(connect, monkeypatch):
    monkeypatch.setattr("joinbench.clusters.cuda.visible_gpus", lambda: 2)
    monkeypatch.setattr("joinbench.clusters.cuda.faults", lambda spec: [])
    launcher = f"mpirun --bind-to none -x PYTHONPATH={GPU_LIBRARIES}"
    cluster = connect(provider="mpi", workers=None, mpi={"launcher": launcher})
    cluster.open(seconds(120), [])

    assert set(cluster.client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == {"0,1", "1,0"}
    assert all(address.startswith("tls://") for address in cluster.workers())


def start_run_with_a_job_queued(bystander):
    """Three jobs that each want a whole node."""
    run = command.start(
        *("run", "--workers=3", "--set=cluster.provider=slurm"),
        f"--set=cluster.interface={NETWORK}",
        "--set=cluster.jobqueue.death_timeout=10m",
        "--set=cluster.jobqueue.job_extra_directives=[--exclusive]",
    )
    wanted = ["PENDING", "PENDING", "RUNNING", "RUNNING"]
    wait_for(lambda: sorted(queue().values()) == wanted, "two jobs to run and one to wait")
    (child,) = [
        each
        for each in psutil.Process(run.pid).children()
        if "joinbench.clusters.hpc_process" in each.cmdline()
    ]
    return run, child


def test_a_killed_runs_jobs_are_cancelled_at_once(bystander, home, server):
    run, _ = start_run_with_a_job_queued(bystander)
    run.kill()
    run.communicate()
    wait_for(lambda: list(queue()) == [bystander], "the jobs to be cancelled", timeout_s=50)
    command.assert_no_process_left(home)


def test_cleanup_removes_what_is_left_when_the_scheduler_is_killed_too(bystander, home, server):
    run, child = start_run_with_a_job_queued(bystander)
    ours = queue().keys() - {bystander}
    assert "Nothing was left" in command.joinbench("cleanup").out
    child.send_signal(signal.SIGSTOP)
    run.kill()
    child.kill()
    run.communicate()

    listed = command.joinbench("cleanup", "--dry-run").out
    # The running jobs may have ended already, for want of a scheduler. The last has yet to try.
    last = max(ours, key=int)
    assert f"left Slurm job {last}\n" in listed
    assert f"left the folder {home}/clusters/joinbench-" in listed
    assert last in queue()

    assert command.joinbench("cleanup").code == 0
    wait_for(lambda: list(queue()) == [bystander], "the jobs to end")
    assert "Nothing was left" in command.joinbench("cleanup").out


@pytest.mark.parametrize("provider", ["slurm", "mpi"])
def test_orphaned_workers_end_by_themselves(connect, bystander, provider):
    cluster = connect(provider=provider)
    cluster.open(seconds(120), [])
    worker = psutil.Process(*cluster.client.run(os.getpid).values())

    os.kill(cluster.client.run_on_scheduler(os.getpid), signal.SIGKILL)

    wait_for(lambda: not worker.is_running(), "the worker to end")
    wait_for(lambda: list(queue()) == [bystander], "the job to end")
    wait_for(lambda: len(cluster.provider.leftovers()) == 1, "only the folder to be left")
