"""What `internals.prefect` relies on."""

import inspect
import signal
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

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


def test_prefect_takes_our_handler_of_sigterm_for_its_own():
    from prefect.utilities.engine import can_ack_control_intent, capture_sigterm

    with capture_sigterm():
        theirs = signal.getsignal(signal.SIGTERM)
        with internals.sigterm_handled_by(print), capture_sigterm():
            assert (signal.getsignal(signal.SIGTERM), can_ack_control_intent()) == (print, True)
        assert (signal.getsignal(signal.SIGTERM), can_ack_control_intent()) == (theirs, True)


def test_a_request_to_suspend_can_still_be_ignored(monkeypatch):
    from prefect import _flow_run_suspension as theirs
    from prefect.exceptions import Pause
    from prefect.states import Suspended

    assert "flow_run_suspension_request" in internals.FlowRunContext.model_fields
    context = SimpleNamespace(flow_run_suspension_request=theirs.FlowRunSuspensionRequest())
    monkeypatch.setattr(internals.FlowRunContext, "get", lambda: context)
    context.flow_run_suspension_request.mark_requested(Suspended())
    with pytest.raises(Pause):
        theirs.raise_if_flow_run_suspension_requested()
    internals.ignore_suspension()
    theirs.raise_if_flow_run_suspension_requested()
