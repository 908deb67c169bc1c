"""Whether a spec's data fits the workers that it would start, by the rule that `run` has."""

from collections.abc import Iterator

from joinbench.advisor.model import Finding, Plan, error, note, size, warning
from joinbench.advisor.resources.nodes import Node
from joinbench.analysis.capacity import Capacity, check_fit
from joinbench.clusters.base import Provider
from joinbench.common.errors import BadInput
from joinbench.spec import Spec
from joinbench.workloads import workload_of

LARGEST_DISK_BYTES = 16 * 2**40
"""Of one node, where nothing says what it has."""


def fit_findings(spec: Spec, provider: Provider, plan: Plan, node: Node) -> Iterator[Finding]:
    if not (footprint := workload_of(spec.model_dump()).sized(plan.workers).footprint()):
        return
    if provider.device == "gpu" or not plan.workers or not plan.memory_per_worker_bytes:
        yield note("workload", f"{footprint.explanation}. Only the workers can tell if that fits.")
        return
    memory_bytes, known = plan.workers * plan.memory_per_worker_bytes, provider.capacity()
    nodes = 1 if provider.on_this_machine else plan.jobs or plan.workers
    if known and not node.memory_bytes:
        memory_bytes = known.memory_bytes
    disk_bytes = nodes * node.disk_bytes if node.disk_bytes else known and known.disk_bytes
    each_bytes = (footprint.size_bytes - memory_bytes) / nodes
    if disk_bytes is None and each_bytes > 0:
        found = error if each_bytes > LARGEST_DISK_BYTES else warning
        yield found(
            "workload",
            f"{footprint.explanation}, but the workers have {size(memory_bytes)} of memory. run "
            f"refuses that unless each node has {size(each_bytes)} of free disk to spill to, which "
            f"--node-disk tells. {footprint.remedy}",
        )
        return
    try:
        spilling = check_fit(footprint, Capacity(memory_bytes, disk_bytes or 0))
    except BadInput as refusal:
        yield error("workload", str(refusal).removeprefix("workload: "))
    else:
        yield from (warning("workload", text) for text in spilling)
