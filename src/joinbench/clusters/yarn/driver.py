"""skein's driver: a JVM that speaks to YARN for us, and ends when this process does.

skein's calls have no time limit, and Hadoop retries a silent ResourceManager for a quarter of an
hour. So each is made in a thread of its own, which can be given up on.
"""

import re
import subprocess
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from joinbench.clusters import worker_logs
from joinbench.clusters.yarn.application import local_path
from joinbench.common.background import in_background
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError
from joinbench.common.secrets import without_secrets
from joinbench.spec.yarn import YarnSpec

ANSWER_S = 90.0
LIVE = ("NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING")
T = TypeVar("T")


class YarnRefused(JoinbenchError):
    """Holds what YARN or skein said, as one line."""


def in_one_line(said: str) -> str:
    """Without the stack trace and class names that Hadoop puts in its messages."""
    lines = [line for line in said.splitlines() if not re.match(r"\s+at |\s+\.\.\. \d", line)]
    text = re.sub(r"\b(?:[a-z]\w*\.){2,}\w+(?:Exception|Error): ", "", " ".join(lines))
    return without_secrets(" ".join(text.split())[:2000])[:800].rstrip(".")


def begin(call: Callable[[], T]) -> Future[T]:
    import skein

    def in_our_words() -> T:
        try:
            return call()
        except (skein.SkeinError, OSError, ValueError, subprocess.SubprocessError) as error:
            raise YarnRefused(in_one_line(str(error))) from None

    return in_background(in_our_words)


def ask(call: Callable[[], T], limit_s: float = ANSWER_S) -> T:
    """For a call that should be quick."""
    future, limit_s = begin(call), min(limit_s, ANSWER_S)
    if not wait([future], limit_s).done:
        raise YarnRefused(f"no answer came in {limit_s:.0f} s")
    return future.result()


class Driver:
    def __init__(self, wanted: YarnSpec, log: Path) -> None:
        import skein

        self._log = log
        self.credentials = skein.Security.new_credentials()
        """Made for this driver and its application, so nothing is kept under ~/.skein."""
        keytab = wanted.keytab and str(local_path(wanted.keytab))

        class Client(skein.Client):  # type: ignore[misc]
            def __del__(self) -> None:
                """skein's own prints a traceback if the JVM failed. `close` is always called."""

        self._client = begin(
            lambda: Client(
                security=self.credentials, keytab=keytab, principal=wanted.principal, log=str(log)
            )
        )

    @property
    def client(self) -> Any:
        return self._client.result()

    def ask(self, call: Callable[[Any], T], deadline: Deadline) -> T:
        """Give skein's client to `call`. A failure is put down to the set-up of this machine."""
        try:
            return ask(lambda: call(self.client), deadline.remaining_s)
        except YarnRefused as error:
            raise JoinbenchError(f"Cannot use YARN: {error}. {self._advice(str(error))}") from error

    def close(self) -> None:
        """Now, or else as soon as it has started."""

        def end(started: Future[Any]) -> None:
            with suppress(YarnRefused):
                started.result().close()

        self._client.add_done_callback(end)

    def _advice(self, said: str) -> str:
        lines = worker_logs.tail([self._log])
        lines = [line for line in lines if not line.startswith(("at ", "... "))]
        causes = [line for line in lines if re.search(r"Exception|Error|Retrying connect", line)]
        last = f"skein's driver said: {in_one_line(causes[-1])}. " if causes else ""
        if re.search(r"Kerberos|keytab|GSS|LoginException", " ".join([said, *causes])):
            return f"{last}Run kinit, or check cluster.yarn.principal and cluster.yarn.keytab."
        return f"{last}Check that `yarn node -list` works here, with the same HADOOP_CONF_DIR."
