"""What `internals.prefect` relies on."""

import inspect
import sqlite3
from contextlib import closing
from types import SimpleNamespace

from joinbench.internals import prefect as internals


def test_the_queues_of_events_and_logs_can_still_be_drained():
    for worker in (internals.EventsWorker, internals.APILogWorker):
        assert "timeout" in inspect.signature(worker.drain_all).parameters


def test_on_a_network_file_system_the_server_keeps_no_write_ahead_log(tmp_path, monkeypatch):
    from prefect.server.database.configurations import AioSqliteConfiguration as theirs

    assert list(inspect.signature(theirs.setup_sqlite).parameters) == ["self", "conn", "record"]
    assert "self.setup_sqlite" in inspect.getsource(theirs.engine)
    assert "self.begin_sqlite_conn(conn)" in inspect.getsource(theirs.setup_sqlite)
    monkeypatch.setattr(theirs, "setup_sqlite", theirs.setup_sqlite)
    monkeypatch.setattr(internals, "_file_system", lambda folder: "nfs4")
    internals.suit_file_system(tmp_path)
    with closing(sqlite3.connect(tmp_path / "prefect.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        theirs.setup_sqlite(SimpleNamespace(begin_sqlite_conn=id), connection, None)
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)
