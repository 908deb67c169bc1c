"""Grids of cases that are too large to run whole each time. EVERY_CASE=1 leaves none out."""

import os
import random
from itertools import product

import pytest

EVERY_CASE = bool(os.getenv("EVERY_CASE"))


def each_once(*axes):
    """The fewest cases that hold every value of every axis."""
    if EVERY_CASE:
        return list(product(*axes))
    axes = [list(axis) for axis in axes]
    return [tuple(axis[at % len(axis)] for axis in axes) for at in range(max(map(len, axes)))]


def a_third(cases, seed):
    """Always the same ones, in their order."""
    cases = list(cases)
    if EVERY_CASE or len(cases) <= 3:
        return cases
    chosen = random.Random(seed).sample(range(len(cases)), len(cases) // 3)
    return [cases[at] for at in sorted(chosen)]


def first_is_quick(first, *others):
    """The others go through the same code, so they can wait for `make test-slow`."""
    return [first, *(pytest.param(other, marks=pytest.mark.slow) for other in others)]
