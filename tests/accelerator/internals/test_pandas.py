"""pandas still holds its arrays as `internals.pandas` takes it to."""

import numpy as np
import pandas as pd
import pytest

from joinbench_accelerator.internals.pandas import is_writable

ARRAYS = [
    lambda values: values,
    lambda values: pd.arrays.IntegerArray(values, np.zeros(2, bool)),
    lambda values: pd.arrays.PeriodArray(values, pd.PeriodDtype("D")),
    lambda values: pd.Categorical.from_codes(values.view("i1")[:2], ["a", "b"]),
]


@pytest.mark.parametrize("array_of", ARRAYS)
@pytest.mark.parametrize("takes_writes", [True, False])
def test_a_series_is_writable_if_its_buffers_are(array_of, takes_writes):
    values = np.array([0, 1])
    values.flags.writeable = takes_writes
    assert is_writable(pd.Series(array_of(values), copy=False)) == takes_writes
