"""Open every link between workers, as a shuffle would, and time them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal
from uuid import uuid4

import cloudpickle
from distributed import Client, wait
from distributed.comm import get_address_host

from joinbench.common.errors import BadInput
from joinbench.measure import link_probe
from joinbench.measure.records import Link, Memory, Transfer
from joinbench.measure.rounds import Pair, rounds

SIZES_BYTES: dict[Memory, tuple[int, ...]] = {
    "host": (8, 2**16, 2**20, 2**24),
    "device": (8, 2**16, 2**20, 2**26),
}
LEAST_FIRST_BYTES = 2**16
AUTOMATIC_BYTES = 2**21
"""Stands for a threshold of `auto`, which UCX works out for each link and does not report."""
MOST_THRESHOLD_BYTES = 2**29


@dataclass(frozen=True)
class _Message:
    memory: Memory
    size_bytes: int


def all_to_all(client: Client, device: Literal["auto", "cpu", "gpu"] = "auto") -> list[Link]:
    """Open every directed link between a Dask cluster's workers, and give what was measured.

    Buffers are on the GPU if `device` is `gpu`, or is `auto` and all workers are dask-cuda's. The
    workers need NumPy, and not joinbench. Raises `ConnectionError` if a pair cannot be reached.
    """
    if device not in ("auto", "cpu", "gpu"):
        raise BadInput(f"device must be auto, cpu or gpu, not {device!r}.")
    if not isinstance(client, Client) or client.asynchronous:
        raise BadInput("all_to_all needs a distributed.Client that is not asynchronous.")
    return measure_links(client, device, thorough=False)[0]


def measure_links(
    client: Client, device: str, thorough: bool = True
) -> tuple[list[Link], list[Transfer]]:
    """If not `thorough`, only the messages that a `Link`'s figures come from are sent."""
    cloudpickle.register_pickle_by_value(link_probe)
    found = client.run(link_probe.survey) if client.nthreads() else {}
    workers = sorted(found)
    if len(workers) < 2:
        return [], []
    on_gpu = device == "gpu" or (device == "auto" and all(has for has, _ in found.values()))
    memory: Memory = "device" if on_gpu else "host"
    first = _Message(memory, first_bytes(threshold for _, threshold in found.values()))
    smallest, largest = (_Message(memory, SIZES_BYTES[memory][at]) for at in (0, -1))
    kinds: list[Memory] = ["host", "device"] if on_gpu else ["host"]
    every = [_Message(kind, size) for kind in kinds for size in SIZES_BYTES[kind]]
    messages = every if thorough else [smallest, largest]
    with _buffers(client, workers, {first, *messages}) as stems:
        links = _contact(client, workers, stems[first], first.size_bytes)
        sending = {stems[message]: message for message in messages}
        planned = rounds({worker: get_address_host(worker) for worker in workers})
        directed = [each for pairs in planned for each in (pairs, [(b, a) for a, b in pairs])]
        transfers = [each for pairs in directed for each in _timed(client, pairs, sending, False)]
        alone_s = {(t.source, t.target, t.memory, t.size_bytes): t.seconds for t in transfers}
        if thorough:
            everyone = [pair for pairs in directed for pair in pairs]
            for stem, message in sending.items():
                transfers += _timed(client, everyone, {stem: message}, True)
            own = [(worker, worker) for worker in workers]
            transfers += _timed(client, own, {stems[largest]: largest}, False)

    def with_figures(link: Link) -> Link:
        latency_s, bulk_s = (
            alone_s.get((link.source, link.target, memory, each.size_bytes))
            for each in (smallest, largest)
        )
        return replace(
            link, latency_s=latency_s, bytes_per_s=bulk_s and largest.size_bytes / bulk_s
        )

    return list(map(with_figures, links)), transfers


def links_in_use(client: Client) -> list[Link]:
    """Without a warm-up, only the transports of the links that the work has opened are known."""
    workers = sorted(client.nthreads())
    return [
        Link(source=source, target=target, cold_s=None, bytes_per_s=None, transport=transport)
        for target, found in sorted(client.run(link_probe.open_transports, workers).items())
        for source, transport in found.items()
    ]


def first_bytes(thresholds: Iterable[str | None]) -> int:
    """A size above each of UCX's thresholds, such as `intra:1M,inter:auto`.

    Smaller messages take another path, and would leave the one that data takes cold.
    """
    sizes_bytes = [LEAST_FIRST_BYTES]
    for part in ",".join(filter(None, thresholds)).lower().split(","):
        value = part.rpartition(":")[2]
        if number := re.fullmatch(r"(\d+)([kmgt]?)b?", value):
            size_bytes = int(number[1]) * 1024 ** " kmgt".index(number[2] or " ")
            # No partition is larger, so rendezvous is as good as off, as it is with `inf`.
            sizes_bytes += [2 * size_bytes] if size_bytes <= MOST_THRESHOLD_BYTES else []
        elif value == "auto":
            sizes_bytes.append(2 * AUTOMATIC_BYTES)
    return max(sizes_bytes)


@contextmanager
def _buffers(
    client: Client, workers: list[str], messages: set[_Message]
) -> Iterator[dict[_Message, str]]:
    """One of each message on every worker. Gives the stems of their keys."""
    prefix, make = f"link-test-{uuid4().hex}", link_probe.buffer_maker()
    stems = {each: f"{prefix}-{each.memory}-{each.size_bytes}" for each in messages}
    futures = [
        client.submit(
            make, each.size_bytes, each.memory, key=link_probe.key_of(stem, at), workers=[at]
        )
        for each, stem in stems.items()
        for at in workers
    ]
    try:
        with client.as_current():
            wait(futures)
        client.gather([future for future in futures if future.status == "error"])
        yield stems
    finally:
        client.cancel(futures)
        client.run(link_probe.until_freed, prefix, on_error="ignore")


def _contact(client: Client, workers: list[str], stem: str, size_bytes: int) -> list[Link]:
    found = client.run(link_probe.contact, workers, stem, size_bytes, workers=workers)
    pairs = sorted(
        (source, target, got) for target in workers for source, got in found[target].items()
    )
    failures = [
        f"{target} could not fetch from {source}: {got}"
        for source, target, got in pairs
        if isinstance(got, str)
    ]
    if failures:
        more = f" So did at least {len(failures) - 1} more pairs." if failures[1:] else ""
        raise ConnectionError(
            f"{failures[0]}.{more} Check that the workers' ports are open to each other, and "
            "that they listen on an interface which they share."
        )
    return [
        Link(
            source=source,
            target=target,
            cold_s=cold_s,
            bytes_per_s=None,
            first_bytes=size_bytes,
            transport=transport,
        )
        for source, target, (cold_s, transport) in pairs
    ]


def _timed(
    client: Client, pairs: list[Pair], messages: Mapping[str, _Message], together: bool
) -> list[Transfer]:
    sources: dict[str, list[str]] = {}
    for source, target in pairs:
        sources.setdefault(target, []).append(source)
    sizes_bytes = {stem: message.size_bytes for stem, message in messages.items()}
    found = client.run(link_probe.time_fetches, sources, sizes_bytes, workers=list(sources))
    return [
        Transfer(
            source=source,
            target=target,
            memory=messages[stem].memory,
            size_bytes=sizes_bytes[stem],
            together=together,
            seconds=seconds,
        )
        for target in sorted(found)
        for source, stem, seconds in found[target]
    ]
