"""Rows, columns and types are those of pandas.merge, whatever the types and the partitions."""

import datetime as dt
from collections import Counter
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from joinbench.common.errors import BadInput
from joinbench_accelerator.plan import layout
from joinbench_accelerator.radix import result
from tests.accelerator.support import (
    HOWS,
    assert_joins_as_pandas,
    merged,
    partitioned,
    partitions_of,
    rows_of,
)
from tests.support.grids import each_once

WORDS = ["", "a", "é", "abcdefgh", "abcdefghi", "x" * 16, "x" * 17, "y" * 40 + "1", None]
DAYS = [*pd.to_datetime(["1969-12-31", "1970-01-01", "2026-03-29", "2026-03-30"]), None]
SPANS = [*pd.to_timedelta([-1, 0, 1, 86_400], unit="s"), None]


def column(values, dtype):
    return pd.Series(values, dtype=dtype)


def zoned(zone, unit):
    return column(DAYS, f"M8[{unit}]").dt.tz_localize("UTC").dt.tz_convert(zone)


# Columns of one family can be joined to each other. Each holds the values that tests draw from.
FAMILIES = {
    "number": [
        column([0, 1, 2, -1, 2**32 + 1, -(2**52)], "int64"),
        column([0, 1, 2, -1, 2**31 - 1], "int32"),
        column([0, 1, 2, -1, -128], "int8"),
        column([0, 1, 2, 255, 2**16 - 1], "uint16"),
        column([0, 1, 2, 2**52], "uint64"),
        column([0.0, -0.0, 1, 2, 0.1, np.inf, np.nan, -np.nan], "float64"),
        column([0.0, -0.0, 1, 2, 0.1, np.nan], "float32"),
        column([0, 1, 2, -1, None], "Int64"),
        column([0, 1, 2, 255, None], "UInt8"),
        column([0.0, -0.0, 1, 0.5, None], "Float64"),
        column([0, 1, 2, -1, None], "int64[pyarrow]"),
        column([0, 1, 2, 7, None], pd.CategoricalDtype([7, 2, 1, 0])),
    ],
    "wide": [column([2**63 - 1, 2**63 - 2, -(2**63), 0], dtype) for dtype in ("int64", "Int64")],
    "flag": [
        column([True, False], "bool"),
        column([True, False, None], "boolean"),
        column([True, False, None], "bool[pyarrow]"),
    ],
    "text": [
        column(WORDS, "str"),
        column(WORDS, "string[pyarrow]"),
        column(WORDS, "string[python]"),
        column(WORDS, pd.ArrowDtype(pa.string())),
        column(WORDS, object),
        column(WORDS, pd.CategoricalDtype(WORDS[:-1])),
        column(WORDS, pd.CategoricalDtype(WORDS[-2::-1])),
        column(["a", "b", "", None], pd.CategoricalDtype(["b", "a", ""], ordered=True)),
    ],
    "time": [column(DAYS, f"M8[{unit}]") for unit in ("s", "us", "ns")],
    "zoned": [zoned("UTC", "ns"), zoned("Europe/Paris", "ns"), zoned("Europe/Paris", "s")],
    "span": [column(SPANS, "m8[s]"), column(SPANS, "m8[ns]")],
    "date": [column([dt.date(2026, 1, 1), dt.date(1900, 1, 1), None], object)],
    "bytes": [column([b"", b"\xff", b"\xff1", None], pd.ArrowDtype(pa.binary()))],
    "decimal": [column([Decimal("1.50"), Decimal(2), None], pd.ArrowDtype(pa.decimal128(5, 2)))],
    "period": [column(["2026-01", "2026-02", None], "period[M]")],
}


def is_beyond_pandas(left, right):
    """Pairs of types on which pandas.merge raises, wraps round or rounds off for some values."""
    names = [str(values.dtype) for values in (left, right)]
    kinds = {left.dtype.kind, right.dtype.kind}
    return left is not right and (
        names[0] == "UInt8"
        or (names[0] == "Int64" and "f" in kinds)
        or ("uint64" in names and "i" in kinds)
        or ("int64[pyarrow]" in names and "f" in kinds)
        or ("category" in names and bool(kinds & set("iuf")))
        or names == ["bool", "bool[pyarrow]"]
        or names == ["datetime64[s, Europe/Paris]", "datetime64[ns, UTC]"]
    )


EVERY_PAIR = [pair for family in FAMILIES.values() for pair in product(family, repeat=2)]
PAIRS = [pair for pair in EVERY_PAIR if not is_beyond_pandas(*pair)]
PAYLOADS = [
    # pandas rounds the wide ones as they gain nulls. test_values.py holds them to their values.
    *(values for name, family in FAMILIES.items() for values in family if name != "wide"),
    column([1 + 2j, 0], "complex128"),
    column([0.5, 1], "float16"),
    column([7, "seven", (7,), None], object),
    column(pd.interval_range(0, 3), None),
    column([0, 0, 5], pd.SparseDtype("int64")),
]


def rows_from(values, count):
    picks = st.lists(st.integers(0, len(values) - 1), min_size=count, max_size=count)
    return picks.map(lambda rows: values.iloc[rows].reset_index(drop=True))


