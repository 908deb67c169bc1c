"""Whole pipelines over every type give stock Dask's values, types, index, order and partitions.

`python -m benchmarks.pipelines` runs more seeds.
"""

import pytest

from tests.accelerator.query.differences import outcome_of
from tests.support.grids import EVERY_CASE, first_is_quick

_BATCH = 40


@pytest.mark.parametrize("first", first_is_quick(*range(0, 2000 if EVERY_CASE else 200, _BATCH)))
def test_they_give_dasks_answer(local, tables, first):
    steps = [step for seed in range(first, first + _BATCH) for step in outcome_of(seed, tables)[1]]
    assert sum(step.engine == "radix" for step in steps) > 0.3 * len(steps) > _BATCH / 2
