import csv
import gzip
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from joinbench.sharing import json_export, locations
from joinbench.sharing.importing import import_file
from joinbench.store import connect, schema
from joinbench.store.database import Database
from joinbench.store.series import all_series
from tests.sharing.support import (
    PANGEO,
    SAMPLES,
    command,
    export_of,
    full_run,
    imported,
    refused,
    stored,
    written,
)
from tests.support.records import NOON, A, run, sample


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def empty(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/empty.db"
    server, name = request.getfixturevalue("postgres"), f"db_{uuid4().hex}"
    engine = sa.create_engine(connect.database_url(server.url()), poolclass=sa.NullPool)
    with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return server.url(name)


def rows_of(url):
    """Straight from the tables, so that a column that records lack would show."""
    names = ("runs", "stages", "workers", "links", "transfers", "samples", "loads", "traces")
    names += ("readings",)
    with Database(url).reading() as connection:
        return {
            name: [
                {key: value for key, value in row.items() if (name, key) != ("runs", "source")}
                for row in connection.execute(
                    table.select().order_by(*table.primary_key)
                ).mappings()
            ]
            for name in names
            if (table := schema.metadata.tables[name]) is not None
        }


def test_an_export_fills_an_empty_database_with_the_same_values(empty, tmp_path):
    failed = run(status="failed", fault="deadline", error="late", samples=[], traces=[])
    swept = full_run(sweep_id=uuid4().hex, sweep_point={"cluster.workers": 2})
    Database().save(full_run({"track": True, "workload": {"seed": 2**70}}), failed, swept)
    command("import", written(tmp_path / "p.csv", PANGEO), SAMPLES / "merge.v1.json")
    path, again = tmp_path / "all.json.gz", tmp_path / "again.json"

    assert command("export", "-o", path, "--json").json["runs"] == 6
    assert command("import", path, "--db", empty, "--json").json["samples_added"] == 15
    assert all(rows_of(None).values())
    assert rows_of(empty) == rows_of(None)
    assert {each.source for each in stored(empty)} == {"joinbench", "pangeo", "dask-cuda"}

    command("export", "-o", again, "--db", empty)
    for url, file in ((empty, path), (None, path), (None, again)):
        before = stored(url)
        found = command("import", file, "--json", *(["--db", url] if url else [])).json
        assert (found["samples_added"], found["samples_skipped"], stored(url)) == (0, 15, before)


def test_another_package_s_metrics_come_through_the_database_and_an_export(tmp_path):
    (found,) = imported(export_of(tmp_path / "e.json", record := full_run()))
    assert found.samples == record.samples
    assert found.samples[2].loads[A].value("reads") == 2**60 + 1


def test_imports_at_the_same_time_add_each_sample_once(empty, tmp_path):
    (file,) = locations.named([str(written(tmp_path / "p.csv", PANGEO))])
    databases = [Database(empty) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(import_file, databases, [file] * 4))
    assert sorted(outcome.samples_added for outcome in outcomes) == [0, 0, 0, 4]


def test_the_first_format_still_reads():
    """The sample is never written anew: users keep such files."""
    (found,) = imported(SAMPLES / "export-1.json")
    assert (found.id, found.site, found.source) == ("0123456789abcdef" * 2, "north", "joinbench")
    assert [each.seconds for each in found.samples] == [2.0, None, 1 / 3, 0.35]
    assert (found.started_at, found.traces[0].profile) == (NOON, {"a;b": 3, "a": 1})
    assert command("show", found.id, "--json").json["results"][0]["samples_s"] == [1 / 3, 0.35]


def test_an_imported_run_never_enters_a_series_that_was_made_here(tmp_path):
    theirs = full_run({"track": True})
    imported(export_of(tmp_path / "e.json", theirs))
    Database().save(replace(theirs, id="0" * 32))
    found = all_series(Database())
    assert sorted((series.imported, len(series.nights)) for series in found) == [
        (False, 1),
        (True, 1),
    ]


def test_cleanup_does_not_see_imported_runs(tmp_path):
    (found,) = imported(export_of(tmp_path / "e.json", full_run(torn_down=False)))
    assert not found.torn_down
    assert Database().not_torn_down() == []


def test_runs_are_chosen_by_id_sweep_and_day_and_a_running_one_never():
    old, live = run(started_at=NOON - timedelta(days=9)), run(status="running")
    swept = [full_run(sweep_id="ab" * 16, sweep_point={"repeats": n}) for n in (1, 2)]
    Database().save(old, live, *swept)

    def ids(*options):
        return {each["id"] for each in command("export", *options).json["runs"]}

    assert ids() == {old.id, *ids("abababab")} and len(ids()) == 3
    assert ids(old.id[:8]) == {old.id}
    assert ids("--since", "2026-11-28") == {each.id for each in swept}
    assert "has not ended" in command("export", live.id).err
    assert command("export", "zzzz").code == 2
    assert not any(each["traces"] for each in command("export", "--no-traces").json["runs"])


def test_a_site_is_given_only_to_runs_that_name_none(tmp_path):
    path = export_of(tmp_path / "e.json", full_run(), full_run({"site": None}))
    assert {each.site for each in imported(path)} == {"north", None}
    assert {each.site for each in imported(path, "--site", "south")} == {"north", "south"}
    assert {each.site for each in imported(path, "--site", "west")} == {"north", "south"}
    named = export_of(tmp_path / "n.json", full_run({"site": None}), options=["--site", "east"])
    assert json.loads(named.read_text())["runs"][0]["site"] == "east"


def test_a_run_made_here_is_never_changed_by_an_import(tmp_path):
    Database().save(record := full_run({"site": None}, sweep_id="ab" * 16, sweep_point={}))
    forged = replace(record, site="south", samples=[*record.samples, sample(9.0)])
    assert imported(export_of(tmp_path / "e.json", forged)) == [record]
    intruder = replace(record, id=uuid4().hex, started_at=NOON + timedelta(1))
    assert "sweep that was made here" in refused(
        export_of(tmp_path / "i.json", full_run(), intruder)
    )


def test_a_failed_export_leaves_the_earlier_file(tmp_path, monkeypatch):
    Database().save(full_run())
    path = written(tmp_path / "e.json", "earlier")
    monkeypatch.setattr(json_export, "MOST_BYTES", 1000)
    assert "--no-traces" in command("export", "-o", path).err
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_export_refuses_what_it_cannot_or_must_not_write(tmp_path):
    Database().save(record := full_run())
    for target in (Database().name, tmp_path, tmp_path / "no/such.json", "nosuch://bucket/x"):
        assert command("export", "-o", target).code == 2
    assert command("export", "--format", "csv", "--json").code == 2
    assert stored() == [record]


def test_the_tables_have_a_row_for_each_sample(tmp_path):
    wrong = run(samples=[sample(1.0), sample(1.0, status="wrong")], traces=[], name="wrong")
    Database().save(full_run(), run(samples=[], traces=[], name="empty"), wrong)
    command("import", written(tmp_path / "p.csv", PANGEO))
    for name in ("t.parquet", "t.csv.gz"):
        command("export", "-o", tmp_path / name)
    rows = pq.read_table(tmp_path / "t.parquet").to_pylist()
    text = gzip.decompress((tmp_path / "t.csv.gz").read_bytes()).decode()
    for row, cells in zip(rows, csv.DictReader(io.StringIO(text)), strict=True):
        row = row | {"started_at": row["started_at"].isoformat(timespec="microseconds")}
        assert cells == {key: "" if value is None else str(value) for key, value in row.items()}

    def column(name, key):
        return [row[key] for row in rows if row["name"] == name]

    assert column("join", "seconds") == [2.0, None, 1 / 3, 0.35]
    assert column("join", "throughput_bytes_per_s") == [None, None, 18 * 2**30, 6 * 2**30 / 0.35]
    assert column("wrong", "throughput_bytes_per_s") == [None, None]
    assert column("empty", "status") == [None]
    assert (column("pangeo", "workers"), column("pangeo", "engine")) == ([8] * 4, [None] * 4)
    assert "own format" in refused(tmp_path / "t.parquet")
    assert "own format" in refused(tmp_path / "t.csv.gz")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "a;=1"])
def test_a_spreadsheet_takes_no_name_for_a_formula(name):
    Database().save(full_run({"name": name}))
    (row, *_) = csv.DictReader(io.StringIO(command("export", "--format", "csv").out))
    assert row["name"] == ("a;'=1" if ";" in name else f"'{name}")
