"""Faults that users of Dask's merge have met, each with others of its kind."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from joinbench import join
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench_accelerator.dask.api import plan_of
from tests.accelerator.support import (
    HOWS,
    assert_joins_as_pandas,
    from_parts,
    partitioned,
    partitions_of,
    rows_of,
)

pytestmark = pytest.mark.usefixtures("local")


def table(npartitions=2, **columns):
    return dd.from_pandas(pd.DataFrame(columns), npartitions=npartitions)


@pytest.mark.parametrize(("padding", "plan"), [(0, "radix shuffle"), (100, "radix broadcast")])
def test_keys_as_a_list(padding, plan):
    left = table(k=[1, 1, 2, *range(10, 10 + padding)], j=list("xyx" + "z" * padding))
    right = table(k=[1, 2], j=["y", "y"])
    both = join(left, right, on=["k", "j"])
    assert plan_of(both) == plan
    assert both.compute().to_numpy().tolist() == [[1, "y"]]
    assert len(join(left, right, on=["k"]).compute()) == 3


def test_a_filtered_table_joined_to_itself():
    kept = table(k=[1, 2, 3], v=[7, None, 9]).dropna()
    joined = join(kept, kept, on="k")
    assert list(joined.columns) == ["k", "v_x", "v_y"]
    assert rows_of(*partitions_of(joined)) == {(1, 7, 7): 1, (3, 9, 9): 1}


def test_every_partition_of_a_right_join_has_its_columns_in_order():
    joined = join(table(1, a=[10], k=[4]), table(3, k=[4, 5, 6], b=[1, 2, 3]), "k", "right")
    for result in (joined, joined.repartition(npartitions=3)):
        parts = partitions_of(result)
        assert {tuple(part.columns) for part in parts} == {("a", "k", "b")}
        assert rows_of(*parts) == {(10, 4, 1): 1, (None, 5, 2): 1, (None, 6, 3): 1}


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("values", [[7, "seven", [7]], ["a", "b", "c"], [{}, {7}, np.int8(7)]])
def test_objects_come_back_with_their_own_types(values, how):
    left = pd.DataFrame({"k": [1, 2, 3], "v": pd.Series(values, dtype=object)})
    joined = join(partitioned(left), table(k=[3, 2, 1]), "k", how)
    result = pd.concat(partitions_of(joined)).sort_values("k")["v"].tolist()
    assert [(type(value), value) for value in result] == [(type(value), value) for value in values]


def test_a_missing_key_is_named_with_its_table_before_any_work():
    def never(_):
        raise AssertionError("a partition was computed")

    left = dd.from_map(never, [0], meta=pd.DataFrame({"a": [1]}))
    with pytest.raises(BadInput, match="The right table has no column 'a'") as refusal:
        join(left, table(b=[1]), on="a")
    assert "left" not in str(refusal.value)


def test_repeated_keys_multiply(device):
    side = table(k=np.repeat([5, 6, 7], 100))
    assert rows_of(device.join(side, side, "k").compute()) == {
        (5,): 10**4,
        (6,): 10**4,
        (7,): 10**4,
    }


def test_a_result_that_cannot_fit_is_refused_with_its_size_and_keys():
    side = table(k=np.repeat([5, 6, 7], 10**6))
    joined = join(side, side, "k")
    with pytest.raises(
        JoinbenchError, match=r"3,000,000,000,000 rows, about 21\.83 TiB"
    ) as refusal:
        joined.compute()
    for key in (5, 6, 7):
        assert f"k={key} (1,000,000,000,000 rows)" in str(refusal.value)


def test_a_refusal_names_text_and_null_keys(device):
    side = table(k=["ox"] * 10**5 + [None] * 10**5 + ["elk"], j=[1] * (2 * 10**5 + 1), v="x" * 99)
    with pytest.raises(JoinbenchError, match=r"k='ox', j=1 \(10,000,000,000 rows\)") as refusal:
        device.join(side, side, ["k", "j"]).compute()
    assert re.search("k=(<NA>|nan|None), j=1", str(refusal.value))


def test_one_long_text_that_repeats_is_refused_too():
    right = table(1, k=range(1000), v=["x" * 10**7] + [""] * 999)
    with pytest.raises(JoinbenchError, match="1,000,000 rows"):
        join(table(k=np.zeros(10**6, int)), right, "k").compute()


def test_some_partitions_of_a_table():
    joined = join(table(4, k=range(12)).partitions[1:3], table(k=range(0, 12, 2)), "k")
    assert sorted(joined.compute()["k"]) == [4, 6, 8]


def test_string_keys_from_several_csv_files(tmp_path):
    files = {"left0": "ox\nelk", "left1": "ox\nyak", "right0": "ox", "right1": "yak\nemu"}
    for name, lines in files.items():
        (tmp_path / f"{name}.csv").write_text(f"k\n{lines}\n")
    left, right = (dd.read_csv(tmp_path / f"{side}*.csv") for side in ("left", "right"))
    assert sorted(join(left, right, "k").compute()["k"]) == ["ox", "ox", "yak"]


@pytest.mark.parametrize("dtype", ["str", object])
def test_strings_that_differ_after_a_nul_are_different_keys(device, dtype):
    side = partitioned(pd.DataFrame({"k": pd.Series(["a", "a\0", "a\0b"], dtype=dtype)}), 1)
    assert sorted(device.join(side, side, "k").compute()["k"]) == ["a", "a\0", "a\0b"]


def test_object_keys_match_as_python_compares_them():
    left = pd.DataFrame({"k": [1, "1", 2.5, (1, "a"), None, b"1"], "a": range(6)})
    right = pd.DataFrame({"k": [1.0, b"1", "2.5", (1.0, "a"), np.nan], "b": range(5)})
    joined = join(partitioned(left), partitioned(right), "k")
    assert rows_of(joined[["a", "b"]].compute()) == {(0, 0): 1, (5, 1): 1, (3, 3): 1, (4, 4): 1}


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("values", [list("abcdef"), [1, 2, 3, 4, 5, 6]])
def test_categories_that_each_partition_finds_for_itself(values, how):
    left = pd.DataFrame({"k": values[:4], "a": values[2:]})
    right = pd.DataFrame({"k": values[2:], "b": values[:4]})
    lazy = [partitioned(side, [1, 1, 3]).astype("category") for side in (left, right)]
    assert_joins_as_pandas(join(*lazy, "k", how), left, right, "k", how)
    assert_joins_as_pandas(join(lazy[0], partitioned(right), "k", how), left, right, "k", how)


def test_partitions_of_another_type_than_declared():
    meta, keys = pd.DataFrame({"k": [0], "v": [0]}), table(k=[1, 2])
    whole = from_parts([pd.DataFrame({"k": [1.0, 2.0], "v": np.int8(3)})], meta)
    assert rows_of(*partitions_of(join(whole, keys, "k"))) == {(1, 3): 1, (2, 3): 1}
    broken = from_parts([pd.DataFrame({"k": [1.5, 2.0], "v": 3})], meta)
    with pytest.raises(JoinbenchError, match=r"'k' of the left table, declared as int64.*float64"):
        join(broken, keys, "k").compute()
