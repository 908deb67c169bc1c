"""The ratio of two times, with how sure it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log, sqrt
from statistics import mean, median
from typing import Literal

CONFIDENCE = 0.95
POWER = 0.8
"""How often a study of the size that `rounds_to_show` gives would show its difference."""


@dataclass(frozen=True)
class Ratio:
    """With its confidence interval."""

    value: float
    low: float
    high: float

    @property
    def verdict(self) -> Literal["faster", "slower", "no difference shown"]:
        """Of a speed-up."""
        return "faster" if self.low > 1 else "slower" if self.high < 1 else "no difference shown"

    def times(self, factor: float) -> "Ratio":
        return Ratio(self.value * factor, self.low * factor, self.high * factor)


def ratio_of(
    over_s: Sequence[float], under_s: Sequence[float], confidence: float = CONFIDENCE
) -> Ratio:
    """Of the medians of two sets of independent times, at least three times in all.

    Noise is taken to be the same share of the time in both, so the interval is that of a t-test on
    logarithms. Where an outlier has pulled it off the medians' ratio, it is widened to hold that.
    """
    freedom = len(over_s) + len(under_s) - 2
    error = noise_of(over_s, under_s) * sqrt(1 / len(over_s) + 1 / len(under_s))
    margin = _student(freedom, (1 + confidence) / 2) * error
    centre = mean(map(log, over_s)) - mean(map(log, under_s))
    value = median(over_s) / median(under_s)
    return Ratio(value, min(exp(centre - margin), value), max(exp(centre + margin), value))


def noise_of(*sides_s: Sequence[float]) -> float:
    """The pooled standard deviation of the times' logarithms."""
    logs = [list(map(log, side)) for side in sides_s]
    means = map(mean, logs)
    squares = sum((x - at) ** 2 for side, at in zip(logs, means, strict=True) for x in side)
    return sqrt(squares / sum(len(side) - 1 for side in logs))


def rounds_to_show(factor: float, noise: float, among: range) -> int | None:
    """The fewest times a side that would tell a ratio of `factor` from 1, if any `among` would."""
    for rounds in among:
        errors = sum(_student(2 * rounds - 2, share) for share in ((1 + CONFIDENCE) / 2, POWER))
        if errors * noise * sqrt(2 / rounds) <= abs(log(factor)):
            return rounds
    return None


def _student(freedom: int, share: float) -> float:
    # Here, because SciPy is slow to import and most commands need no interval.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, share))
