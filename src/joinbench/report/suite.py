"""Many operations on several engines: who won, and on which operation it did worst."""

from typing import NamedTuple

from joinbench.analysis.results import Result
from joinbench.analysis.summary import Run


class Standings(NamedTuple):
    winner: Result
    """Its geometric mean. With one engine, that one's."""
    slowest: Result
    """The winner's longest operation."""
    worst_ratio: tuple[Result, Result] | None
    """Where the winner did worst against the best of the others, and that one's result."""


def standings(run: Run) -> Standings | None:
    if not run.geometric_means:
        return None
    winner = min(run.geometric_means, key=time_s)
    of_winner = {each.operation: each for each in run.results if each.engine == winner.engine}
    pairs = [
        (of_winner[other.operation], other)
        for other in run.results
        if other.engine != winner.engine and other.median_s and other.operation in of_winner
    ]
    worst = max(pairs, key=lambda pair: time_s(pair[0]) / time_s(pair[1]), default=None)
    return Standings(winner, max(of_winner.values(), key=time_s), worst)


def time_s(result: Result) -> float:
    return result.median_s or 0
