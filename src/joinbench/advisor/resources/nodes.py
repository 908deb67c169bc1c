"""A site's nodes: as the user gives them, or as the batch system tells."""

import re
import shutil
import subprocess
from dataclasses import dataclass, field, replace

from joinbench.advisor.quantities import whole
from joinbench.advisor.resources.dialects import read_walltime

_SINFO = ["sinfo", "--all", "--exact", "--noheader", "--format=%P|%c|%m|%G|%D|%l"]
_SINFO_TIMEOUT_S = 5


@dataclass(frozen=True)
class Node:
    cores: int | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    disk_bytes: int | None = field(default=None, kw_only=True)
    """Free, to spill to. Only the user tells."""
    queue: str | None = None
    """This and the rest come only from sinfo."""
    is_default: bool = False
    count: int | None = None
    most_s: int | None = None


@dataclass(frozen=True)
class Site:
    given: Node = Node()
    known: tuple[Node, ...] = ()
    lsf_unit: str | None = None
    """The letter of a size that has no unit, if an lsf.conf here gives it."""

    def nodes(self, queue: str | None) -> list[Node]:
        """The kinds of node that a job may get, with what the user gave overriding sinfo."""
        names = (queue or "").split(",")
        found = [n for n in self.known if (n.queue in names if queue else n.is_default)]
        given = {key: value for key, value in vars(self.given).items() if value is not None}
        given.pop("is_default")
        return [replace(node, **given) for node in found or ([Node()] if given else [])]


def survey(given: Node, system: str) -> Site:
    """A sinfo that is absent, slow or failing leaves the shape unknown."""
    if system == "lsf":
        from dask_jobqueue.lsf import lsf_detect_units

        # It gives one letter of lsf.conf's value, and "kb" where there is none.
        return Site(
            given, lsf_unit=unit if (unit := lsf_detect_units()) in list("kmgtpez") else None
        )
    if system != "slurm" or not shutil.which("sinfo"):
        return Site(given)
    try:
        listed = subprocess.run(
            _SINFO, capture_output=True, text=True, timeout=_SINFO_TIMEOUT_S, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return Site(given)
    rows = [line.strip().split("|") for line in listed.stdout.splitlines()]
    return Site(given, tuple(_node(*row) for row in rows if len(row) == 6))


def _node(queue: str, cores: str, memory_mib: str, gres: str, count: str, limit: str) -> Node:
    gpus = re.findall(r"\bgpu(?::[^:,(]+)?:(\d+)(?=[,(]|$)", gres)
    # Slurm lists 1 MB where it does not schedule memory.
    memory = whole(memory_mib.rstrip("+")) or 0
    return Node(
        cores=whole(cores.rstrip("+")),
        memory_bytes=memory * 2**20 if memory > 1 else None,
        gpus=sum(map(int, gpus)),
        queue=queue.rstrip("*"),
        is_default=queue.endswith("*"),
        count=whole(count),
        most_s=read_walltime("slurm", limit) or None,
    )
