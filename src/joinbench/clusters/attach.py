"""A cluster that is already running. It is never closed, scaled or restarted."""

from pathlib import Path

from distributed.comm import parse_address, parse_host_port

from joinbench.clusters.base import Provider
from joinbench.clusters.faults import UCX_EXTRA
from joinbench.common.deadline import Deadline
from joinbench.common.extras import missing_extra
from joinbench.spec import ClusterSpec

_SET_AT_START = ("threads_per_worker", "memory_limit", "interface", "allocator", "gpu")


class Attach(Provider):
    starts_workers = False

    def faults(self) -> list[str]:
        spec, unset = self.spec, ClusterSpec()
        keys = [key for key in _SET_AT_START if getattr(spec, key) != getattr(unset, key)]
        keys += ["security"] if spec.security else []
        # The other switches say what the run should find.
        keys += ["ucx.rdmacm"] if spec.ucx.rdmacm is not None else []
        keys += ["ucx.nvlink"] if spec.ucx.nvlink is False else []
        return address_faults("cluster.address", spec.address or "") + [
            f"cluster.{key}: a running cluster cannot be changed. "
            "Set this where its workers are started, and leave it out here."
            for key in keys
        ]

    def render(self) -> str:
        return f"# Nothing is started: the run attaches to {self.spec.address}\n"

    def start(self, deadline: Deadline, logs: Path, imports: list[str]) -> str:
        assert self.spec.address
        return self.spec.address

    def stop(self, deadline: Deadline) -> None:
        """Nothing was started."""


def address_faults(key: str, address: str) -> list[str]:
    try:
        scheme, place = parse_address(address)
        if scheme == "inproc" or (
            scheme in ("tcp", "tls", "ws", "wss") and 0 < parse_host_port(place)[1] < 2**16
        ):
            return []
    except ValueError:
        scheme = ""
    if scheme in ("ucx", "ucxx"):
        return missing_extra(f"{key}: UCX", UCX_EXTRA, "distributed_ucxx")
    return [f"{key}: give the scheduler's address, such as tcp://scheduler:8786."]
