"""The detector, on seeded histories. benchmarks/detection.py has the large study."""

import random
from collections import deque
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from benchmarks import detection
from joinbench import judge_history
from joinbench.analysis.regression import judge_nights


def nights(*spells, noise=0.02, seed=0):
    """Each spell is a level, and for how many nights it lasts."""
    rng = random.Random(seed)
    return [level * rng.lognormvariate(0, noise) for level, count in spells for _ in range(count)]


def test_false_alarms_are_rare_and_slow_downs_are_caught():
    next_night, in_a_month, large, small = detection.study(detection.ours, 400, only=4).values()
    assert max(next_night, in_a_month) <= 0.01
    assert large >= 0.9
    assert small >= 0.75


@pytest.mark.parametrize("noise", [0.005, 0.02, 0.2])
def test_the_noise_is_learnt_from_the_series(noise):
    steady = [nights((1, 25), noise=noise, seed=seed) for seed in range(100)]
    assert sum(judge_history(each).status == "regression" for each in steady) <= 3
    caught = [judge_history([*each, 1 + 12 * noise]).status == "regression" for each in steady]
    assert sum(caught) >= 97


@pytest.mark.parametrize(
    ("spells", "status", "began"),
    [
        ([], "too-little-data", None),
        ([(1, 2), (9, 1)], "too-little-data", None),
        ([(1, 5)], "too-little-data", None),
        ([(1, 3), (9, 1)], "regression", 3),
        ([(1, 4), (9, 1)], "regression", 4),
        ([(1, 2), (3, 30)], "regression", 2),
        ([(1, 3), (1.5, 30)], "regression", 3),
        ([(3, 1), (1, 2), (3, 30)], "regression", 3),
        ([(1, 3), (3, 1), (1, 1)], "too-little-data", None),
        ([(1, 3), (3, 2), (1, 2)], "ok", None),
        ([(1, 20), (1.1, 10), (3.3, 30)], "regression", 30),
        ([(1, 5), (9, 1)], "regression", 5),
        ([(1, 20)], "ok", None),
        ([(1, 20), (1.3, 1)], "regression", 20),
        ([(1, 20), (1.3, 300)], "regression", 20),
        ([(1, 20), (1.3, 40), (1, 2)], "ok", None),
        ([(1, 20), (1.3, 40), (1, 5), (1.3, 1)], "regression", 65),
        ([(1, 20), (2, 10), (1.3, 40)], "regression", 20),
        ([(1, 20), (1.3, 10), (0.6, 3)], "improvement", 30),
        ([(1, 20), (0.7, 8)], "improvement", 20),
        ([(1, 20), (0.7, 30)], "ok", None),
        ([(1, 20), (0.7, 6), (1, 1)], "regression", 26),
        # One odd night.
        ([(1, 20), (9, 1), (1, 1)], "ok", None),
        ([(1, 20), (0.1, 1), (1, 1)], "ok", None),
        ([(1, 20), (0.1, 1), (1.3, 1)], "regression", 21),
        ([(1, 10), (9, 1), (1, 9), (1.3, 1)], "regression", 20),
        ([(9, 1), (1, 19), (1.3, 1)], "regression", 20),
        ([(1, 2), (0.1, 1), (1, 17), (1.3, 1)], "regression", 20),
        ([(1, 20), (1.3, 10), (0.1, 1)], "regression", 20),
        ([(1, 20), (1.3, 10), (1, 1), (1.3, 1)], "regression", 20),
        ([(1, 20), (1.1, 10), (50, 1), (1.1, 10)], "regression", 20),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_history_is_judged_as_a_person_would(spells, status, began, noise):
    verdict = judge_history(nights(*spells, noise=noise))
    assert (verdict.status, verdict.began) == (status, began)


def test_a_step_on_the_fourth_night_does_not_become_the_baseline():
    verdict = judge_history([1, 1.02, 0.99] + [3, 3.1, 2.9] * 4)
    assert (verdict.status, verdict.began) == ("regression", 3)
    assert (verdict.baseline_s, verdict.change) == pytest.approx((1, 1.9), rel=0.02)


@pytest.mark.parametrize("noise", [0, 0.02, 0.05])
def test_a_threefold_step_is_raised_from_its_first_night_whichever_that_is(noise):
    for first in [*range(3, 30), 59, 60, 61]:
        for seed in range(12):
            seconds = nights((1, first), (3, 12), noise=noise, seed=100 * first + seed)
            for verdict in judge_nights(seconds)[first:]:
                assert (verdict.status, verdict.began) == ("regression", first), (first, seed)
                assert verdict.change > 1.4


def test_a_verdict_gives_the_size_in_any_unit():
    for scale in (1e-9, 1, 1e9):
        verdict = judge_history(nights((2 * scale, 20), (3 * scale, 9), noise=0.01))
        assert verdict.change == pytest.approx(0.5, abs=0.03)
        assert verdict.baseline_s == pytest.approx(2 * scale, rel=0.01)


def test_a_trifle_is_no_regression_though_the_times_never_varied():
    assert judge_history([1] * 30 + [1.02] * 30).status == "ok"


def test_a_slow_creep_is_caught():
    creeping = [each * 1.005**night for night, each in enumerate(nights((1, 60), noise=0.05))]
    assert judge_history(creeping).status == "regression"


def test_an_accepted_level_is_guarded_from_the_next_night():
    verdicts = judge_nights(nights((1, 20), (1.5, 4), (2, 1), noise=0.01), accepted={21})
    statuses = [verdict.status for verdict in verdicts[20:]]
    assert statuses == ["regression", "ok", "ok", "ok", "regression"]
    assert verdicts[-1].baseline_s == pytest.approx(1.5, rel=0.03)


def test_any_history_gets_a_verdict_that_agrees_with_itself():
    rng = random.Random(1)
    for seed in range(300):
        spells = [(rng.choice([1e-300, 0.5, 1, 1.1, 2, 1e300]), rng.randint(1, 9)) for _ in "abcde"]
        seconds = nights(*spells, noise=rng.choice([0, 0.05, 0.5]), seed=seed)
        accepted = set(rng.sample(range(45), 3))
        for night, verdict in enumerate(judge_nights(seconds, accepted)):
            if night < 3 or night >= 5:
                assert (verdict.status == "too-little-data") == (night < 3)
            assert verdict.status != "ok" or night >= 5
            if verdict.status in ("regression", "improvement"):
                assert 0 < verdict.began <= night
                assert (verdict.change > 0) == (verdict.status == "regression")


@pytest.mark.parametrize(
    "kind",
    [
        tuple,
        iter,
        deque,
        np.array,
        lambda times: np.array(times, "float32"),
        lambda times: pd.Series(times, range(100, 111)),
        lambda times: map(Decimal, times),
        lambda times: map(Fraction, times),
    ],
)
def test_any_sequence_of_numbers_will_do(kind):
    assert judge_history(kind([2] * 10 + [3])).began == 10


@pytest.mark.parametrize("odd", [None, 0, -1, float("nan"), float("inf"), 10**400, "1", True, [1]])
def test_a_time_that_is_none_is_refused_with_its_position(odd):
    with pytest.raises(ValueError, match="position 2"):
        judge_history([1, 1, odd])


@pytest.mark.parametrize("given", [None, 3, "123", b"123", {1: 2}, {1, 2}])
def test_what_is_no_sequence_is_refused(given):
    with pytest.raises(ValueError, match="sequence of times"):
        judge_history(given)
