"""Open every link between workers, as a shuffle would, and time them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal
from uuid import uuid4

import cloudpickle
from distributed import Client, wait
from distributed.comm import get_address_host

from joinbench.common.errors import BadInput
from joinbench.internals import distributed, ucx
from joinbench.measure import link_probe
from joinbench.measure.link_probe import Message
from joinbench.measure.records import Link, Memory, Transfer
from joinbench.measure.rounds import MOST_OPENED, Pair, rounds

SIZES_BYTES: dict[Memory, tuple[int, ...]] = {
    "host": (8, 2**16, 2**20, 2**24),
    "device": (8, 2**16, 2**20, 2**26),
}
LEAST_FIRST_BYTES = 2**16
AUTOMATIC_BYTES = 2**21
"""Stands for a threshold of `auto`, which UCX works out for each link and does not report."""
MOST_THRESHOLD_BYTES = 2**29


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
    """If not `thorough`, only the messages that a `Link`'s figures come from are sent.

    That opens every link, however many workers there are.
    """
    for module in (link_probe, distributed, ucx):
        cloudpickle.register_pickle_by_value(module)
    found = client.run(link_probe.survey) if client.nthreads() else {}
    workers = sorted(found)
    if len(workers) < 2:
        return [], []
    on_gpu = device == "gpu" or (device == "auto" and all(has for has, _ in found.values()))
    memory: Memory = "device" if on_gpu else "host"
    first = memory, first_bytes(threshold for _, threshold in found.values())
    smallest, *_, largest = ((memory, size_bytes) for size_bytes in SIZES_BYTES[memory])
    kinds: list[Memory] = ["host", "device"] if on_gpu else ["host"]
    every = [(kind, size_bytes) for kind in kinds for size_bytes in SIZES_BYTES[kind]]
    messages = every if thorough else [smallest, largest]
    planned = rounds({worker: get_address_host(worker) for worker in workers})
    directed = [each for pairs in planned for each in (pairs, [(b, a) for a, b in pairs])]
    everyone = [pair for pairs in directed for pair in pairs]
    opened = everyone if thorough and len(workers) > MOST_OPENED else None
    with buffers(client, workers, {first, *messages}) as test:
        contacts = _contact(client, workers, opened, test, first)
        transfers = [each for pairs in directed for each in _timed(client, pairs, test, messages)]
        alone_s = {(t.source, t.target, t.memory, t.size_bytes): t.seconds for t in transfers}
        if thorough:
            for message in messages:
                transfers += _timed(client, everyone, test, [message], together=True)
            transfers += _timed(client, [(worker, worker) for worker in workers], test, [largest])
    links = [
        Link(
            source=source,
            target=target,
            cold_s=cold_s,
            latency_s=alone_s.get((source, target, *smallest)),
            bytes_per_s=(bulk_s := alone_s.get((source, target, *largest))) and largest[1] / bulk_s,
            first_bytes=first[1],
            transport=transport,
        )
        for source, target, (cold_s, transport) in contacts
    ]
    return links, transfers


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
def buffers(client: Client, workers: list[str], messages: set[Message]) -> Iterator[str]:
    """One of each message on every worker. Gives the test's name, with which their keys start."""
    test, make = f"link-test-{uuid4().hex}", link_probe.buffer_maker()
    futures = [
        client.submit(make, *message, key=link_probe.key_of(test, message, at), workers=[at])
        for message in messages
        for at in workers
    ]
    try:
        with client.as_current():
            wait(futures)
        client.gather([future for future in futures if future.status == "error"])
        yield test
    finally:
        distributed.drop(client, futures)


def _contact(
    client: Client, workers: list[str], pairs: list[Pair] | None, test: str, message: Message
) -> list[Any]:
    """Each link's source and target, with the time and the transport of its first message."""
    found = client.run(link_probe.contact, workers, pairs, test, message, workers=workers)
    contacts = sorted(
        (source, target, got) for target in workers for source, got in found[target].items()
    )
    failures = [
        f"{target} could not fetch from {source}: {got}"
        for source, target, got in contacts
        if isinstance(got, str)
    ]
    if failures:
        more = f" So did at least {len(failures) - 1} more pairs." if failures[1:] else ""
        raise ConnectionError(
            f"{failures[0]}.{more} Check that the workers' ports are open to each other, and "
            "that they listen on an interface which they share."
        )
    return contacts


def _timed(
    client: Client,
    pairs: list[Pair],
    test: str,
    messages: Sequence[Message],
    together: bool = False,
) -> list[Transfer]:
    targets = list({target for _, target in pairs})
    found = client.run(link_probe.time_fetches, pairs, test, messages, workers=targets)
    return [
        Transfer(
            source=source,
            target=target,
            memory=memory,
            size_bytes=size_bytes,
            together=together,
            seconds=seconds,
        )
        for target in sorted(found)
        for source, (memory, size_bytes), seconds in found[target]
    ]
