"""Run a script in a process of its own, so that what it did is kept however it ends."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from queue import Queue
from typing import Any

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MOST_WAITING = 30


class Script:
    """It starts at once. This module is quick to import, and the rest is loaded while it runs."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], *, stdout: int | None
    ) -> None:
        """`command` is what would follow ``python``."""
        reading, writing = os.pipe()
        self.began_at = self.ended_at = time.time()
        self.stopped_by: signal.Signals | None = None
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "joinbench.recording.child", str(writing), *command],
            env=environment,
            stdout=stdout,
            pass_fds=[writing],
        )
        os.close(writing)
        self._updates = Queue[Any](_MOST_WAITING)
        self._ending = threading.Thread(target=self._wait, daemon=True)
        self._ending.start()
        threading.Thread(target=self._read, args=[Connection(reading)], daemon=True).start()

    def follow(self, take: Callable[[Any], None]) -> int:
        """Until it has ended. Gives its exit code, which is negative for a signal."""
        while (update := self._updates.get()) is not None:
            take(update)
        self._ending.join()
        return self._process.returncode

    @contextmanager
    def given_signals(self) -> Iterator[None]:
        """The script decides what a signal means, and this process stays to store the outcome."""

        def pass_on(number: int, frame: object) -> None:
            self.stopped_by = signal.Signals(number)
            if number != signal.SIGINT or not _has_terminal():
                self._process.send_signal(number)

        heeded = [each for each in _STOPS if signal.getsignal(each) != signal.SIG_IGN]
        before = {number: signal.signal(number, pass_on) for number in heeded}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _wait(self) -> None:
        self._process.wait()
        self.ended_at = time.time()

    def _read(self, child: Connection) -> None:
        """Processes that the script forked may keep the pipe open after its end."""
        with child, suppress(EOFError, OSError):
            while self._ending.is_alive() or child.poll():
                if child.poll(0.1):
                    self._updates.put(child.recv())
        self._updates.put(None)


def _has_terminal() -> bool:
    """Its Ctrl-C reaches the script without our help."""
    with suppress(OSError), open("/dev/tty") as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
