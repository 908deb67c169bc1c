"""Settings and a way to launch, from a node's shape and the size of the data.

These are rules of thumb for a first run. `tune` measures.
"""

from math import ceil
from typing import Any

from joinbench.advisor.model import Launch, Proposal, size
from joinbench.advisor.rendering import as_python, call
from joinbench.advisor.resources.dialects import write_walltime
from joinbench.advisor.resources.nodes import Node, Site
from joinbench.analysis.capacity import SPILL_SHARE
from joinbench.clusters.batch import SYSTEMS, sge
from joinbench.clusters.batch.keys import GPU_WORKER
from joinbench.common.errors import BadInput
from joinbench.common.sizes import exact_size
from joinbench.common.words import count

_COPIES = 3
"""A join holds its inputs, their shuffled copy and its result."""
_USABLE_SHARE = 0.9
_MOST_THREADS = 4
"""pandas holds the interpreter's lock for part of a join."""
_LEAST_WORKER_BYTES = 2 * 2**30
_PARTITION_BYTES = {"cpu": 2**27, "gpu": 2**30}
_MOST_FROM_LOGIN_NODE, _MOST_AS_JOBS = 8, 32


def propose(system: str, site: Site, queue: str | None, data_bytes: int) -> Proposal:
    """For the commonest kind of node in the queue."""
    node = max(site.nodes(queue), key=lambda node: node.count or 0, default=Node())
    if not (node.cores and node.memory_bytes):
        raise BadInput(
            "--data-size needs a node's shape, and there is no sinfo to tell it. "
            "Give --node-cores and --node-memory, and --node-gpus if it has any."
        )
    step_bytes = 2**30 if node.memory_bytes >= 10 * 2**30 else 2**20
    usable_bytes = int(node.memory_bytes * _USABLE_SHARE) // step_bytes * step_bytes
    needed_bytes = data_bytes * _COPIES / SPILL_SHARE
    nodes = ceil(needed_bytes / usable_bytes)
    processes = node.gpus or _processes(node.cores, usable_bytes)
    threads = 1 if node.gpus else node.cores // processes
    each_bytes = usable_bytes // processes // 2**20 * 2**20 or usable_bytes // processes
    reason = (
        f"Joining {size(data_bytes)} without spilling takes about {size(needed_bytes)} of workers' "
        f"memory, and a node can give {size(usable_bytes)}: {count(nodes, 'node')}. "
    )
    workers, jobs = nodes * processes, nodes
    launch: Launch
    if nodes == 1:
        launch = "local-cluster"
        reason += "Use a LocalCluster in one job: nothing waits for a second, or crosses a network."
        if data_bytes <= 2**30:
            reason += " Data this small may need no cluster: try pandas, Polars or DuckDB first."
        python = _local(processes, threads, each_bytes, is_gpu=bool(node.gpus))
    elif nodes > _MOST_AS_JOBS:
        launch, workers, jobs = "dask-mpi", workers - 2, 1
        reason += (
            "Use dask-mpi in one job: sites limit how many jobs one user may run, and all nodes "
            f"then start together. Ask for {processes} tasks to a node; two ranks are no workers."
        )
        python = _mpi(threads, each_bytes, is_gpu=bool(node.gpus))
    else:
        launch = "jobqueue-login-node" if nodes <= _MOST_FROM_LOGIN_NODE else "jobqueue-in-job"
        reason += (
            "Use dask-jobqueue from a login node: a scheduler for so few workers is light. If the "
            "run is unattended, or compute nodes cannot reach that node, run the same inside a job."
            if launch == "jobqueue-login-node"
            else "Use dask-jobqueue inside a small, long job: a scheduler for so many workers is "
            "too heavy for a login node."
        )
        python = as_python(system, _jobqueue(system, node, processes, threads, usable_bytes), nodes)
    if node.gpus:
        reason += " This counts the host's memory: what does not fit the GPUs spills to it."
    if node.count and nodes > node.count:
        reason += f" The queue has only {count(node.count, 'node')} of this kind: expect spilling."
    by_size = ceil(data_bytes / _PARTITION_BYTES["gpu" if node.gpus else "cpu"])
    partitions = ceil(by_size / (workers * threads)) * workers * threads
    return Proposal(launch, reason, jobs, workers, threads, each_bytes, partitions, python)


def _processes(cores: int, memory_bytes: int) -> int:
    """The fewest that keep threads low, unless that leaves a worker too little memory."""
    roomy = [
        number
        for number in range(1, cores + 1)
        if cores % number == 0 and (number == 1 or memory_bytes / number >= _LEAST_WORKER_BYTES)
    ]
    return next((number for number in roomy if cores // number <= _MOST_THREADS), roomy[-1])


def _local(processes: int, threads: int, each_bytes: int, *, is_gpu: bool) -> str:
    keywords = {"n_workers": processes, "threads_per_worker": threads}
    module, name = ("dask_cuda", "LocalCUDACluster") if is_gpu else ("distributed", "LocalCluster")
    return call(module, name, keywords | {"memory_limit": exact_size(each_bytes)})


def _mpi(threads: int, each_bytes: int, *, is_gpu: bool) -> str:
    worker = ", worker_class='dask_cuda.CUDAWorker'" if is_gpu else ""
    return (
        "from dask_mpi import initialize\n\n"
        f"initialize(nthreads={threads}, memory_limit={exact_size(each_bytes)!r}{worker})\n"
    )


def _jobqueue(
    system: str, node: Node, processes: int, threads: int, memory_bytes: int
) -> dict[str, Any]:
    cores, gpus = processes * threads, node.gpus
    values: dict[str, Any] = {"cores": cores, "processes": processes}
    values |= {"memory": exact_size(memory_bytes), "walltime": write_walltime(system, 3600)}
    values |= {"queue": node.queue} if node.queue else {}
    values |= {"local-directory": "$TMPDIR"} | ({"worker-command": GPU_WORKER} if gpus else {})
    if system == "sge":
        # Only Univa's and Altair's Grid Engine have the first.
        name = "m_mem_free" if "m_mem_free" in (sge.resources() or ["m_mem_free"]) else "mem_free"
        memory = f"{name}={memory_bytes // cores // 2**20}M"
        values["resource-spec"] = f"{memory},{sge.gpu_resource(gpus, cores)}" if gpus else memory
        values["job-extra-directives"] = [f"-pe smp {cores}"]
    elif gpus and system == "pbs":
        values["resource-spec"] = f"select=1:ncpus={cores}:mem={memory_bytes >> 20}mb:ngpus={gpus}"
    elif gpus:
        values["job-extra-directives"] = [SYSTEMS[system].gpu_directive.format(count=gpus)]
    return values
