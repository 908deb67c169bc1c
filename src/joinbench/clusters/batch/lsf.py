"""IBM Spectrum LSF 10."""

import re
from collections.abc import Sequence
from typing import Any

from joinbench.clusters.batch.system import JobState, Phase, System, call

_PHASES: dict[str, Phase] = {
    **dict.fromkeys(("PEND", "PSUSP", "WAIT", "PROV"), "pending"),
    **dict.fromkeys(("RUN", "USUSP", "SSUSP", "UNKWN"), "running"),
}


class Lsf(System):
    title = "LSF"
    job_class = "dask_jobqueue.lsf:LSFJob"
    keys = frozenset({"ncpus", "mem", "lsf_units", "use_stdin"})
    submit, name_flag, cancel, query = "bsub", "-J", "bkill", "bjobs"
    gpu_request = re.compile(r"(?<!\S)-gpu\b(.*?num=(?P<count>\d+))?|\bngpus_")
    # By default LSF may give a card to two jobs. Its other mode would shut the scheduler out.
    gpu_directive = '-gpu "num={count}:mode=shared:j_exclusive=yes"'

    def gpus_asked_for(self, lines: Sequence[str], cores: int) -> int | None:
        count = super().gpus_asked_for(lines, cores)
        return count and count * (cores if "/task" in _gpu_option(lines) else 1)

    def notes(self, keywords: dict[str, Any]) -> list[str]:
        option = _gpu_option(keywords["job_extra_directives"])
        if not option or re.search("j_exclusive=yes|exclusive_process", option):
            return []
        return ["Your -gpu lacks j_exclusive=yes, so LSF may give those GPUs to another job too."]

    def faults(self, keywords: dict[str, Any]) -> list[str]:
        hours_minutes, _, seconds = keywords.get("walltime", "").rpartition(":")
        if ":" in hours_minutes and seconds:
            return [f"cluster.jobqueue.walltime: LSF takes hours:minutes. Write '{hours_minutes}'."]
        return []

    def states(self, name: str, ids: Sequence[str] = ()) -> dict[str, JobState]:
        columns = "jobid stat pend_reason exit_reason delimiter='|'"
        listing = call(
            "bjobs", "-a", "-noheader", "-J", name, "-o", columns, harmless="not found|job found"
        )
        rows = [line.split("|") for line in listing.splitlines() if line.count("|") >= 3]
        return {
            job: JobState(_PHASES.get(state, "ended"), " ".join(r for r in reasons if r != "-"))
            for job, state, *reasons in rows
        }


def _gpu_option(lines: Sequence[str]) -> str:
    return next((line for line in lines if re.search(r"(?<!\S)-gpu\b", line)), "")
