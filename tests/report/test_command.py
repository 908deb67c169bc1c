"""`joinbench report`, and the site that it publishes."""

import re
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import pytest
import sqlalchemy as sa

from joinbench.common.errors import BadInput
from joinbench.report.html.site import LEDGER, publish_site
from joinbench.store import connect, schema
from joinbench.store.database import Database
from tests.report.support import documents, imported, measured, nights, report, swept, words
from tests.support.records import NOON, sample


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Database()


def text_of(path):
    return words(Path(path).read_text())


def files_in(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def test_an_id_gives_its_run_or_sweep_and_none_the_newest_run(database, tmp_path):
    older, runs = measured(name="older"), swept("cluster.workers", {1: 2, 2: 1})
    database.save(older, *runs)
    path = tmp_path / f"joinbench-run-{older.id[:8]}.html"
    assert report(f" {older.id[:9].upper()}") == {"kind": "run", "id": older.id, "path": str(path)}
    assert "Task stream" in text_of(path)
    assert report()["id"] == runs[-1].id
    assert report(runs[0].sweep_id[:8], "-o", "new/folder/it.html")["kind"] == "sweep"
    assert "Strong scaling" in text_of("new/folder/it.html")
    assert report("history", "-o", "out/")["path"] == f"{tmp_path}/out/joinbench-history.html"
    assert "No series yet" in text_of("out/joinbench-history.html")


def test_a_tracked_run_says_that_it_was_slower_than_usual(database):
    runs = nights([1.0] * 8 + [1.5, 1.5])
    database.save(*runs)
    assert "Slower than usual" not in text_of(report(runs[7].id)["path"])
    for slow in runs[8:]:
        assert re.search("Slower than usual.*50% slower since", text_of(report(slow.id)["path"]))


def test_a_night_of_the_usual_time_is_not_called_slower_for_the_nights_before_it(database):
    database.save(*nights([1.0] * 8 + [1.5] * 4 + [1.0]))
    text = text_of(report()["path"])
    assert "Slower than usual" not in text and "50% slower since" in text


def test_the_engine_that_is_called_slower_is_the_one_that_was(database):
    runs = nights([1.0] * 8 + [1.5])
    for night in runs:
        night.engines.append("radix")
        night.samples.append(sample(0.2, engine="radix"))
    database.save(*runs)
    assert "Slower than usual: dask-tasks joined in 1.500 s" in text_of(report()["path"])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["fff"], "No run or sweep 'fff'"),
        (["%"], "No run or sweep '%'"),
        (["ab"], "More than one id"),
        ([""], "The id is empty"),
        (["-o", ""], "The path is empty"),
        (["-o", "notes.txt"], "notes.txt is in the way"),
        (["-o", "notes.txt/report.html"], "a file stands where a folder is needed"),
        (["site", "-o", "notes.txt"], "a file stands where a folder is needed"),
        (["site", "-o", "."], "index.html is in the way"),
        (["site", "-o", "s3://bucket/site"], "not to a URL"),
        (["-o", "x" * 300], "too long"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(database, tmp_path, arguments, said):
    database.save(measured(id="ab1"), measured(id="cd1", sweep_id="ab2"))
    for name in ("notes.txt", "index.html"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(BadInput, match=said):
        report(*arguments)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]


def test_an_empty_store_has_no_newest_run_but_does_have_a_site(database):
    with pytest.raises(BadInput, match="No runs are in"):
        report()
    assert documents(Path(report("site")["path"]).read_text()) == [[]]


def test_every_link_of_the_site_leads_to_a_page(database, tmp_path):
    odd = replace(imported(), id="../../elsewhere")
    database.save(odd, *swept("cluster.workers", {1: 2, 2: 1}), *nights([1.0, None, 1.1]))
    site = tmp_path / "deep" / "site"
    index = publish_site(database, site).path.read_text()
    listed = {site / row["page"] for rows in documents(index) for row in rows}
    assert listed == set(tmp_path.rglob("*.html")) - {site / "index.html"}
    assert len(listed) == 8 + 1 + 1
    for page in listed:
        targets = re.findall(r'(?:href|src)="(?!data:)([^"]+)"', page.read_text())
        assert targets
        assert all((page.parent / target).is_file() for target in targets)


def test_publishing_again_reads_and_writes_only_what_changed(database, tmp_path, monkeypatch):
    going = measured(status="running", finished_at=None)
    database.save(going, measured(), *swept("cluster.workers", {1: 2, 2: 1}), *nights([1, 1]))
    publish_site(database, tmp_path)
    before, read, records_of = files_in(tmp_path), [], Database.records_of
    monkeypatch.setattr(
        Database,
        "records_of",
        lambda d, ids, **how: read.extend([] if how else ids) or records_of(d, ids, **how),
    )
    assert publish_site(database, tmp_path).files_written == 0
    assert (read, files_in(tmp_path)) == ([], before)

    database.save(replace(going, status="completed", finished_at=NOON), new := imported())
    publish_site(database, tmp_path)
    changed = {path.name for path, file in files_in(tmp_path).items() if before.get(path) != file}
    assert changed == {"index.html", LEDGER, f"{going.id}.html", f"{new.id}.html"}
    assert sorted(read) == sorted([going.id, new.id])


def test_published_files_have_ordinary_permissions(database, tmp_path):
    database.save(measured())
    publish_site(database, tmp_path / "site")
    (ordinary := tmp_path / "ordinary").touch()
    modes = {path.stat().st_mode for path in files_in(tmp_path / "site")}
    assert modes == {ordinary.stat().st_mode}


def test_a_lost_page_or_ledger_is_made_again(database, tmp_path):
    database.save(record := measured())
    publish_site(database, tmp_path)
    (page := tmp_path / "runs" / f"{record.id}.html").unlink()
    assert publish_site(database, tmp_path).files_written == 1
    (tmp_path / LEDGER).write_text((tmp_path / LEDGER).read_text()[:50])
    assert publish_site(database, tmp_path).runs == 1
    assert "radix joined" in text_of(page)


def test_only_the_sites_own_files_are_removed_or_replaced(database, tmp_path):
    database.save(gone := measured(), kept := measured())
    site = tmp_path / "site"
    publish_site(database, site)
    report(kept.id, "-o", site / "runs" / "saved.html")
    (site / "runs" / "notes.html").write_text("mine")
    (site / "runs" / "latest.html").symlink_to(f"{kept.id}.html")
    with database.writing() as connection:
        connection.execute(schema.runs.delete().filter_by(id=gone.id))
    assert publish_site(database, site).files_removed == 1
    left = {path.stem for path in (site / "runs").iterdir()}
    assert left == {kept.id, "saved", "notes", "latest"}

    database.save(new := measured())
    (taken := site / "runs" / f"{new.id}.html").write_text("mine")
    with pytest.raises(BadInput, match="in the way"):
        publish_site(database, site)
    assert taken.read_text() == "mine"


def test_a_run_that_cannot_be_shown_does_not_stop_the_site(database, tmp_path):
    odd = measured()
    odd.traces = [replace(each, task_stream=[{"spans": [[1]]}]) for each in odd.traces]
    database.save(odd, measured())
    published = publish_site(database, tmp_path)
    assert (published.runs, [odd.id in problem for problem in published.problems]) == (1, [True])


@pytest.mark.slow
def test_reports_come_from_postgresql_too(postgres, tmp_path):
    name = f"db_{uuid4().hex}"
    with sa.create_engine(
        connect.database_url(postgres.url()), poolclass=sa.NullPool
    ).connect() as server:
        server.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(
            f"CREATE DATABASE {name}"
        )
    database, runs = Database(url := postgres.url(name)), swept("cluster.workers", {1: 2, 2: 1})
    database.save(record := measured(), imported(), *runs, *nights([1, 1]))
    assert "Task stream" in text_of(report(record.id[:8], "--db", url, "-o", tmp_path)["path"])
    assert report(runs[0].sweep_id[:8], "--db", url, "-o", tmp_path)["kind"] == "sweep"
    assert publish_site(database, tmp_path / "site").runs == 8
    assert publish_site(database, tmp_path / "site").files_written == 0
