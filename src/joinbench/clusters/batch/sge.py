"""Grid Engine. Each site names its own resources, so only `gpu` is guessed."""

import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from joinbench.clusters.batch.system import CommandFailed, JobState, System, call


class Sge(System):
    title = "Grid Engine"
    job_class = "dask_jobqueue.sge:SGEJob"
    keys = frozenset({"resource_spec"})
    submit, name_flag, cancel, query = "qsub", "-N", "qdel", "qstat"
    gpu_request = re.compile(r"\b(n?gpus?|gpu_card|cuda)=(?P<count>\d+)")
    gpu_directive = "-l gpu={count}"
    # Grid Engine ignores the first line of a script, and its default shell is csh.
    other_directives = ("-S /bin/bash",)

    def notes(self, keywords: dict[str, Any]) -> list[str]:
        if "resource_spec" in keywords:
            return []
        return [
            "The jobs ask Grid Engine for no cores or memory, since each site names these itself. "
            "Set resource_spec and job_extra_directives in cluster.jobqueue."
        ]

    def states(self, name: str, ids: Sequence[str] = ()) -> dict[str, JobState]:
        try:
            listing = ElementTree.fromstring(call("qstat", "-xml"))
        except ElementTree.ParseError:
            raise CommandFailed("`qstat -xml` gave no XML. Is this Grid Engine?") from None
        letters = {
            job.findtext("JB_job_number", ""): job.findtext("state", "")
            for job in listing.iter("job_list")
            if job.findtext("JB_name") == name
        }
        return {
            job: JobState("pending", _reason(job), "E" in state)
            if "q" in state
            else JobState("running")
            for job, state in letters.items()
        }


def _reason(job: str) -> str:
    details = call("qstat", "-j", job, harmless="do not exist")
    found = re.search(r"(?m)^(?:error reason\s+\d+|scheduling info):\s*(.*)", details)
    return found[1].strip() if found else ""
