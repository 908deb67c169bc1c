"""Made-up runs that are rich enough to draw, and ways to read a page without a browser."""

import json
import random
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from html import unescape
from uuid import uuid4

from typer.testing import CliRunner

from joinbench.cli import app
from joinbench.measure.records import Link, Trace, Transfer
from joinbench.report.html.page import in_site
from joinbench.sharing.other_tools import other_tool_run
from tests.support.records import NOON, load, run, sample, worker

HOSTILE = '<img src=x onerror=alert(1)><a href="//x.invalid">a</a></script>%{y}'
TASKS = ("getitem", "shuffle", "merge")


def address(number):
    return f"tcp://10.0.{number // 250}.{number % 250 + 1}:9000"


def trace(position, workers, tasks, seconds=1.0, names=TASKS):
    """Each worker runs its share of the tasks one after another, busy for 80% of the time."""
    turn_s, stream = seconds / -(-tasks // workers), []
    for number in range(tasks):
        start = number // workers * turn_s
        spans = [["compute", start + 0.2 * turn_s, start + turn_s]]
        spans += [["transfer", start, start + 0.2 * turn_s]] if number % 3 == 0 else []
        name = names[number * len(names) // tasks]
        stream.append({"name": name, "worker": address(number % workers), "spans": spans})
    profile = {
        f"{names[-1]};run (a.py:1);join (a.py:9);probe (b.py:2)": 6,
        f"{names[-1]};run (a.py:1);join (a.py:9)": 1,
        f"{names[0]};run (a.py:1);take (c.py:5)": 3,
    }
    return Trace(sample=position, task_stream=stream, profile=profile)


def measured(spec=None, workers=2, tasks=30, times_s=None, text=None, **changes):
    """With everything that a run can hold. `text` goes wherever a user's text can."""
    times_s = times_s or {text or "dask-tasks": 2.0, "radix": 0.5}
    noise, addresses = random.Random(workers), [address(number) for number in range(workers)]
    samples = [
        sample(
            seconds * noise.uniform(0.98, 1.02),
            engine=engine,
            repeat=repeat,
            status="accepted" if repeat else "rehearsal",
            loads={
                each: load(tasks=tasks // workers, compute_s=0.8 * seconds, wait_s=0.1 * seconds)
                for each in addresses
            },
        )
        for repeat in range(4)
        for engine, seconds in times_s.items()
    ]
    pairs = [(source, target) for source in addresses for target in addresses if source != target]
    names = (*TASKS, text) if text else TASKS
    streams = {engine: trace(0, workers, tasks, times_s[engine], names) for engine in times_s}
    usual = {
        "engines": list(times_s),
        "left_rows": 10**8,
        "right_rows": 10**8,
        "finished_at": NOON,
        "workers": [
            worker(each, node=text or f"node{at // 2}", cpu_model=text or "EPYC")
            for at, each in enumerate(addresses)
        ],
        "samples": samples,
        "traces": [
            Trace(**vars(streams[each.engine]) | {"sample": at}) for at, each in enumerate(samples)
        ],
        "links": [
            Link(
                source=source,
                target=target,
                cold_s=noise.uniform(0.002, 0.003),
                latency_s=noise.uniform(0.0002, 0.0003),
                bytes_per_s=noise.uniform(0.9e9, 1.1e9),
                transport=text or "tcp",
            )
            for source, target in pairs
        ],
        "transfers": [
            Transfer(
                source=source,
                target=target,
                memory="host",
                size_bytes=size,
                together=together,
                seconds=0.0002 + size / 1e9 * (1 + together),
            )
            for source, target in pairs[:6]
            for size in (8, 2**16, 2**24)
            for together in (False, True)
        ],
    }
    if text:
        usual |= {"name": text, "site": text, "notes": [text], "warnings": [text]}
    return run(spec, **usual | changes)


def unacceptable():
    """Twenty nodes, of which one differs in everything, and that miss every limit."""
    limits = dict.fromkeys(("min_throughput", "min_link_bandwidth", "min_disk_bandwidth"), "9TB/s")
    limits |= dict.fromkeys(("min_workers", "min_cores", "min_gpus"), 9999)
    limits |= {"min_memory": "9TB", "max_link_latency": "1us", "max_spread": "0.01%"}
    limits |= {"transport": "rdma", "max_startup": "1s"}
    spec = {"limits": limits, "labels": {"commit": "1a2b3c"}}
    record = measured(spec, workers=40, times_s={"dask-tasks": 2.0, "radix": 0.5, "dask": 3.0})
    usual = {"node_cores": 64, "disk_bytes_per_s": 2e9, "os": "Debian 12", "ready_s": 30}
    usual |= {"nic": "mlx5_core", "nic_bytes_per_s": 12.5e9, "nic_mtu": 9000}
    odd = {"node_cores": 32, "cpu_quota": 0.5, "disk_bytes_per_s": 1e8, "os": "Debian 11"}
    odd |= {"nic_mtu": 1500, "cpu_model": "Xeon", "node_memory_bytes": 2**34, "spill_free_bytes": 9}
    record.workers = [
        replace(worker, **usual | (odd if worker.node == "node3" else {}))
        for worker in record.workers
    ]
    return record


def tpch(**changes):
    """Four queries, of which radix wins all but q9. DuckDB runs outside Dask's tasks."""
    rows = {"q1": (2, 1, 3), "q3": (3, 1, 4), "q9": (1, 2, 4), "q21": (9, 5, 9)}
    times_s = {
        f"{query}/{engine}": seconds
        for query, row in rows.items()
        for engine, seconds in zip(("dask", "radix", "duckdb"), row, strict=True)
    }
    spec = {"workload": {"tpch": {"queries": list(rows)}}}
    return outside_dask(measured(spec, times_s=times_s, **changes), "duckdb")


def outside_dask(record, engine):
    places = {at for at, each in enumerate(record.samples) if each.engine.endswith(engine)}
    for at in places:
        record.samples[at] = replace(record.samples[at], loads={})
        record.traces[at] = replace(record.traces[at], task_stream=[], profile={})
    return record


def racked(spec=None):
    """Four workers of one node, with Dask's names. The last has less memory and fewer threads."""
    record = measured(spec, workers=4, times_s={"radix": 2.0})
    record.workers = [
        replace(each, name=f"rack7-slot{at}", node="vm", threads=2, memory_limit_bytes=600 * 2**20)
        for at, each in enumerate(record.workers)
    ]
    record.workers[3] = replace(record.workers[3], threads=1, memory_limit_bytes=400 * 2**20)
    return record


def imported(kind="join", **fields):
    spec = {"name": "theirs", "site": "ncar", "workload": {"kind": kind}}
    names = ["anomaly", "climatology"] if kind == "array" else ["dask"]
    times_s = [(name, seconds) for name in names for seconds in (3.0, 3.2, 3.1)]
    return other_tool_run("other-tool", uuid4().hex, spec, times_s, NOON, **fields)


def never_started(status="failed", **changes):
    nothing = {"workers": [], "engines": [], "samples": [], "links": [], "traces": []}
    ending = {"status": status, "stage": "provision", "error": "2 of 3 workers started."}
    return run(**nothing | ending | {"device": None, "input_bytes": None} | changes)


def swept(key, times_s, rounds=2, sizes_bytes=None, **changes):
    """The runs of one sweep. `times_s` has a time for each of the key's values."""
    sweep_id, noise, runs = uuid4().hex, random.Random(0), []
    for _ in range(rounds):
        for value, seconds in times_s.items():
            count, factor = value if key == "cluster.workers" else 2, noise.uniform(0.97, 1.03)
            runs.append(
                run(
                    sweep_id=sweep_id,
                    sweep_point={key: value},
                    started_at=NOON + timedelta(minutes=len(runs)),
                    input_bytes=sizes_bytes[value] if sizes_bytes else 2**30,
                    workers=[worker(address(number)) for number in range(count)],
                    samples=[sample(seconds * factor, repeat=n, loads={}) for n in (1, 2, 3)],
                    links=[],
                    traces=[],
                    **changes,
                )
            )
    return runs


def nights(times_s, name="nightly", apart=timedelta(days=1)):
    """One tracked run a day, up to today. A time of None is a failed run."""
    now = datetime.now(UTC)
    return [
        run(
            {"track": True},
            name=name,
            started_at=now - apart * (len(times_s) - 1 - at),
            status="completed" if seconds else "failed",
            samples=[sample(seconds, loads={})] if seconds else [],
            traces=[],
        )
        for at, seconds in enumerate(times_s)
    ]


def report(*arguments):
    given = ["report", "--json", *map(str, arguments)]
    return json.loads(CliRunner().invoke(app, given, catch_exceptions=False).stdout)


def documents(html):
    """The JSON in a page: its figures, or the rows of its lists."""
    return list(map(json.loads, re.findall('<script type="application/json">(.*?)</script>', html)))


def words(html):
    """What a reader sees, leaving plots aside."""
    body = re.sub(r"<script.*?</script>", "", html[html.index("<main>") : html.index("</main>")])
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())


def html_of(page):
    return in_site(page, "../", "plots.js")


def named(chart, name):
    (found,) = (each for each in chart.figure["data"] if each.get("name") == name)
    return found
