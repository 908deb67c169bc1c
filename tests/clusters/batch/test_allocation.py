"""`local` and `mpi` take their size from the allocation, not from the node."""

import os
import shlex
from socket import gethostname

import psutil
import pytest

from joinbench.clusters.allocation import current_allocation
from joinbench.clusters.base import get_provider
from joinbench.spec import ClusterSpec

SLURM = {"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "4", "SLURM_JOB_NUM_NODES": "2"}


def provider(name, monkeypatch, env, **cluster):
    for key in [key for key in os.environ if key.startswith("SLURM_")]:
        monkeypatch.delenv(key)
    for key, value in env.items():
        monkeypatch.setenv(key, value)
    return get_provider(name)(ClusterSpec(provider=name, device="cpu", **cluster))


@pytest.mark.parametrize(
    "memory",
    [
        {"SLURM_MEM_PER_NODE": "1024"},
        {"SLURM_MEM_PER_CPU": "256"},
        {"SLURM_MEM_PER_GPU": "512", "SLURM_GPUS_ON_NODE": "2"},
    ],
)
def test_local_shares_slurms_cores_and_memory(monkeypatch, memory):
    local = provider("local", monkeypatch, SLURM | memory, threads_per_worker=2)
    assert (local.workers, local.capacity().memory_bytes) == (2, 2**30)
    assert f"memory_limit={2**29}," in local.render()
    assert "the Slurm allocation, which has 4 cores and 1.00 GiB" in local.notes()[0]
    assert "Set cluster.provider to mpi" in local.notes()[1]


def test_more_workers_than_the_allocation_has_room_for(monkeypatch):
    local = provider("local", monkeypatch, SLURM | {"SLURM_MEM_PER_NODE": "512"}, workers=8)
    assert "this allocation has memory for 4 idle workers, not 8" in local.faults()[0]
    assert "8 threads are more than its cores" in local.notes()[1]


def test_mpi_fills_every_node(monkeypatch):
    env = SLURM | {"SLURM_NTASKS": "8", "SLURM_MEM_PER_NODE": "1024"}
    words = shlex.split(provider("mpi", monkeypatch, env, threads_per_worker=2).render())
    assert words[words.index("-n") + 1] == "4"
    assert words[words.index("--memory-limit") + 1] == str(2**29)


@pytest.mark.parametrize(
    ("env", "hosts", "expected"),
    [
        ({"PBS_JOBID": "1.a", "NCPUS": "4", "PBS_NODEFILE": "{file}"}, "{here}\nb\n", (4, 2, 2)),
        ({"PBS_JOBID": "1.a", "PBS_NODEFILE": "{file}"}, "b\n{here}\n{here}\n", (2, 2, 3)),
        ({"LSB_JOBID": "1", "LSB_MCPU_HOSTS": "b 1 {here}.site 4 "}, "", (4, 2, 5)),
        ({"JOB_ID": "1", "NSLOTS": "4"}, "", (4, 1, 1)),
        ({"JOB_ID": "1", "NSLOTS": "6", "PE_HOSTFILE": "{file}"}, "a 2 q\nb 4 q\n", (2, 2, 6)),
    ],
)
def test_other_systems_give_cores_and_a_share_of_memory(
    tmp_path, monkeypatch, env, hosts, expected
):
    names = {"file": tmp_path / "hosts", "here": gethostname().partition(".")[0]}
    names["file"].write_text(hosts.format(**names))
    monkeypatch.setattr(psutil, "cpu_count", lambda: 64)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 2**60)

    found = current_allocation({key: value.format(**names) for key, value in env.items()})

    assert (found.cores, found.nodes, found.slots) == expected
    assert found.memory_bytes == psutil.virtual_memory().total * found.cores // 64


@pytest.mark.parametrize(
    "env", [{}, {"JOB_ID": "of a CI server"}, {"SLURM_JOB_ID": "1"}, {"PBS_JOBID": "1"}]
)
def test_a_login_node_is_no_allocation(env):
    assert current_allocation(env) is None
