"""Acceptances made up for tests of what judges and shows them."""

import numpy as np

from joinbench.measure.records import WorkerReading
from tests.support import records

SPEEDS = {"join": 4e8, "memory-copy": 1e10, "disk": 1e9, "link": 2e9}


def workers(count=4, **odd):
    """The last one differs as `odd` says."""
    return [
        records.worker(
            f"tcp://10.0.{number // 200}.{number % 200}:1",
            **{"name": f"rack7-slot{number}", "node": f"node{number}", "node_cores": 8}
            | (odd if number == count - 1 else {}),
        )
        for number in range(count)
    ]


def acceptance(cluster=None, rounds=5, change=lambda *_: {}, noise=0.0, seed=0, **changes):
    """`change` is given a worker's number, a test and a round. Its `share` scales the speed."""
    cluster, random, readings = cluster or workers(), np.random.default_rng(seed), []
    for at in range(rounds):
        for test, speed in SPEEDS.items():
            for number, worker in enumerate(cluster):
                given = {"share": 1, "waited": 0.0} | change(number, test, at)
                given["bytes_per_s"] = speed * given.pop("share") * random.lognormal(0, noise)
                readings.append(WorkerReading(worker=worker.address, test=test, round=at, **given))
    spec = {"accept": {"enabled": True}} | changes.pop("spec", {})
    loads = {worker.address: records.load() for worker in cluster}
    samples = [records.sample(seconds, loads=loads) for seconds in (1.0, 1.01, 1.02)]
    usual = {"workers": cluster, "readings": readings, "samples": samples}
    return records.run(spec, **usual | {"links": [], "traces": []} | changes)


def only(worker, tests=SPEEDS, rounds=range(10**6), **fields):
    """A `change`."""
    return lambda *at: fields if at[0] == worker and at[1] in tests and at[2] in rounds else {}
