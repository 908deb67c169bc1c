"""Long work says how far it has got, in a line now and then, which suits a CI log too."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Self

PERIOD_S = 20.0
log = logging.getLogger("joinbench.progress")
_under_way: list["Progress"] = []


class Progress:
    """A context manager. Within another, it speaks for both."""

    def __init__(self, doing: str, total: float = 0) -> None:
        self.doing, self.done, self.total = doing, 0.0, total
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
        while not self._ended.wait(PERIOD_S):
            if _under_way[-1:] == [self] and log.isEnabledFor(logging.INFO):
                share = None
                # Whatever is wrong, the work itself will say.
                with suppress(Exception):
                    share = self.share()
                log.info("%s", line(self.doing, monotonic() - began_s, share))


def line(doing: str, spent_s: float, share: float | None) -> str:
    if not share or share >= 1:
        return f"{doing}: {duration(spent_s)} so far"
    left = duration(spent_s * (1 - share) / share)
    return f"{doing}: {share:.0%} in {duration(spent_s)}, about {left} left"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
