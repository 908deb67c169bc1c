"""Recordings made up for tests of what replays, compares and shows them."""

from dataclasses import replace

from joinbench.analysis.what_if import what_if
from joinbench.measure.records import Computation, JobFinding, SourceFile, Step, Trace
from tests.support.records import load, run, sample, worker

SCRIPT = """\
import dask.dataframe as dd

def clean(rows):
    return rows.dropna()

sales = dd.read_parquet("sales")
sales = sales.map_partitions(clean)
sales.to_parquet("out")
"""


def address(number):
    return f"tcp://10.0.0.{number + 1}:9000"


def task(start, stop, on=0, needs=(), submitted_s=0.0, output_bytes=0):
    placed = {"name": "clean", "worker": address(on), "spans": [["compute", start, stop]]}
    sizes = {"input_bytes": 0, "output_bytes": output_bytes}
    return placed | sizes | {"needs": list(needs), "submitted_s": submitted_s, "computation": 0}


def in_turn(times_s, at=0.0, **details):
    """Tasks that one thread ran one after another."""
    starts = [at + sum(times_s[:number]) for number in range(len(times_s))]
    details.setdefault("submitted_s", at)
    return [task(s, s + time_s, **details) for s, time_s in zip(starts, times_s, strict=True)]


def step(name, line, seconds, tasks=8, times_computed=1):
    source = line and f"etl.py:{line}"
    return Step(
        name=name, source=source, seconds=seconds, tasks=tasks, times_computed=times_computed
    )


def recording(
    tasks=(), seconds=None, steps=(), script=SCRIPT, workers=1, spec=None, of_worker=(), **changes
):
    """`of_worker` has fields of each worker, and of its load."""
    tasks, given = list(tasks), dict(of_worker)
    stop_s = max((each["spans"][-1][2] for each in tasks if each["spans"]), default=1)
    figures = {name: given.pop(name) for name in list(given) if hasattr(load(), name)}
    usual = {"peak_host_bytes": 2**29, "idle_host_bytes": 2**28, "compute_s": stop_s}
    loads = {address(at): load(**usual | figures) for at in range(workers)}
    steps = sorted(steps, key=lambda each: -each.seconds)
    only = sample(seconds or stop_s, engine="dask", status="unverified", loads=loads, steps=steps)
    busy = Computation(start_s=0, stop_s=stop_s, idle_s=0, tasks=len(tasks), compute_s=stop_s)
    made = {
        "name": "etl",
        "engines": ["dask"],
        "workers": [worker(address(at), **{"node": f"n{at}"} | given) for at in range(workers)],
        "links": [],
        "samples": [replace(only, plan=None, rows_out=None, checksum=None)],
        "traces": [
            Trace(task_stream=tasks, profile={"a;clean (your etl.py:4)": 9}, computations=[busy])
        ],
        "steps": steps,
        "code": [SourceFile(name="etl.py", text=script)],
        "code_checksum": str(hash(script)),
    }
    record = run(spec, **made | changes)
    record.spec["workload"] |= {"kind": "recording", "recording": {"script": "etl.py"}}
    record.what_if = what_if(record)
    return record


def with_findings(text="Persist it."):
    """All that a recording can hold. `text` goes wherever a user's text can."""
    steps = [
        step(f"map_partitions({text})", 7, 6, times_computed=3),
        step("script", 8, 2, tasks=0),
        step("read_parquet", 6, 1),
    ]
    findings = [
        JobFinding(kind="recomputed", source="etl.py:7", seconds=4.0, message=text),
        JobFinding(kind="client", source=None, seconds=1.0, message="The cluster stood idle."),
    ]
    script = SCRIPT.replace("(clean)", f"(clean)  # {text}")
    return recording(in_turn([1] * 8, at=2), steps=steps, script=script, findings=findings)
