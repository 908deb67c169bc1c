"""Grid Engine. Each site names its own resources, so only `gpu` is guessed."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from xml.etree import ElementTree

from joinbench.clusters.batch.system import CommandFailed, JobState, System, call


class Sge(System):
    title = "Grid Engine"
    job_class = "dask_jobqueue.sge:SGEJob"
    keys = frozenset({"resource_spec"})
    submit, name_flag, cancel, query = "qsub", "-N", "qdel", "qstat"
    gpu_request = re.compile(r"\b(?P<name>n?gpus?|gpu_card|cuda)=(?P<count>\d*\.?\d+)")
    # Grid Engine ignores the first line of a script, and its default shell is csh.
    other_directives = ("-S /bin/bash",)

    def gpus_asked_for(self, lines: Sequence[str], cores: int) -> int | None:
        if not (found := self.gpu_request.search("\n".join(lines))):
            return None
        asked = found["name"], float(found["count"]), _slots(lines)
        return 0 if is_in_doubt(*asked) else gpus_of(*asked)

    def asking_for_gpus(self, count: int, keywords: dict[str, Any]) -> dict[str, Any]:
        lines = keywords["job_extra_directives"]
        return {"job_extra_directives": [*lines, f"-l {gpu_resource(count, _slots(lines))}"]}

    def log_directives(self, quoted_path: str) -> list[str]:
        # However they are quoted, these mean a list, a host and a variable. The script keeps a log
        # of its own, so only what a login shell prints is lost.
        is_misread = re.search("[,:$]", quoted_path)
        return super().log_directives(os.devnull if is_misread else quoted_path)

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


@cache
def resources() -> dict[str, str]:
    """How the site counts each, by its name and its shortcut: YES for each slot, JOB, HOST or NO.

    Empty where there is no Grid Engine to ask.
    """
    with suppress(CommandFailed):
        rows = [line.split() for line in call("qconf", "-sc").splitlines() if line[:1] != "#"]
        return {name: row[5].upper() for row in rows if len(row) > 5 for name in row[:2]}
    return {}


def gpus_of(name: str, asked: float, slots: int) -> int:
    """What a job gets."""
    return math.ceil(round(asked * _multiplier(name, slots), 2))


def is_in_doubt(name: str, asked: float, slots: int) -> bool:
    """Whether only the site could say what a job gets. A fraction is surely for each slot."""
    return slots > 1 and asked.is_integer() and name not in resources()


def gpu_resource(count: int, slots: int) -> str:
    # Even a whole-number resource takes a fraction. Rounded up, it would not fit a full node.
    millionths = count * 10**6 // _multiplier("gpu", slots)
    return f"gpu={millionths / 10**6:.10g}"


def _multiplier(name: str, slots: int) -> int:
    return slots if resources().get(name, "YES") == "YES" else 1


def _slots(lines: Sequence[str]) -> int:
    found = re.search(r"(?<!\S)-pe +\S+ +-?([1-9]\d*)", " ".join(lines))
    return int(found[1]) if found else 1


def _reason(job: str) -> str:
    details = call("qstat", "-j", job, harmless="do not exist")
    # There is an indented line for each further queue that will not take the job.
    found = re.search(r"(?m)^(?:error reason\s+\d+|scheduling info):(.*(?:\n[ \t].*)*)", details)
    return "; ".join(map(str.strip, found[1].splitlines()[-3:])) if found else ""
