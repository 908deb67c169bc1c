"""Generated datasets have the shape that they claim, and the answer that pandas finds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joinbench.devices import get_device
from joinbench.workloads.answer import SIDES, answer_of, result_columns
from joinbench.workloads.base import Answer
from joinbench.workloads.hashing import permute
from joinbench.workloads.join import generated

CPU = get_device("cpu")
HOWS = st.sampled_from(["inner", "left", "right", "outer"])
seeded = settings(derandomize=True, max_examples=60, deadline=None)

datasets = st.builds(
    generated,
    st.just("merge"),
    rows=st.integers(1, 3000),
    seed=st.integers(0, 9),
    match_fraction=st.sampled_from([0, 0.3, 0.999, 1]),
    skew=st.sampled_from([0, 0.5, 1]),
    key_type=st.sampled_from(["dense", "sparse", "string"]),
    payload_columns=st.integers(0, 2),
) | st.builds(generated, st.just("blog"), rows=st.integers(1, 20_000), seed=st.integers(0, 9))


def tables(dataset, partitions=1):
    return [
        pd.concat(
            [dataset.partition(side, index, partitions, CPU) for index in range(partitions)],
            ignore_index=True,
        )
        for side in SIDES
    ]


@seeded
@given(datasets, HOWS, st.integers(1, 5))
def test_the_known_answer_is_that_of_pandas(dataset, how, shares):
    # As a run tells it, so that pandas does not round its payloads.
    dataset = replace(dataset, how=how) if hasattr(dataset, "how") else dataset
    left, right = tables(dataset, shares)
    joined = left.merge(right, on=list(dataset.keys), how=how)
    known = sum(
        (dataset.known_answer(how, index, shares, CPU) for index in range(shares)), Answer()
    )
    assert answer_of(joined, dataset.columns(), CPU) == known


@seeded
@given(datasets, st.integers(2, 9))
def test_the_data_does_not_depend_on_the_partitions(dataset, partitions):
    for side, whole, parted in zip(
        SIDES, tables(dataset), tables(dataset, partitions), strict=True
    ):
        pd.testing.assert_frame_equal(parted, whole)
        assert whole.dtypes.equals(dataset.meta(side).dtypes)


@seeded
@given(st.integers(1, 5000), st.integers())
def test_a_permutation_holds_every_number_once(size, seed):
    assert sorted(permute(size, np.arange(size), CPU, seed)) == list(range(size))


@pytest.mark.parametrize("fraction", [0, 0.3, 1])
def test_merge_has_unique_scattered_keys_and_the_asked_share_of_matches(fraction):
    left, right = tables(generated("merge", rows=100_000, match_fraction=fraction))
    assert left["key"].is_unique
    assert abs(left["key"].corr(pd.Series(left.index))) < 0.02
    assert right["key"].isin(left["key"]).sum() == 100_000 * fraction


def test_skew_puts_that_share_of_right_rows_on_one_key():
    _, right = tables(generated("merge", rows=100_000, skew=0.5))
    assert right["key"].value_counts().iloc[0] == pytest.approx(50_000, rel=0.02)


def test_blog_is_many_to_many_and_about_doubles():
    dataset = generated("blog", rows=200_000)
    left, right = tables(dataset)
    assert (len(right), left["id"].nunique()) == (2000, 1000)
    assert len(left.merge(right, on="id")) == pytest.approx(dataset.result_rows("inner"), rel=0.02)
    assert dataset.result_rows("inner") == 400_000


def test_another_seed_gives_other_data():
    first, second = (generated("merge", rows=100, seed=seed) for seed in (0, 1))
    assert first.known_answer("inner", 0, 1, CPU) != second.known_answer("inner", 0, 1, CPU)


LEFT = pd.DataFrame({"k": [1, 2, 3], "a": [10, 20, 30], "s": ["ab", "", None]})
RIGHT = pd.DataFrame({"k": [2, 3, 4], "b": [10, 20, 30], "t": pd.to_datetime([1, None, 3])})
JOINED = LEFT.merge(RIGHT, on="k", how="outer")


def answer(rows):
    return answer_of(rows, result_columns(LEFT[:0], RIGHT[:0], ["k"]), CPU)


def test_the_answer_ignores_order_partitions_and_whether_a_partition_gained_nulls():
    matched = JOINED.iloc[1:3].astype({"a": "int64", "b": "Int64"})
    assert answer(JOINED.iloc[[3, 0], ::-1]) + answer(matched) == answer(JOINED)


@pytest.mark.parametrize(
    "change",
    [
        {"a": [20, 10, 30, None]},
        {"a": JOINED["b"], "b": JOINED["a"]},
        {"a": [10, 20, 30, 0]},
        {"s": ["ba", "", None, None]},
        {"s": ["ab\0", "", None, None]},
        {"s": ["ab", None, None, None]},
        {"t": JOINED["t"] + pd.Timedelta(1, "ns")},
    ],
)
def test_the_answer_notices_any_cell_out_of_place(change):
    assert answer(JOINED.assign(**change)).checksum != answer(JOINED).checksum


@pytest.mark.parametrize(
    ("values", "cast"),
    [
        (pd.Series([2**60 + 1, 5]), "float64"),
        (pd.Series([2**63 - 1, 5]), "float64"),
        (pd.Series([2**64 - 1, 5], dtype="uint64"), "int64"),
        (pd.Series([-1, 5]), "uint64"),
        (pd.Series([2**31, 5]), "int32"),
        (pd.Series([2**24 + 1, None], dtype="Int32"), "float32"),
        (pd.Series([0.1, 5]), "float32"),
        (pd.Series([0.5, 5]), "int64"),
        (pd.Series([-0.0, 5]), "int64"),
        (pd.Series([1, 10**9], dtype="M8[ns]"), "M8[us]"),
    ],
    ids=lambda values: str(getattr(values, "dtype", values)),
)
def test_a_cast_that_changes_a_value_changes_the_answer_whatever_the_join(values, cast):
    frame = pd.DataFrame({"k": [1, 2], "v": values})
    columns = result_columns(frame[["k"]], frame, ["k"])
    assert answer_of(frame.astype({"v": cast}), columns, CPU) != answer_of(frame, columns, CPU)


@pytest.mark.parametrize("held_as", ["float64", "Float64", "object", "int64[pyarrow]"])
def test_integers_that_gain_nulls_have_one_answer_in_any_type_that_holds_them(held_as):
    frame = pd.DataFrame({"k": [1, 2, 3], "v": pd.array([2**53, -7, None], "Int64")})
    columns = result_columns(frame[["k"]], frame.dropna().astype("int64"), ["k"])
    assert answer_of(frame.astype({"v": held_as}), columns, CPU) == answer_of(frame, columns, CPU)
