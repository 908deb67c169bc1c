"""What the commands do before, or without, a run."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from joinbench.cli import app
from joinbench.common.errors import BadInput
from joinbench.store.connect import database_url
from joinbench.store.database import Database
from tests.support.command import joinbench
from tests.support.records import run


@pytest.mark.parametrize("module", ["joinbench", "joinbench.cli"])
def test_starting_loads_nothing_heavy(module):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"prefect", "dask", "pandas", "numpy", "sqlalchemy", "pydantic"} & set(loaded)


def test_bad_input_exits_2_with_every_fault_and_starts_nothing(home, tmp_path):
    (spec := tmp_path / "spec.yaml").write_text("repeets: 3\n")
    flags = ("--rows", "lots", "--engine", "spark", "--set", "oops", "--db", "results.db", "--json")
    finished = joinbench("run", spec, *flags)
    assert (finished.code, finished.out) == (2, "")
    for words in (
        "5 faults",
        "Did you mean repeats?",
        "workload.rows",
        "'spark'",
        "key=value",
        "URL",
    ):
        assert words in finished.err
    assert list(home.iterdir()) == []


def test_flags_replace_what_the_file_says_in_another_way(tmp_path):
    (spec := tmp_path / "spec.yaml").write_text(
        "cluster: {provider: local, workers: 3}\nworkload: {rows_per_worker: 10, how: left}\n"
    )
    flags = ("--rows", "1e3", "--address", "tcp://127.0.0.1:1", "--engine", "radix,dask-p2p")
    found = joinbench("run", spec, *flags, "--dry-run", "--json").json["spec"]
    assert found["cluster"].items() >= {"provider": "attach", "workers": 3}.items()
    wanted = {
        "rows": 1000,
        "rows_per_worker": None,
        "how": "left",
        "engines": ["radix", "dask-p2p"],
    }
    assert found["workload"].items() >= wanted.items()


def test_an_empty_store_says_so():
    assert joinbench("runs", "--json").json == []
    finished = joinbench("show", "abc")
    assert (finished.code, finished.err.startswith("joinbench: No run 'abc'")) == (2, True)


READERS = ["check", "runs", "show abc", "report", "report site", "export", "compare a b", "cleanup"]


@pytest.mark.parametrize("command", READERS)
@pytest.mark.parametrize("is_there", [False, True], ids=["mistyped", "another program's"])
def test_a_command_that_reads_refuses_what_is_not_our_database(
    command, is_there, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    if is_there:
        with closing(sqlite3.connect("typo.db")) as theirs:
            theirs.execute("CREATE TABLE theirs (x)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    error = CliRunner().invoke(app, [*command.split(), "--db", "sqlite:///typo.db"]).exception
    assert isinstance(error, BadInput)
    assert f"no joinbench database at {tmp_path / 'typo.db'}" in str(error)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("command", READERS)
def test_a_command_that_reads_does_not_make_the_default_database(
    command, home, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    error = CliRunner().invoke(app, command.split()).exception
    assert isinstance(error, BadInput | SystemExit | None)
    assert list(home.glob("*.db")) == []


def test_a_command_that_reads_makes_no_tables_in_postgresql(postgres):
    url = postgres.url("template1")
    error = CliRunner().invoke(app, ["check", "--db", url]).exception
    assert "no joinbench database" in str(error)
    engine = sa.create_engine(database_url(url), poolclass=sa.NullPool)
    assert sa.inspect(engine).get_table_names() == []


def test_a_run_that_missed_a_limit_is_not_listed_as_simply_completed():
    Database().save(record := run({"limits": {"min_throughput": "1TiB/s"}}))
    assert "missed a limit" in CliRunner().invoke(app, ["runs"]).stdout
    assert "completed, missed a limit" in CliRunner().invoke(app, ["show", record.id]).stdout


@pytest.mark.parametrize("command", ["run", "sweep", "tune", "serve"])
def test_a_script_in_place_of_a_spec_points_to_record(command, tmp_path):
    (script := tmp_path / "my etl.py").write_text("import dask\n")
    error = CliRunner().invoke(app, [command, str(script)]).exception
    assert str(error).endswith(f"joinbench record '{script}'")
