"""Broadcasts, hot keys, stages and the graph's size, and use among Dask's other operations."""

import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask.utils import key_split

from joinbench import join
from joinbench_accelerator.columns import rows_in
from joinbench_accelerator.dask import cluster_view
from joinbench_accelerator.kernels.base import kernels_of
from joinbench_accelerator.plan import layout
from joinbench_accelerator.radix import result
from tests.accelerator.support import (
    HOWS,
    OnCpu,
    assert_joins_as_pandas,
    from_parts,
    partitioned,
    partitions_of,
    rows_of,
)

pytestmark = pytest.mark.usefixtures("local")


def frame(keys, name):
    numbers = np.arange(len(keys))
    return pd.DataFrame({"k": keys, name: numbers, f"{name}_text": (numbers**3).astype(str)})


def rows_by_slot(device, joined):
    slots = sum(key_split(key) == "radix-match" for key in device.joined.dask)
    lengths = [len(part) for part in partitions_of(joined)]
    return [sum(lengths[slot::slots]) for slot in range(slots)]


@pytest.fixture(params=["one stage", "three stages"])
def stages(request, monkeypatch):
    monkeypatch.setattr(cluster_view, "CPU_COUNT", 8)
    if request.param == "three stages":
        monkeypatch.setattr(layout, "_WIDEST_FANOUT", 2)


@pytest.mark.usefixtures("stages")
@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("small_is_left", [True, False])
def test_a_small_side_is_broadcast(device, how, small_is_left):
    random = np.random.default_rng(0)
    sides = [frame(random.integers(0, 60, 2000), "a"), frame(random.integers(40, 80, 30), "b")]
    left, right = sides[::-1] if small_is_left else sides
    joined = device.join(partitioned(left, 8), partitioned(right, 3), "k", how)
    assert device.plan == "radix broadcast"
    assert_joins_as_pandas(joined, left, right, "k", how)


@pytest.mark.usefixtures("stages")
@pytest.mark.parametrize("how", HOWS)
def test_keys_that_are_hot_on_either_side_or_on_both(device, how):
    random = np.random.default_rng(0)
    left, right = (
        frame(random.permutation([*np.repeat(range(5), counts), *range(start, start + 500)]), name)
        for name, counts, start in (("a", [300, 2, 50, 300, 0], 9), ("b", [2, 300, 50, 0, 300], 99))
    )
    left["k"], right["k"] = left["k"].astype(str), right["k"].astype(str)
    joined = device.join(partitioned(left, 4), partitioned(right, 8), "k", how)
    assert device.plan == "radix shuffle, hot keys spread"
    assert_joins_as_pandas(joined, left, right, "k", how)


@pytest.mark.usefixtures("stages")
@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_hot_key_is_spread_evenly(device, is_sorted):
    keys = np.maximum(np.arange(-8000, 8000), 0)
    right = frame(keys if is_sorted else np.random.default_rng(0).permutation(keys), "b")
    rows = rows_by_slot(
        device, device.join(partitioned(frame(range(16000), "a"), 8), partitioned(right, 8), "k")
    )
    assert sum(rows) == 16000
    assert max(rows) < 1.2 * min(rows)


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_result_much_larger_than_its_inputs_comes_in_even_partitions(partitions):
    side = partitioned(pd.DataFrame({"k": np.repeat(range(9), [2000] + [500] * 8)}), partitions)
    lengths = [len(part) for part in partitions_of(join(side, side, "k"))]
    assert sum(lengths) == 2000**2 + 8 * 500**2
    assert len(lengths) == 12
    assert max(lengths) < 1.1 * min(lengths)


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("distinct", [3000, 10**6])
def test_many_buckets_and_batches(device, monkeypatch, how, distinct):
    device.tune(monkeypatch, bucket_rows=500)
    monkeypatch.setattr(result, "_FEWEST_ROWS", 1)
    random = np.random.default_rng(distinct)
    keys = random.integers(-(2**63), 2**63 - 1, 9000)[random.permutation(9000) % distinct]
    left, right = frame(keys[:6000], "a"), frame(keys[4000:], "b")
    joined = device.join(partitioned(left, 3), partitioned(right, 2), "k", how)
    assert_joins_as_pandas(joined, left, right, "k", how)


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize("right_rows", [20, 9000])
def test_text_in_chunks_and_of_very_uneven_lengths(device, how, right_rows):
    def chunked(values, cut):
        return pd.Series(pa.chunked_array([values[:cut], values[cut:]]), dtype="str")

    keys = [f"key {number}" for number in range(20_000)]
    texts = [None if number % 9 == 0 else "ab" for number in range(20_000)]
    texts[11] = texts[15_001] = "long" * 10**4
    left = pd.DataFrame({"k": chunked(keys, 5000), "t": chunked(texts, 7000), "n": range(20_000)})
    right = pd.DataFrame({"k": keys[1 : 2 * right_rows : 2], "m": range(right_rows)})
    joined = device.join(partitioned(left, [3]), partitioned(right), "k", how)
    assert_joins_as_pandas(joined, left, right, "k", how)


@pytest.mark.parametrize("on", [["k"], ["a", "j"]])
@pytest.mark.parametrize("right_rows", [3, 40])
def test_keys_whose_hashes_collide_do_not_match(device, monkeypatch, on, right_rows):
    kernels = kernels_of(device.name)
    real = kernels.words_of

    def weak(blocks, keys, seed=None):
        # Only matching names its seed. The survey's words must stay those of the scatter.
        found = real(blocks, keys, seed or 0)
        return [words & words.dtype.type(3) for words in found] if seed == 0 else found

    monkeypatch.setattr(kernels, "words_of", weak)
    numbers = np.arange(80)
    left = pd.DataFrame({"k": [f"{n % 30:0{n % 3 * 5}}" for n in numbers], "a": numbers, "j": 1})
    left.loc[5, "k"] = None
    right = left.iloc[::-2].head(right_rows)
    joined = device.join(partitioned(left), partitioned(right), on, "outer")
    assert_joins_as_pandas(joined, left, right, on, "outer")


