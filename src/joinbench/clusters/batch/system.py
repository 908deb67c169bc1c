"""What joinbench must know of a batch system, beyond what dask-jobqueue does."""

import re
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from joinbench.common.errors import JoinbenchError

COMMAND_S = 30.0
Phase = Literal["pending", "running", "ended"]


@dataclass(frozen=True)
class JobState:
    phase: Phase
    reason: str = ""
    """In the system's own words."""
    is_hopeless: bool = False
    """Waiting will not start it."""


class System(ABC):
    title: ClassVar[str]
    job_class: ClassVar[str]
    keys: ClassVar[frozenset[str]]
    """The keywords that only this system's job class takes."""
    submit: ClassVar[str]
    name_flag: ClassVar[str]
    cancel: ClassVar[str]
    query: ClassVar[str]
    gpu_request: ClassVar[re.Pattern[str]]
    """Finds a request for GPUs in a directive, and their number as `count` if it is given."""
    gpu_directive: ClassVar[str]
    """Makes such a request, for `{count}` GPUs."""
    other_directives: ClassVar[tuple[str, ...]] = ()
    """What every job needs, beside the name of its log."""

    def gpus_asked_for(self, lines: Sequence[str], cores: int) -> int | None:
        """By the user's own directives. 0 if some are, but they do not say how many."""
        found = self.gpu_request.search("\n".join(lines))
        return found and int(found["count"] or 0)

    def asking_for_gpus(self, count: int, keywords: dict[str, Any]) -> dict[str, Any]:
        """The keywords to change, so that a job gets `count` GPUs."""
        directive = self.gpu_directive.format(count=count)
        return {"job_extra_directives": [*keywords["job_extra_directives"], directive]}

    def log_directives(self, quoted_path: str) -> list[str]:
        """Send both of a job's streams to one file."""
        return [f"-o {quoted_path}", *self.other_directives]

    @abstractmethod
    def states(self, name: str, ids: Sequence[str] = ()) -> dict[str, JobState]:
        """The jobs of this name, by id. Those that ended may be missing. `ids` is only a hint."""

    def free_gpus(self, queue: str | None) -> list[int] | None:
        """On each node that takes jobs. None where a pending job's reason already tells."""
        return None

    def faults(self, keywords: dict[str, Any]) -> list[str]:
        return []

    def notes(self, keywords: dict[str, Any]) -> list[str]:
        return []


class CommandFailed(JoinbenchError):
    """One of the batch system's commands failed."""


def call(*command: str, stdin: str = "", harmless: str | None = None) -> str:
    """What the command prints. A failure whose message matches `harmless` is none."""
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            errors="replace",
            timeout=COMMAND_S,
            # Ctrl-C must not cut a submission short, or its job would be made after teardown.
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise CommandFailed(f"`{shlex.join(command)}` gave no answer in {COMMAND_S:g} s") from None
    except OSError as error:
        raise CommandFailed(f"`{command[0]}` could not be run: {error.strerror}") from None
    said = " ".join(f"{done.stderr} {done.stdout}".split())[:1000]
    failure = f"exited with {done.returncode}: {said}"
    if done.returncode and not (harmless and re.search(harmless, failure)):
        raise CommandFailed(f"`{shlex.join(command)}` {failure}")
    return done.stdout
