"""What the links say: which is slow, what carried the data, and whether that is what was meant."""

from collections.abc import Iterator, Sequence
from statistics import median

from joinbench.common.words import rate
from joinbench.measure.records import Link, RunRecord, Worker

SLOW_SHARE = 0.4
"""A link is slow below this share of what others like it reach."""
NOT_THE_NETWORKS = "Workers were starved of CPU, so the link figures are not the network's."
_RDMA = ("rc", "dc", "ud", "srd")
_REMEDY = (
    "PyPI's UCX is built without it: use conda's with rdma-core (infra/ucx/environment.yaml), or "
    "the system's with RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY=true, and see that UCX_TLS allows rc. "
    "To measure without RDMA all the same, set cluster.ucx.infiniband to false."
)


def is_rdma(transport: str) -> bool:
    return transport.partition("_")[0] in _RDMA


def rdma_faults(workers: Sequence[Worker], infiniband: bool | None) -> list[str]:
    """Before any timing: figures over UCX's TCP would pass for those of InfiniBand."""
    lacking = [
        worker
        for worker in workers
        if worker.ucx_transports is not None and not any(map(is_rdma, worker.ucx_transports))
    ]
    if infiniband is not False and (first := next((w for w in lacking if w.rdma_devices), None)):
        return [
            f"cluster.protocol: {first.node} has InfiniBand ({', '.join(first.rdma_devices)}), but "
            f"its UCX has no RDMA, only {', '.join(first.ucx_transports or ())}. {_REMEDY}"
        ]
    if infiniband and lacking:
        return [
            f"cluster.ucx.infiniband: {lacking[0].node} has no active InfiniBand port that its "
            "worker can see. Check ibstat there and, in a pod, its RDMA resources."
        ]
    return []


def not_carried_by(wanted: str, record: RunRecord) -> str | None:
    """How the data was not shown to travel by `tcp`, `ucx`, `rdma` or `cuda_ipc`."""
    if wanted in ("tcp", "ucx"):
        others = [w for w in record.workers if w.protocol.startswith("ucx") != (wanted == "ucx")]
        if others:
            return f"{record.worker_name(others[0].address)} spoke {others[0].protocol}"
        return None if record.workers else "no worker was seen"
    if not (links := _links(record, within_nodes=wanted == "cuda_ipc")):
        return f"no link {'between nodes' if wanted == 'rdma' else 'within a node'} was measured"
    for link in links:
        used = (link.transport or "").partition(":")[2].split("+")
        if not any(is_rdma(each) if wanted == "rdma" else each == wanted for each in used):
            return f"the {link_name(link, record)} used {link.transport or 'an unknown transport'}"
    return None


def carriers(record: RunRecord) -> list[str]:
    """What was seen to carry the data, and not what the spec asked for."""
    seen = {link.transport for link in record.links if link.transport}
    return sorted(seen or {worker.protocol for worker in record.workers})


def unused_switches(record: RunRecord) -> list[str]:
    """Faults: a transport that the spec turned on, and UCX passed over."""
    return [
        f"cluster.ucx.{switch} is true, but {why}. UCX_LOG_LEVEL=info on the workers shows why."
        for switch, wanted in (("infiniband", "rdma"), ("nvlink", "cuda_ipc"))
        if record.spec["cluster"]["ucx"][switch] and _links(record, wanted == "cuda_ipc")
        if (why := not_carried_by(wanted, record))
    ]


def link_warnings(record: RunRecord, is_starved: bool) -> Iterator[str]:
    if not record.workers:
        # Another tool's file says neither which links leave a node, nor what UCX could use.
        return
    if is_starved and record.links:
        yield f"{NOT_THE_NETWORKS} Measure the links again once the workers have their cores."
    # An acceptance tests a link again before it blames a worker.
    elif not record.readings and (slow := slow_links(record)):
        yield f"{slow[1]} Check that node's cable, switch port and adapter."
    can_rdma = all(any(map(is_rdma, w.ucx_transports or ())) for w in record.workers)
    if can_rdma and _links(record, within_nodes=False) and (why := not_carried_by("rdma", record)):
        yield f"UCX could use RDMA, but {why}. Set cluster.interface to the fabric's."


def slow_links(record: RunRecord) -> tuple[str, str] | None:
    """The worker to blame for links far slower than their like, and the evidence.

    Links within a node and links between nodes are judged apart, as they are unlike by nature.
    """
    for within_nodes in (False, True):
        if not (rates := bandwidths(_links(record, within_nodes))):
            continue
        # One bad worker among three slows four links of six.
        usual = sorted(rates.values())[(3 * len(rates)) // 4]
        if not (slow := [link for link in rates if rates[link] < SLOW_SHARE * usual]):
            continue
        ends = [end for link in slow for end in (link.source, link.target)]
        worst = min(slow, key=rates.__getitem__)
        blamed = max([worst.source, worst.target, *ends], key=ends.count)
        slow_rates = [rates[link] for link in slow if blamed in (link.source, link.target)]
        subject = (
            f"{len(slow_rates)} links of {record.worker_name(blamed)} reach"
            if len(slow_rates) > 1
            else f"The {link_name(worst, record)} reaches"
        )
        return (
            blamed,
            f"{subject} only {rate(median(slow_rates))}, where others reach {rate(usual)}.",
        )
    return None


def bandwidths(links: Sequence[Link]) -> dict[Link, float]:
    return {link: link.bytes_per_s for link in links if link.bytes_per_s}


def link_name(link: Link, record: RunRecord) -> str:
    return f"link from {record.worker_name(link.source)} to {record.worker_name(link.target)}"


def _links(record: RunRecord, within_nodes: bool) -> list[Link]:
    nodes = {worker.address: worker.node for worker in record.workers}
    return [
        link
        for link in record.links
        if (link.source in nodes and nodes[link.source] == nodes.get(link.target)) == within_nodes
    ]
