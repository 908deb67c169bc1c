"""The store, on SQLite and on a real PostgreSQL server."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from joinbench.common import home as joinbench_home
from joinbench.common.errors import BadInput
from joinbench.measure import records
from joinbench.store import connect, schema
from joinbench.store.alerts import PERMANENT, SentAlerts
from joinbench.store.database import Database
from joinbench.store.recovery import RunWriter, live_runs, recover
from joinbench.store.series import all_series, decide
from tests.support.records import NOON, run, sample
from tests.support.servers import Postgres, free_port


def engine_of(url):
    return sa.create_engine(connect.database_url(url), poolclass=sa.NullPool)


def test_a_run_reads_back_whole(url):
    record = run(
        {"name": "x'); DROP TABLE runs; -- é%_"}, place={"namespace": "a"}, finished_at=NOON
    )
    Database(url).save(record)
    assert Database(url).find(record.id[:6], traces=True) == record


@pytest.mark.parametrize("table", ["runs", "loads", *schema.LISTS])
def test_every_field_of_a_record_has_a_column(table):
    record = {"runs": records.RunRecord, "loads": records.WorkerMetrics, **schema.LISTS}[table]
    tables = schema.metadata.tables
    assert {field.name for field in fields(record)} <= {*tables[table].c.keys(), *tables}


def test_a_database_that_fails_after_it_was_opened_is_named_with_the_reason(url):
    database = Database(url)
    with engine_of(url).begin() as connection:
        connection.exec_driver_sql("DROP TABLE stages")
    for use in (lambda: database.newest(1), lambda: database.save(run())):
        with pytest.raises(BadInput, match=r"^Cannot use the database .*stages.*\.$"):
            use()


def test_a_run_is_written_as_it_grows_and_saving_twice_adds_nothing(url):
    database, record = Database(url), run(status="running", samples=[], traces=[])
    for seconds in (1, 2, 3):
        record.samples.append(sample(seconds))
        database.save(record)
        database.save(record)
        assert database.find(record.id) == record


def test_the_newest_come_first_each_with_its_own_samples(url):
    database = Database(url)
    for hours in (1, 3, 2):
        database.save(run(started_at=NOON + timedelta(hours=hours), samples=[sample(hours)]))
    assert [[each.seconds for each in found.samples] for found in database.newest(2)] == [[3], [2]]


def test_an_id_must_name_exactly_one_run(url):
    database = Database(url)
    for run_id in ("ab1", "ab2"):
        database.save(run(id=run_id))
    for start, words in [
        ("ab", "More than one"),
        ("c", "No run"),
        ("%", "No run"),
        ("a_1", "No run"),
    ]:
        with pytest.raises(BadInput, match=words):
            database.find(start)


def test_the_migrations_make_the_tables_that_the_code_expects(url):
    Database(url)
    with engine_of(url).connect() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION


def test_many_can_open_a_new_database_and_write_at_once(url):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: Database(url).save(run()), range(6)))
    assert len(Database(url).newest(10)) == 6


def test_a_newer_release_s_database_is_refused(url):
    Database(url)
    with engine_of(url).begin() as connection:
        connection.exec_driver_sql(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(BadInput, match="newer joinbench"):
        Database(url)


def test_another_program_s_tables_are_left_alone(url):
    with engine_of(url).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE samples (theirs INTEGER)")
    with pytest.raises(BadInput, match="already exists"):
        Database(url)
    assert sa.inspect(engine_of(url)).get_table_names() == ["samples"]


def test_old_traces_go_when_a_run_ends_and_samples_stay(url, monkeypatch):
    database, now = Database(url), datetime.now(UTC)
    old, recent = (run(finished_at=now - timedelta(days=days)) for days in (31, 29))
    database.save(old, recent)
    RunWriter(database, run()).close()
    assert database.find(old.id, traces=True) == old, "unset keeps them all"
    monkeypatch.setenv("JOINBENCH_TRACE_DAYS", "30")
    RunWriter(database, run()).close()
    assert database.find(old.id, traces=True) == replace(old, traces=[])
    assert database.find(recent.id, traces=True) == recent
    monkeypatch.setenv("JOINBENCH_TRACE_DAYS", "-1")
    with pytest.raises(BadInput, match="whole number of days"):
        RunWriter(database, run())


def test_series_decisions_and_alerts_are_kept(url):
    database, days = Database(url), [NOON + timedelta(days=day) for day in range(8)]
    times_s = [1] * 7 + [2]
    for day, seconds in zip(days, times_s, strict=True):
        database.save(run({"track": True}, started_at=day, samples=[sample(seconds)]))
    (series,) = all_series(database, days[-1])
    assert (series.status, series.began.started_at) == ("regression", days[-1])
    decide(database, accept=[series.id])
    assert all_series(database, days[-1])[0].status == "ok"

    sent = SentAlerts(database, "nightly")
    for event in ("a", "b", "b", f"{PERMANENT}c"):
        sent.add(event, "hook")
    SentAlerts(database, "another").keep_only([])
    sent.keep_only(["b"])
    assert [sent.has("a", "hook"), sent.has("b", "hook"), sent.has("b", "mail")] == [0, 1, 0]
    assert sent.has(f"{PERMANENT}c", "hook")


def test_a_file_that_is_no_database_is_not_touched(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("keep me " * 100)
    with pytest.raises(BadInput, match="not a database"):
        Database(f"sqlite:///{notes}")
    assert notes.read_text() == "keep me " * 100


def test_sqlite_keeps_a_journal_that_works_on_nfs(home):
    Database().save(run())
    assert sqlite3.connect(home / "joinbench.db").execute("PRAGMA journal_mode").fetchone() == (
        "delete",
    )


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/x",
        "postgresql://127.0.0.1:{port}/x?password=hunter2",
        "postgresql://me:a@hunter2@127.0.0.1:{port}/x",
        "postgresql://me:hunter2/x",
        "mysql://me:hunter2@127.0.0.1:{port}/x",
        "hunter2",
    ],
)
def test_a_database_that_cannot_be_used_is_reported_without_its_password(template):
    with pytest.raises(BadInput) as caught:
        Database(template.format(port=free_port()))
    assert "hunter2" not in str(caught.value)


def test_a_run_is_kept_on_disk_while_the_database_is_down(postgres, postgres_url, home):
    writer = RunWriter(Database(postgres_url), record := run(status="running"))
    writer.save()
    postgres.stop()
    try:
        record.samples.append(sample(7))
        record.status = "completed"
        writer.save()
        writer.close()
    finally:
        postgres.start()
    assert "next joinbench command will store it" in writer.trouble
    (kept,) = home.glob("kept/*/*")
    assert Postgres.PASSWORD not in writer.trouble + kept.read_text()

    assert recover(Database()) == ([], []), "it belongs to another database"
    crashed, (message,) = recover(database := Database(postgres_url))
    assert (crashed, database.find(record.id, traces=True)) == ([], record)
    assert record.id[:8] in message
    assert not kept.exists()


def keep_on_disk(url, *runs):
    """As runs that ended while the database was down. Gives their files."""
    database = Database(url)
    database._engine = engine_of("sqlite:////no/such/folder/runs.db")
    for record in runs:
        (writer := RunWriter(database, record)).save()
        writer.close()
    return [next(joinbench_home.folder("kept").glob(f"*/{record.id}.json")) for record in runs]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"left_rows":null', f'"left_rows":{2**70}'),
        ('"engines":["dask-tasks"]', '"engines":["twice","twice"]'),
        ('"workload":', '"other":'),
    ],
)
def test_a_kept_run_that_the_database_refuses_is_set_aside(url, home, old, new):
    refused, good = run({"track": True}, id="a"), run(id="b")
    (database := Database(url)).save(replace(refused, status="running"))
    file, _ = keep_on_disk(url, refused, good)
    file.write_text(text := file.read_text().replace(old, new))
    _, (message, _) = recover(database)
    (aside,) = home.glob("set-aside/*")
    assert "refused run a" in message and str(aside) in message
    assert aside.read_text() == text
    assert database.find("b", traces=True) == good
    assert (database.find("a").status, database.find("a").error) == ("crashed", message)
    assert recover(database) == ([], [])


@pytest.mark.parametrize("suffix", [".json", ".partial"])
def test_a_kept_file_is_stored_if_it_is_whole_and_else_set_aside(home, suffix):
    files = keep_on_disk(None, whole := run(), run(), run())
    _, half, empty = (file.rename(file.with_suffix(suffix)) for file in files)
    half.write_bytes(half.read_bytes()[:500])
    empty.write_bytes(b"")
    _, messages = recover(database := Database())
    assert sum("not a whole run" in message for message in messages) == 2
    assert {file.name for file in home.glob("set-aside/*")} == {half.name, empty.name}
    assert [record.id for record in database.newest(5)] == [whole.id]
    assert recover(database) == ([], [])


def test_a_read_only_database_keeps_its_kept_runs_and_can_be_read(postgres_url):
    Database(postgres_url).save(run(status="running", expires_at=NOON - timedelta(days=999)))
    (file,) = keep_on_disk(postgres_url, kept := run())
    read_only = Database(f"{postgres_url}?options=-c default_transaction_read_only%3Don")
    crashed, messages = recover(read_only)
    assert (crashed, ["read-only" in message for message in messages]) == ([], [True, True])
    assert file.exists()
    assert len(recover(database := Database(postgres_url))[0]) == 1
    assert database.find(kept.id, traces=True) == kept


@pytest.mark.parametrize("was_saved", [False, True])
def test_the_sample_that_a_kill_cut_short_is_stored_as_rejected(was_saved):
    writer = RunWriter(database := Database(), record := run(status="running"))
    writer.begin_sample(records.Sample(engine="radix", repeat=4, status="rejected"))
    record.samples += [sample(engine="radix", repeat=4)] * was_saved
    writer.save()
    writer.close()
    recover(database)
    (last,) = database.find(record.id).samples[3:]
    outcome = ("accepted", None) if was_saved else ("rejected", "the run's process was killed")
    assert (last.engine, last.repeat, last.status, last.reason) == ("radix", 4, *outcome)
    assert database.find(record.id, traces=True).traces == record.traces


def test_a_run_is_marked_crashed_only_once_its_process_is_gone():
    writer = RunWriter(database := Database(), record := run(status="running", stage="join"))
    writer.save()
    assert (recover(database), live_runs()) == (([], []), [record.id])
    writer.close()
    assert len(recover(database)[0]) == 1
    found = database.find(record.id)
    assert (found.status, found.stage, found.samples) == ("crashed", "join", record.samples)


def test_a_run_from_another_machine_is_marked_crashed_once_its_deadlines_have_passed():
    database, now = Database(), datetime.now(UTC)
    alive = run(status="running", expires_at=now + timedelta(minutes=1))
    dead = replace(alive, id="dead", expires_at=now - timedelta(minutes=1))
    database.save(alive)
    database.save(dead)
    assert [record.id for record in recover(database)[0]] == ["dead"]
    assert database.find(alive.id).status == "running"
