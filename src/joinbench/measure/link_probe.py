"""The link test's part on the workers.

It is pickled by value, for clusters that lack joinbench, as is the little that it imports of it.
"""

import asyncio
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import product
from time import perf_counter
from typing import Any

from distributed import Worker

from joinbench.internals.distributed import fetch, idle_connection
from joinbench.internals.ucx import transports_of

Message = tuple[Any, int]
"""The memory that it is in, and its size in bytes."""
REPEATS = 3
ENOUGH_S = 0.5
"""A message that has taken this long is not sent again."""
MOST_FAILURES = 3
"""Each can take as long as Dask's connection timeout."""


def survey(dask_worker: Worker) -> tuple[bool, str | None]:
    """Whether this is a GPU worker, and its UCX's rendezvous threshold if it speaks UCX."""
    has_gpu = "dask_cuda" in sys.modules and find_spec("cupy") is not None
    if not dask_worker.address.startswith("ucx"):
        return has_gpu, None
    return has_gpu, sys.modules["ucxx"].get_config()["RNDV_THRESH"]


def buffer_maker() -> Callable[[str, int], Any]:
    """Dask would pickle a task's function by name, unless it has none that can be imported."""

    def make(memory: str, size_bytes: int) -> Any:
        import numpy

        # Random, so that it cannot be compressed, and the same on every worker.
        data = numpy.frombuffer(numpy.random.default_rng(0).bytes(size_bytes), "uint8")
        if memory == "host":
            return data
        import cupy

        # `cupy.asarray` would keep a block of pinned host memory as large as the data.
        (buffer := cupy.empty(size_bytes, "uint8")).set(data)
        return buffer

    return make


async def contact(
    workers: Sequence[str],
    pairs: Sequence[tuple[str, str]] | None,
    test: str,
    message: Message,
    dask_worker: Worker,
) -> dict[str, tuple[float, str] | str]:
    """Fetch once from every other worker, or from the sources of these pairs.

    Gives the time and the transport, or what went wrong.
    """
    if pairs:
        wanted = {end for pair in pairs if pair[1] == dask_worker.address for end in pair}
        workers = [worker for worker in workers if worker in wanted]
    position = workers.index(dask_worker.address) if workers else 0
    found: dict[str, tuple[float, str] | str] = {}
    # Each starts with its neighbour, so that none is asked by all at once.
    for source in (*workers[position + 1 :], *workers[:position]):
        try:
            seconds = await _fetch_s(dask_worker, source, test, message)
            found[source] = seconds, _transport(dask_worker, source)
        except OSError as error:
            found[source] = f"{error}" + (f" ({error.__cause__})" if error.__cause__ else "")
        if sum(isinstance(each, str) for each in found.values()) == MOST_FAILURES:
            break
    return found


async def time_fetches(
    pairs: Sequence[tuple[str, str]], test: str, messages: Sequence[Message], dask_worker: Worker
) -> list[tuple[str, Message, float]]:
    """The shortest time for each message, from the source of each pair whose target this is."""
    sources, found = [source for source, target in pairs if target == dask_worker.address], []
    for source, message in product(sources, messages):
        times_s: list[float] = []
        while len(times_s) < REPEATS and sum(times_s) < ENOUGH_S:
            times_s.append(await _fetch_s(dask_worker, source, test, message))
        found.append((source, message, min(times_s)))
    return found


async def open_transports(workers: Sequence[str], dask_worker: Worker) -> dict[str, str]:
    """Of the connections that earlier work has left open."""
    return {at: _transport(dask_worker, at) for at in workers if idle_connection(dask_worker, at)}


def key_of(test: str, message: Message, worker: str) -> str:
    return "-".join(map(str, (test, *message, worker)))


async def _fetch_s(worker: Worker, source: str, test: str, message: Message) -> float:
    key, (_, size_bytes) = key_of(test, message, source), message
    while True:
        start = perf_counter()
        data = await fetch(worker, key, source)
        seconds = perf_counter() - start
        if data is not None:
            if (got := getattr(data.get(key), "nbytes", 0)) != size_bytes:
                raise ConnectionError(f"it sent {got} bytes, not {size_bytes}")
            return seconds
        await asyncio.sleep(0.05)


def _transport(worker: Worker, source: str) -> str:
    if not source.startswith("ucx"):
        return source.partition("://")[0]
    chosen = transports_of(connection) if (connection := idle_connection(worker, source)) else []
    return f"ucx:{'+'.join(chosen)}" if chosen else "ucx"
