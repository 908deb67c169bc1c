"""A join never changes a value, and never matches two different ones.

pandas rounds some of these, so the answers come from comparing Python's own values, row by row.
"""

import datetime as dt
from collections import Counter
from decimal import Decimal
from itertools import product
from math import copysign

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from joinbench import join
from joinbench.common.errors import JoinbenchError
from tests.accelerator.support import HOWS, from_parts, partitioned, partitions_of, rows_of
from tests.support.grids import EVERY_CASE

pytestmark = pytest.mark.usefixtures("local")
BIG = 2**60
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
UNITS = ("s", "ms", "us", "ns")


def in_arrow(values, kind):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


def integers(name):
    low, high = int(np.iinfo(name).min), int(np.iinfo(name).max)
    values = [low, low + 1, 0, 1, high - 1, high, *(n for n in (2**53, 2**53 + 1) if n < high)]
    yield pd.Series(values, dtype=name)
    yield pd.Series([*values, None], dtype=name.replace("uint", "UInt").replace("int", "Int"))
    yield in_arrow([*values, None], pa.from_numpy_dtype(name))


def floats(name):
    info = np.finfo(name)
    values = [*map(float, (info.max, info.smallest_subnormal, 2**53, 2**63, -(2**63))), -0.0, 1.0]
    yield pd.Series([*values, np.inf, np.nan], dtype=name)
    yield pd.Series([*values, None], dtype=name.title())
    yield in_arrow([*values, np.nan, None], pa.from_numpy_dtype(name))