@st.composite
def tables(draw, pairs, payloads):
    # Across types pandas disagrees with itself about nulls once there are several keys.
    is_single = draw(st.booleans())
    kinds = pairs if is_single else [pair for pair in pairs if pair[0] is pair[1]]
    keys = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=1 if is_single else 3))
    sides = []
    for side in (0, 1):
        count = draw(st.sampled_from([0, 1, 2, 5, 12, 40]))
        names = draw(st.lists(st.sampled_from("abc"), unique=True))
        sources = {f"k{number}": pair[side] for number, pair in enumerate(keys)}
        sources |= {name: draw(st.sampled_from(payloads)) for name in names}
        order = draw(st.permutations(list(sources)))
        frame = pd.DataFrame({name: draw(rows_from(sources[name], count)) for name in order})
        sides.append((frame, draw(st.lists(st.integers(0, count), max_size=5))))
    return sides, [f"k{number}" for number in range(len(keys))]


def pairs_for(device, pairs):
    return [pair for pair in pairs if all(map(device.holds, pair))]


def check_random_tables(device, examples):
    drawn_tables = tables(pairs_for(device, PAIRS), list(filter(device.holds, PAYLOADS)))

    @settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(drawn_tables, st.sampled_from(HOWS), st.booleans(), st.booleans(), st.booleans())
    def check(drawn, how, in_stages, waits, in_buckets):
        ((left, left_cuts), (right, right_cuts)), keys = drawn
        # Small tables take the paths that large ones do.
        with pytest.MonkeyPatch.context() as patch:
            if in_stages:
                patch.setattr(layout, "_WIDEST_FANOUT", 2)
            if waits:
                patch.setattr(result, "_MODEST_GROWTH", 0)
                patch.setattr(result, "_MODEST_BYTES", 0)
            if in_buckets:
                device.tune(
                    patch, bucket_rows=1, **{"gather_rows": 3} if device.name == "cpu" else {}
                )
                patch.setattr(result, "_FEWEST_ROWS", 1)
            joined = device.join(
                partitioned(left, left_cuts), partitioned(right, right_cuts), keys, how
            )
            assert_joins_as_pandas(joined, left, right, keys, how)

    check()


def test_random_tables(device):
    check_random_tables(device, 100)


@pytest.mark.slow
def test_many_random_tables(device):
    check_random_tables(device, 600)


def check_key_types(device, pairs, hows):
    for (left_keys, right_keys), how in product(pairs_for(device, pairs), hows):
        # The first key of each side has no partner, so that both sides gain nulls.
        left = pd.DataFrame({"k": left_keys.drop(1), "a": 1})
        right = pd.DataFrame({"k": right_keys.drop(0), "b": True})
        joined = device.join(partitioned(left, 1), partitioned(right, 1), "k", how)
        case = f"{how} join of {left_keys.dtype!r} and {right_keys.dtype!r}"
        expected = merged(left, right, "k", how)
        matches = len(merged(left, right, "k", "inner"))
        # When no row comes from the left, pandas gives the right key's type, for that data alone.
        has_left_rows = matches or how != "right"
        is_telling = expected["k"].notna().any() and len(expected) > matches and has_left_rows
        if is_telling and device.name == "cpu":
            assert joined.dtypes["k"] == expected.dtypes["k"], case
        assert_joins_as_pandas(joined, left, right, "k", how)


def test_each_type_of_key(device):
    check_key_types(device, [pair for pair in PAIRS if pair[0] is pair[1]], ["outer"])


@pytest.mark.slow
@pytest.mark.parametrize("how", HOWS)
def test_each_pair_of_key_types(device, how):
    # Only on the CPU is the key's type checked, which depends on the pair and the join together.
    cases = (product if device.name == "cpu" else each_once)(PAIRS, HOWS)
    check_key_types(device, [pair for pair, its_how in cases if its_how == how], [how])


@pytest.mark.parametrize("how", HOWS)
def test_each_type_of_payload_gets_the_type_that_pandas_gives_it(device, how):
    payloads = {
        f"p{number}": values.iloc[np.arange(6) % len(values)].reset_index(drop=True)
        for number, values in enumerate(filter(device.holds, PAYLOADS))
    }
    left, right = (pd.DataFrame({"k": np.arange(6) + start, **payloads}) for start in (0, 3))
    joined = device.join(partitioned(left), partitioned(right), "k", how)
    if device.name == "cpu":
        dtypes = dict(merged(left, right, "k", how).dtypes)
        assert dict(partitions_of(joined)[0].dtypes) == dtypes
    assert_joins_as_pandas(joined, left, right, "k", how)


@pytest.mark.parametrize(
    ("left", "right"),
    [("number", "text"), ("time", "zoned"), ("time", "number"), ("time", "span")],
)
def test_keys_that_pandas_will_not_compare_are_refused(device, left, right):
    tables = [partitioned(pd.DataFrame({"k": FAMILIES[name][0]})) for name in (left, right)]
    with pytest.raises(BadInput, match=r"Key 'k' is .* in the left table and .* in the right"):
        device.join(*tables, "k")


def test_keys_that_pandas_fails_on_match_by_value(device):
    for left_keys, right_keys in pairs_for(device, [p for p in EVERY_PAIR if is_beyond_pandas(*p)]):
        left, right = (
            pd.DataFrame({"k": keys, name: range(len(keys))}).dropna()
            for keys, name in ((left_keys, "a"), (right_keys, "b"))
        )
        joined = device.join(partitioned(left, 1), partitioned(right, 1), "k")
        expected = [
            (a, b)
            for (key, a), (other, b) in product(rows_of(left), rows_of(right))
            if key == other
        ]
        assert rows_of(joined[["a", "b"]].compute()) == Counter(expected), joined.dtypes["k"]
