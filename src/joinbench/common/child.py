"""Helper processes that cannot outlive the run, even one that ends by ``kill -9``.

A child has a session of its own, so Ctrl-C reaches only the flow, which then ends it in good order.
It reads its settings from a pipe, and the closing of that pipe is its signal to go.
"""

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from joinbench.common.deadline import Deadline

GRACE_S = 10.0
SERVICE_GRACE_S = 60.0
"""Prefect gives a cancelled run 30 s, and its server is stopped after that."""


class Child:
    """The parent's side."""

    def __init__(
        self,
        what: str,
        module: str,
        settings: object,
        env: Mapping[str, str],
        log: Path,
        python: Path | None = None,
    ) -> None:
        self._what, self._log = what, log
        with open(log, "ab", opener=partial(os.open, mode=0o600)) as errors:
            self._process = subprocess.Popen(
                # -P: a file in the user's folder must not stand in for a library.
                [python or sys.executable, "-P", "-m", module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={**env, "DO_NOT_TRACK": "1"},
                start_new_session=True,
                bufsize=0,
            )
        assert self._process.stdin and self._process.stdout
        self._orders, self._replies = self._process.stdin, self._process.stdout
        self._orders.write(json.dumps(settings).encode() + b"\n")

    def address(self, deadline: Deadline) -> str:
        """Wait for the child to say where it listens."""
        deadline.wait_until(
            lambda: select.select([self._replies], [], [], 0)[0],
            lambda: f"{self._what} had not started (its log is {self._log})",
        )
        if address := self._replies.readline().decode().strip():
            return address
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_S)
        last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise ChildProcessError(f"{self._what} did not start: {last_line} (see {self._log})")

    def announcements(self) -> Iterator[str]:
        """All that the child says, as it says it, until it ends."""
        return (line.decode() for line in self._replies)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def stop(self, grace_s: float = GRACE_S) -> None:
        if self._orders.closed:
            return
        with suppress(BrokenPipeError):
            self._orders.write(b"stop\n")
        self._orders.close()
        self._replies.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_s)
        # Whatever it started is in its process group. That includes Python's resource tracker,
        # which needs a moment to remove the semaphores that its dead siblings left.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGTERM)
            for _ in range(20):
                time.sleep(0.01)
                os.killpg(self._process.pid, 0)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class Parent:
    """The child's side."""

    def __init__(self, grace_s: float = GRACE_S) -> None:
        self._grace_s = grace_s
        self.settings: Any = json.loads(sys.stdin.readline())
        self.was_killed = False
        self.gone = threading.Event()
        self._replies = os.fdopen(os.dup(1), "wb", buffering=0)
        os.dup2(2, 1)
        threading.Thread(target=self._watch, daemon=True).start()

    def announce(self, address: str) -> None:
        with suppress(BrokenPipeError):
            self._replies.write(address.encode() + b"\n")

    def _watch(self) -> None:
        # Not through sys.stdin, whose lock this thread would hold while the interpreter exits.
        self.was_killed = not os.read(0, 16)
        self.gone.set()
        time.sleep(self._grace_s)
        os.killpg(0, signal.SIGKILL)
