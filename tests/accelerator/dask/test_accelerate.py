"""`accelerate` gives Dask's merges to the radix join, and changes no answer."""

import logging
import pickle
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.dataframe import shuffle
from dask.dataframe.dask_expr import _collection, _shuffle
from dask.dataframe.dask_expr._merge import Merge

from joinbench import accelerate
from joinbench_accelerator.dask.accelerate import TESTED_DASK
from tests.accelerator.merges import PAIRING_HOWS, drawn, has_index, in_pandas, rows_in
from tests.accelerator.support import from_parts, partitioned, rows_of, steps_of
from tests.support.grids import first_is_quick

pytestmark = pytest.mark.usefixtures("local")


def table(name, partitions=3, rows=30):
    return partitioned(pd.DataFrame({"k": np.arange(rows) % 7, name: range(rows)}), partitions)


def is_radix(frame):
    return any(step.startswith("radix-") for step in steps_of(frame))


def keeps_an_index(options):
    sides = [side for side in ("left", "right") if f"{side}_index" in options]
    return len(sides) == 1 and options["how"] in (sides[0], "outer")


@pytest.mark.parametrize("first", first_is_quick(1000, 1040, 1080))
def test_any_arguments_give_the_rows_of_pandas(monkeypatch, first):
    with accelerate() as acceleration:
        for seed in range(first, first + 40):
            left, right, options = drawn(seed, PAIRING_HOWS)
            expected = in_pandas(left, right, **options)
            tables = partitioned(left, 1 + seed % 3), partitioned(right, 1 + seed // 3 % 3)
            result, is_indexed = (
                dd.merge(*tables, **options).compute(),
                has_index(options, expected),
            )
            assert list(result.columns) == list(expected.columns), (seed, options)
            if keeps_an_index(options):
                # Its rows' labels depend on which partitions of the other table are empty.
                assert rows_of(result) == rows_of(expected), (seed, options)
                with monkeypatch.context() as patch:
                    patch.setattr(_collection, "Merge", Merge)
                    expected = dd.merge(*tables, **options).compute()
            assert rows_in([result], is_indexed) == rows_in([expected], is_indexed), (seed, options)
    assert sum(merge.engine == "radix" for merge in acceleration.merges) > 30


@pytest.mark.parametrize("how", ["inner", "left", "right", "leftsemi"])
@pytest.mark.parametrize("counts", [(3, 1), (1, 3), (1, 1)])
def test_against_a_single_partition_rows_keep_the_order_that_dask_gives(how, counts):
    random = np.random.default_rng(0)
    left, right = (
        partitioned(pd.DataFrame({"k": random.integers(0, 30, 40), name: range(40)}), count)
        for name, count in zip("ab", counts, strict=True)
    )
    stock = left.merge(right, on="k", how=how)
    with accelerate():
        ours = left.merge(right, on="k", how=how)
    assert is_radix(ours)
    assert ours.npartitions == stock.npartitions
    if "blockwisemerge" in steps_of(stock, fuse=False) and len(steps_of(stock, fuse=False)) < 6:
        pd.testing.assert_frame_equal(ours.compute(), stock.compute())
    else:
        assert rows_of(ours.compute()) == rows_of(stock.compute())


def test_a_lookup_by_index_keeps_the_divisions():
    frame = pd.DataFrame({"k": np.arange(40) % 5}, pd.date_range("2026-01-01", periods=40))
    names = pd.DataFrame({"name": list("abcd")})
    with accelerate():
        joined = dd.from_pandas(frame, 4).join(partitioned(names, 1), on="k")
    assert is_radix(joined)
    assert joined.optimize().divisions == dd.from_pandas(frame, 4).divisions
    pd.testing.assert_frame_equal(
        joined.loc["2026-01-15":].compute(),
        frame.join(names, on="k").loc["2026-01-15":],
        check_freq=False,
    )


def test_a_block_holds_for_what_is_written_in_it_wherever_that_is_computed():
    before = table("a").merge(table("b"), on="k")
    with accelerate():
        inside = table("a").merge(table("b"), on="k")
        assert not is_radix(before)
    after = table("a").merge(table("b"), on="k")
    assert (is_radix(inside), is_radix(after)) == (True, False)
    assert is_radix(pickle.loads(pickle.dumps(inside)))
    assert rows_of(inside.compute()) == rows_of(after.compute())


def test_a_call_holds_until_it_is_stopped_whatever_blocks_end_meanwhile():
    acceleration = accelerate()
    try:
        with pytest.raises(ZeroDivisionError), accelerate() as block:
            _ = 1 / 0
        assert is_radix(table("a").merge(table("b")))
    finally:
        acceleration.stop()
    assert not is_radix(table("a").merge(table("b")))
    assert (len(acceleration.merges), block.merges) == (1, [])


def test_a_list_of_tables_is_joined_too():
    tables = [table(name, rows=7).set_index("k").clear_divisions() for name in "abc"]
    with accelerate() as acceleration:
        joined = tables[0].join(tables[1:], how="outer")
    assert rows_in([joined.compute()], True) == {(n, n, n, n): 1 for n in range(7)}
    assert [merge.engine for merge in acceleration.merges] == ["radix"] * 2


def test_the_user_sees_which_merges_stay_with_dask_and_why(caplog):
    small = dd.from_pandas(pd.DataFrame({"k": [1, 2], "c": 0}), 2)
    shuffled = table("a").shuffle("k"), table("b").shuffle("k")
    levels = table("a").groupby("k").agg(["min", "max"], split_out=2)
    with caplog.at_level(logging.INFO, "joinbench.accelerate"), accelerate() as acceleration:
        merges = [
            table("a").merge(table("b"), left_on="k", right_on="b", how="left"),
            small.merge(pd.DataFrame({"k": [1]})),
            small.join(small, rsuffix="_r"),
            dd.merge(*shuffled, on="k"),
            levels.join(levels, rsuffix="_r"),
        ]
    assert list(map(is_radix, merges)) == [True, False, False, False, False]
    assert (
        str(acceleration).splitlines()
        == caplog.messages
        == [
            "left merge on 'k' = 'b': radix, as Dask would shuffle",
            "inner merge on ['k']: dask, as the tables are tiny, and need no shuffle",
            "left merge on the index: dask, as the tables are already aligned",
            "inner merge on 'k': dask, as the tables are already aligned",
            "left merge on the index: dask, as the columns' names repeat or have several levels",
        ]
    )


def test_tables_that_may_not_fit_in_memory_stay_with_dasks_shuffle_on_disk(monkeypatch):
    monkeypatch.setattr("joinbench_accelerator.dask.cluster_view.machine_bytes", lambda: 2**30)
    with accelerate() as acceleration:
        few, many = (table("a", count).merge(table("b", count)) for count in (3, 9))
    assert (is_radix(few), is_radix(many)) == (True, False)
    assert (
        acceleration.merges[1].reason == "the tables may not fit in memory, and there is no cluster"
    )


def test_writing_a_merge_computes_nothing():
    made = []
    part = pd.DataFrame({"k": [3, 1, 2], "a": 0.5})
    source = dd.from_map(lambda n: made.append(n) or part, range(2), meta=part[:0])
    with accelerate() as acceleration:
        joined = source.set_index("k").merge(table("b", rows=4), left_index=True, right_on="k")
    assert (made, acceleration.merges[0].engine) == ([], "undecided")
    assert (len(joined.compute()), acceleration.merges[0].engine) == (6, "radix")


@pytest.mark.parametrize("how", ["inner", "left", "right"])
@pytest.mark.parametrize("counts", [(1, 1), (1, 3), (3, 1)])
@pytest.mark.parametrize(
    "keys", [{"left_index": True, "right_on": "k"}, {"left_on": "k", "right_index": True}]
)
def test_divisions_are_those_that_dask_gives(monkeypatch, how, counts, keys):
    monkeypatch.setattr("joinbench_accelerator.plan.route.TINY_BYTES", 0)
    left, right = (
        dd.from_pandas(pd.DataFrame({"k": np.arange(9)[::-1] + 5}, np.arange(9) + start), count)
        for start, count in zip((3, 6), counts, strict=True)
    )
    with accelerate():
        ours = left.merge(right, how, **keys).optimize()
    stock = left.merge(right, how, **keys).optimize()
    assert ours.divisions == stock.divisions
    assert rows_in([ours.compute()], True) == rows_in([stock.compute()], True)


@pytest.mark.parametrize(
    ("owner", "name", "change", "fault"),
    [
        (Merge, "_parameters", [*Merge._parameters, "sort"], "takes other arguments"),
        (Merge, "_is_single_partition_broadcast", False, "plans merges in another way"),
        (_shuffle, "_is_numeric_cast_type", lambda _: False, "gives other partitions"),
        (Merge, "_simplify_up", lambda *_: None, "optimiser works in another way"),
        (shuffle, "partitioning_index", lambda keys, _: keys.index.to_series(), "another hash"),
    ],
)
def test_a_dask_that_behaves_in_another_way_is_left_alone(monkeypatch, owner, name, change, fault):
    with monkeypatch.context() as patch:
        patch.setattr(dask, "__version__", "2031.1.0")
        patch.setattr(owner, name, change)
        with pytest.warns(UserWarning, match=f"leaves every merge to Dask, as .*{fault}"):
            acceleration = accelerate()
    with acceleration:
        assert not is_radix(table("a").merge(table("b")))


def test_an_untested_release_of_dask_gets_a_warning(monkeypatch):
    monkeypatch.setattr(dask, "__version__", TESTED_DASK[0])
    with warnings.catch_warnings(action="error"), accelerate():
        pass
    monkeypatch.setattr(dask, "__version__", "2031.1.0")
    with pytest.warns(UserWarning, match=r"this is 2031\.1\.0"), accelerate():
        assert is_radix(table("a").merge(table("b")))


@pytest.mark.parametrize("right_partitions", [1, 2])
@pytest.mark.parametrize(
    "columns",
    [
        [{"k": [1.0, 2.0], "v": [0.5, 1]}, {"k": [2, 3], "v": [7, 8]}],
        [{"k": [1, 2], "v": ["a", "b"]}, {"k": [2, 3], "v": ["c", None]}],
        [
            {"k": [1, 2], "v": pd.Categorical(list("ab"))},
            {"k": [2, 3], "v": pd.Categorical(list("cd"))},
        ],
    ],
)
def test_partitions_that_belie_their_declared_types_are_taken_as_they_are(
    columns, right_partitions
):
    parts, right = list(map(pd.DataFrame, columns)), pd.DataFrame({"k": [1, 2, 3], "w": 0.5})
    left = from_parts(parts, pd.DataFrame({"k": [0], "v": [0]}).iloc[:0])
    with accelerate():
        joined = left.merge(partitioned(right, right_partitions), on="k", how="left")
    assert is_radix(joined)
    expected = pd.concat(parts).merge(right, on="k", how="left")
    assert rows_of(*dask.compute(*joined.to_delayed())) == rows_of(expected)


@pytest.mark.parametrize("right_partitions", [1, 2])
def test_integers_that_dask_would_round_are_kept(right_partitions):
    ids = partitioned(pd.DataFrame({"k": [0, 1], "id": [2**60 + 1, 2**60 + 2]}), right_partitions)
    with accelerate():
        found = table("a", rows=3).merge(ids, on="k", how="left")["id"].compute()
    assert sorted(found.dropna()) == [2**60 + 1, 2**60 + 2]


@pytest.mark.parametrize("partitions", [1, 2, 7])
@pytest.mark.parametrize("how", PAIRING_HOWS)
def test_the_result_has_the_partitions_asked_for(partitions, how):
    left, right = table("a", 4, 600), partitioned(pd.DataFrame({"k": [5, 6, 9], "b": 0.5}), 3)
    with accelerate():
        joined = left.merge(right, on="k", how=how, npartitions=partitions)
    stock = left.merge(right, on="k", how=how, npartitions=partitions, shuffle_method="tasks")
    assert is_radix(joined)
    assert joined.npartitions == partitions
    for ours, theirs in zip(
        *(dask.compute(*frame.to_delayed()) for frame in (joined, stock)), strict=True
    ):
        pd.testing.assert_frame_equal(ours, theirs)
