"""The keys of `cluster.jobqueue` and `cluster.mpi`. Both hold shell text, and so maybe secrets."""

import re
import shlex
from typing import Annotated

from pydantic import AfterValidator

from joinbench.spec.section import Section
from joinbench.spec.units import Label, PassedOn, no_secret

BATCH_PROVIDERS = ("slurm", "pbs", "lsf", "sge")


def _command(text: str) -> str:
    if not (words := shlex.split(text)):
        raise ValueError("write a command, such as mpirun")
    if any(re.fullmatch(r"--?np?\d*|--ntasks(=.*)?", word) for word in words):
        raise ValueError("leave out the number of ranks, which cluster.workers sets")
    return text


JobqueueSpec = Annotated[
    PassedOn,
    no_secret(
        "Have the job read it from a file, as in NAME=$(cat ~/.name), or set it in your own "
        "jobqueue.yaml"
    ),
]


class MpiSpec(Section):
    launcher: Annotated[Label, AfterValidator(_command)] = "mpirun --map-by node --bind-to none"
    """What starts the ranks, without their number, such as `srun`. It is not given to a shell."""
    security: bool | None = None
    """The same as `cluster.security`."""
