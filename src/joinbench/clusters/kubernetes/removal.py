"""Find and remove what bears one run's label."""

import time
from typing import TYPE_CHECKING

from joinbench.common.deadline import Deadline

if TYPE_CHECKING:
    from joinbench.clusters.kubernetes.api import Api

POLL_S = 0.5
# The operator lets go of a deleted cluster within a second or two, if it is running.
_FINALIZER_PATIENCE_S = 10.0
# Everything else goes with its owner. A worker group has none for the first moments of its life.
_DELETED = ("jobs", "daskclusters", "daskworkergroups")


def remains(api: "Api", selector: str) -> list[tuple[str, str]]:
    """The resource and the name of each."""
    return [
        (resource, found["metadata"]["name"])
        for resource in (*_DELETED, "services", "pods")
        for found in api.find(resource, selector)
    ]


def remove(api: "Api", selector: str, deadline: Deadline) -> None:
    """Returns once the pods have gone, so that their GPUs are free."""
    force_at = time.monotonic() + min(_FINALIZER_PATIENCE_S, deadline.remaining_s / 2)
    while left := remains(api, selector):
        for resource, name in left:
            if resource in _DELETED:
                api.delete(resource, name)
            if resource == "daskclusters" and time.monotonic() > force_at:
                api.drop_metadata(resource, name, "finalizers")
        if not deadline.remaining_s:
            raise deadline.passed(f"{'/'.join(left[0])} was still there")
        time.sleep(POLL_S)
