"""Long work says how far it has got, in a line now and then, which suits a CI log too."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Self

PERIOD_S = 20.0
log = logging.getLogger("joinbench.progress")
_under_way: list["Progress"] = []


class Progress:
    """A context manager. Within another, it speaks for both."""

    def __init__(self, doing: str, total: float = 0, period_s: float | None = None) -> None:
        self.doing, self.done, self.total, self._period_s = doing, 0.0, total, period_s
        self.share: Callable[[], float | None] = lambda: self.total and self.done / self.total
        """How much is done. It is asked only when a line is due, and in another thread."""
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        _under_way.append(self)
        threading.Thread(target=self._report, args=[monotonic()], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        _under_way.remove(self)

    def _report(self, began_s: float) -> None:
        while not self._ended.wait(self._period_s or PERIOD_S):
            if _under_way[-1:] == [self] and log.isEnabledFor(logging.INFO):
                share = None
                # Whatever is wrong, the work itself will say.
                with suppress(Exception):
                    share = self.share()
                log.info("%s", line(self.doing, monotonic() - began_s, share))


class Telling(logging.Handler):
    def __init__(self, tell: Callable[[str], object]) -> None:
        super().__init__()
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        self._tell(record.getMessage())


@contextmanager
def told_to(tell: Callable[[str], object]) -> Iterator[None]:
    """For a flow that Prefect runs, where no command shows the lines."""
    handler, level = Telling(tell), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def line(doing: str, spent_s: float, share: float | None) -> str:
    if not share or share >= 1:
        return f"{doing}: {duration(spent_s)} so far"
    left = duration(spent_s * (1 - share) / share)
    return f"{doing}: {share:.0%} in {duration(spent_s)}, about {left} left"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
