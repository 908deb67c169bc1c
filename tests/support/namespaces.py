"""Several nodes on this machine: network namespaces on one bridge, whose links can be throttled.

The caller must itself be in a network namespace of its own, as under ``unshare --net``.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from distributed import Client

from tests.support.servers import running, wait_for

HUB = "10.77.0.1"


def sh(*words):
    subprocess.run([str(word) for word in words], check=True)


def prepare():
    """Refuses to touch a network that has anything in it."""
    names = set(psutil.net_if_stats())
    if "hub" in names:
        return
    assert not any(stats.isup for name, stats in psutil.net_if_stats().items() if name != "lo"), (
        "run this under `unshare --net`"
    )
    sh("ip", "link", "set", "lo", "up")
    sh("ip", "link", "add", "hub", "type", "bridge")
    sh("ip", "address", "add", f"{HUB}/24", "dev", "hub")
    sh("ip", "link", "set", "hub", "up")


@dataclass
class Node:
    name: str
    ip: str
    pid: int

    @property
    def inside(self):
        return ["nsenter", "--target", str(self.pid), "--net", "--uts"]

    def throttle(self, rate):
        """In both directions. None lifts it."""
        for where, device in (([], self.name), (self.inside, "eth0")):
            queue = (
                ["tbf", "rate", rate, "burst", "256kb", "latency", "20ms"] if rate else ["pfifo"]
            )
            sh(*where, "tc", "qdisc", "replace", "dev", device, "root", *queue)


@contextmanager
def node(number, folder):
    name, namespace = f"node{number}", Path("/proc/self/ns/net").readlink()
    with running(["unshare", "--net", "--uts", "sleep", "infinity"], folder / "node.log") as holder:
        wait_for(lambda: Path(f"/proc/{holder.pid}/ns/net").readlink() != namespace, "a namespace")
        made = Node(name, f"10.77.0.{10 + number}", holder.pid)
        sh("ip", "link", "add", name, "type", "veth", "peer", "eth0", "netns", holder.pid)
        try:
            sh("ip", "link", "set", name, "master", "hub", "up")
            sh(*made.inside, "hostname", name)
            sh(*made.inside, "ip", "address", "add", f"{made.ip}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                sh(*made.inside, "ip", "link", "set", device, "up")
            yield made
        finally:
            sh("ip", "link", "delete", name)


@contextmanager
def cluster(folder, count, worker_flags=()):
    """A one-thread worker on each of `count` nodes. Gives a client, the nodes and the processes."""
    prepare()
    options = {"cwd": folder, "env": os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)}}
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address = f"tcp://{HUB}:8786"
    with ExitStack() as stack:
        nodes = [stack.enter_context(node(number, folder)) for number in range(count)]
        scheduler = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", HUB, *quiet]
        stack.enter_context(running(scheduler, folder / "scheduler.log", **options))
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        processes = [
            stack.enter_context(
                running(
                    [
                        *each.inside,
                        *worker,
                        "--nthreads=1",
                        "--host",
                        each.ip,
                        *quiet,
                        *worker_flags,
                    ],
                    folder / f"{each.name}.log",
                    **options,
                )
            )
            for each in nodes
        ]
        client = stack.enter_context(Client(address, set_as_default=False, timeout=120))
        client.wait_for_workers(count, timeout=180)
        yield client, nodes, processes
