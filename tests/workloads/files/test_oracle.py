"""DuckDB's answer is that of pandas, and of the stock engines on a real cluster."""

import tempfile

import pandas as pd
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from joinbench.engines import STOCK_ENGINES
from joinbench.workloads.answer import answer_of
from joinbench.workloads.join.files.oracle import known_answer
from joinbench.workloads.join.files.survey import survey
from tests.support.engines import engine_for
from tests.workloads.files.support import (
    CPU,
    HOWS,
    PAYLOADS,
    pair,
    pandas_answer,
    read,
    values,
    write,
)

ROWS = st.lists(
    st.tuples(
        st.sampled_from([None, 0, 1, 2**62, 2**62 + 1]),
        st.sampled_from([None, "a", "NA"]),
        st.integers(-(2**63), 2**63 - 1),
    ),
    min_size=1,
    max_size=12,
)


@seed(2)
@settings(max_examples=10, deadline=None, database=None)
@given(ROWS, ROWS, st.sampled_from(HOWS), st.sampled_from([["k"], ["j"], ["j", "k"]]))
def test_agrees_with_pandas_on_the_frames_that_were_written(
    tmp_path_factory, left_rows, right_rows, how, keys
):
    left, right = (
        pd.DataFrame(
            [*rows, (None, "z", 0), (5, "z", 0)], columns=["k", "j", "v"], dtype=object
        ).astype({"k": "Int64", "j": "str", "v": "int64"})
        for rows in (left_rows, right_rows)
    )
    folder = tmp_path_factory.mktemp("tables")
    left.to_csv(folder / "left.csv", index=False)
    right.to_parquet(folder / "right.parquet", row_group_size=5)
    files = survey(str(folder / "left.csv"), str(folder / "right.parquet"), keys)
    wanted = pandas_answer(files, how, left, right)
    assert known_answer(files, how) == wanted
    assert files.result_rows(how) == wanted.rows


@pytest.mark.slow
def test_any_flat_type_can_be_a_key(client, tmp_path):
    keys = {
        name: column for name, column in PAYLOADS.items() if not pa.types.is_nested(column.type)
    }
    right = {name: column.take([0, 1, 1, 2]) for name, column in keys.items()}
    files = survey(*pair(tmp_path, {**keys, "v": range(4)}, right), list(keys))
    wanted = pandas_answer(files, "outer", read(files, "left"), read(files, "right"))
    assert wanted.rows == 5
    assert known_answer(files, "outer") == wanted
    assert answer(client, "dask-tasks", files, "outer") == wanted


@pytest.mark.parametrize("name", sorted(PAYLOADS.keys() - {"nothing"}))
def test_payloads_on_the_wrong_rows_change_the_answer(every_type, name):
    files, answer, joined = every_type
    swapped = joined.assign(**{f"{name}_x": joined[f"{name}_x"].array[[1, 0, 2]]})
    assert answer_of(joined, files.columns(), CPU) == answer
    assert answer_of(swapped, files.columns(), CPU) != answer


def test_column_names_are_not_sql_and_nothing_is_left_or_printed(tmp_path, monkeypatch, capfd):
    name = 'k"; DROP TABLE counts; --'
    content = {name: [1, 2], "share": [3, 4], "k0": [5, 6], "a.b": [7, 8], "K0": [9, 9]}
    paths = pair(tmp_path, content, content)
    (scratch := tmp_path / "it's scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    files, frame = survey(*paths, [name]), pd.DataFrame(content)
    assert known_answer(files, "inner") == pandas_answer(files, "inner", frame, frame)
    assert not list(scratch.iterdir())
    assert capfd.readouterr() == ("", "")


def two_keys(folder, without=()):
    payloads = {name: column for name, column in PAYLOADS.items() if name not in without}
    left = {"k": pa.array([1, 2, None, 4], pa.int32()), "j": ["a", None, None, "d"], **payloads}
    right = {"k": [2, None, 1, 9], "j": [None, None, "a", "d"], **payloads}
    return survey(*pair(folder, left, right), ["k", "j"])


@pytest.fixture(scope="module")
def every_type(tmp_path_factory):
    files = two_keys(tmp_path_factory.mktemp("types"))
    joined = read(files, "left").merge(read(files, "right"), on=["k", "j"])
    return files, known_answer(files, "inner"), joined


@pytest.fixture(scope="module")
def client():
    loopback = "127.0.0.1:0"
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=loopback,
            worker_dashboard_address=loopback,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def answer(client, name, files, how):
    with engine_for(client, name, files, how) as engine:
        engine.run()
        return engine.answer()


@pytest.mark.slow
@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("engine", [*STOCK_ENGINES, "radix"])
def test_engines_give_the_known_answer(client, every_type, tmp_path, engine, how):
    files = every_type[0]
    if engine in ("dask", "dask-p2p"):
        assert files.nested_columns() == ("list", "struct", "map")
        files = two_keys(tmp_path, without=files.nested_columns())
    assert answer(client, engine, files, how) == known_answer(files, how)


@pytest.mark.slow
@pytest.mark.parametrize("engine", [*STOCK_ENGINES, "radix"])
def test_nan_and_null_are_different_keys(client, tmp_path, engine):
    nan = float("nan")
    left, right = {"k": [1.5, nan, None, 2.5, nan, 4]}, {"k": [None, 1.5, nan, 7]}
    files = survey(*pair(tmp_path, left, right), ["k"])
    wanted = known_answer(files, "inner")
    assert wanted.rows == 4
    assert answer(client, engine, files, "inner") == wanted


@pytest.mark.slow
@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("engine", [*STOCK_ENGINES, "radix"])
def test_keys_with_two_names(client, tmp_path, engine, how):
    left, right = "id,buyer\n1,7\n2,8\n3,\n4,7\n", {"id": [7, 9], "buyer": ["yes", "no"]}
    files = survey(*pair(tmp_path, left, right), ["buyer"], right_keys=["id"])
    assert answer(client, engine, files, how) == known_answer(files, how)


@pytest.mark.slow
def test_string_keys_in_two_csv_files_a_side(client, tmp_path):
    sides = {"left": ["ox\nelk", "ox\nyak"], "right": ["ox", "yak\nemu"]}
    for side, contents in sides.items():
        for number, rows in enumerate(contents):
            write(tmp_path / f"{side}-{number}.csv", f"k\n{rows}\n")
    files = survey(f"{tmp_path}/left-*.csv", f"{tmp_path}/right-*.csv", ["k"])
    with engine_for(client, "dask-tasks", files) as engine:
        engine.run()
        assert sorted(values(engine.result.compute().k)) == ["ox", "ox", "yak"]
        assert engine.answer() == known_answer(files, "inner")
