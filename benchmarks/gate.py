"""How often `compare --max-slowdown 5%` errs, in a seeded simulation with 5% noise between runs.

python -m benchmarks.gate [TRIALS]
"""

import random
import sys
from collections import Counter
from statistics import median

from joinbench.analysis.gate import FEWEST_TIMES, judge
from joinbench.analysis.sweeps import MOST_ROUNDS


def trial(draw, slowdown, noise=0.05):
    """As with a budget that never ends. Gives the verdict, and the rounds that it took."""
    before_s, after_s = [], []
    for rounds in range(1, MOST_ROUNDS + 1):
        before_s.append(draw.lognormvariate(0, noise))
        after_s.append((1 + slowdown) * draw.lognormvariate(0, noise))
        gate = judge("", before_s, after_s, 0.05).gate
        if rounds >= FEWEST_TIMES and gate != "inconclusive":
            break
    return gate, rounds


def main(trials):
    for slowdown in (0, 0.05, 0.1, 0.15):
        draw = random.Random(0)
        gates, rounds = zip(*(trial(draw, slowdown) for _ in range(trials)), strict=True)
        shares = ", ".join(f"{gate} {n / trials:.2%}" for gate, n in Counter(gates).most_common())
        print(f"{slowdown:.0%} slower: {shares}; a median of {median(rounds):g} rounds", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