def times(unit):
    # The first and last that pandas can show of each unit, and neighbours that a float would merge.
    most = {"s": 253_402_214_400, "ms": 253_402_214_400_000, "us": 2**57, "ns": 2**63 - 10**14}[
        unit
    ]
    ticks = [-most // 5, -1, 0, 1, most - 1, most]
    instants = pd.Series([*np.array(ticks, f"M8[{unit}]"), None], dtype=f"M8[{unit}]")
    yield instants
    yield instants.dt.tz_localize("UTC")
    yield pd.Series([*np.array(ticks, f"m8[{unit}]"), None], dtype=f"m8[{unit}]")
    yield in_arrow([*ticks, None], pa.timestamp(unit))


NUMBERS = [
    *(values for name in INTEGERS for values in integers(name)),
    *(values for name in ("float32", "float64") for values in floats(name)),
]
EXTREMES = [
    *NUMBERS,
    *(values for unit in UNITS for values in times(unit)),
    pd.Series([True, False]),
    pd.Series([True, False, None], dtype="boolean"),
    pd.Series(["", "\0", "a" * 300, "a" * 299 + "b", None], dtype="str"),
    pd.Series([BIG, BIG + 1, None], dtype=pd.CategoricalDtype([BIG + 1, BIG])),
    in_arrow([0, 1, 86_399_999_999_998, 86_399_999_999_999, None], pa.time64("ns")),
    in_arrow([dt.date.min, dt.date.max, None], pa.date32()),
    in_arrow([10**38 - 1, 10**38 - 2, 1 - 10**38, Decimal(0), None], pa.decimal128(38, 0)),
]


def exact(series):
    """Python's values. Arrow's NaN is a value, NumPy's is a null, and a time keeps every tick."""
    if series.dtype == object:
        return [None if pd.isna(value) else value for value in series]
    values = pa.chunked_array(pa.array(series, from_pandas=True)).combine_chunks()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_temporal(values.type) and values.type.bit_width == 64:
        unit = values.type.unit
        return [
            ticks if ticks is None else (ticks, unit)
            for ticks in values.view(pa.int64()).to_pylist()
        ]
    return ["NaN" if value != value else value for value in values.to_pylist()]


def signed(value):
    return "-0.0" if isinstance(value, float) and not value and copysign(1, value) < 0 else value


def expected_rows(left, right, how):
    """Each is the key, a, the left payload, b and the right payload."""
    lefts, rights = (
        [*zip(*map(exact, (table[c] for c in table)), strict=True)] for table in (left, right)
    )
    rows = [(*one, *other[1:]) for one, other in product(lefts, rights) if one[0] == other[0]]
    if how in ("left", "outer"):
        rows += [(*one, None, None) for one in lefts if one[1] not in {row[1] for row in rows}]
    if how in ("right", "outer"):
        seen = {row[3] for row in rows}
        rows += [(other[0], None, None, *other[1:]) for other in rights if other[1] not in seen]
    return rows


def assert_exact(device, keys, payloads, how, random):
    def table(name, side, rows):
        key, payload = (
            pair[side].iloc[random.integers(0, len(pair[side]), rows)] for pair in (keys, payloads)
        )
        # Every key is there at least once.
        key = pd.concat([keys[side], key]).iloc[:rows]
        columns = {"k": key.array, name: np.arange(rows), f"{name}_value": payload.array}
        return pd.DataFrame(columns).astype({"k": key.dtype}).drop(random.integers(len(keys[side])))

    left, right = table("a", 0, 12), table("b", 1, 13)
    joined = device.join(partitioned(left, 2), partitioned(right, 3), "k", how).compute()
    found = list(zip(*(exact(joined[name]) for name in joined), strict=True))
    expected = expected_rows(left, right, how)
    case = f"{how}: {[str(values.dtype) for values in (*keys, *payloads)]}"
    if joined["k"].dtype == object:
        # There NaN is how pandas writes a null too.
        expected = [(None if row[0] == "NaN" else row[0], *row[1:]) for row in expected]
    if keys[0].dtype == keys[1].dtype:
        found, expected = (
            [(signed(row[0]), *row[1:]) for row in rows] for rows in (found, expected)
        )
    found, expected = (
        [(row[0], *map(signed, row[1:])) for row in rows] for rows in (found, expected)
    )
    assert Counter(found) == Counter(expected), case


# An outer join has each kind of row that the others have.
each_how = pytest.mark.parametrize(
    ("device", "how"),
    [
        *(pytest.param("cpu", how, marks=[pytest.mark.slow] * (how != "outer")) for how in HOWS),
        *(pytest.param("gpu", how, marks=pytest.mark.gpu) for how in HOWS),
    ],
    indirect=["device"],
)


@each_how
def test_extreme_values_of_every_type_come_out_as_they_went_in(device, how):
    random = np.random.default_rng(HOWS.index(how))
    shuffled = [[EXTREMES[at] for at in random.permutation(len(EXTREMES))] for _ in range(2)]
    for key, *payloads in zip(EXTREMES, *shuffled, strict=True):
        assert_exact(device, (key, key), payloads, how, random)


def check_pairs_of_number_types(device, pairs, how, random):
    for keys in pairs:
        try:
            assert_exact(device, keys, keys, how, random)
        except JoinbenchError as error:
            # A GPU has no objects, in which to show keys that no one type holds.
            if (
                device.name == "cpu"
                or how in ("inner", "left")
                or "float64" not in str(error).lower()
            ):
                raise


@each_how
def test_numbers_of_different_types_match_only_when_equal(device, how):
    random = np.random.default_rng(HOWS.index(how))
    wide = [
        values
        for values in NUMBERS
        if str(values.dtype) in ("int64", "uint64", "float32", "float64")
    ]
    drawn = [[NUMBERS[at] for at in pair] for pair in random.integers(0, len(NUMBERS), (20, 2))]
    check_pairs_of_number_types(device, [*product(wide, repeat=2), *drawn], how, random)


@pytest.mark.slow
def test_every_pair_of_number_types(device):
    random = np.random.default_rng(0)
    for (one, left), (other, right) in product(enumerate(NUMBERS), repeat=2):
        # Each type is there in NumPy's form, pandas' and Arrow's. A GPU's kernels see no form, so
        # there each pair of types takes three of its nine pairs of forms.
        if device.name == "cpu" or EVERY_CASE or (one + other + one // 3) % 3 == 0:
            check_pairs_of_number_types(device, [(left, right)], HOWS[(other - one) % 4], random)


def ids_and_flags():
    keys = np.arange(1, 5)
    return pd.DataFrame({"k": keys, "id": BIG + keys, "flag": keys % 2 == 0, "small": keys})


def test_columns_keep_their_types_when_every_row_matches():
    right = ids_and_flags()
    joined = join(partitioned(right[["k"]]), partitioned(right), "k", "left")
    assert dict(joined.dtypes) == dict(right.dtypes)
    pd.testing.assert_frame_equal(joined.compute().sort_values("k", ignore_index=True), right)


@pytest.mark.parametrize("padding", [0, 400], ids=["shuffle", "broadcast"])
@pytest.mark.parametrize("kept_is_small", [False, True])
def test_with_an_unmatched_row_only_what_floats_would_round_is_nullable(padding, kept_is_small):
    left, right = pd.DataFrame({"k": range(5)}), ids_and_flags()
    if kept_is_small:
        right = pd.concat([right, right.iloc[[0] * padding].assign(k=9)])
    else:
        left = pd.concat([left, left.iloc[[1] * padding]])
    joined = join(partitioned(left, 3), partitioned(right, 3), "k", "left")
    for part in partitions_of(joined):
        assert list(map(str, part.dtypes)) == ["int64", "Int64", "object", "float64"]
    ids = joined.compute().drop_duplicates("k").sort_values("k")["id"].tolist()
    assert ids == [pd.NA, BIG + 1, BIG + 2, BIG + 3, BIG + 4]


@pytest.mark.parametrize("how", HOWS)
def test_a_column_that_has_gained_nulls_can_be_joined_again(how):
    first = join(
        partitioned(pd.DataFrame({"k": range(3)})), partitioned(ids_and_flags()), "k", "left"
    )
    names = pd.DataFrame({"id": [0, BIG + 1, BIG + 2], "name": ["zero", "one", "two"]})
    expected = {(1, BIG + 1, False, 1, "one"): 1, (2, BIG + 2, True, 2, "two"): 1}
    expected |= {(0, None, None, None, None): 1} if how in ("left", "outer") else {}
    expected |= {(None, 0, None, None, "zero"): 1} if how in ("right", "outer") else {}
    assert rows_of(join(first, partitioned(names), "id", how).compute()) == expected


def test_nan_and_null_are_different_keys_in_arrow_types(device):
    left = pd.DataFrame({"k": in_arrow([1.5, np.nan, None, 2.5, np.nan, 4], pa.float64())})
    right = pd.DataFrame({"k": in_arrow([None, 1.5, np.nan, 7], pa.float64())})
    keys = device.join(partitioned(left), partitioned(right), "k").compute()["k"]
    assert Counter(exact(keys)) == {1.5: 1, "NaN": 2, None: 1}


def test_signed_and_unsigned_integers_match_only_when_equal(device):
    large = [18 * 10**17 + step for step in (1, 2, 3, 5000, 9000, 9001)]
    left = pd.DataFrame({"k": np.array([7, *large], "int64")})
    right = pd.DataFrame({"k": np.array([8, *large], "uint64")})
    assert sorted(device.join(partitioned(left), partitioned(right), "k").compute()["k"]) == large


@pytest.mark.parametrize("other", ["float64", "Int64", "int64[pyarrow]", "str"])
@pytest.mark.parametrize(("how", "rows"), [("inner", 4), ("left", 4), ("right", 7), ("outer", 7)])
def test_a_key_that_is_all_nulls_and_of_no_type(other, how, rows):
    nulls = partitioned(pd.DataFrame({"k": in_arrow([None] * 4, pa.null())}))
    keys = partitioned(pd.DataFrame({"k": pd.Series([3, 3, None, 8], dtype=other)}))
    mirrored = {"left": "right", "right": "left"}.get(how, how)
    assert len(join(nulls, keys, "k", how).compute()) == rows
    assert len(join(keys, nulls, "k", mirrored).compute()) == rows


def test_objects_in_a_pandas_table_are_not_made_strings():
    table = pd.DataFrame({"k": [1, 2], "v": pd.Series([7, "7"], dtype=object)})
    assert join(table, table[["k"]], "k").compute().sort_values("k")["v"].tolist() == [7, "7"]


@pytest.mark.parametrize(
    ("declared", "held"),
    [("uint64", np.array([-1])), ("int64", np.array([2**63], "uint64")), ("float64", [BIG + 1])],
)
def test_a_partition_whose_values_its_declared_type_would_change_is_refused(declared, held):
    part = pd.DataFrame({"k": [1], "v": held})
    table = from_parts([part], part.iloc[:0].astype({"v": declared}))
    with pytest.raises(JoinbenchError, match="do not fit"):
        join(table, part[["k"]], "k").compute()


def test_a_type_that_would_round_as_it_gains_nulls_is_refused():
    right = pd.DataFrame({"k": [1], "v": pd.arrays.SparseArray([BIG + 1])})
    with pytest.raises(JoinbenchError, match="'v' of the right table"):
        join(pd.DataFrame({"k": [1, 2]}), right, "k", "left").compute()


def test_times_that_the_finer_unit_cannot_hold_are_refused(device):
    left, right = (
        partitioned(pd.DataFrame({"k": np.array([day], f"M8[{unit}]")}), 1)
        for day, unit in (("9999-12-31", "s"), ("2026-01-01", "ns"))
    )
    with pytest.raises(JoinbenchError, match="'k' of the left table"):
        device.join(left, right, "k").compute()
