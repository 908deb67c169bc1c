"""DuckDB and Polars as join engines, and the process that they run in."""

import os
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from joinbench.common.errors import JoinbenchError
from joinbench.common.process import Process
from joinbench.engines import ONE_MACHINE
from joinbench.workloads.join import generated
from joinbench.workloads.join.files.oracle import known_answer, second_opinion
from joinbench.workloads.join.files.survey import survey
from tests.support.clusters import dask_cluster
from tests.support.engines import CPU, engine_for

HOWS = ("inner", "left", "right", "outer")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """With null and repeated keys, and values that a careless cast would round."""
    folder, moment = tmp_path_factory.mktemp("files"), datetime(2020, 1, 1, tzinfo=UTC)
    for side, keys in (("left", [1, 1, None, 4]), ("right", [1, None, 3, 3])):
        columns = {
            'a "key"': keys,
            "id": [2**60 + at for at in range(4)],
            "ID": [True, False, None, True],
            "price": pa.array(
                [Decimal("1.10"), None, Decimal(3), Decimal(-4)], pa.decimal128(9, 2)
            ),
            "at": pa.array(
                [1, 2, None, int(moment.timestamp()) * 10**9 + 1], pa.timestamp("ns", "UTC")
            ),
            "share": [0.5, float("nan"), None, -0.0],
            "name": ["é", "", None, side],
            "tags": [[1], None, [], [2, None]],
        }
        pq.write_table(pa.table(columns), folder / f"{side}.parquet")
    return survey(str(folder / "left.parquet"), str(folder / "right.parquet"), ['a "key"'])


@pytest.mark.parametrize("how", HOWS)
def test_the_answer_for_duckdb_itself_is_the_one_that_it_gives_others(files, how):
    assert second_opinion(files, how) == known_answer(files, how)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster")) as client, client.as_current():
        yield client


@pytest.mark.slow
@pytest.mark.parametrize("name", ONE_MACHINE)
@pytest.mark.parametrize("how", HOWS)
def test_they_give_the_known_answer(cluster, files, name, how):
    made = generated("merge", rows=3000, key_type="string", skew=0.1)
    dataset, right = files, second_opinion(files, how)
    if how == "inner":
        dataset, right = made, made.known_answer(how, 0, 1, CPU)
    with engine_for(cluster, name, dataset, how) as engine:
        engine.run()
        assert engine.answer() == right
        assert engine.plan().startswith("one machine")
    assert engine.process._process.returncode is not None


def test_an_error_in_the_process_is_passed_on_and_so_is_its_death():
    process = Process("It", os.environ, lambda: True)
    process.call("pkgutil:resolve_name", "os")
    assert process.call("getppid") == os.getpid()
    with pytest.raises(JoinbenchError, match="It failed: FileNotFoundError"):
        process.call("stat", "")
    with pytest.raises(JoinbenchError, match="ended with 9"):
        process.call("_exit", 9)
    process.stop()


def test_a_call_that_is_no_longer_wanted_ends():
    process = Process("It", os.environ, lambda: False)
    with pytest.raises(JoinbenchError, match="called off"):
        process.call("time:sleep", 600)
    process.stop()


def test_the_process_ends_with_its_parent_even_while_it_works():
    wanted = iter([True] * 5)
    process = Process("It", os.environ, lambda: next(wanted, False))
    with pytest.raises(JoinbenchError):
        process.call("time:sleep", 600)
    process._process.stdin.close()
    assert process._process.wait(60) == 1
    process.stop()
