"""An object in a process of its own, which cannot outlive this one.

A Dask worker is a daemon, and so may start none through `multiprocessing`.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import wait
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Any

from joinbench.common.errors import JoinbenchError

_POLL_S = 0.2


class Process:
    def __init__(self, name: str, env: Mapping[str, str], is_wanted: Callable[[], bool]) -> None:
        """A call is given up on once it is not wanted."""
        self._name, self._is_wanted = name, is_wanted
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**env, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )

    def call(self, name: str, *arguments: Any) -> Any:
        """First the object's class, as ``module:name``, and from then on its methods."""
        try:
            pickle.dump((name, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            while not wait([self._process.stdout], _POLL_S):
                if not self._is_wanted():
                    raise JoinbenchError(f"{self._name} was called off.")
            fault, result = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise JoinbenchError(
                f"{self._name}'s process ended with {self._process.wait()}. That is most often a "
                "lack of memory: one machine may be too small for this."
            ) from None
        if fault:
            raise JoinbenchError(f"{self._name} failed: {fault}")
        return result

    def stop(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


def _serve() -> None:
    calls = SimpleQueue[Any]()

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)

    replies, served = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)
    threading.Thread(target=listen, daemon=True).start()
    while True:
        (name, arguments), fault, result = calls.get(), None, None
        try:
            if served is None:
                served = resolve_name(name)(*arguments)
            else:
                result = getattr(served, name)(*arguments)
        except BaseException as error:  # Polars' panics are no `Exception`.
            fault = f"{type(error).__name__}: {error}"
        pickle.dump((fault, result), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    _serve()
