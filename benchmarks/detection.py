"""How often the regression detector is right, beside a three-sigma rule. Seeded.

python -m benchmarks.detection [--trials 4000] [--noise 0.05] [--history 20]
"""

import argparse
import random
from statistics import fmean, stdev

from joinbench.analysis.regression import judge_nights


def ours(seconds):
    return [verdict.status == "regression" for verdict in judge_nights(seconds)]


def three_sigma(seconds, window=20):
    """A night is slow if it is three standard deviations above the mean of the 20 before it."""

    def is_slow(night):
        before = seconds[max(0, night - window) : night]
        mean = fmean(before)
        return seconds[night] > mean and seconds[night] > mean + 3 * stdev(before)

    return [night >= 5 and is_slow(night) for night in range(len(seconds))]


def study(rule, trials, noise=0.05, history=20, seed=0, only=None):
    """Each figure is a share: of nights for false alarms, else of trials."""
    usual, spoilt = [1.0] * history, [1.0] * history
    spoilt[history // 2] = 3.0
    cases = {
        "false alarms, next night": ([*usual, 1], lambda raised: raised[-1]),
        "false alarms, next 30 nights": (usual + [1] * 30, lambda raised: fmean(raised[-30:])),
        "30% caught on its first night": ([*usual, 1.3], lambda raised: raised[-1]),
        "10% caught within five nights": (usual + [1.1] * 5, lambda raised: any(raised[-5:])),
        "30% caught at once, after one odd night": ([*spoilt, 1.3], lambda raised: raised[-1]),
        "30% still raised after 40 nights": (usual + [1.3] * 40, lambda raised: raised[-1]),
        "10% still raised after 40 nights": (usual + [1.1] * 40, lambda raised: raised[-1]),
        "cleared three nights after a recovery": (
            usual + [1.3] * 10 + [1] * 3,
            lambda raised: not raised[-1],
        ),
        "false alarms, nights 4 to 10": ([1] * 10, lambda raised: fmean(raised[3:])),
        "3x from night 4, raised on each of 12 nights": (
            [1] * 3 + [3] * 12,
            lambda raised: all(raised[3:]),
        ),
        "50% from night 4, raised after 12 nights": (
            [1] * 3 + [1.5] * 12,
            lambda raised: raised[-1],
        ),
    }
    figures = {}
    for name, (levels, figure) in list(cases.items())[:only]:
        rng = random.Random(f"{seed} {name}")
        histories = ([level * rng.gauss(1, noise) for level in levels] for _ in range(trials))
        figures[name] = fmean(figure(rule(seconds)) for seconds in histories)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("--noise", type=float, default=0.05)
    parser.add_argument("--history", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    settings = vars(parser.parse_args())
    found, plain = study(ours, **settings), study(three_sigma, **settings)
    print("| | joinbench | Three sigma |\n|---|---|---|")
    for name in found:
        print(f"| {name} | {found[name]:.1%} | {plain[name]:.1%} |")


if __name__ == "__main__":
    main()
