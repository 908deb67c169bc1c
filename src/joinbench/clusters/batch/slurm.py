"""Slurm."""

import os
import re
from collections.abc import Sequence

from joinbench.clusters.batch.system import JobState, System, call

_WAITING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "RESV_DEL_HOLD")
_STARTED = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "COMPLETING")
_HOPELESS = re.compile(r"Partition(Config|TimeLimit)|BadConstraints|Max\w*PerJob|Never")


class Slurm(System):
    title = "Slurm"
    job_class = "dask_jobqueue.slurm:SLURMJob"
    keys = frozenset({"account", "job_cpu", "job_mem"})
    submit, name_flag, cancel, query = "sbatch", "-J", "scancel", "squeue"
    gpu_request = re.compile(
        r"(--gres[= ]\S*?gpu|--gpus(-per-(node|task))?(?=[= ])|(?<!\S)-G(?=[ \d]))"
        r"(\S*?[:= ]?(?<![a-z\d])(?P<count>\d+)(?![\w.:]))?"
    )
    gpu_directive = "--gres=gpu:{count}"

    def log_directives(self, quoted_path: str) -> list[str]:
        return [f"-o {quoted_path.replace('%', '%%')}"]

    def states(self, name: str, ids: Sequence[str] = ()) -> dict[str, JobState]:
        listing = call(
            *("squeue", "--noheader", "--all", "--states=all", "--format=%A|%T|%P|%r"),
            *(f"--user={os.getuid()}", f"--name={name}"),
        )
        rows = [line.split("|", 3) for line in listing.splitlines() if line.count("|") >= 3]
        return {job: _state(*rest) for job, *rest in rows}

    def free_gpus(self, queue: str | None) -> list[int]:
        # Slurm says only "Resources", whichever of them is short.
        listing = call(
            *("sinfo", "--noheader", "--Node", "--states=idle,mixed,allocated"),
            *("--Format=Gres:300,GresUsed:300", *([f"--partition={queue}"] if queue else [])),
        )
        rows = [line.split() for line in listing.splitlines()]
        return [_gpus(row[0]) - _gpus(row[1]) for row in rows if len(row) == 2]


def _gpus(resources: str) -> int:
    return sum(map(int, re.findall(r"\bgpu:(?:[^:,]*:)??(\d+)(?=$|[(,])", resources)))


def _state(state: str, partitions: str, reason: str) -> JobState:
    reason = "" if reason == "None" else reason
    if state in _WAITING:
        # Of several partitions, the reason speaks of only one.
        return JobState("pending", reason, "," not in partitions and bool(_HOPELESS.search(reason)))
    if state in _STARTED:
        return JobState("running")
    return JobState("ended", ", ".join(filter(None, (state, reason))))
