"""Runs with every field filled in, small files of other tools, and the commands in this process."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from typer import Typer
from typer.testing import CliRunner

from joinbench import cli
from joinbench.common.errors import BadInput
from joinbench.measure.records import Link, Stage, Trace, Transfer, WorkerReading
from joinbench.store.database import Database
from tests.support.records import NOON, A, B, load, run, sample, worker

# Typer builds every command anew for each call.
app = Typer()
app.registered_commands = [
    each
    for each in cli.app.registered_commands
    if each.callback.__name__ in ("export", "import_files", "runs", "show")
]

SAMPLES = Path(__file__).with_name("samples")
PANGEO = (
    "chunk_size,chunking_scheme,dataset_size,machine,num_nodes,operation,runtime,worker_per_node\n"
    "8MB,spatial,64.50 MB,heron,2,anomaly,0.25,4\n"
    "8MB,spatial,64.50 MB,heron,2,climatology,0.125,4\n"
    "8MB,spatial,64.50 MB,heron,2,anomaly,0.25,4\n"
    "8MB,spatial,64.50 MB,heron,2,anomaly,0.75,4\n"
    "16MB,auto,1.29 GB,heron,2,anomaly,1.5,4\n"
)


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*arguments, stdin=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin)
    if isinstance(result.exception, BadInput):
        return Done(2, result.stdout, result.stderr + str(result.exception))
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return Done(result.exit_code, result.stdout, result.stderr)


def stored(url=None):
    database = Database(url)
    return list(database.stream(database.ended_ids(), traces=True))


def imported(path, *options):
    done = command("import", path, *options)
    assert done.code == 0, done.err
    return stored()


def refused(path):
    before, done = stored(), command("import", path)
    assert (done.code, stored()) == (2, before), done.err
    assert Path(path).name in done.err
    return done.err


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def task(address=A):
    spans = [["transfer", 0.0, 0.1], ["compute", 0.1, 0.4]]
    return {"name": "merge", "worker": address, "input_bytes": 9, "output_bytes": 5, "spans": spans}


def full_run(spec=None, **changes):
    gpu = {"gpu_model": "H100", "gpu_uuid": "GPU-1", "gpu_driver": "580.1", "gpu_memory_bytes": 9}
    busy = load(device_spilled_bytes=3, peak_device_bytes=2**36, gpu_health={"sm_mhz": 1980})
    busy = replace(busy, other_metrics={"reads": 2**60 + 1, "drift_s": -1 / 3, "unread": None})
    link = Link(source=A, target=B, cold_s=0.1 + 0.2, bytes_per_s=1e9 / 3, latency_s=1e-05)
    usual = {
        "finished_at": NOON.replace(minute=5),
        "stage": "join",
        "flow_run_id": "6f1c2b1e-0000-4000-8000-000000000001",
        "runner": "driver",
        "place": {"shared": "/shared/clusters"},
        "protection": "tls",
        "queue_s": 1.5,
        "torn_down": True,
        "left_rows": 3 * 10**9,
        "right_rows": 7,
        "left_partitions": 4,
        "right_partitions": 1,
        "expected_rows": 3 * 10**9,
        "expected_checksum": "f" * 16,
        "notes": ['Ünïcode 日本語 😀, "quotes", \\ and\nlines'],
        "warnings": ["<b>bold</b>"],
        "stages": [Stage(name=n, started_at=NOON, seconds=2.5) for n in ("provision", "teardown")],
        "workers": [worker(A, **gpu, rdma_devices=["mlx5_0"]), worker(B, ucx_transports=["tcp"])],
        "links": [replace(link, first_bytes=8, transport="tcp")],
        "transfers": [
            Transfer(source=A, target=B, memory="host", size_bytes=64, together=True, seconds=0.01)
        ],
        "readings": [
            WorkerReading(worker=A, test="disk", round=1, bytes_per_s=1e9, waited=0.1),
            WorkerReading(worker=B, test="join", together=True, fault="gave a wrong answer"),
        ],
        "samples": [
            sample(2.0, repeat=0, status="rehearsal"),
            sample(None, status="rejected", reason="a worker left", loads={}),
            sample(1 / 3, verify_s=0.1, loads={A: busy, B: load(spill_s=None)}),
            sample(0.35, repeat=2),
        ],
        "traces": [Trace(sample=2, task_stream=[task(A), task(B)], profile={"a;b": 3, "a": 1})],
    }
    return run({"site": "north", **(spec or {})}, **usual | changes)


_EMPTY = []


def fresh(path):
    """An empty database. Making its tables anew would be most of a test's time."""
    if not _EMPTY:
        Database(f"sqlite:///{path}")
        _EMPTY.append(path.read_bytes())
    path.write_bytes(_EMPTY[0])


def export_of(path, *runs, options=()):
    """From a database of their own."""
    url = f"sqlite:///{path.parent}/.{path.name}.db"
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh(path.with_name(f".{path.name}.db"))
    Database(url).save(*runs)
    done = command("export", "--db", url, "-o", path, *options)
    assert done.code == 0, done.err
    return path
