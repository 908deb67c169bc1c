"""What a worker is called, in sentences and in plots."""

import re
from collections.abc import Sequence
from typing import Protocol

from toolz import groupby

_DOMAIN = re.compile(r"(?<=\w)\.[a-zA-Z][\w.-]*$")
"""It is left out of a worker's name, if the rest tells the nodes apart."""


class Named(Protocol):
    @property
    def address(self) -> str: ...
    @property
    def node(self) -> str: ...
    @property
    def name(self) -> str | None: ...


def names_of(workers: Sequence[Named]) -> dict[str, str]:
    """By address, node by node: Dask's name for each, with its host.

    Workers that would be called alike are numbered. So are a node's, if no names were stored.
    """
    nodes = {worker.node for worker in workers}
    hosts = {node: _DOMAIN.sub("", node) for node in nodes}
    if len(set(hosts.values())) < len(nodes):
        hosts = {node: node for node in nodes}
    alike = groupby(lambda worker: _on(hosts[worker.node], worker), sorted(workers, key=_place))
    return {
        worker.address: f"{name} #{number}" if of_name[1:] else name
        for name, of_name in alike.items()
        for number, worker in enumerate(of_name, 1)
    }


def _on(host: str, worker: Named) -> str:
    if worker.name in (None, "", host, worker.node):
        return host
    # Dask numbers the workers of a cluster that it starts, and calls others by their addresses.
    name = str(worker.name).rpartition("://")[2]
    return f"worker {name} on {host}" if re.fullmatch(r"[\d-]+", name) else f"{name} on {host}"


def _place(worker: Named) -> tuple[object, ...]:
    """Shorter names come first, so that 2 is before 10."""
    name = worker.name or ""
    return len(worker.node), worker.node, len(name), name, worker.address
