"""Read why workers failed from the logs of a batch job, an MPI launcher or a YARN container."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from joinbench.common.secrets import without_secrets
from joinbench.devices import GPU_TAKEN, SHARE_THE_GPU

TAIL_BYTES = 2**16
MORE_MEMORY = "Raise cluster.memory_limit, or use fewer rows or more workers."
_OUT_OF_MEMORY = (
    r"(?i)exceeded \d+% memory budget|oom.kill|out.of.memory|exceeded.*memory limit|TERM_MEMLIMIT"
    r"|job killed: \w*mem|\bMemoryError"
)
# Each sign in a log, what it means, and the remedy. The first that is found is the cause.
_SIGNS = (
    (
        r"DUE TO TIME LIMIT|^TIMEOUT|TERM_RUNLIMIT|walltime.*exceeded",
        "ran out of time",
        "Raise the job's walltime.",
    ),
    (
        r"No module named|python[\d.]*: (No such file|command not found)",
        "lacks software",
        "The nodes need the same Python environment as this machine.",
    ),
    (GPU_TAKEN, "could not open its GPU", SHARE_THE_GPU),
    (
        r"is not a valid network interface|doesn't have an IPv4 address",
        "has no such network",
        "Set cluster.interface to one that every node has.",
    ),
    (
        # Other DIAG lines are harmless, such as those about peers that have ended.
        r"\bUCX +(ERROR\b|DIAG\b.*\bconnect\b)|\bUCX\w*Error: |Destination is unreachable",
        "had trouble with UCX, and UCX said",
        "Check UCX_NET_DEVICES, UCX_TLS and cluster.interface, or use protocol tcp.",
    ),
    (
        r"Timed out (trying to connect|starting worker)|start timed out|start-.*Timeout",
        "could not reach the scheduler",
        "Set cluster.interface to a network that the nodes share with this machine.",
    ),
)
_ERROR = re.compile(r"^[\w.]*(Error|Exception)\b.*|.*\b(error|ERROR|CRITICAL)\b.*")
_LOG_PREFIX = re.compile(r"^[\d-]+ [\d:,]+ - \S+ - [A-Z]+ - ")


def tail(paths: Iterable[Path]) -> list[str]:
    """The last lines of those that exist."""
    lines = []
    for path in paths:
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
            lines += file.read().decode(errors="replace").splitlines()
    return [line.strip() for line in lines if re.search(r"\w", line)]


def known_cause(lines: list[str], more_memory: str = MORE_MEMORY) -> str | None:
    """A predicate and its remedy, to follow a subject such as "Job 7"."""
    for sign, what, remedy in ((_OUT_OF_MEMORY, "ran out of memory", more_memory), *_SIGNS):
        if found := [line for line in lines if re.search(sign, line)]:
            return f"{what}: {_shown(found[-1])}. {remedy}"
    return idle_end(lines)


def idle_end(lines: list[str]) -> str | None:
    if found := re.search(r"Scheduler closing after being idle for (.+)", "\n".join(lines)):
        return f"ended by itself, after it was idle for {found[1]}."
    return None


def last_words(lines: list[str]) -> str:
    """The last error, or else the last lines that are not Dask's running commentary."""
    errors = [line for line in lines if _ERROR.match(line)]
    others = [line for line in lines if " - INFO - " not in line]
    return _shown(" ".join(errors[-1:] or others[-3:] or lines[-1:]))


def printable(line: str) -> str:
    """With no control characters and no secrets."""
    return without_secrets("".join(each if each.isprintable() else " " for each in line[:2000]))


def _shown(line: str) -> str:
    return printable(_LOG_PREFIX.sub("", line))[:400].rstrip(".")
