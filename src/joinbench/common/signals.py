"""Ctrl-C, SIGTERM and SIGHUP: none is lost, and none cuts a teardown short.

Python raises a signal's exception wherever the main thread happens to be, and libraries swallow it
or wrap it in an error of their own. So a signal is first noted as a pending stop. Work within
`interruptible` has it raised at once, and again until it gives way. Work within `held` is finished
first. A signal that is ignored, as under nohup, or that the caller handles is left as it is.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

REPEAT_S = 0.5
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class _SignalState:
    is_interruptible: bool = False
    signalled: BaseException | None = None
    requested: BaseException | None = None
    termination: Callable[[int], BaseException] | None = None
    """Makes SIGTERM's exception, if that is not to be `SystemExit`."""
    is_repeat: bool = False
    """Whether the next signal is only our own reminder."""

    @property
    def pending(self) -> BaseException | None:
        return self.signalled or self.requested


class _ThisThread(threading.local):
    state: _SignalState | None = None


_thread = _ThisThread()


def held() -> AbstractContextManager[None]:
    """A stop waits for the end of this, or for `interruptible` work within it."""
    return _region(is_interruptible=False)


def interruptible() -> AbstractContextManager[None]:
    """If a stop is pending, this ends with its exception, whatever else the work made of it."""
    return _region(is_interruptible=True)


def raise_pending() -> None:
    if _thread.state and _thread.state.pending:
        raise _thread.state.pending


def watch() -> Callable[[], bool]:
    """Gives a function by which any thread can ask whether this one has a stop pending."""
    state = _thread.state
    return lambda: bool(state and state.pending)


def raise_lost() -> None:
    """For code that goes on after errors, and that a teardown uses too."""
    if _thread.state and _thread.state.is_interruptible:
        raise_pending()


def take() -> bool:
    """Whether a signal was pending. It no longer is: the caller is to end the command."""
    if not (state := _thread.state):
        return False
    signalled, state.signalled = state.signalled, None
    return signalled is not None


@contextmanager
def requests() -> Iterator[Callable[[BaseException], None]]:
    """Gives a function by which another thread stops the enclosed work, as a signal would."""
    state, made, is_open = _thread.state, list[BaseException](), True
    assert state, "outside `held` and `interruptible`"

    def request(stop: BaseException) -> None:
        if is_open and not state.requested:
            made.append(stop)
            state.requested = stop

    try:
        yield request
    finally:
        is_open = False
        if made:
            state.requested = None


@contextmanager
def terminating_with(exception: Callable[[int], BaseException]) -> Iterator[None]:
    """Have SIGTERM raise another exception, made from its number."""
    state = _thread.state
    assert state, "outside `held` and `interruptible`"
    before, state.termination = state.termination, exception
    try:
        yield
    finally:
        state.termination = before


def on_signal(number: int, frame: object) -> None:
    if not (state := _thread.state):
        raise SystemExit(128 + number)
    is_repeat, state.is_repeat = state.is_repeat, False
    if not is_repeat and not state.signalled:
        if number == signal.SIGINT:
            state.signalled = KeyboardInterrupt()
        elif number == signal.SIGTERM and state.termination:
            state.signalled = state.termination(number)
        else:
            state.signalled = SystemExit(128 + number)
    if state.is_interruptible and state.pending and not _is_unwinding(state.pending):
        raise state.pending


def _is_unwinding(stop: BaseException) -> bool:
    """Whether this thread is in an `except`, a `finally` or an `__exit__` because of the stop."""
    error = sys.exception()
    while error and error is not stop:
        error = error.__context__
    return error is stop


@contextmanager
def _region(is_interruptible: bool) -> Iterator[None]:
    state, is_outermost = _thread.state or _SignalState(), not _thread.state
    was_interruptible = state.is_interruptible
    try:
        with ExitStack() as stack:
            if is_outermost:
                _install(state, stack)
            try:
                state.is_interruptible = is_interruptible
                raise_lost()
                yield
            finally:
                state.is_interruptible = was_interruptible
    finally:
        is_due = is_interruptible or was_interruptible or is_outermost
        # If the stop was raised within `__exit__`, this is only being collected.
        if state.pending and is_due and not isinstance(sys.exception(), GeneratorExit):
            raise state.pending


def _install(state: _SignalState, stack: ExitStack) -> None:
    _thread.state = state
    stack.callback(setattr, _thread, "state", None)
    if threading.current_thread() is not threading.main_thread():
        return
    for number in _SIGNALS:
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
    ended = threading.Event()
    repeater = threading.Thread(target=_repeat, args=(state, ended), daemon=True)
    repeater.start()
    stack.callback(repeater.join)
    stack.callback(ended.set)


def _repeat(state: _SignalState, ended: threading.Event) -> None:
    main = threading.main_thread().ident or 0
    while not ended.wait(REPEAT_S):
        ours = [number for number in _SIGNALS if signal.getsignal(number) is on_signal]
        if state.pending and state.is_interruptible and ours:
            state.is_repeat = True
            signal.pthread_kill(main, ours[0])
