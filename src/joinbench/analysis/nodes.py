"""The hardware as it was delivered, node by node, and the nodes that differ from the rest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_high, mode
from typing import Any, NamedTuple

from toolz import groupby

from joinbench.analysis.capacity import capacity_of
from joinbench.analysis.odd_workers import OddWorker, odd_workers
from joinbench.common.words import count, listed, rate, size
from joinbench.measure.records import Worker


@dataclass(frozen=True, kw_only=True)
class MeasuredNode:
    """In a container, the OS is the image's with the node's kernel, and the network card is the
    container's own. A quota above the container's cgroup cannot be seen from within it."""

    name: str
    workers: int
    threads: int
    cpu_model: str | None
    cores: int | None
    cpu_quota: float | None
    """In cores, of all its workers together. None if any has none."""
    memory_bytes: int
    workers_memory_bytes: int
    """Its workers' limits together."""
    disk_free_bytes: int
    """In the spill folder."""
    disk_bytes_per_s: float | None
    nic: str | None
    nic_bytes_per_s: float | None
    nic_mtu: int | None
    rdma_devices: list[str]
    gpu_model: str | None
    gpu_driver: str | None
    os: str | None
    differs: list[str]
    """The headings of what it has otherwise than most nodes, or a worker than most workers. Memory
    must differ by 5%, and a disk's room or speed by a factor of two."""
    odd_workers: list[OddWorker]

    @property
    def has_odd_hardware(self) -> bool:
        return any(heading in TRAITS for heading in self.differs)

    @property
    def usable_cores(self) -> float | None:
        return self.cores and min(self.cores, self.cpu_quota or self.cores)


class Trait(NamedTuple):
    words: Callable[[MeasuredNode], str | None]
    figure: Callable[[MeasuredNode], float | None] | None = None
    """Of one that is never quite the same on two nodes."""
    factor: float = 1
    """By which that must differ."""


def _quota(node: MeasuredNode) -> str | None:
    if node.cpu_quota is None:
        return "none" if node.cores else None
    return f"{node.cpu_quota / node.workers:.3g} cores a worker"


def _card(node: MeasuredNode) -> str | None:
    speed = f", {8 * node.nic_bytes_per_s / 1e9:g} Gbit/s" if node.nic_bytes_per_s else ""
    return node.nic and f"{node.nic}{speed}, MTU {node.nic_mtu}"


TRAITS = {
    "CPU": Trait(lambda node: node.cpu_model),
    "cores": Trait(lambda node: f"{node.cores:,}" if node.cores else None),
    "CPU quota": Trait(_quota),
    "memory": Trait(lambda node: size(node.memory_bytes), lambda node: node.memory_bytes, 1.05),
    "free disk": Trait(
        lambda node: size(node.disk_free_bytes), lambda node: node.disk_free_bytes, 2
    ),
    "disk speed": Trait(
        lambda node: rate(node.disk_bytes_per_s) if node.disk_bytes_per_s else None,
        lambda node: node.disk_bytes_per_s,
        2,
    ),
    "network card": Trait(_card),
    "RDMA": Trait(
        lambda node: count(len(node.rdma_devices), "adapter") if node.rdma_devices else None
    ),
    "GPU": Trait(lambda node: node.gpu_model and f"{node.gpu_model}, driver {node.gpu_driver}"),
    "OS": Trait(lambda node: node.os),
}


def nodes_of(workers: Sequence[Worker]) -> list[MeasuredNode]:
    nodes = list(map(_node, groupby(lambda worker: worker.node, workers).values()))
    odd = {heading: _odd(trait, nodes) for heading, trait in TRAITS.items()} if nodes else {}
    by_host = groupby(lambda each: each.host, of_workers := list(odd_workers(workers)))
    for each in of_workers:
        odd.setdefault(each.differs, set()).add(each.host)
    return [
        replace(
            node,
            differs=[heading for heading in odd if node.name in odd[heading]],
            odd_workers=by_host.get(node.name, []),
        )
        for node in nodes
    ]


def usual(nodes: Sequence[MeasuredNode]) -> dict[str, str]:
    """What most nodes have, of all that is known of any."""
    return {
        heading: trait.words(_typical(trait, nodes)) or "none"
        for heading, trait in TRAITS.items()
        if any(map(trait.words, nodes))
    }


def differences(nodes: Sequence[MeasuredNode]) -> Iterator[str]:
    for heading, others in usual(nodes).items():
        if odd := [node for node in nodes if heading in node.differs]:
            has = listed((TRAITS[heading].words(node) or "none" for node in odd), 2)
            where = listed((node.name for node in odd), 3)
            yield f"{heading}: {has} on {where}, and {others} on the rest."


def _typical(trait: Trait, nodes: Sequence[MeasuredNode]) -> MeasuredNode:
    read: Callable[[MeasuredNode], Any] = trait.words
    if figure := trait.figure:
        read = lambda node: figure(node) or 0  # noqa: E731
    values = list(map(read, nodes))
    return nodes[values.index(median_high(values) if figure else mode(values))]


def _odd(trait: Trait, nodes: Sequence[MeasuredNode]) -> set[str]:
    typical = _typical(trait, nodes)

    def is_odd(node: MeasuredNode) -> bool:
        if not trait.figure:
            return trait.words(node) != trait.words(typical)
        low, high = sorted(trait.figure(compared) or 0 for compared in (node, typical))
        return high > trait.factor * low

    return {node.name for node in nodes if is_odd(node)}


def _node(workers: list[Worker]) -> MeasuredNode:
    first, capacity = workers[0], capacity_of(workers, "cpu")
    quotas = [worker.cpu_quota or 0 for worker in workers]
    return MeasuredNode(
        name=first.node,
        workers=len(workers),
        threads=sum(worker.threads for worker in workers),
        cpu_model=first.cpu_model,
        cores=first.node_cores,
        # Shares of one quota need not add up to it exactly.
        cpu_quota=round(sum(quotas), 6) if all(quotas) else None,
        memory_bytes=first.node_memory_bytes,
        workers_memory_bytes=capacity.memory_bytes,
        disk_free_bytes=capacity.disk_bytes,
        disk_bytes_per_s=max(worker.disk_bytes_per_s or 0 for worker in workers) or None,
        nic=first.nic,
        nic_bytes_per_s=first.nic_bytes_per_s,
        nic_mtu=first.nic_mtu,
        rdma_devices=first.rdma_devices,
        gpu_model=_each(worker.gpu_model for worker in workers),
        gpu_driver=_each(worker.gpu_driver for worker in workers),
        os=first.os,
        differs=[],
        odd_workers=[],
    )


def _each(values: Iterable[str | None]) -> str | None:
    return " and ".join(sorted(set(filter(None, values)))) or None
