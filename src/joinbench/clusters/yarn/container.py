"""What runs in YARN's containers beside Dask. It is shipped as one file, so imports no other.

The application master's key-value store carries the scheduler's addresses, each container's faults
and the run's heartbeat. Libraries are imported late, since the check is whether they are there.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from importlib.util import find_spec
from typing import Any

FOR_CLIENTS, FOR_WORKERS, HEARTBEAT, FAULT = "clients", "workers", "heartbeat", "fault/"
IDLE = "ended by itself, after its run was silent for"
SAME_ENVIRONMENT = (
    "Install this machine's Python environment on every node and name it in "
    "cluster.yarn.python, or pack it and name the file in cluster.yarn.environment."
)
_ISOLATE = (
    "Have YARN's GPU plugin (yarn.nodemanager.resource-plugins) isolate GPUs with cgroups, "
    "or set cluster.yarn.gpus to all that a node has."
)


def faults(python: str, modules: list[str], gpus: int) -> list[str]:
    """Each follows a subject such as "Container worker_0"."""
    found = []
    if (here := f"{sys.version_info.major}.{sys.version_info.minor}") != python:
        found.append(f"has Python {here}, and the run has {python}. {SAME_ENVIRONMENT}")
    if missing := [module for module in modules if find_spec(module) is None]:
        found.append(f"lacks {', '.join(missing)} in {sys.executable}. {SAME_ENVIRONMENT}")
    if gpus and "pynvml" not in missing:
        found += _gpu_faults(gpus)
    return found


def _gpu_faults(given: int) -> list[str]:
    import pynvml

    try:
        pynvml.nvmlInit()
        seen = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return [f"sees no GPU: {error}. Install NVIDIA's driver, and try nvidia-smi on that node."]
    if seen < given:
        return [
            f"sees {seen} of the {given} GPUs that YARN gave it. Compare nvidia-smi on that node "
            "with its yarn.nodemanager.resource-plugins.gpu.allowed-gpu-devices."
        ]
    if seen > given:
        return [f"sees {seen} GPUs and was given {given}, so workers would share them. {_ISOLATE}"]
    return []


def _master() -> Any:
    import skein

    return skein.ApplicationClient.from_current()


def _check(python: str, modules: list[str], gpus: int) -> None:
    if found := faults(python, modules, gpus):
        # Printed first, since skein may be what is missing.
        print(*(f"This container {fault}" for fault in found), sep="\n", file=sys.stderr)
        _master().kv[FAULT + os.environ["SKEIN_CONTAINER_ID"]] = " It also ".join(found).encode()
        sys.exit(1)


def _watch(idle_s: float) -> None:
    master = _master()
    beat, heard_at = None, time.monotonic()
    while time.monotonic() - heard_at < idle_s:
        time.sleep(min(idle_s / 10, 10))
        if (latest := master.kv.get(HEARTBEAT)) != beat:
            beat, heard_at = latest, time.monotonic()
    master.shutdown("KILLED", f"{IDLE} {idle_s:g} s")


def dask_setup(scheduler: Any) -> None:
    """Dask calls this when the scheduler listens. With UCX, it has a second port for clients."""
    master = _master()
    master.kv[FOR_WORKERS] = scheduler.listeners[-1].contact_address.encode()
    master.kv[FOR_CLIENTS] = scheduler.listeners[0].contact_address.encode()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--python", help="check for this release, the modules and the GPUs")
    parser.add_argument("--modules", nargs="*", default=[])
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument("--find-scheduler", action="store_true", help="then print its address")
    parser.add_argument("--watch", type=float, help="end the application after this much silence")
    asked = parser.parse_args()
    if asked.python:
        _check(asked.python, asked.modules, asked.gpus)
    if asked.find_scheduler:
        master = _master()
        print(master.kv.wait(FOR_WORKERS).decode())
    if asked.watch:
        _watch(asked.watch)


if __name__ == "__main__":
    main()
