"""Whether a change is slower than may be, for a job that has to pass or fail."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from joinbench.analysis.intervals import Ratio, ratio_of

CONFIDENCE = 0.98
"""Higher than elsewhere, since a gate has a chance to err after every round."""
FEWEST_TIMES = 3

Gate = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class GateResult:
    """Of one engine or operation."""

    name: str
    gate: Gate
    slowdown: Ratio | None
    """B's time over A's. None if the two cannot be compared."""
    message: str


def unjudged(name: str, why: str) -> GateResult:
    return GateResult(name, "inconclusive", None, why)


def judge(
    name: str, before_s: Sequence[float], after_s: Sequence[float], max_slowdown: float
) -> GateResult:
    """It passes only if shown to be within the limit, and fails only if shown to be past it."""
    if min(len(before_s), len(after_s)) < FEWEST_TIMES:
        return unjudged(name, f"It takes {FEWEST_TIMES} times of each side to tell.")
    ratio, most = ratio_of(after_s, before_s, CONFIDENCE), 1 + max_slowdown
    gate: Gate = "pass" if ratio.high <= most else "fail" if ratio.low > most else "inconclusive"
    value, low, high = (f"{factor - 1:+.1%}" for factor in (ratio.value, ratio.low, ratio.high))
    standing = {"pass": "within", "fail": "past", "inconclusive": "not clearly within or past"}
    message = (
        f"B's time is {value} on A's ({CONFIDENCE:.0%} interval {low} to {high}), which is "
        f"{standing[gate]} the {100 * max_slowdown:g}% allowed."
    )
    return GateResult(name, gate, ratio, message)


def overall(results: Iterable[GateResult]) -> Gate:
    gates = {result.gate for result in results}
    return "fail" if "fail" in gates else "pass" if gates == {"pass"} else "inconclusive"
