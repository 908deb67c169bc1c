"""Records made up for tests of what reads and stores them."""

from datetime import UTC, datetime
from uuid import uuid4

from joinbench.measure.records import Link, RunRecord, Sample, Stage, Trace, Worker, WorkerMetrics
from joinbench.spec import Spec

NOON = datetime(2026, 12, 1, 12, 0, 0, 123456, tzinfo=UTC)
A, B = "tcp://127.0.0.1:1", "tcp://127.0.0.1:2"


def worker(address=A, **changes):
    usual = {
        "node": "n1",
        "threads": 1,
        "protocol": "tcp",
        "allocator": "stock",
        "cpu_model": "EPYC",
        "memory_limit_bytes": 2**33,
        "node_memory_bytes": 2**35,
        "spill_free_bytes": 2**40,
        "versions": {"dask": "2026.7.1", "numba": "0.64.0"},
    }
    return Worker(address=address, **usual | changes)


def load(**changes):
    usual = {
        "tasks": 10,
        "task_input_bytes": 2**34,
        "compute_s": 0.8,
        "wait_s": 0.1,
        "transfer_s": 0.2,
        "serialize_s": 0.05,
        "spill_s": 0.0,
        "transfer_bytes": 2**33,
        "spilled_bytes": 0,
        "peak_host_bytes": 2**32,
    }
    return WorkerMetrics(**usual | changes)


def sample(seconds=1.0, **changes):
    usual = {
        "engine": "dask-tasks",
        "repeat": 1,
        "status": "accepted",
        "plan": "task shuffle",
        "rows_out": 3 * 10**9,
        "checksum": "f" * 16,
        "other_tasks": 0,
        "loads": {A: load(), B: load()},
    }
    return Sample(seconds=seconds, **usual | changes)


def run(spec=None, **changes):
    spec = Spec.model_validate(spec or {})
    usual = {
        "id": uuid4().hex,
        "name": spec.name,
        "site": spec.site,
        "track": spec.track,
        "spec": spec.model_dump(mode="json"),
        "version": "0.1.0",
        "host": "login",
        "started_at": NOON,
        "status": "completed",
        "device": "cpu",
        "engines": ["dask-tasks"],
        "input_bytes": 6 * 2**30,
        "stages": [Stage(name="provision", started_at=NOON, seconds=2.5)],
        "workers": [worker(A), worker(B)],
        "links": [Link(source=A, target=B, cold_s=0.01, bytes_per_s=1e9)],
        "samples": [sample(1.0), sample(1.02), sample(0.99)],
        "traces": [Trace(sample=1, task_stream=[{"name": "merge"}], profile={"a;b": 3})],
    }
    return RunRecord(**usual | changes)
