"""Submit one run's jobs, watch them, and cancel them."""

import math
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from joinbench.clusters.batch.system import CommandFailed, JobState, System, call
from joinbench.common.deadline import Deadline
from joinbench.common.errors import DeadlinePassed

SHORTEST_POLL_S, LONGEST_POLL_S = 0.25, 10.0


class Jobs:
    def __init__(self, system: System, name: str) -> None:
        self._system, self._name = system, name
        self.states: dict[str, JobState] = {}
        """By id, in the order of submission."""
        self.trouble: str | None = None
        """Why the batch system did not answer when it was last asked."""
        self._began_at, self._asked_at = time.monotonic(), -math.inf

    def submit(self, script: Path, on_stdin: bool) -> None:
        # On the command line, the name outranks any directive. Cleanup goes by it.
        command = (self._system.submit, self._system.name_flag, self._name)
        said = call(*command, stdin=script.read_text()) if on_stdin else call(*command, str(script))
        # Some sites print a banner first.
        found = re.findall(r"(?m)^(?:Submitted batch job |Job <|Your job |(?=\d\S*$))(\d+)", said)
        if not found:
            raise CommandFailed(f"`{command[0]}` gave no job id: {' '.join(said.split())[:1000]}")
        self.states[found[-1]] = JobState("pending")

    def poll(self) -> None:
        """A batch system serves many, so it is asked less often as the wait grows."""
        now = time.monotonic()
        pause_s = min(max((now - self._began_at) / 10, SHORTEST_POLL_S), LONGEST_POLL_S)
        if now - self._asked_at >= pause_s:
            self.refresh()

    def refresh(self) -> None:
        try:
            self.states, self.trouble = self.query(), None
        except CommandFailed as error:
            self.trouble = str(error)
        self._asked_at = time.monotonic()

    def query(self) -> dict[str, JobState]:
        found = self._system.states(self._name, list(self.states))
        known = {job: found.get(job, JobState("ended")) for job in self.states}
        # An earlier attempt's jobs bear the same name, and are still listed for a while.
        return known | {job: it for job, it in found.items() if it.phase != "ended"}

    def in_phase(self, *phases: str) -> list[str]:
        return [job for job, state in self.states.items() if state.phase in phases]

    def have_ended(self) -> bool:
        self.poll()
        return not self.in_phase("pending", "running")

    def wait_for_end(self, seconds: float) -> None:
        """It is no error if they take longer."""
        self._began_at = time.monotonic()
        with suppress(DeadlinePassed):
            Deadline("", seconds).wait_until(self.have_ended, str)

    def cancel(self, ids: Iterable[str]) -> None:
        if not (ids := list(ids)):
            return
        try:
            call(self._system.cancel, *ids)
        except CommandFailed:
            # It is also refused for a job that has just ended.
            self.refresh()
            if self.trouble or set(ids) & set(self.in_phase("pending", "running")):
                raise