def test_it_composes_with_other_operations():
    left, right = frame(np.arange(300) % 40, "a"), frame(np.arange(20, 60), "b")
    names = pd.DataFrame({"b": range(40), "name": list("xy") * 20})

    def report(merge, left, right):
        joined = merge(merge(left[left["a"] > 9], right, on="k"), names, on="b", how="left")
        return joined[joined["a"] % 3 > 0].groupby("name")["a"].sum()

    lazy = [dd.from_pandas(side, npartitions=3) for side in (left, right)]
    assert report(join, *lazy).compute().to_dict() == report(pd.merge, left, right).to_dict()
    joined, expected = join(*lazy, "k"), pd.merge(left, right, on="k")
    assert len(joined) == len(expected)
    assert len(joined.head(3)) == 3
    assert (joined["a"] + joined["b"]).sum().compute() == (expected["a"] + expected["b"]).sum()
    assert rows_of(joined.persist().compute()) == rows_of(expected)


def test_columns_that_nothing_reads_do_not_travel():
    # Moving `broken` would be refused, as it does not hold what it declares.
    part = pd.DataFrame({"k": [1, 2], "v": [3, 4], "broken": [0.5, 0.5]})
    side = from_parts([part], part.astype(int))
    assert sorted(join(side, side, "k")["v_y"].compute()) == [3, 4]


def test_the_scheduler_can_build_the_graph_without_numba():
    script = (
        "import sys, pickle, pandas, joinbench;"
        "side = pandas.DataFrame({'k': ['a']});"
        "sent = pickle.dumps(joinbench.join(side, side, 'k').expr);"
        "pickle.loads(sent).optimize().__dask_graph__();"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("how", ["inner", "left", "outer", "leftsemi"])
@pytest.mark.parametrize(
    "keys",
    [
        [-3, -2, 0, 1, 1, 40],
        [2**63 - 3, 2**63 - 1, 2**63 - 1],
        [-(2**63), -(2**63) + 2],
        [-(2**63), 2**63 - 1],
    ],
    ids=["around zero", "at the top", "at the bottom", "at both ends"],
)
def test_dense_keys_match_just_themselves(how, keys):
    near = [(key + step + 2**63) % 2**64 - 2**63 for key in keys for step in (-1, 0, 1, 2**32)]
    left, right = frame(np.tile(near, 40), "a"), frame(keys, "b")
    joined = join(partitioned(left), partitioned(right), "k", how)
    expected = left[left["k"].isin(keys)] if how == "leftsemi" else left.merge(right, how, "k")
    assert rows_of(*partitions_of(joined)) == rows_of(expected)


@pytest.mark.parametrize("key_type", [int, str])
@pytest.mark.parametrize(("most_bytes", "plan"), [(10**6, "radix broadcast"), (0, "radix shuffle")])
@pytest.mark.parametrize("how", ["inner", "right", "leftsemi", "left", "left_anti"])
def test_rows_that_cannot_match_are_dropped_before_they_move(
    monkeypatch, how, most_bytes, plan, key_type
):
    cpu, matched = OnCpu(), []
    cpu.tune(monkeypatch, filtered_rows=range(10, 10**6), broadcast_bytes=most_bytes)

    def counted(schema, used, sides, real=result.find_matches):
        matched.append(rows_in(sides[0].hashed + sides[0].spread))
        return real(schema, used, sides)

    monkeypatch.setattr(result, "find_matches", counted)
    left = frame((np.arange(3000) * 1009).astype(key_type), "a")
    right = frame((np.arange(100) * 1009 * 40).astype(key_type), "b")
    joined = cpu.join(partitioned(left, 6), partitioned(right, 2), "k", how)
    expected = (
        left[left["k"].isin(right["k"])] if how == "leftsemi" else left.merge(right, how, "k")
    )
    assert rows_of(*partitions_of(joined)) == rows_of(expected)
    assert cpu.plan == plan
    assert sum(matched) == 3000 if how in ("left", "left_anti") else 75 <= sum(matched) < 150


@pytest.mark.parametrize("longest", [7, 8])
def test_short_strings_that_are_their_own_words_match_just_themselves(longest):
    short = [None, "", "\0", "a", "a\0", "\x08", "abcdefg", "abcdefg\x07"[:longest]]
    left = pd.DataFrame({"k": [*short, "abcdefg\0", "\0" * 7 + "\x08", "\0" * 8] * 9, "a": 0.5})
    right = pd.DataFrame({"k": short, "b": range(8)})
    assert_joins_as_pandas(
        join(partitioned(left), partitioned(right), "k"),
        *(table.astype({"k": pd.ArrowDtype(pa.string())}) for table in (left, right)),
        "k",
        "inner",
    )


def test_very_small_partitions_of_files_are_taken_together(tmp_path):
    side = frame(range(400), "a")
    dd.from_pandas(side, 40).to_parquet(tmp_path)
    joined = join(dd.read_parquet(tmp_path), dd.read_parquet(tmp_path), "k")
    assert sum("radix-piece" in str(key) for key in joined.optimize().dask) == 2
    assert_joins_as_pandas(joined, side, side, "k", "inner")
