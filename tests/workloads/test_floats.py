"""The check sees one wrong float, and overlooks the last digits of sums."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joinbench.spec.work import CustomSpec
from joinbench.workloads.base import Answer
from joinbench.workloads.tpch.workload import TpchWorkload
from joinbench.workloads.values import (
    answer_of_block,
    answer_of_frame,
    answer_of_items,
    answer_of_value,
)

MAGNITUDES = {
    "even": lambda random, shape: random.random(shape),
    "either sign": lambda random, shape: random.normal(size=shape),
    "prices": lambda random, shape: random.integers(1, 9999, shape) / 100,
    "long tail": lambda random, shape: random.lognormal(0, 2, shape),
    "few values": lambda random, shape: random.integers(1, 4, shape) / 10,
    "tiny": lambda random, shape: random.random(shape) * 1e-25,
    "huge": lambda random, shape: random.random(shape) * 1e25,
}


def difference(one, other, tolerance=CustomSpec().tolerance):  # noqa: B008
    return one.difference_from(other, tolerance, "rows")


def answer(values, form, random):
    """Of a matrix in that form, with its rows in any order and in any partitions."""
    cuts = np.sort(random.integers(0, len(values) + 1, random.integers(4)))
    if form == "array":
        blocks = zip(np.split(values, cuts), (0, *cuts), strict=True)
        return sum((answer_of_block(block, [start, 0]) for block, start in blocks), Answer())
    frame = pd.DataFrame(values)
    if form == "keyed":
        frame["id"] = frame.index
    elif form == "groups":
        frame["id"] = frame.index % 3
    parts = [frame.iloc[rows] for rows in np.split(random.permutation(len(frame)), cuts)]
    if form == "items":
        return sum((answer_of_items(map(tuple, part.to_numpy())) for part in parts), Answer())
    return sum(map(answer_of_value, parts), Answer())


@st.composite
def sums_in_two_orders(draw):
    """Some of them cancel to nearly nothing, and some are not finite."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    form = draw(st.sampled_from(["floats alone", "keyed", "groups", "array", "items"]))
    rows = draw(st.sampled_from([20, 300] if form == "items" else [20, 300, 9000]))
    terms = MAGNITUDES[draw(st.sampled_from(list(MAGNITUDES)))](
        random, (8, rows, draw(st.integers(1, 4)))
    ).astype(draw(st.sampled_from(["float64", "float32"])))
    cancels = random.random(terms.shape[1:]) < draw(st.sampled_from([0, 0.01, 0.3]))
    cancels[:9] = False
    terms[4:] = np.where(cancels, -terms[:4], terms[4:])
    fill_values = [9.97e36] if terms.max() < 1e19 else []
    terms[0, 9:12, 0] = draw(st.sampled_from([0, np.nan, np.inf, -np.inf, *fill_values]))
    one, other = terms.sum(axis=0), terms[random.permutation(8)].sum(axis=0)
    kept = random.random(rows) < draw(st.sampled_from([0, 0.9, 0.999]))
    other[kept] = one[kept]
    return one, other, form, random


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(sums_in_two_orders())
def test_sums_in_another_order_agree_until_one_is_wrong_or_on_another_row(drawn):
    one, other, form, random = drawn
    right = answer(one, form, random)
    assert difference(answer(other, form, random), right) is None

    low, high = np.argsort(np.abs(one[:9, -1]))[[0, -1]]
    wrong = other.copy()
    wrong[high, -1] = random.choice([0, -one[high, -1], 2 * one[high, -1], np.nan, np.inf])
    # With no key, float32's roundings in thousands of rows can add up to one value.
    if form in ("keyed", "array") or one.dtype == "float64" or len(one) < 1000:
        assert difference(answer(wrong, form, random), right)

    moved = other.copy()
    moved[[low, high], -1] = other[[high, low], -1]
    if form in ("keyed", "array") and not np.isclose(*other[[low, high], -1], 0.1, 0):
        assert difference(answer(moved, form, random), right)


