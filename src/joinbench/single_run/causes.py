"""Errors in words that are safe to store and to send."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from joinbench.common.errors import JoinbenchError
from joinbench.common.secrets import without_secrets

EXPLAINED = JoinbenchError | ConnectionError | ChildProcessError
"""Errors whose text is written for users."""
CANCEL, PAUSE, DELETE = "a cancel in Prefect", "a pause in Prefect", "a deletion in Prefect"
_LONGEST_CAUSE = 500


class StoppedOnPage(BaseException):
    """Someone stopped the run on its page in Prefect. Its text is one of the causes above."""


def cause_of(error: BaseException) -> str:
    """What ended a try, as a clause on one line."""
    if not isinstance(error, Exception):
        return f"the run was stopped by {stopper(error)}"
    text = str(error) if isinstance(error, EXPLAINED) else f"{type(error).__name__}: {error}"
    return " ".join(storable(without_secrets(text)).split())[:_LONGEST_CAUSE].rstrip(".:")


@contextmanager
def warning_on_error(warn: Callable[[str], object], consequence: str) -> Iterator[None]:
    """An error in the enclosed work becomes a warning, and the run goes on."""
    try:
        yield
    except Exception as error:
        warn(f"{consequence}: {cause_of(error)}.")


def stopper(error: BaseException) -> str:
    if isinstance(error, StoppedOnPage):
        return str(error)
    if CANCEL in getattr(error, "__notes__", ()):
        return CANCEL
    return "Ctrl-C" if isinstance(error, KeyboardInterrupt) else "a signal"


def storable(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()
