"""A real CPU quota, in a cgroup of our own. It takes root."""

from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

ROOT = Path("/sys/fs/cgroup")


@contextmanager
def cpu_quota(cores, pids):
    """These processes share it, and then go back to where they were."""
    is_v1 = (ROOT / "cpu/cpu.cfs_quota_us").exists()
    root = ROOT / "cpu" if is_v1 else ROOT
    homes = {}
    for pid in pids:
        lines = (
            line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()
        )
        paths = {name: path for _, names, path in lines for name in names.split(",")}
        homes[pid] = root / paths["cpu" if is_v1 else ""].lstrip("/")
    (cgroup := root / f"joinbench-{uuid4().hex}").mkdir()
    try:
        (cgroup / ("cpu.cfs_quota_us" if is_v1 else "cpu.max")).write_text(f"{cores * 1e5:.0f}")
        for pid in pids:
            (cgroup / "cgroup.procs").write_text(str(pid))
        yield
    finally:
        for pid, home in homes.items():
            (home / "cgroup.procs").write_text(str(pid))
        cgroup.rmdir()
