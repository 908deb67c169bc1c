"""Every argument of pandas.merge means what it does there, and is refused as it is there."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from joinbench import join
from joinbench.common.errors import BadInput
from joinbench_accelerator.dask import cluster_view
from joinbench_accelerator.plan import layout
from tests.accelerator.merges import PAIRING_HOWS, drawn, has_index, in_pandas, rows_in
from tests.accelerator.support import partitioned, partitions_of, rows_of
from tests.support.grids import first_is_quick

pytestmark = pytest.mark.usefixtures("local")


@pytest.mark.parametrize("first", first_is_quick(0, 60, 120, 180))
def test_any_arguments_give_the_rows_columns_and_index_of_pandas(first):
    for seed in range(first, first + 60):
        left, right, options = drawn(seed, (*PAIRING_HOWS, "left_anti", "right_anti", "cross"))
        expected = in_pandas(left, right, **options)
        joined = join(partitioned(left, 1 + seed % 3), partitioned(right), **options)
        parts, is_indexed = dask.compute(*joined.to_delayed()), has_index(options, expected)
        assert list(joined.columns) == list(expected.columns), (seed, options)
        assert rows_in(parts, is_indexed) == rows_in([expected], is_indexed), (seed, options)
        if len(expected):
            assert {tuple(part.dtypes) for part in parts} == {tuple(expected.dtypes)}, (
                seed,
                options,
            )
        if any(expected.index.names):
            assert joined.index._meta.names == expected.index.names, (seed, options)


def skewed(shape):
    """Tables that take each of the strategies, with either side as the small or the hot one."""
    random = np.random.default_rng(0)
    many, few = random.integers(0, 600, 900), random.integers(590, 620, 20)
    hot = [*[5] * 300, *[7] * 300, *range(100, 400)]
    keys = {"large, small": (many, few), "hot, even": (hot, [5, 5, *range(300, 900)])}
    keys |= {", ".join(name.split(", ")[::-1]): pair[::-1] for name, pair in keys.items()}
    return [
        pd.DataFrame({"k": pd.Series(values).astype(str), name: range(len(values))})
        for name, values in zip("ab", keys[shape], strict=True)
    ]


SHAPES = ["large, small", "small, large", "hot, even", "even, hot"]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("how", ["left_anti", "right_anti", "leftsemi", "outer"])
def test_rows_with_and_without_a_partner_under_every_strategy(device, shape, how):
    left, right = skewed(shape)
    joined = device.join(partitioned(left, 3), partitioned(right, 3), "k", how, indicator=True)
    assert device.plan == (
        "radix broadcast" if "small" in shape else "radix shuffle, hot keys spread"
    )
    if how == "leftsemi":
        expected = left[left["k"].isin(right["k"])].assign(_merge="both")
    else:
        expected = pd.merge(left, right, how, "k", indicator=True)
    assert list(joined.columns) == list(expected.columns)
    assert rows_of(*partitions_of(joined)) == rows_of(expected)


@pytest.mark.parametrize("rows", [(2, 3), (400, 5), (60, 70), (0, 3)])
def test_a_cross_join(device, rows):
    left, right = (pd.DataFrame({"v": np.arange(count)}) for count in rows)
    joined = device.join(partitioned(left), partitioned(right), None, "cross")
    assert rows_of(*partitions_of(joined)) == rows_of(left.merge(right, "cross"))


def test_a_semi_join_on_an_index_keeps_the_left_tables_own():
    left = pd.DataFrame({"v": [1, 2, 3]}, pd.Index([7, 8, 9], name="id"))
    right = pd.DataFrame({"ref": [9, 9, 7], "v": 0})
    joined = join(left, right, how="leftsemi", left_index=True, right_on="ref").compute()
    pd.testing.assert_frame_equal(joined.sort_index(), left.loc[[7, 9]])


def test_with_no_keys_named_the_shared_columns_are():
    left = pd.DataFrame({"j": [1, 1], "v": [5, 6], "k": [1, 2]})
    joined = join(left, pd.DataFrame({"k": [2, 2], "j": [1, 0], "w": [7, 8]}))
    assert joined.compute().to_dict("records") == [{"j": 1, "v": 6, "k": 2, "w": 7}]


@pytest.mark.parametrize("lazy", [lambda table: table, dd.from_pandas])
def test_a_named_series_is_a_table_of_one_column(lazy):
    left, prices = pd.DataFrame({"item": list("aba")}), pd.Series({"a": 1.5, "b": 2}, name="price")
    joined = join(left, lazy(prices), left_on="item", right_index=True)
    assert joined.compute().sort_index()["price"].tolist() == [1.5, 2, 1.5]


@pytest.mark.parametrize("how", PAIRING_HOWS)
def test_indexes_that_share_some_of_their_levels(how):
    left, right = (
        pd.DataFrame({"k": keys, name: [4, 5, 6], name * 2: [7, 8, 9]}).set_index(["k", name])
        for name, keys in (("x", [1, 1, 2]), ("y", [1, 3, 1]))
    )
    options = {"how": how, "left_index": True, "right_index": True}
    joined, expected = join(left, right, **options).compute(), pd.merge(left, right, **options)
    assert joined.index.names == expected.index.names
    assert rows_in([joined], True) == rows_in([expected], True)


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("shape", SHAPES)
def test_validate_finds_a_repeat_wherever_it_is(device, monkeypatch, shape, stages):
    monkeypatch.setattr(cluster_view, "CPU_COUNT", 4)
    monkeypatch.setattr(layout, "_WIDEST_FANOUT", 4 // stages)
    left, right = skewed(shape)
    left = left.drop_duplicates("k")
    valid = device.join(partitioned(left, 4), partitioned(right, 4), "k", validate="1:m")
    assert rows_of(*partitions_of(valid)) == rows_of(left.merge(right, on="k"))
    # Far apart, and with no partner.
    lone = pd.DataFrame({"k": ["lone"], "a": 0})
    repeated = partitioned(pd.concat([lone, left, lone]), 4)
    with pytest.raises(pd.errors.MergeError, match="in the left table, and it repeats k='lone'"):
        device.join(repeated, partitioned(right, 4), "k", validate="one_to_many").compute()


@pytest.mark.parametrize("validate", ["1:1", "1:m", "m:1", "m:m", "one_to_one", "many_to_one"])
@pytest.mark.parametrize("keys", [([1, 2], [2, 3]), ([1, 1], [2, 3]), ([1, 2], [None, None])])
def test_validate_refuses_just_what_pandas_does(validate, keys):
    left, right = (pd.DataFrame({"k": pd.Series(values, dtype=float)}) for values in keys)
    joined = join(partitioned(left), partitioned(right), "k", validate=validate)
    try:
        expected = pd.merge(left, right, on="k", validate=validate)
    except pd.errors.MergeError:
        # Nor may the optimiser filter the repeats away first.
        with pytest.raises(pd.errors.MergeError):
            joined[joined["k"] > 1].compute()
    else:
        assert rows_of(joined.compute()) == rows_of(expected)


LEFT = pd.DataFrame({"k": [1], "v": [1], "v_x": [1], "text": ["a"]})
RIGHT = pd.DataFrame({"k": [1], "v": [1]})


@pytest.mark.parametrize(
    ("right", "options"),
    [
        (RIGHT, {"on": "nowhere"}),
        (RIGHT, {"left_on": "k", "right_on": "text"}),
        (RIGHT, {"left_on": "text", "right_on": "k", "suffixes": ("_1", "_2")}),
        (RIGHT, {"on": "k"}),
        (RIGHT, {"on": "k", "left_on": "k"}),
        (RIGHT, {"on": "k", "right_index": True}),
        (RIGHT, {"left_on": "k"}),
        (RIGHT, {"left_index": True}),
        (RIGHT, {"left_index": "yes", "right_index": True}),
        (RIGHT, {"left_on": ["k", "v"], "right_on": ["k"]}),
        (RIGHT, {"left_on": ["k", "v"], "right_index": True}),
        (RIGHT, {"on": "k", "suffixes": (None, None)}),
        (RIGHT, {"on": "k", "suffixes": "_r"}),
        (RIGHT, {"on": "k", "suffixes": {"_l", "_r"}}),
        (RIGHT, {"indicator": "text"}),
        (RIGHT, {"indicator": 1}),
        (RIGHT, {"validate": "2:1"}),
        (RIGHT, {"how": "sideways"}),
        (RIGHT, {"how": "cross", "on": "k"}),
        (RIGHT.rename(columns=str.upper), {}),
        (RIGHT.rename_axis("k"), {"on": "k"}),
        (RIGHT.set_axis([["k", "v"], ["a", "b"]], axis=1), {"on": "k"}),
        (pd.Series([1]), {"left_on": "k", "right_index": True}),
        ([1], {"on": "k"}),
    ],
)
def test_what_pandas_refuses_is_refused_with_the_same_error(right, options):
    with pytest.raises((KeyError, TypeError, ValueError)) as theirs:
        pd.merge(LEFT, right, **options)
    with pytest.raises(theirs.type) as ours:
        join(partitioned(LEFT), right, **options)
    assert isinstance(ours.value, BadInput)
    assert str(pickle.loads(pickle.dumps(ours.value))) == str(ours.value)


@pytest.mark.parametrize("keys", [[], [None], np.array([1]), LEFT["k"], [LEFT["k"]]], ids=repr)
def test_keys_are_given_by_name(keys):
    with pytest.raises(BadInput, match="left_on must name the column"):
        join(LEFT, RIGHT, left_on=keys, right_on="k")


def test_every_missing_key_is_reported_at_once():
    with pytest.raises(KeyError) as refusal:
        join(LEFT, RIGHT, ["text", "nowhere"])
    assert [fault.split(" to ")[0] for fault in refusal.value.args] == [
        "The left table has no column 'nowhere'",
        "The right table has no column 'text'",
        "The right table has no column 'nowhere'",
    ]
