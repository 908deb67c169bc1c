"""What the links say: which is slow, what carried the data, and whether that is what was meant."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from dask.utils import format_bytes

from joinbench.analysis.naming import named
from joinbench.measure.records import Link, RunRecord, Worker

SLOW_SHARE = 0.4
"""A link is slow below this share of what others like it reach."""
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
    workers = {worker.address: worker for worker in record.workers}
    if wanted in ("tcp", "ucx"):
        others = [w for w in record.workers if w.protocol.startswith("ucx") != (wanted == "ucx")]
        if others:
            return f"{named(others[0].address, workers)} spoke {others[0].protocol}"
        return None if workers else "no worker was seen"
    links = [link for link in record.links if _is_local(link, workers) == (wanted == "cuda_ipc")]
    if not links:
        return f"no link {'between nodes' if wanted == 'rdma' else 'within a node'} was measured"
    for link in links:
        lanes = (link.transport or "").partition(":")[2].split("+")
        if not any(is_rdma(lane) if wanted == "rdma" else lane == wanted for lane in lanes):
            return f"{link_name(link, workers)} used {link.transport or 'an unknown transport'}"
    return None


def unused_switches(record: RunRecord) -> list[str]:
    """Faults: a transport that the spec turned on, and UCX passed over."""
    switches, workers = record.spec["cluster"]["ucx"], {w.address: w for w in record.workers}
    kinds = {_is_local(link, workers) for link in record.links}
    return [
        f"cluster.ucx.{switch} is true, but {why}. UCX_LOG_LEVEL=info on the workers shows why."
        for switch, wanted in (("infiniband", "rdma"), ("nvlink", "cuda_ipc"))
        if switches[switch] and (wanted == "cuda_ipc") in kinds
        if (why := not_carried_by(wanted, record))
    ]


def link_doubts(record: RunRecord) -> Iterator[str]:
    workers = {worker.address: worker for worker in record.workers}
    if not workers:
        # Another tool's file says neither which links leave a node, nor what UCX could use.
        return
    if slow := slow_links(record.links, workers):
        yield f"{slow[1]} Check that node's cable, switch port and adapter."
    can_rdma = all(any(map(is_rdma, w.ucx_transports or ())) for w in record.workers)
    if can_rdma and any(not _is_local(link, workers) for link in record.links):  # noqa: SIM102
        if why := not_carried_by("rdma", record):
            yield f"UCX could use RDMA, but {why}. Set cluster.interface to the fabric's."


def slow_links(links: Sequence[Link], workers: Mapping[str, Worker]) -> tuple[str, str] | None:
    """The worker to blame for links far slower than their like, and the evidence.

    Links within a node and links between nodes are judged apart, as they are unlike by nature.
    """
    for is_local in (False, True):
        rates = {
            link: link.bytes_per_s
            for link in links
            if link.bytes_per_s and _is_local(link, workers) == is_local
        }
        if not rates:
            continue
        # One bad worker among three slows four links of six.
        usual = sorted(rates.values())[(3 * len(rates)) // 4]
        slow = [link for link, rate in rates.items() if rate < SLOW_SHARE * usual]
        if not slow:
            continue
        ends = [end for link in slow for end in (link.source, link.target)]
        worst = min(slow, key=rates.__getitem__)
        blamed = max([worst.source, worst.target, *ends], key=ends.count)
        own = [rates[link] for link in slow if blamed in (link.source, link.target)]
        subject = (
            f"{len(own)} links of {named(blamed, workers)} reach"
            if len(own) > 1
            else f"The {link_name(worst, workers).removeprefix('the ')} reaches"
        )
        return blamed, f"{subject} only {_rate(median(own))}, where others reach {_rate(usual)}."
    return None


def link_name(link: Link, workers: Mapping[str, Worker]) -> str:
    return f"the link from {named(link.source, workers)} to {named(link.target, workers)}"


def _is_local(link: Link, workers: Mapping[str, Worker]) -> bool:
    source, target = workers.get(link.source), workers.get(link.target)
    return bool(source and target and source.node == target.node)


def _rate(bytes_per_s: float) -> str:
    return f"{format_bytes(int(bytes_per_s))}/s"
