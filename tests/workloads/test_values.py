"""The answer of a user's own result: what it overlooks, and what it must not."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from joinbench.workloads.answer import answer_of, result_columns
from joinbench.workloads.base import Answer
from joinbench.workloads.hashing import hash_text
from joinbench.workloads.values import answer_of_block, answer_of_items, answer_of_value
from tests.support.engines import CPU


def difference(one, other):
    return one.difference_from(other, 1e-9, "rows")


def table(seed, rows=60):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": random.permutation(rows) + 2**60,
            "name": pd.Series(random.choice(["a", "é", "", None], rows), dtype="str"),
            "kind": pd.Categorical(random.choice(["x", "y"], rows)),
            "day": pd.to_datetime(random.integers(0, 9999, rows), unit="D"),
            "odd": [[row, date(2000, 1, 1)] for row in range(rows)],
            "price": random.normal(size=rows),
            "limit": random.choice([np.nan, np.inf, -np.inf, 1e308, 0.5], rows),
        }
    )


@pytest.mark.parametrize("seed", range(5))
def test_order_partitions_and_rounding_change_nothing(seed):
    whole = table(seed)
    again = whole.sample(frac=1, random_state=seed)[whole.columns[::-1]].reset_index(drop=True)
    again["price"] *= 1 + 1e-12
    parts = (answer_of_value(again[start:stop]) for start, stop in ((0, 0), (0, 7), (7, None)))
    assert difference(sum(parts, Answer()), answer_of_value(whole)) is None


@pytest.mark.parametrize("column", table(0).columns)
def test_values_on_the_wrong_rows_show(column):
    whole = table(1)
    moved = whole.assign(**{column: whole[column].array.take(np.roll(whole.index, 1))})
    assert difference(answer_of_value(moved), answer_of_value(whole))


def test_one_float_that_is_a_little_out_shows_with_its_size():
    whole, changed = table(2), table(2)
    changed.loc[3, "price"] += 1e-5
    assert "1e-09 is allowed" in difference(answer_of_value(changed), answer_of_value(whole))


def test_integers_are_the_same_in_a_partition_that_has_gained_nulls():
    meta = pd.DataFrame({"count": np.array([], "int64")})
    apart = [pd.DataFrame({"count": values}) for values in ([1, 2], [np.nan, 3])]
    together = answer_of_value(pd.concat(apart), meta)
    assert together == sum((answer_of_value(part, meta) for part in apart), Answer())


@pytest.mark.parametrize(
    "labels",
    [
        ["min", "max"],
        pd.date_range("2031", periods=2),
        pd.MultiIndex.from_arrays([["a", "b"], [0, 0]]),
    ],
)
def test_labels_count_though_their_index_has_no_name(labels):
    figures = pd.Series([1.5, 2.5], labels)
    assert difference(answer_of_value(figures[::-1]), answer_of_value(figures)) is None
    assert difference(answer_of_value(figures[::-1].set_axis(labels)), answer_of_value(figures))


@pytest.mark.parametrize("table", [pa.table, pl.DataFrame])
def test_a_table_of_arrow_or_polars_is_compared_as_a_table(table):
    right = answer_of_value(table({"id": [2**60, None], "price": [0.3, 0.5]}))
    again = answer_of_value(table({"id": [None, 2**60], "price": [0.5, 0.1 + 0.2]}))
    assert (right.rows, difference(again, right)) == (2, None)
    assert difference(answer_of_value(table({"id": [2**60 + 1, None], "price": [0.3, 0.5]})), right)


def test_a_named_index_counts_and_a_bare_one_does_not():
    sums = pd.Series([1.5, 2.5], pd.Index(["a", "b"], name="shop"))
    assert difference(answer_of_value(sums.set_axis(sums.index[::-1])), answer_of_value(sums))
    bare = sums.reset_index(drop=True)
    assert answer_of_value(bare.set_axis([7, 9])) == answer_of_value(bare)


@pytest.mark.parametrize("dtype", ["int16", "float32", "complex128", "bool", "U3"])
def test_an_array_is_the_same_in_any_chunks_and_not_when_turned(dtype):
    values = (np.arange(16).reshape(4, 4) % 3 * np.arange(4)).astype(dtype)
    whole = answer_of_block(values, [0, 0])
    halves = answer_of_block(values[:, :1], [0, 0]) + answer_of_block(values[:, 1:], [0, 1])
    assert difference(halves, whole) is None
    assert difference(answer_of_block(values.T, [0, 0]), whole)


def test_objects_may_come_in_any_order_with_their_floats_rounded():
    def items(total, name="a"):
        return [{"name": name, "totals": (total, 2.0)}, {3, 1}, None, table(0, 3), Decimal(7)]

    first = answer_of_items(items(0.3))
    assert first.rows == 5
    assert difference(answer_of_items(items(0.1 + 0.2)[::-1]), first) is None
    assert difference(answer_of_items(items(0.31)), first)
    assert difference(answer_of_items(items(0.3, "b")), first)


@pytest.mark.parametrize("width", [1, 3, 16, 2**16])
def test_a_string_has_one_hash_wherever_it_stands(monkeypatch, width):
    def words(strings):
        return hash_text(CPU.text(pd.Series(strings, dtype="str")), CPU).tolist()

    random = np.random.default_rng(width)
    strings = ["".join(random.choice(["\0", "a", "é"], size)) for size in random.integers(0, 9, 99)]
    strings += ["\0", "\0\0", "a\0", "\0a"]
    alone = {string: words([string])[0] for string in strings}
    monkeypatch.setattr(type(CPU), "batch_rows", width)
    assert words(strings) == [alone[string] for string in strings]
    assert len(set(alone.values())) == len(alone)


def test_decimals_that_differ_in_any_part_have_different_answers():
    def answer(value, scale=2):
        cells = pd.array([None, value], pd.ArrowDtype(pa.decimal128(38, scale)))
        frame = pd.DataFrame({"key": [1, 1], "price": cells})
        return answer_of(frame[1:], result_columns(frame, frame[["key"]], ["key"]), CPU)

    values = [None, *map(Decimal, ("0", "0.01", "-0.01", "184467440737095516.17", "1"))]
    answers = [*map(answer, values), answer(Decimal("0.001"), 3)]
    assert len(set(answers)) == len(answers)


@pytest.mark.parametrize("scale", [0, 2, 12])
def test_decimals_that_dask_has_made_objects_have_the_same_answer(scale):
    values = [None, Decimal(0), Decimal(-7).scaleb(-scale), Decimal(10**20)]
    cells = pa.array(values, pa.decimal128(38, scale))
    frame = pd.DataFrame({"key": range(4), "price": pd.arrays.ArrowExtensionArray(cells)})
    columns = result_columns(frame, frame[["key"]], ["key"])
    as_objects = frame.assign(price=cells.to_pylist())
    assert answer_of(as_objects, columns, CPU) == answer_of(frame, columns, CPU)
    as_objects.loc[3, "price"] = Decimal("1e-13")
    assert answer_of(as_objects, columns, CPU) != answer_of(frame, columns, CPU)
