"""Each way that jobs fail, caused for real, and what the user is told."""

import re
import sys
import time
from pathlib import Path

import pytest

from joinbench.common.errors import DeadlinePassed, JoinbenchError
from tests.support.servers import free_port, wait_for
from tests.testbeds.slurm.support import (
    ADDRESS,
    message_of,
    queue,
    sbatch,
    seconds,
    slurm,
    wait_until_ended,
)

pytestmark = pytest.mark.clusters


def failure_of(cluster, deadline_s=120, kind=JoinbenchError):
    with pytest.raises(JoinbenchError) as caught, cluster.diagnosing():
        cluster.open(seconds(deadline_s), [])
    assert caught.type is kind, message_of(caught)
    return message_of(caught)


@pytest.mark.parametrize("provider", ["slurm", "pbs"])
def test_a_rejected_job(connect, provider):
    message = failure_of(connect(provider=provider, jobqueue={"queue": "nowhere"}))
    assert re.search(r"^(Slurm|PBS) rejected the job: `(sbatch|qsub) .* exited with 1", message)
    assert "invalid partition specified: nowhere" in message


def test_more_gpus_than_a_node_has(connect):
    message = failure_of(connect(device="gpu", memory_limit="100MB", jobqueue={"processes": 3}))
    assert "Requested node configuration is not available" in message
    assert "GPUs 3" in message


def test_no_gpu_free(connect):
    hog = sbatch("--nodes=2", "--gres=gpu:2", command="sleep 300")
    wait_for(lambda: queue()[hog] == "RUNNING", "the job that takes every GPU")
    cluster = connect(device="gpu", memory_limit="1GiB")

    message = failure_of(cluster, 5, DeadlinePassed)

    assert "1 of 1 jobs were queued after 5 s" in message
    assert re.search(r"Job \d+ is pending: Resources", message)
    assert "No node has enough GPUs free: a job needs 1, and the most on any node is 0" in message
    cluster.close(seconds(60))
    assert queue()[hog] == "RUNNING"
    slurm("scancel", hog)
    wait_until_ended(hog)


def test_a_pending_job_and_its_time_in_the_queue(connect):
    # As a GPU job: its deadline then need not allow for a scheduler to start here.
    held = {"job_extra_directives": ["--hold"]}
    cluster = connect(workers=2, device="gpu", memory_limit="1GiB", jobqueue=held)
    message = failure_of(cluster, 5, DeadlinePassed)
    assert re.search(r"Job \d+ and 1 more are pending: JobHeld", message)
    assert "GPUs free" not in message
    assert cluster.provider.queue_s > 1


def test_a_job_that_can_never_start_is_not_waited_for(connect):
    message = failure_of(connect(jobqueue={"queue": "short", "walltime": "02:00:00"}))
    assert re.search(r"is pending: Partition\w+\.\nWaiting will not start it", message)
    assert "walltime 02:00:00" in message


def test_a_job_that_dies(connect):
    prologue = ["echo 'module: cannot load cuda/99' >&2", "exit 3"]
    message = failure_of(connect(jobqueue={"job_script_prologue": prologue}))
    assert re.search(r"Job \d+ ended \(FAILED.*\): module: cannot load cuda/99\.", message)
    assert "cuda/99" in Path(message.rpartition("Its log is ")[2]).read_text()


def test_nodes_without_dask(connect):
    message = failure_of(connect(jobqueue={"python": f"{sys.executable} -I -S"}))
    assert re.search(r"Job \d+ lacks software: .*No module named 'distributed'", message)


def test_nodes_that_cannot_reach_the_scheduler(connect):
    closed = {"contact_address": f"tls://{ADDRESS}:{free_port()}"}
    message = failure_of(connect(jobqueue={"death_timeout": 1, "scheduler_options": closed}))
    assert re.search(r"Job \d+ could not reach the scheduler: .* Set cluster.interface", message)


def test_a_job_that_slurm_kills_for_its_memory(connect):
    hoard = f"{sys.executable} -c 'import time; held = b\"x\" * 2**27; time.sleep(100)'"
    jobqueue = {
        "job_mem": "64M",
        "job_extra_directives": ["--acctg-freq=task=1"],
        "job_script_prologue": [hoard],
    }
    message = failure_of(connect(jobqueue=jobqueue))
    assert re.search(r"Job \d+ ran out of memory: .*xceeded.*memory limit", message)


def test_a_worker_that_its_nanny_kills_for_its_memory(connect):
    cluster = connect(jobqueue={"memory": "400MiB", "job_mem": "2G"})
    cluster.open(seconds(120), [])
    hoard = cluster.client.submit(lambda: (b"x" * 500 * 2**20, time.sleep(100)))
    wait_for(lambda: cluster.departures, "the worker to be killed")
    hoard.cancel()

    (cause,) = cluster.provider.diagnose()

    assert re.search(r"Job \d+ ran out of memory: Worker .* exceeded 95% memory budget", cause)
    assert "Raise cluster.jobqueue.memory" in cause


def test_workers_with_another_dask(connect):
    prologue = [f"export PYTHONPATH={Path(sys.prefix, 'old-dask')}"]
    cluster = connect(jobqueue={"job_script_prologue": prologue})
    cluster.open(seconds(120), [])
    assert re.match(
        r"dask is (\S+) here, \1 on the scheduler, 2026.7.0 on the workers", cluster.mismatches[0]
    )


def test_more_ranks_than_mpi_has_slots(connect):
    cluster = connect(provider="mpi", workers=3, mpi={"launcher": "mpirun --host localhost:2"})
    assert "MPI has not enough slots for 3 ranks. Lower cluster.workers" in failure_of(cluster)
