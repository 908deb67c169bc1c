"""Whether the nodes, as the ResourceManager lists them, can hold what is asked for."""

from collections.abc import Sequence
from typing import Any

from joinbench.clusters.yarn.layout import ContainerRequest, YarnLayout

SCHEDULE_GPUS = (
    "Add yarn.io/gpu to yarn.resource-types in resource-types.xml, on this machine too, and to "
    "yarn.nodemanager.resource-plugins on the GPU nodes. Use the DominantResourceCalculator, and "
    "restart the ResourceManager and the NodeManagers. Or set cluster.device to cpu."
)


def labelled(nodes: Sequence[Any], label: str | None) -> list[Any]:
    """With no label, the queue's default applies, which may be any."""
    return [node for node in nodes if not label or label in node.labels]


def refusal(layout: YarnLayout, label: str | None, nodes: Sequence[Any]) -> str | None:
    """Too few nodes are no reason, since a cluster may grow when containers wait."""
    if not nodes:
        return None
    if not (chosen := labelled(nodes, label)):
        known = ", ".join(sorted({each for node in nodes for each in node.labels})) or "none"
        return (
            f"No running node has the label {label}. The labels in use: {known}. "
            "Change cluster.yarn.node_label, or leave it out."
        )
    which = f"node with the label {label}" if label else "node"
    sizes = [_size(node.total_resources) for node in chosen]
    if layout.gpus and not any(size.gpus for size in sizes):
        return f"YARN knows the resource yarn.io/gpu on no {which}. {SCHEDULE_GPUS}"
    for service, request in layout.services.items():
        if not any(_fits(request, size) for size in sizes):
            return (
                f"The {service} container fits no {which}. It needs {request}, and the largest "
                f"has {_largest(sizes)}. Lower {layout.keys_of(service)}."
            )
    return None


def most_free(nodes: Sequence[Any]) -> ContainerRequest:
    pairs = [(node.total_resources, node.used_resources) for node in nodes]
    return _largest(
        [
            ContainerRequest(
                1, has.memory - used.memory, has.vcores - used.vcores, has.gpus - used.gpus
            )
            for has, used in pairs
        ]
    )


def _size(resources: Any) -> ContainerRequest:
    return ContainerRequest(1, resources.memory, resources.vcores, resources.gpus)


def _fits(request: ContainerRequest, size: ContainerRequest) -> bool:
    return (
        request.memory_mib <= size.memory_mib
        and request.vcores <= size.vcores
        and request.gpus <= size.gpus
    )


def _largest(sizes: list[ContainerRequest]) -> ContainerRequest:
    return max(sizes, key=lambda size: (size.gpus, size.memory_mib, size.vcores))
