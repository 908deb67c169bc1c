"""Change one setting at a time, keep what helps, then confirm the winner on fresh runs.

Settings interact less than they matter, so this gets near the best of a grid in far fewer runs.
It is pure: whoever calls it says how to measure, and what that cost.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mean
from typing import Any, Literal, Protocol

from joinbench.analysis.intervals import Ratio, ratio_of

Changes = Mapping[str, Any]
"""Dotted spec keys, with the values that differ from the start."""
Phase = Literal["search", "confirm"]

LEAST_GAIN = 1.03
"""A candidate must be this much faster to take the lead, so that noise does not move it."""
HOPELESS = 1.3
"""A candidate with a sample this much slower than the leader gets no more."""
CONFIRMING_ROUNDS = 3
FEWEST_ROUNDS = 2
"""The budget is kept for these; the rest are run if it still covers them."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    phase: Phase
    changes: dict[str, Any]
    seconds: float | None
    """The median, or None if it failed, such as for lack of memory."""
    cost: float
    """In the budget's unit."""
    dropped: bool = False
    run_id: str | None = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    """That other work went on beside it."""


class Measure(Protocol):
    def __call__(self, phase: Phase, changes: Changes, give_up_s: float | None) -> Trial: ...


Dimension = Callable[[Changes], Sequence[Changes]]
"""From the leader, the candidates that differ from it in one setting."""


@dataclass
class Search:
    measure: Measure
    budget: float
    trials: list[Trial] = field(default_factory=list)
    """Begin with those of an interrupted search, and they are not measured again."""
    ran_out: bool = False

    def start(self) -> Trial:
        return self._searched({}) or self._measure("search", {}, None)

    def explore(self, dimensions: Sequence[Dimension]) -> Trial:
        """The fastest that the budget allowed, with enough of it left to confirm."""
        leader, seen = self.start(), set[str]()
        # A value that has lost once may win beside others, but one that is untried comes first.
        for untried_only in (True, False):
            before = None
            while leader is not before:
                before = leader
                for dimension in dimensions:
                    candidates = dimension(leader.changes)
                    if untried_only:
                        candidates = [each for each in candidates if _values(each) - seen]
                    for trial in self._neighbours(candidates, leader):
                        seen |= _values(trial.changes)
                        # On at the first gain, so that a small budget reaches every setting.
                        if _beats(trial, leader):
                            leader = trial
                            break
        return leader

    def confirm(self, winner: Trial) -> Ratio | None:
        """How many times faster than the start. The search's own samples would flatter it."""
        if not winner.changes or self.start().seconds is None:
            return None
        pair = [{}, winner.changes]
        order = [
            each for turn in range(CONFIRMING_ROUNDS) for each in pair[:: -1 if turn % 2 else 1]
        ]
        for changes in order[len(self._confirming(pair)) :]:
            if not self._can_afford(self._cost_of(changes)):
                break
            self._measure("confirm", changes, None)
        start_s, winner_s = (
            [trial.seconds for trial in self._confirming([changes])] for changes in pair
        )
        if None in winner_s or min(len(start_s), len(winner_s)) < FEWEST_ROUNDS:
            return None
        passed_s = [seconds for seconds in start_s if seconds]
        return ratio_of(passed_s, winner_s) if len(passed_s) > 1 else None  # type: ignore[arg-type]

    @property
    def spent(self) -> float:
        return sum(trial.cost for trial in self.trials)

    def cost_of_candidate(self, leader: Trial) -> float:
        """Of trying one more, and then confirming the winner."""
        confirming = FEWEST_ROUNDS * (self.start().cost + leader.cost)
        return mean(trial.cost for trial in self.trials) + confirming

    def _neighbours(self, candidates: Sequence[Changes], leader: Trial) -> Iterator[Trial]:
        for changes in candidates:
            if known := self._searched(changes):
                yield known
                continue
            has_confirmed = any(trial.phase == "confirm" for trial in self.trials)
            if not has_confirmed and self._can_afford(self.cost_of_candidate(leader)):
                yield self._measure("search", changes, leader.seconds and HOPELESS * leader.seconds)

    def _measure(self, phase: Phase, changes: Changes, give_up_s: float | None) -> Trial:
        self.trials.append(trial := self.measure(phase, changes, give_up_s))
        return trial

    def _can_afford(self, cost: float) -> bool:
        self.ran_out |= self.spent + cost > self.budget
        return self.spent + cost <= self.budget

    def _cost_of(self, changes: Changes) -> float:
        return mean(trial.cost for trial in self.trials if trial.changes == changes)

    def _searched(self, changes: Changes) -> Trial | None:
        return next((t for t in self.trials if (t.phase, t.changes) == ("search", changes)), None)

    def _confirming(self, wanted: Sequence[Changes]) -> list[Trial]:
        return [
            trial for trial in self.trials if trial.phase == "confirm" and trial.changes in wanted
        ]


def _values(changes: Changes) -> set[str]:
    return set(map(repr, changes.items()))


def _beats(trial: Trial, leader: Trial) -> bool:
    if trial.seconds is None or trial.dropped:
        return False
    return leader.seconds is None or trial.seconds * LEAST_GAIN < leader.seconds
