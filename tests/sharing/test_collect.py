import os
from pathlib import Path
from uuid import uuid4

import fsspec
import pytest

from joinbench.common.errors import BadInput
from joinbench.sharing.inbox import check_places, import_new
from joinbench.store.database import Database
from tests.sharing.support import (
    PANGEO,
    SAMPLES,
    command,
    export_of,
    fresh,
    full_run,
    stored,
    written,
)


def collected(inbox):
    return {Path(each.file).name: each for each in import_new(Database(), str(inbox))}


def test_only_what_is_new_changed_or_bad_is_read(tmp_path):
    export_of(tmp_path / "south/2026/e.json", full_run({"site": None}))
    table, bad = written(tmp_path / "p.csv", PANGEO), written(tmp_path / "a.txt", "?")
    assert collected(tmp_path).keys() == {"a.txt", "e.json", "p.csv"}
    assert {run.site for run in stored()} == {"south", "heron"}
    assert "a.txt, line 1" in collected(tmp_path)["a.txt"].error
    bad.unlink()
    assert collected(tmp_path) == {}

    written(table, PANGEO + "8MB,auto,1 GB,heron,2,anomaly,3.5,4\n")
    assert [each.samples_added for each in collected(tmp_path).values()] == [1]
    fresh(Path(Database().name))
    assert collected(tmp_path).keys() == {"e.json", "p.csv"}


def test_links_pipes_and_unfinished_files_are_left_alone(tmp_path):
    private = written(tmp_path / "private/p.csv", PANGEO)
    inbox = written(tmp_path / "inbox/p.csv.part", PANGEO).parent
    written(inbox / ".sync/p.csv", PANGEO)
    (inbox / "link.csv").symlink_to(private)
    (inbox / "folder").symlink_to(private.parent)
    (inbox / "broken").symlink_to(tmp_path / "nowhere")
    os.mkfifo(inbox / "pipe.csv")
    assert collected(inbox) == {}


def test_a_site_exports_straight_into_a_bucket(tmp_path):
    bucket, theirs = f"memory://{uuid4().hex}", f"sqlite:///{tmp_path}/theirs.db"
    Database(theirs).save(record := full_run())
    assert command("export", "--db", theirs, "-o", f"{bucket}/north/e.json.gz").code == 0
    for path in SAMPLES.glob("merge.v1.*[ny]"):
        fsspec.filesystem("memory").put_file(path, f"{bucket}/west/{path.name}")
    assert collected(bucket).keys() == {"e.json.gz", "merge.v1.json"}
    assert {(run.id == record.id, run.site, len(run.links)) for run in stored()} == {
        (True, "north", 1),
        (False, "west", 2),
    }
    assert collected(bucket) == {}


def test_places_that_will_not_do_are_refused(tmp_path):
    for inbox, site in [(tmp_path, tmp_path / "site"), (tmp_path / "in", tmp_path), ("", tmp_path)]:
        with pytest.raises(BadInput, match="inbox"):
            check_places(str(inbox), str(site))
    with pytest.raises(BadInput) as caught:
        check_places("memory://me:hunter2@bucket/in", str(tmp_path))
    assert "hunter2" not in str(caught.value)
    with pytest.raises(BadInput, match="is not a folder"):
        collected(tmp_path / "absent")


@pytest.mark.slow
def test_the_flow_imports_past_a_bad_file_and_publishes(prefect, tmp_path):
    from joinbench.flows.collect import collect

    inbox, site = tmp_path / "inbox", tmp_path / "site"
    written(inbox / "a.json", '{"format": "joinbench-export", "version": 1, "runs": [')
    export_of(inbox / "e.json", full_run({"site": "<i>north</i>"}))
    written(inbox / "p.csv", PANGEO)
    written(inbox / "west/paste.txt", (SAMPLES / "older.txt").read_text())

    first = collect(str(inbox), str(site))
    assert (first["files_read"], first["runs_added"], first["samples_added"]) == (4, 6, 14)
    assert ["cut short" in error for error in first["refused"]] == [True]
    index = (site / "index.html").read_text()
    assert all(run.id[:8] in index for run in stored()) and "<i>north" not in index

    export_of(inbox / "f.json", newer := full_run())
    written(inbox / "q.csv", PANGEO + "16MB,auto,1.29 GB,heron,2,late_operation,3.5,4\n")
    second = collect(str(inbox), str(site))
    assert (second["files_read"], second["runs_added"]) == (3, 1)
    assert any("late_operation" in page.read_text() for page in site.glob("runs/*.html"))
    assert newer.id[:8] in (site / "index.html").read_text()
