"""Users' files, exports and the inbox on MinIO. Clients are anonymous unless a test logs in."""

import io
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import joinbench
from joinbench.sharing.inbox import import_new
from joinbench.store.database import Database
from joinbench.workloads.join.files.survey import survey
from tests.sharing.support import command, full_run, stored
from tests.support import command as process
from tests.support.s3 import assert_nowhere, object_store
from tests.workloads.files.support import faults_of, read

pytestmark = pytest.mark.clusters


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("minio")) as made:
        yield made


@pytest.fixture
def bucket(store, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True})
    return store.bucket()


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=2**30)
    return file.getvalue()


@pytest.mark.parametrize("table", ["t", "t/", "t/*", "t/**", "t/*/*.parquet"])
def test_the_markers_of_folders_are_passed_over(store, bucket, table):
    for marker in ("t/", "t/day=1/", "t/day=2/", "t/day=3/", "t/day=1_$folder$", "t/_SUCCESS"):
        store.put(f"{bucket}/{marker}", b"")
    for day in (1, 2):
        store.put(f"{bucket}/t/day={day}/part.parquet", parquet(k=[day]))
    files = survey(f"{bucket}/{table}", f"{bucket}/{table}", ["k"])
    assert read(files).to_dict("list") == {"k": [1, 2], "day": [1, 2]}
    assert files.notes == ()


def test_a_folder_that_has_only_its_marker_holds_no_files(store, bucket):
    store.put(f"{bucket}/t/", b"")
    assert "holds no files" in faults_of(f"{bucket}/t", f"{bucket}/t")[0]


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_pass_fetches_a_file_once(store, bucket, form):
    rows = 2_000_000 if form == "parquet" else 400_000
    values = np.random.default_rng(0).integers(2**62, size=(8, rows))
    table = pa.table(dict(zip("kabcdefg", values, strict=True)))
    content = parquet(**dict(zip(table.schema.names, table.columns, strict=True)))
    if form == "csv":
        pa.csv.write_csv(table, text := io.BytesIO())
        content = text.getvalue()
    store.put(left := f"{bucket}/left.{form}", content)
    store.put(right := f"{bucket}/right.parquet", parquet(k=[1]))
    files = survey(left, right, ["k"])

    before = store.sent_bytes()
    if form == "parquet":
        assert len(content) > 128e6
        assert sum(map(len, files.batches("left"))) == rows
    else:
        # Unlike a row group, text can be read from the middle.
        assert len(read(files, count=2)) == rows
    share = (store.sent_bytes() - before) / len(content)
    print(f"{len(content):,} bytes were fetched {share:.4f} times")
    assert 0.99 <= share <= 1.1


def test_a_second_run_reads_the_files_that_were_added(store, bucket, prefect):
    store.put(f"{bucket}/left/a.csv", b"k,a\n1,x\n2,y\n")
    store.put(f"{bucket}/right.parquet", parquet(k=[1, 2, 3], b=[4, 5, 6]))
    files = {"left": f"{bucket}/left", "right": f"{bucket}/right.parquet", "keys": ["k"]}
    workload = {"dataset": "files", "files": files, "engines": ["radix"]}
    spec = {"cluster": {"workers": 1}, "workload": workload, "repeats": 1}

    def rows_out():
        run = joinbench.run(spec)
        assert (run.status, run.results[0].verified) == ("completed", True), run.error
        return run.results[0].rows_out

    assert rows_out() == 2
    store.put(f"{bucket}/left/b.csv", b"k,a\n3,z\n")
    store.put(added := f"{bucket}/later.parquet", parquet(k=[1, 2, 3, 3], b=[4, 5, 6, 7]))
    files["right"] = added
    assert rows_out() == 4


def test_exports_are_collected_from_an_inbox_once(store, bucket, tmp_path):
    def collected():
        return [Path(each.file).name for each in import_new(Database(), f"{bucket}/inbox")]

    store.put(f"{bucket}/inbox/", b"")
    assert collected() == []
    records = {}
    for site, name in (("north", "a.json.gz"), ("south", "b.json")):
        store.put(f"{bucket}/inbox/{site}/", b"")
        Database(theirs := f"sqlite:///{tmp_path}/{site}.db").save(record := full_run())
        records[record.id] = record
        assert command("export", "--db", theirs, "-o", f"{bucket}/inbox/{site}/{name}").code == 0
        assert collected() == [name]
    assert collected() == []
    assert {run.id: run.samples for run in stored()} == {
        run.id: run.samples for run in records.values()
    }
    other = f"sqlite:///{tmp_path}/other.db"
    assert command("import", "--db", other, f"{bucket}/inbox/north/a.json.gz").code == 0
    assert len(stored(other)) == 1


@pytest.mark.parametrize(
    ("fault", "words"),
    [("nobody", "credentials"), ("wrong key", "signature"), ("no bucket", "does not exist")],
)
def test_a_refusal_names_its_cause_and_no_secret(store, monkeypatch, home, fault, words):
    store.put(table := f"{store.bucket(is_public=False)}/t.csv", b"k\n1\n")
    if fault != "nobody":
        store.log_in(monkeypatch)
    if fault == "wrong key":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{store.secret}x")
    table = table.replace("s3://", "s3://no") if fault == "no bucket" else table
    done = process.joinbench("run", "--left", table, "--right", table, "--on", "k")
    print(done.err)
    assert done.code == 2
    assert words in " ".join(done.err.split())
    assert_nowhere(store.secret, done.out, done.err)
