"""Keys of a batch spec that contradict each other, or that another key or the run would override.

The spec may override the user's own jobqueue YAML, so only what the spec says is held against it.
"""

import re
from collections.abc import Iterator
from typing import Any

from joinbench.clusters.batch import SYSTEMS
from joinbench.clusters.batch.keys import Keys, normalised
from joinbench.spec import ClusterSpec

MOST_JOBS = 1000
_SET_BY_THE_RUN = {"protocol": "cluster.protocol", "security": "cluster.security"}


def conflicts(
    cluster: ClusterSpec, keys: Keys, keywords: dict[str, Any], device: str, jobs: int
) -> Iterator[str]:
    """`keywords` are what the job is made from."""
    in_spec = normalised(cluster.jobqueue)
    cores, processes = keywords["cores"], keywords["processes"]
    own_cores, threads = keys.cores if "cores" in in_spec else None, cores // processes
    if processes > cores:
        yield (
            f"cluster.jobqueue.cores: {processes} workers to a job need a core each, not {cores} "
            "in all. Raise it, or leave it out."
        )
    elif own_cores and own_cores < cores:
        yield (
            f"cluster.jobqueue.cores: {processes} x {cluster.threads_per_worker} threads need "
            f"{cores} cores, not {own_cores}. Raise it, or leave it out."
        )
    if "memory" in in_spec and cluster.memory_limit:
        yield (
            "cluster.jobqueue.memory: give either this, which is a job's, or "
            "cluster.memory_limit, which is a worker's."
        )
    if "csh" in (keys.shebang or ""):
        yield "cluster.jobqueue.shebang: the script needs a Bourne shell, such as bash."
    if jobs > MOST_JOBS:
        yield (
            f"cluster.workers: that takes {jobs:,} jobs, and the limit is {MOST_JOBS:,}. "
            "Raise cluster.jobqueue.processes."
        )
    yield from SYSTEMS[cluster.provider].faults(keywords)
    if "name" in in_spec:
        yield "cluster.jobqueue.name: jobs are named for their run, so that cleanup finds them."
    if "interface" in in_spec and cluster.interface not in (None, keys.interface):
        yield "cluster.jobqueue.interface: cluster.interface replaces it. Keep one of them."
    if "project" in in_spec and keys.account and keys.project != keys.account:
        yield "cluster.jobqueue.project: it is the old name of account, which is set. Use that."
    if keys.nanny is False and (device == "gpu" or processes > 1):
        yield "cluster.jobqueue.nanny: GPU workers, and several to a job, always have a nanny."
    if "scheduler_options" in in_spec:
        yield from _scheduler_options(keys.scheduler_options, device)
    if own_cores and own_cores > cores:
        yield (
            f"cluster.jobqueue.cores: {processes} x {threads} threads take {cores} cores, not "
            f"{own_cores}. Set it to {cores}, or leave it out."
        )
    if cluster.states("threads_per_worker") and threads > cluster.threads_per_worker:
        yield (
            f"cluster.threads_per_worker: dask-jobqueue splits {cores} cores into {processes} x "
            f"{threads} threads. Make its cores and processes equal, or leave this out."
        )
    yield from _worker_flags(cluster, " ".join(keys.worker_extra_args), processes)


def _scheduler_options(options: dict[str, Any], device: str) -> Iterator[str]:
    for typed in options:
        key, name = f"cluster.jobqueue.scheduler_options.{typed}", typed.replace("-", "_")
        if name in _SET_BY_THE_RUN:
            yield f"{key}: set {_SET_BY_THE_RUN[name]} instead."
        elif device == "gpu" and name != "idle_timeout":
            yield f"{key}: the scheduler of GPU workers runs in a job, and takes only idle_timeout."


def _worker_flags(cluster: ClusterSpec, arguments: str, processes: int) -> Iterator[str]:
    """They come last on the worker's line, and so win."""
    flags = dict(re.findall(r"(?<!\S)(--[\w-]+)(?:[= ]+(?!--)(\S+))?", arguments))
    has_threads = cluster.threads_per_worker > 1 or cluster.states("threads_per_worker")
    overridden = {
        "--protocol": "cluster.protocol",
        "--nworkers": flags.get("--nworkers") != str(processes) and "cluster.jobqueue.processes",
        "--nthreads": has_threads and "cluster.threads_per_worker",
        "--memory-limit": cluster.memory_limit and "cluster.memory_limit",
        "--interface": cluster.interface and "cluster.interface",
        **{
            f"--{key.replace('_', '-')}": size and f"cluster.gpu.{key}" for key, size in cluster.gpu
        },
        **{
            f"--{'disable' if is_on else 'enable'}-{key}": f"cluster.ucx.{key}"
            for key, is_on in cluster.ucx
            if is_on is not None
        },
    }
    for flag in flags:
        if key := overridden.get(flag):
            yield f"cluster.jobqueue.worker_extra_args: {flag} would override {key}. Set only that."
