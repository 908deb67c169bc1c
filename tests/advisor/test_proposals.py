"""Nodes' shapes, from flags or sinfo, and the settings that are proposed for them."""

import pytest

from joinbench.advisor.explain import explain
from joinbench.advisor.resources.nodes import Node
from joinbench.common.errors import BadInput
from tests.advisor.support import assert_finds, jobqueue, script, serious

GIB = 2**30
SINFO = """\
cpu*|64|256000|(null)|40|1-00:00:00
cpu*|32|128000|(null)|2|1-00:00:00
gpu|32|512000|gpu:a100:4(S:0-1)|6|4:00:00"""


@pytest.mark.parametrize(
    ("data_gib", "launch", "jobs"),
    [
        (20, "local-cluster", 1),
        (200, "jobqueue-login-node", 5),
        (1000, "jobqueue-in-job", 22),
        (4000, "dask-mpi", 1),
    ],
)
def test_the_way_to_launch_follows_the_size(data_gib, launch, jobs):
    proposal = explain(None, node=Node(64, 256 * GIB), data_bytes=data_gib * GIB).proposal
    assert (proposal.launch, proposal.jobs, proposal.threads_per_worker) == (launch, jobs, 4)
    assert proposal.workers * proposal.memory_per_worker_bytes > 4.9 * data_gib * GIB
    assert proposal.partitions % (proposal.workers * 4) == 0


@pytest.mark.parametrize(
    ("system", "counted"), [("slurm", ""), ("pbs", ""), ("lsf", ""), ("sge", "YES"), ("sge", "JOB")]
)
@pytest.mark.parametrize("node", [Node(48, 192 * 10**9), Node(7, 8 * GIB), Node(32, 500 * GIB, 4)])
def test_proposed_settings_pass_the_checks(plan_of, install, tmp_path, system, counted, node):
    install("qconf", f"gpu gpu INT <= YES {counted} 0 0")
    (tmp_path / "lsf.conf").write_text("LSF_UNIT_FOR_LIMITS=MB\n")
    proposal = explain(None, section=system, node=node, data_bytes=node.memory_bytes).proposal
    lines = [line.strip(" ,").split("=", 1) for line in proposal.python.splitlines()[3:-2]]
    settings = jobqueue(system, ";".join(f"{key}: {value}" for key, value in lines))
    plan = plan_of(settings, workers=proposal.workers, node=node)
    assert serious(plan) == []
    assert (plan.jobs, plan.workers) == (proposal.jobs, proposal.workers)
    assert plan.memory_per_worker_bytes == pytest.approx(proposal.memory_per_worker_bytes, rel=0.01)


def test_sinfo_gives_the_commonest_node_of_the_queue(plan_of, install):
    install("sinfo", SINFO)
    assert explain(None, data_bytes=GIB).proposal.workers == 16
    on_gpus = plan_of(jobqueue("slurm", "queue: gpu"), data_bytes=GIB).proposal
    assert (on_gpus.workers, "LocalCUDACluster" in on_gpus.python) == (4, True)
    assert explain(None, node=Node(cores=8), data_bytes=GIB).proposal.workers == 2


@pytest.mark.parametrize(
    "case",
    [
        ("-p gpu; -c 64", "error", "--cpus-per-task", "has 32"),
        ("--mem=256G", "error", "--mem", "has 250 GiB"),
        ("--gres=gpu:1", "error", "--gres", "has 0"),
        ("-p gpu; -N 7", "error", "--nodes", "has 6"),
        ("-p gpus", "error", "--partition", "cpu, gpu"),
        ("-p gpu; -t 5:00:00", "warning", "--time", "4 hours"),
    ],
)
def test_a_request_that_no_node_can_hold(plan_of, install, case):
    install("sinfo", SINFO)
    assert_finds(plan_of(script("slurm", case[0], "")), *case[1:])


def test_sinfo_is_not_believed_about_another_cluster(plan_of, install):
    install("sinfo", SINFO)
    assert serious(plan_of(script("slurm", "-M other; -p big; -c 128"))) == []


@pytest.mark.parametrize(("output", "code"), [(SINFO, 1), ("nonsense", 0)])
def test_a_proposal_needs_a_shape(install, output, code):
    install("sinfo", output, code)
    with pytest.raises(BadInput, match="--node-cores and --node-memory"):
        explain(None, data_bytes=GIB)
