"""What `internals.prefect` relies on."""

import asyncio
import inspect
import signal
from types import SimpleNamespace

import httpx
import pytest

from joinbench.internals import prefect as internals


def test_the_queues_of_events_and_logs_can_still_be_drained():
    for worker in (internals.EventsWorker, internals.APILogWorker):
        assert "timeout" in inspect.signature(worker.drain_all).parameters


def test_the_queues_are_waited_for_where_an_event_loop_runs(recwarn):
    async def cell():
        internals.drain_queues(5)

    asyncio.run(cell())
    assert [str(each.message) for each in recwarn] == []


def test_a_server_is_given_up_only_when_it_is_gone_and_the_run_is_stopping():
    is_stopping, replies = False, []

    def reply(request):
        if isinstance(given := replies.pop(0), Exception):
            raise given
        return httpx.Response(given, headers={"Retry-After": "0"})

    def ask(*given):
        replies[:] = given
        return client.get("http://127.0.0.1/api").status_code

    transport, refused = httpx.MockTransport(reply), httpx.ConnectError("refused")
    client = internals.PrefectHttpxSyncClient(transport=transport)
    with internals.giving_up(lambda: is_stopping, LookupError):
        with pytest.raises(httpx.ConnectError):
            ask(refused)
        is_stopping = True
        assert ask(503, 200) == 200
        with pytest.raises(LookupError), internals.giving_up(lambda: is_stopping, OSError):
            ask(refused, 200)
        with pytest.raises(LookupError):
            asyncio.run(
                internals.PrefectHttpxAsyncClient(transport=transport).get("http://127.0.0.1/api")
            )
        # Without a worker, this would raise if it tried to send.
        asyncio.run(internals.EventsWorker._handle(None, "an event"))
        assert replies == [200]
    assert ask(200) == 200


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


def test_the_names_that_the_server_and_both_forms_draw_are_told_from_a_person_s():
    import prefect
    from prefect.utilities.names import generate_slug

    drawn = ["Small-Boggle", "Awesome-Zebu", "Incredible-Addax", generate_slug(2)]
    if hasattr(prefect, "__ui_static_path__"):  # The older UI, which 3.10 no longer has.
        drawn += ["alpha2-canis-majoris", "kappa417-newton-nebula", "beta-lyrae-b"]
    assert [name for name in drawn if not internals.is_made_up(name)] == []
    chosen = ["Small-Test", "my-test", "Big-Join", "alpha-release", "alpha", "Small-Boggle-2"]
    assert list(filter(internals.is_made_up, chosen)) == []
