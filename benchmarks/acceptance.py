"""Plant a fault on one of four workers, and count how often `accept` names it and no other.

    unshare --net python -m benchmarks.acceptance [--runs 10] [FAULT ...]      (as root)

Each worker has a host name and a network of its own. A run is the whole flow.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import joinbench
from joinbench.cli.common import quieten_libraries
from joinbench.store.database import Database
from tests.support import namespaces, planted, servers
from tests.support.cgroups import cpu_quota
from tests.support.clusters import on_workers

WORKERS = 4
SOUND = ("healthy", "busy")


@contextmanager
def busy():
    """Other programs want every core, twice over."""
    with ExitStack() as stack:
        for _ in range(2 * os.cpu_count()):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(spinner.kill)
        yield


@contextmanager
def throttled(node):
    node.throttle("1gbit")
    yield
    node.throttle(None)


@contextmanager
def late_quota(process):
    """From the third round of the soak on."""

    def plant():
        while not ended.wait(0.5):
            running = [Database().find(run.id) for run in Database().running()]
            if any(reading.round >= 3 for run in running for reading in run.readings):
                with cpu_quota(0.25, [process.pid]):
                    ended.wait()

    ended = threading.Event()
    (planter := threading.Thread(target=plant)).start()
    try:
        yield
    finally:
        ended.set()
        planter.join()


def faults(client, node, process):
    victim = [address for address in client.nthreads() if node.ip in address]
    return {
        "healthy": nullcontext,
        "busy": busy,
        "memory": lambda: on_workers(client, planted.less_memory, victim),
        "quota": lambda: cpu_quota(0.5, [process.pid]),
        "disk": lambda: on_workers(client, planted.slow_disk, victim),
        "link": lambda: throttled(node),
        "late": lambda: late_quota(process),
        "bit": lambda: on_workers(client, planted.one_flipped_bit, victim),
    }


def study(folder, runs, chosen):
    right = Counter()
    with namespaces.cluster(folder, WORKERS, ["--memory-limit=3GiB"]) as (client, nodes, processes):
        for turn in range(runs):
            node, process = nodes[turn % WORKERS], processes[turn % WORKERS]
            for fault, plant in faults(client, node, process).items():
                if chosen and fault not in chosen:
                    continue
                accept = {"enabled": True, "soak": "12s" if fault == "late" else None}
                spec = {"cluster": {"address": client.scheduler.address}, "accept": accept}
                start = time.monotonic()
                with plant():
                    run = joinbench.run(spec | {"repeats": 1, "workload": {"rows": 10**5}})
                named = {suspect.host for suspect in run.suspects}
                is_right = named == (set() if fault in SOUND else {node.name})
                right[fault] += is_right and run.status == "completed"
                told = [run.error, *(suspect.message for suspect in run.suspects)]
                verdict = "right" if is_right else "WRONG"
                took = f"{time.monotonic() - start:.0f} s"
                print(f"  {fault}, {verdict}, {took}:", *filter(None, told), flush=True)
    for fault, times in right.items():
        print(f"{fault:<10}{times} of {runs}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("faults", nargs="*", metavar="FAULT")
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    quieten_libraries()
    namespaces.prepare()
    with TemporaryDirectory() as folder, servers.prefect_server(Path(folder)) as url:
        os.environ.update(JOINBENCH_HOME=f"{folder}/home", PREFECT_HOME=f"{folder}/prefect")
        os.environ.update(PREFECT_API_URL=url, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL")
        study(Path(folder), options.runs, options.faults)


if __name__ == "__main__":
    main()
