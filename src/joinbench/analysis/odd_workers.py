"""Workers that were given less, or more, than their peers. A node's totals would hide them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from statistics import median_high
from typing import NamedTuple

from toolz import groupby

from joinbench.common.words import listed, number, size
from joinbench.measure.records import Worker
from joinbench.measure.worker_names import names_of

WORKER_MEMORY = "worker memory"


@dataclass(frozen=True)
class OddWorker:
    worker: str | None
    """Dask's name for it."""
    host: str
    address: str
    differs: str
    has: int | None
    """None is no limit."""
    usual: int | None


class _Share(NamedTuple):
    figure: Callable[[Worker], int | None]
    words: Callable[[float | None], str]
    factor: float
    """By which it must differ."""


_SHARES = {
    WORKER_MEMORY: _Share(lambda worker: worker.memory_limit_bytes, size, 1.05),
    "worker threads": _Share(lambda worker: worker.threads, number, 1),
}


def odd_workers(workers: Sequence[Worker]) -> Iterator[OddWorker]:
    """Against the median worker. Of two in the middle, that is the one with more."""
    for heading, (figure, _, factor) in _SHARES.items() if workers else ():
        usual = median_high(figure(worker) or inf for worker in workers)
        for worker in workers:
            low, high = sorted((figure(worker) or inf, usual))
            if high > factor * low:
                most = None if usual == inf else int(usual)
                yield OddWorker(
                    worker.name, worker.node, worker.address, heading, figure(worker), most
                )


def worker_differences(workers: Sequence[Worker]) -> dict[str, str]:
    """By heading, who has how much, as a clause."""
    names, found = names_of(workers), {}
    for heading, odd in groupby(lambda each: each.differs, odd_workers(workers)).items():
        odd.sort(key=lambda each: each.has or inf)
        who = listed(f"{names[each.address]} has {_words(heading, each.has)}" for each in odd)
        found[heading] = f"{who}, where the usual is {_words(heading, odd[0].usual)}"
    return found


def _words(heading: str, figure: int | None) -> str:
    return _SHARES[heading].words(figure) if figure else "no limit"
