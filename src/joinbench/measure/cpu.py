"""How much CPU this process may have, and how long it has gone without. Linux alone tells."""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from time import process_time
from typing import TYPE_CHECKING, NamedTuple

import psutil

from joinbench.internals.distributed import PROFILER_THREAD

if TYPE_CHECKING:
    from distributed import Worker

    from joinbench.measure.readers import Reading

PROCESS, CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")
_NOT_BUSY = ("idle", "iowait", "steal", "guest", "guest_nice")


class Quota(NamedTuple):
    cores: float
    cgroup: Path


def quotas() -> Iterator[Quota]:
    """Of its own cgroup and those above it: a job's or a pod's is on a parent."""
    for cgroup in _cgroups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError):
                allowed, period = " ".join((cgroup / name).read_text() for name in names).split()
                if allowed.isdecimal():
                    yield Quota(int(allowed) / int(period), cgroup)


def _cgroups() -> Iterator[Path]:
    with suppress(OSError):
        for line in (PROCESS / "cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                root, relative = CGROUPS / "cpu" if controllers else CGROUPS, PurePosixPath(path)
                # A container may have its own cgroup mounted as the root.
                yield from (root / each.relative_to("/") for each in (relative, *relative.parents))


def throttled_s(worker: "Worker") -> float | None:
    if not PROCESS.exists():
        return None
    total_s = 0.0
    for quota in quotas():
        lines = (quota.cgroup / "cpu.stat").read_text().splitlines()
        stat = {name: int(value) for name, value in map(str.split, lines)}
        total_s += stat.get("throttled_usec", 0) / 1e6 + stat.get("throttled_time", 0) / 1e9
    return total_s


def cpu_wait_s(worker: "Worker", left_out: Collection[str] = ()) -> "Reading":
    """Thread by thread, since one that ends takes its count with it."""
    before = _run_queue_ns()

    def read() -> float | None:
        after = _run_queue_ns()
        waits_ns = (after[thread] - before.get(thread, 0) for thread in after.keys() - left_out)
        return sum(waits_ns) / 1e9 if after else None

    return read


def task_cpu_wait_s(worker: "Worker") -> "Reading":
    """Without the event loop, which calls this, and Dask's profilers. They wake many times a
    second, so on a busy machine they wait for a core though every task is asleep."""
    profilers = [thread for thread in threading.enumerate() if thread.name == PROFILER_THREAD]
    left_out = [threading.current_thread(), *profilers]
    return cpu_wait_s(worker, {str(thread.native_id) for thread in left_out})


def thread_cpu_s(thread: int) -> float:
    """The thread must be alive. macOS does not tell."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return 0
    return time.clock_gettime(time.pthread_getcpuclockid(thread))


def thread_wait_s() -> float:
    """How long this thread has waited for a core. It stays 0 where the system does not tell."""
    with suppress(OSError):
        return int((PROCESS.with_name("thread-self") / "schedstat").read_text().split()[1]) / 1e9
    return 0


def _run_queue_ns() -> dict[str, int]:
    found = {}
    for file in PROCESS.glob("task/*/schedstat"):
        with suppress(OSError):
            found[file.parent.name] = int(file.read_text().split()[1])
    return found


def steal_s(worker: "Worker") -> "Reading":
    """The system counts it for the whole node. A worker's part is as its part of the CPU time."""
    before, start_s = psutil.cpu_times()._asdict(), process_time()

    def read() -> float | None:
        spent = {name: after - before[name] for name, after in psutil.cpu_times()._asdict().items()}
        if "steal" not in spent:
            return None
        busy_s = sum(seconds for name, seconds in spent.items() if name not in _NOT_BUSY)
        share = min((process_time() - start_s) / busy_s, 1) if busy_s > 0 else 0
        return max(float(spent["steal"]), 0) * share

    return read
