"""The h2o datasets have db-benchmark's shapes, and their known answers are pandas' too."""

from pkgutil import resolve_name

import pandas as pd
import pytest

from joinbench.common.errors import BadInput
from joinbench.devices import get_device
from joinbench.workloads.answer import SIDES, answer_of
from joinbench.workloads.base import Answer
from joinbench.workloads.join import GENERATED, generated

CPU = get_device("cpu")
ROWS = 5003


def small(name, seed=0):
    """The dataset with its keys' counts scaled down, so that a few thousand rows are enough."""
    kind = type("Small", (resolve_name(GENERATED[name]),), {"rows_per_value": (500, 50, 1)})
    return kind(rows=ROWS, seed=seed)


def tables(dataset, count=3):
    return [
        pd.concat([dataset.partition(side, index, count, CPU) for index in range(count)])
        for side in SIDES
    ]


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize("name", ["h2o-1", "h2o-2", "h2o-4", "h2o-5"])
def test_the_known_answer_is_that_of_pandas(name, how):
    dataset = small(name)
    result = pd.merge(*tables(dataset), on=dataset.keys, how=how)
    known = sum((dataset.known_answer(how, index, 2, CPU) for index in range(2)), Answer())
    assert known == answer_of(result, dataset.columns(), CPU)
    assert dataset.result_rows(how) == pytest.approx(len(result), rel=0.03)


@pytest.mark.parametrize(
    ("name", "key", "values", "columns"),
    [
        ("h2o-1", "id1", 10, "id1 id4 v2"),
        ("h2o-2", "id2", 100, "id1 id2 id4 id5 v2"),
        ("h2o-3", "id2", 100, "id1 id2 id4 id5 v2"),
        ("h2o-4", "id5", 100, "id1 id2 id4 id5 v2"),
        ("h2o-5", "id3", ROWS, "id1 id2 id3 id4 id5 id6 v2"),
    ],
)
def test_right_keys_are_unique_and_nine_in_ten_are_shared(name, key, values, columns):
    dataset = small(name)
    left, right = tables(dataset)
    assert dataset.keys == (key,)
    assert " ".join(left.columns) == "id1 id2 id3 id4 id5 id6 v1"
    assert " ".join(right.columns) == columns
    assert left[key].nunique() == right[key].nunique() == len(right) == values
    assert right[key].isin(left[key]).sum() == values - values // 10
    assert (left["id6"] == "id" + left["id3"].astype(str)).all()


def test_the_real_sizes():
    rows = [generated(f"h2o-{n}", rows=10**7).table_rows("right") for n in range(1, 6)]
    assert rows == [10, 10**4, 10**4, 10**4, 10**7]
    with pytest.raises(BadInput, match=r"is 2,000,000, but .* at least 10,000,000"):
        generated("h2o-1", rows=2 * 10**6)


def test_the_seed_alone_decides_the_rows():
    first, again, other = (
        tables(small("h2o-2", seed), count)[0].reset_index(drop=True)
        for seed, count in ((1, 2), (1, 5), (2, 2))
    )
    assert first.equals(again)
    assert not first.equals(other)
