"""Ask the accelerator which steps of a job's queries it would take."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import joinbench_accelerator
from joinbench.measure.steps.origins import Origin

FREE_S, MOST_SHARE = 0.5, 0.01
"""Asking stops while it has taken more than these seconds and this share of the job's time. The
first query loads the accelerator, and is not counted."""
_GAINING = ("merge", "join", "group", "drop_duplicates", "unique", "value_counts")
"""The names of the steps in which it saves most start so."""


class Explainer:
    def __init__(self, origin_of: Callable[[str], Origin | None]) -> None:
        """`origin_of` is given an expression's name."""
        self._origin_of, self._turn = origin_of, threading.Lock()
        self._began_at, self._spent_s = time.monotonic(), list[float]()
        self._choices = deque[tuple[Origin, bool, bool]]()

    def explain(self, query: Any) -> None:
        start = time.monotonic()
        is_due = sum(self._spent_s[1:]) < FREE_S + MOST_SHARE * (start - self._began_at)
        if not is_due or not self._turn.acquire(blocking=False):
            return
        try:
            for step in joinbench_accelerator.explain(query):
                # The optimiser adds projections to the lines of other steps.
                if step.step != "projection" and (origin := self._origin_of(step.expression)):
                    is_taken = step.engine != "dask"
                    self._choices.append((origin, step.step.startswith(_GAINING), is_taken))
        finally:
            self._spent_s.append(time.monotonic() - start)
            self._turn.release()

    def take(self) -> list[tuple[Origin, bool, bool]]:
        """What is new: each step's origin, whether it is of a kind that gains, and is taken."""
        return [self._choices.popleft() for _ in range(len(self._choices))]
