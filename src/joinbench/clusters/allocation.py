"""The batch allocation that this process runs in, as the batch system's variables describe it."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from socket import gethostname

import psutil

from joinbench.common.words import count, size
from joinbench.internals.distributed import machine_bytes


@dataclass(frozen=True)
class Allocation:
    system: str
    cores: int
    """On this node, as is `memory_bytes`."""
    memory_bytes: int
    nodes: int
    slots: int
    """How many MPI ranks it has room for, over all its nodes."""

    def __str__(self) -> str:
        has = f"{count(self.cores, 'core')} and {size(self.memory_bytes)}"
        return f"the {self.system} allocation, which has {has} on this node"


def current_allocation(env: Mapping[str, str] = os.environ) -> Allocation | None:
    """None outside one, and in the shell that `salloc` opens on a login node."""
    if "SLURM_JOB_ID" in env:
        return _slurm(env)
    if "PBS_JOBID" in env:
        slots = Counter(_lines(env.get("PBS_NODEFILE")))
        return _from_hosts("PBS", slots, _number(env, "NCPUS") or _number(env, "PBS_NUM_PPN"))
    if "LSB_JOBID" in env:
        words = env.get("LSB_MCPU_HOSTS", "").split()
        return _from_hosts("LSF", _add_up(zip(words[::2], words[1::2], strict=False)))
    if "JOB_ID" in env and "NSLOTS" in env:
        slots = _add_up(map(str.split, _lines(env.get("PE_HOSTFILE"))))
        return _from_hosts("Grid Engine", slots, 0 if slots else _number(env, "NSLOTS"))
    return None


def _slurm(env: Mapping[str, str]) -> Allocation | None:
    if not (cores := _number(env, "SLURM_CPUS_ON_NODE")):
        return None
    memory_mib = (
        _number(env, "SLURM_MEM_PER_NODE")
        or _number(env, "SLURM_MEM_PER_CPU") * cores
        or _number(env, "SLURM_MEM_PER_GPU") * _number(env, "SLURM_GPUS_ON_NODE")
    )
    nodes = _number(env, "SLURM_JOB_NUM_NODES") or 1
    memory_bytes = min(memory_mib * 2**20, machine_bytes()) or _share_of_memory(cores)
    return Allocation("Slurm", cores, memory_bytes, nodes, _number(env, "SLURM_NTASKS") or nodes)


def _from_hosts(system: str, slots: Counter[str], cores: int = 0) -> Allocation | None:
    here = gethostname().partition(".")[0]
    on_this_host = [number for host, number in slots.items() if host.partition(".")[0] == here]
    # A job's script runs on the first host.
    if not (cores := max(cores, next(iter(on_this_host or slots.values()), 0))):
        return None
    return Allocation(system, cores, _share_of_memory(cores), len(slots) or 1, slots.total() or 1)


def _share_of_memory(cores: int) -> int:
    """For systems that do not tell a job its memory: the node's, in proportion to the cores."""
    node_cores = max(psutil.cpu_count() or 1, cores)
    return min(psutil.virtual_memory().total * cores // node_cores, machine_bytes())


def _add_up(rows: Iterable[Sequence[str]]) -> Counter[str]:
    """Each row starts with a host and its slots."""
    slots = Counter[str]()
    for host, number, *_ in (row for row in rows if len(row) > 1):
        slots[host] += int(number) if number.isdecimal() else 0
    return slots


def _number(env: Mapping[str, str], name: str) -> int:
    return int(text) if (text := env.get(name, "")).isdecimal() else 0


def _lines(path: str | None) -> list[str]:
    with suppress(OSError):
        return [line for line in Path(path or "").read_text().splitlines() if line]
    return []
