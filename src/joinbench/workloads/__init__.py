"""What there is to measure, each with an answer that no engine under test produced."""

from collections.abc import Mapping
from typing import Any

from joinbench.common.registry import Registry
from joinbench.workloads.base import Workload

WORKLOADS = Registry[type[Workload]](
    "joinbench.workloads",
    {
        "join": "joinbench.workloads.join.workload:JoinWorkload",
        "array": "joinbench.workloads.array.workload:ArrayWorkload",
        "tpch": "joinbench.workloads.tpch.workload:TpchWorkload",
        "custom": "joinbench.workloads.custom.workload:CustomWorkload",
        "recording": "joinbench.workloads.recorded:RecordedWorkload",
    },
)
_NAMES = {
    "join": "join",
    "array": "array operations",
    "tpch": "TPC-H queries",
    "custom": "custom job",
}


def default_name(kind: str) -> str:
    """Of a run whose spec gives it none."""
    return _NAMES.get(kind, f"{kind} workload")


def workload_of(spec: Mapping[str, Any]) -> Workload:
    """Of a stored spec. One whose package is no longer installed can still be shown."""
    settings = spec["workload"]
    return WORKLOADS.get(settings["kind"], Workload)(settings)
