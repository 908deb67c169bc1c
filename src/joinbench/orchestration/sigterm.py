"""Stop on a SIGTERM even if its exception was lost.

Python raises it wherever the main thread happens to be, and some libraries swallow everything.
The sender would wait in vain and then kill the run, with no teardown. The handler cannot be
wrapped to notice this, since Prefect takes a cancel only while the handler is its own.
"""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Sigterms:
    def __init__(self) -> None:
        self._heard: socket.socket | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        heard, sent = socket.socketpair()
        heard.setblocking(False)
        sent.setblocking(False)
        with heard, sent:
            theirs = signal.set_wakeup_fd(sent.fileno(), warn_on_full_buffer=False)
            try:
                # A caller's event loop needs its own to hear of signals.
                if theirs != -1:
                    signal.set_wakeup_fd(theirs)
                self._heard = heard
                yield
            finally:
                self._heard = None
                signal.set_wakeup_fd(theirs)

    def raise_lost(self) -> None:
        """Call it only in work that a SIGTERM ends: if one came and that goes on, it was lost."""
        with suppress(BlockingIOError):
            if self._heard and signal.SIGTERM in self._heard.recv(4096):
                signal.raise_signal(signal.SIGTERM)
