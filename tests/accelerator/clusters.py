"""Joins that stream through a cluster, and what they leave on it."""

import os
import random
import re
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
import psutil
from dask.utils import key_split
from distributed import SchedulerPlugin

from joinbench import join
from joinbench.devices import get_device
from joinbench.workloads.answer import SIDES, answer_in_shares, answer_of
from joinbench.workloads.base import Answer
from joinbench.workloads.join import generated
from joinbench_accelerator.dask.api import plan_of
from joinbench_accelerator.kernels.cpu.arena import BORROWED, arena
from tests.accelerator.support import HOWS

CPU = get_device("cpu")


def lazy_tables(dataset, partitions):
    """Of a size that nothing can know before they are made."""
    return [
        dd.from_map(
            _partition,
            range(partitions),
            args=[dataset, side, partitions],
            meta=dataset.meta(side),
            enforce_metadata=False,
        )
        for side in SIDES
    ]


def _partition(index, dataset, side, partitions):
    return dataset.partition(side, index, partitions, CPU)


def answer_of_result(joined, dataset):
    """Lazy, as a row count and a checksum. No partition is held once it has been read."""
    meta = _as_row(Answer())[:0]
    return joined.map_partitions(_answer_as_row, dataset.columns(), meta=meta).sum()


def _answer_as_row(partition, columns):
    return _as_row(answer_of(partition, columns, CPU))


def _as_row(answer):
    return pd.DataFrame([{"rows": answer.rows, "checksum": answer.checksum}], dtype="uint64")


def as_answer(computed):
    return Answer(**computed.to_dict())


def joins_with_a_kill(client, seeds, rows):
    """In each, a worker is killed once a seeded share of the tasks is done."""
    # LocalCluster gives up a worker that is missing 15 s after a death, even if by another.
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}):
        yield from (_join_with_a_kill(client, seed, rows) for seed in seeds)


def _join_with_a_kill(client, seed, rows):
    count = len(client.nthreads())
    chance = random.Random(seed)
    how, skew = chance.choice(HOWS), chance.choice([0, 0.5])
    dataset = generated(
        "merge", rows=rows, seed=seed, how=how, skew=skew, payload_columns=3, key_type="sparse"
    )
    expected = answer_in_shares(client, dataset.known_answer, how, CPU)
    joined = join(*lazy_tables(dataset, 24), "key", how)
    assert plan_of(joined) == "radix p2p shuffle"
    answer = answer_of_result(joined, dataset)
    step = chance.choice(["radix-send", "radix-count", "radix-partition"])
    # The last of these tasks may leave no time for a kill.
    number = chance.randrange(
        sum(key_split(key) == step for key in answer.optimize().dask) * 3 // 4
    )
    address, pid = chance.choice(sorted(client.run(os.getpid).items()))
    (killed,) = client.run(lambda: arena().origin.name, workers=[address]).values()
    client.register_plugin(KillAfter(step, number, chance.random() / 50, pid), name="kill")
    assert as_answer(answer.compute()) == expected
    assert address not in client.nthreads()
    client.unregister_scheduler_plugin("kill")
    client.wait_for_workers(count, timeout=120)
    assert left_behind(client) == []
    assert killed not in arenas_in_use()
    return f"{how}, skew {skew}, killed after {number + 1} of {step}: right, and nothing left"


class KillAfter(SchedulerPlugin):
    def __init__(self, step, number, delay_s, pid):
        self.step, self.number, self.delay_s, self.pid = step, number, delay_s, pid

    def transition(self, key, start, finish, *_, **__):
        if finish == "memory" and key_split(key) == self.step:
            self.number -= 1
            if self.number == -1:
                threading.Timer(self.delay_s, os.kill, [self.pid, signal.SIGKILL]).start()


def arenas_in_use():
    """By name, the shared memory that this process or any of its children maps."""
    found = set()
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(OSError):
            found |= set(re.findall(r"memfd:(\S+)", Path(f"/proc/{process.pid}/maps").read_text()))
    return found


def peak_bytes():
    """Of this process's resident memory."""
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def open_files(folder):
    """Of this process, whether or not they have names."""
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found.append(str(link.readlink()))
    return [path for path in found if path.startswith(f"{folder}/")]


def left_behind(client):
    """Once all results are released: exchanges that any process remembers, and open spill files."""
    give_up = time.monotonic() + 20
    while True:
        found = [path for each in client.run(_on_worker).values() for path in each]
        found += client.run_on_scheduler(_on_scheduler)
        if not found or time.monotonic() > give_up:
            return found
        time.sleep(0.05)


def _on_worker(dask_worker):
    runs = dask_worker.plugins["shuffle"].shuffle_runs
    found = [*map(repr, runs._runs), *runs._active_runs, *map(str, dask_worker.data)]
    found += ["borrowed memory"] * bool(BORROWED.size_bytes)
    folder = Path(dask_worker.local_directory)
    return found + open_files(folder) + [str(path) for path in folder.rglob("*") if path.is_file()]


def _on_scheduler(dask_scheduler):
    plugin = dask_scheduler.plugins["shuffle"]
    held = plugin.active_shuffles, plugin._shuffles, plugin.heartbeats, dask_scheduler.tasks
    return [str(name) for names in held for name in names]
