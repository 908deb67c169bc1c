"""From a spec to dask-jobqueue's keywords that make its jobs. Nothing is started."""

import math
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from joinbench.clusters import cuda
from joinbench.clusters.batch import SYSTEMS
from joinbench.clusters.batch.conflicts import conflicts
from joinbench.clusters.batch.keys import CPU_WORKER, GPU_WORKER, Keys, read_keys
from joinbench.common.words import size
from joinbench.internals.distributed import usual_layout
from joinbench.spec import ClusterSpec

DEFAULT_WORKERS = 2
DEFAULT_MEMORY_BYTES = {"cpu": 2 * 2**30, "gpu": 16 * 2**30}
"""Of each worker."""
_NOT_FOR_THE_JOB = {
    *("name", "config_name", "security", "scheduler_options", "use_stdin"),
    *("log_directory", "shared_temp_directory"),
}


@dataclass(frozen=True, kw_only=True)
class JobSettings:
    keywords: dict[str, Any]
    """For the job class. A run adds its scheduler, job name, log file and credentials."""
    keys: Keys
    """What the user wrote, in the spec and in their own YAML."""
    device: str
    jobs: int
    workers: int
    memory_is_the_jobs: bool
    """Whether dask-jobqueue's `memory` set it, and not `cluster.memory_limit`."""
    faults: list[str]
    notes: list[str]


def job_settings(cluster: ClusterSpec) -> JobSettings:
    system = SYSTEMS[cluster.provider]
    keys, faults = read_keys(cluster.provider, cluster.jobqueue)
    starts_gpu_workers = "dask_cuda" in (keys.worker_command or "")
    device = {"auto": "gpu" if starts_gpu_workers else "cpu"}.get(cluster.device, cluster.device)
    requests = [*keys.job_extra_directives, keys.resource_spec or ""]
    gpus = system.gpus_asked_for(requests, keys.ncpus or keys.cores or keys.processes or 1)
    processes, cores = _shape(cluster, keys, device, gpus)
    each_bytes = cluster.memory_limit or DEFAULT_MEMORY_BYTES[device]
    memory_bytes = keys.memory if keys.memory and not cluster.memory_limit else None
    keywords = keys.model_dump(exclude=_NOT_FOR_THE_JOB, exclude_none=True) | {
        "cores": cores,
        "processes": processes,
        "memory": memory_bytes or each_bytes * processes,
        **_worker(cluster, keys, device),
    }
    if device == "gpu" and gpus is None:
        keywords |= system.asking_for_gpus(processes, keywords)
    jobs = math.ceil((cluster.workers or DEFAULT_WORKERS) / processes)
    faults += conflicts(cluster, keys, keywords, device, jobs)
    if device == "gpu" and gpus and gpus != processes:
        faults.append(
            f"cluster.jobqueue.processes: a job asks for {gpus} GPUs, and each gets a worker. "
            f"Set it to {gpus}, or leave it out."
        )
    if device == "cpu" and starts_gpu_workers:
        faults.append("cluster.device: worker_command starts GPU workers. Change one of them.")
    return JobSettings(
        keywords=keywords,
        keys=keys,
        device=device,
        jobs=jobs,
        workers=jobs * processes,
        memory_is_the_jobs=bool(memory_bytes),
        faults=faults,
        notes=[*_notes(cluster, keys, keywords, jobs, device), *system.notes(keywords)],
    )


def _shape(cluster: ClusterSpec, keys: Keys, device: str, gpus: int | None) -> tuple[int, int]:
    """The workers and the cores of a job. One thread is the spec's default, and so gives way."""
    threads, processes = cluster.threads_per_worker, keys.processes
    if not processes and device == "gpu":
        processes = gpus or 1
    if not keys.cores:
        return processes or 1, (processes or 1) * threads
    if threads == 1:
        return processes or usual_layout(keys.cores)[0], keys.cores
    processes = processes or max(keys.cores // threads, 1)
    return processes, processes * threads


def _worker(cluster: ClusterSpec, keys: Keys, device: str) -> dict[str, Any]:
    """dask-jobqueue joins these into a line of shell, and quotes nothing."""
    arguments = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = keys.worker_command or CPU_WORKER
    if device == "gpu":
        arguments += cuda.worker_arguments(cluster)
        command = GPU_WORKER if command == CPU_WORKER else command
    interface = cluster.interface or keys.interface
    keywords = {
        # -P: a file in the user's folder must not stand in for a library.
        "python": keys.python or f"{shlex.quote(sys.executable)} -P",
        "worker_command": command,
        "worker_extra_args": [*arguments, *keys.worker_extra_args],
        "death_timeout": math.ceil(keys.death_timeout or 60),
        "interface": interface and shlex.quote(interface),
        "local_directory": keys.local_directory and _quote_all_but_variables(keys.local_directory),
    }
    return {key: value for key, value in keywords.items() if value}


def _quote_all_but_variables(path: str) -> str:
    """Scratch space is usually named by a variable that only the job has, such as $TMPDIR."""
    parts = re.split(r"(\$\w+|\$\{\w+\})", re.sub(r"^~(?=/|$)", "$HOME", path))
    return "".join(
        f'"{part}"' if index % 2 else shlex.quote(part) for index, part in enumerate(parts) if part
    )


def _notes(
    cluster: ClusterSpec, keys: Keys, keywords: dict[str, Any], jobs: int, device: str
) -> Iterator[str]:
    processes = keywords["processes"]
    yield (
        f"Jobs: {jobs}, each with {processes} x {keywords['cores'] // processes} "
        f"(workers x threads) and {size(keywords['memory'])}."
    )
    if cluster.workers and cluster.workers % processes:
        yield f"cluster.workers was rounded up to {jobs * processes}, to fill whole jobs."
    if not keys.memory and not cluster.memory_limit:
        yield "The memory is a default. Set cluster.memory_limit or cluster.jobqueue.memory."
    if cluster.device == "auto" and device == "cpu":
        yield "The jobs start CPU workers. For GPU workers, set cluster.device to gpu."
