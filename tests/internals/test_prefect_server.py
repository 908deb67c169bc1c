"""What `internals.prefect_server` relies on."""

import inspect
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest


@pytest.fixture
def internals():
    """Imported late, since that takes seconds."""
    from joinbench.internals import prefect_server

    return prefect_server


def test_a_transaction_for_update_still_takes_the_lock_first(internals):
    begin = internals.AioSqliteConfiguration.begin_transaction
    assert list(inspect.signature(begin).parameters) == ["self", "session", "with_for_update"]
    assert '"IMMEDIATE" if with_for_update' in inspect.getsource(begin)


def test_on_a_network_file_system_the_server_keeps_no_write_ahead_log(
    internals, tmp_path, monkeypatch
):
    theirs = internals.AioSqliteConfiguration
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
