"""How long a stage may go on."""

import time
from collections.abc import Callable

from joinbench.common.errors import DeadlinePassed

POLL_S = 0.05


class Deadline:
    """Starts when it is made, and holds across the retries of a stage."""

    def __init__(self, setting: str, seconds: float) -> None:
        self.setting = setting
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def remaining_s(self) -> float:
        return max(self._end - time.monotonic(), 0.0)

    def passed(self, state: str) -> DeadlinePassed:
        return DeadlinePassed(
            f"{state} after {self.seconds:g} s. If it only needs longer, raise {self.setting}."
        )

    def wait_until(self, is_done: Callable[[], object], state: Callable[[], str]) -> None:
        """Poll, so that Ctrl-C is prompt. `state` says how things stand if time runs out."""
        while not is_done():
            if not self.remaining_s:
                raise self.passed(state())
            time.sleep(POLL_S)
