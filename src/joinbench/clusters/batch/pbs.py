"""PBS Professional and OpenPBS. Torque needs a `resource_spec` of its own."""

import re
from collections.abc import Sequence
from typing import Any

from joinbench.clusters.batch.system import JobState, Phase, System, call

_PHASES: dict[str, Phase] = {
    **dict.fromkeys("QHWTM", "pending"),
    **dict.fromkeys("RBSU", "running"),
}


class Pbs(System):
    title = "PBS"
    job_class = "dask_jobqueue.pbs:PBSJob"
    keys = frozenset({"account", "resource_spec"})
    submit, name_flag, cancel, query = "qsub", "-N", "qdel", "qstat"
    gpu_request = re.compile(r"\bn?gpus=(?P<count>\d+)")
    other_directives = ("-j oe",)

    def asking_for_gpus(self, count: int, keywords: dict[str, Any]) -> dict[str, Any]:
        memory_mib = -(-keywords["memory"] // 2**20)
        chunk = f"select=1:ncpus={keywords['cores']}:mem={memory_mib}MB"
        first, comma, rest = keywords.get("resource_spec", chunk).partition(",")
        resource = "gpus" if first.startswith("nodes=") else "ngpus"
        return {"resource_spec": f"{first}:{resource}={count}{comma}{rest}"}

    def states(self, name: str, ids: Sequence[str] = ()) -> dict[str, JobState]:
        # Without ids this lists the whole site's jobs. 35 and 153 say that one has ended.
        listing = call("qstat", "-f", *ids, harmless="^exited with (35|153):")
        found = {}
        for job, text in re.findall(r"(?ms)^Job Id:\s*(\d+)(.*?)(?=^Job Id:|\Z)", listing):
            # A long value goes on after a tab.
            unfolded = re.sub(r"\n\t(?!\S+ = )", "", text)
            values = dict(re.findall(r"(?m)^\s+(\S+) = (.*?)\s*$", unfolded))
            if values.get("Job_Name") == name:
                phase = _PHASES.get(values["job_state"], "ended")
                comment = values.get("comment", "")
                found[job] = JobState(phase, comment, "Can Never Run" in comment)
        return found
