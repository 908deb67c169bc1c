"""A signal is raised until the work gives way, and waits for a teardown."""

import signal
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from pydantic import BaseModel, field_serializer

from joinbench.common import signals
from joinbench.single_run.retry import retried

each_signal = pytest.mark.parametrize(
    ("number", "stop"),
    [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit), (signal.SIGHUP, SystemExit)],
)


@pytest.fixture(autouse=True)
def usual_handlers(monkeypatch):
    monkeypatch.setattr(signals, "REPEAT_S", 0.01)
    usual = {signal.SIGINT: signal.default_int_handler}
    usual |= dict.fromkeys((signal.SIGTERM, signal.SIGHUP), signal.SIG_DFL)
    before = {number: signal.signal(number, handler) for number, handler in usual.items()}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@contextmanager
def noting(done):
    try:
        yield
    finally:
        time.sleep(5 * signals.REPEAT_S)
        done.append("cleaned up")


@each_signal
def test_one_that_a_library_wraps_is_not_retried(number, stop):
    class Model(BaseModel):
        value: int = 0

        @field_serializer("value")
        def interrupted(self, value):
            signal.raise_signal(number)

    retries = []
    with pytest.raises(stop), signals.interruptible():
        retried(Model().model_dump, retries.append, pauses_s=[0])
    assert retries == []


@each_signal
def test_one_that_is_swallowed_comes_again_but_not_into_the_cleaning_up(number, stop):
    done, before = [], signal.getsignal(number)
    with pytest.raises(stop), signals.interruptible(), noting(done):
        with suppress(BaseException):
            signal.raise_signal(number)
        time.sleep(60)
        done.append("slept")
    assert done == ["cleaned up"]
    assert signal.getsignal(number) == before


@each_signal
def test_held_work_is_finished_and_no_more_is_begun(number, stop):
    done = []
    with pytest.raises(stop), signals.held():
        signal.raise_signal(number)
        signal.raise_signal(signal.SIGINT)
        retried(lambda: done.append("torn down"), print)
        with suppress(stop), signals.interruptible():
            done.append("begun")
    assert done == ["torn down"]


def test_nohup_and_a_callers_handler_are_left_alone():
    heard = []
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
    with signals.interruptible():
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGINT)
    assert (heard, signal.getsignal(signal.SIGHUP)) == ([signal.SIGINT], signal.SIG_IGN)


def test_a_request_from_another_thread_stops_the_work_and_hides_no_signal():
    class Asked(BaseException):
        pass

    with pytest.raises(SystemExit), signals.held(), signals.requests() as request:
        with pytest.raises(Asked), signals.interruptible():
            threading.Thread(target=request, args=[Asked()]).start()
            time.sleep(60)
        time.sleep(5 * signals.REPEAT_S)
        signal.raise_signal(signal.SIGTERM)