@pytest.mark.parametrize(("form", "dtype"), [("floats alone", "float64"), ("keyed", "float32")])
def test_one_value_in_millions_is_seen(form, dtype):
    random = np.random.default_rng(0)
    values = random.random((3_000_000, 1)).astype(dtype)
    values[0] = 0.25
    again = np.nextafter(values, random.choice([0, 1], values.shape).astype(dtype))
    right, rest = answer(values, form, random), pd.DataFrame(again)
    rest = rest.assign(id=rest.index) if form == "keyed" else rest
    others = answer_of_value(rest[1:])
    assert difference(others + answer_of_value(rest[:1]), right) is None
    rest.loc[0, 0] = 0
    assert difference(others + answer_of_value(rest[:1]), right)


@pytest.mark.parametrize("form", ["floats alone", "groups", "items"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_floats_are_tied_to_the_other_floats_of_their_row(form, dtype):
    random = np.random.default_rng(1)
    values = (random.random((999 if form == "items" else 99_999, 3)) * [1, 1e9, 1e-3]).astype(dtype)
    values[:, 1] = 1e9
    right, reversed_, swapped = answer(values, form, random), values.copy(), values.copy()
    reversed_[:, 2], swapped[[0, 3], 2] = values[::-1, 2], values[[3, 0], 2]
    assert difference(answer(reversed_, form, random), right)
    assert difference(answer(swapped, form, random), right)


@pytest.mark.parametrize("large", [1e10, 9.97e36, 1e300])
def test_a_large_value_hides_no_other(large):
    values = pd.Series([large, *np.random.default_rng(2).random(9999)])
    assert difference(answer_of_value(values.where(values.index != 7, 0)), answer_of_value(values))


@pytest.mark.parametrize("tolerance", [TpchWorkload.tolerance, 1e-6, 1e-3])
@pytest.mark.parametrize(
    "values",
    [
        np.full(9999, 0.3),
        np.arange(9999) + 1.7e9,
        2.0 ** np.arange(-900, 900),
        np.linspace(0.5e19, 2.5e19, 999),
    ],
    ids=["equal", "evenly spaced", "powers of two", "where huge begins"],
)
def test_values_that_are_all_just_within_the_tolerance_agree(values, tolerance):
    right = answer_of_value(pd.Series(values))
    for share in (0.9, -0.9, 1e-3, -1e-9):
        nearly = answer_of_value(pd.Series(values * (1 + share * tolerance)))
        assert difference(nearly, right, tolerance) is None
    assert difference(answer_of_value(pd.Series(values * (1 + 3 * tolerance))), right, tolerance)


def test_floats_within_other_objects_are_seen_one_by_one():
    def objects(rate=0.03, first=0.5):
        values = np.append(first, np.ones(9999) * 1e3)
        return {"revenue": 1e9, "rate": rate, "table": pd.Series(values), "array": values}

    right = answer_of_value(objects())
    assert difference(answer_of_value(objects(0.01 + 0.02, 0.5 + 1e-15)), right) is None
    assert difference(answer_of_value(objects(rate=0.04)), right)
    for name in ("table", "array"):
        assert difference(answer_of_value(objects() | {name: objects(first=0)[name]}), right)


def test_floats_under_a_wrong_meta_in_complex_numbers_and_in_arrays_in_cells_are_seen():
    meta = pd.DataFrame({"share": np.array([], "int64")})
    shares = [answer_of_frame(pd.DataFrame({"share": [share]}), meta) for share in (0.3, 0.7)]
    assert difference(*shares)
    assert difference(*(answer_of_value(pd.Series([1 + part])) for part in (1j, 2j)))
    vectors = [pd.Series([np.arange(1536.0) * (np.arange(1536) != at)]) for at in (0, 700)]
    assert difference(*map(answer_of_value, vectors))


def test_a_stored_answer_is_the_same_and_one_from_an_earlier_release_agrees():
    frame = pd.DataFrame({"id": [1, 2], "price": [0.5, 2.5]})
    now = answer_of_value(frame)
    assert Answer.from_stored(2, f"{now.checksum:x}", now.stored_details) == now
    earlier = Answer.from_stored(2, "c99ce81322af0399", "3.9897181054373294 3.9897181054373294")
    assert difference(now, earlier) is None
    assert difference(answer_of_value(frame.assign(price=[0.5, 2.6])), earlier)


@pytest.mark.parametrize(
    "details",
    ["1 2 3", "nan 1", "{", "{}", '{"sums":[],"sketches":{"a":[[[1]]]}}', '{"sums":[{}]}'],
)
def test_details_that_no_answer_has_are_refused(details):
    with pytest.raises(ValueError):
        Answer.from_stored(1, "0", details)
