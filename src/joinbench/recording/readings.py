"""What a recording reads on each worker: those of a benchmark's metrics that need only Dask."""

from typing import Any

from joinbench.measure.environment import described
from joinbench.measure.metrics import BUILT_IN
from joinbench.measure.readers import counter, off_cpu_s, p2p_send_s
from joinbench.measure.steps.frames import UserFiles
from joinbench.measure.steps.probe import Probe

_METRICS = {
    name: metric.read
    for name, metric in BUILT_IN.items()
    if metric.read and not metric.device and name != "idle_host_bytes"
}


def probe_for(name: str, users: UserFiles) -> Probe:
    others: dict[str, Any] = {"p2p_send_s": counter(p2p_send_s), "off_cpu_s": counter(off_cpu_s)}
    others["worker"] = described
    return Probe(name, users, _METRICS | others, is_sampling=True)
