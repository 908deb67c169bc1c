"""Does a recording name the planted cause, what does it cost, and does its memory stay bounded?

    python -m benchmarks.recording findings [--repeats 10] [NAME ...]
    python -m benchmarks.recording overhead [--repeats 4] NAME TIMES
    python -m benchmarks.recording memory [--tasks 1000000]
    python -m benchmarks.recording made-up [--tasks 1000000]

The jobs are in planted_jobs.py. `made-up` gives the recorder tasks that no cluster ran, which takes
a minute where `memory` takes twenty.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from uuid import uuid4

import psutil

from benchmarks import planted_jobs
from joinbench.recording.run import RecordedRun
from joinbench.recording.sources import Sources

JOBS = Path(planted_jobs.__file__)
RECORD = [sys.executable, "-m", "joinbench", "record", "--json"]
MANY_TASKS = """
import gc, sys
import dask
from distributed import Client

gc.set_threshold(100_000)
if __name__ == "__main__":
    cheap = {"scheduler.work-stealing": False, "scheduler.worker-saturation": "inf"}
    dask.config.set({f"distributed.{key}": value for key, value in cheap.items()})
    with Client(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        for start in range(0, int(sys.argv[1]), 1000):
            graph = {("abs", start + at): (abs, at) for at in range(999)}
            graph["len", start] = len, list(graph)
            client.get(graph, ("len", start))
"""


def output_of(*command):
    return subprocess.run(command, capture_output=True, check=True).stdout


def findings(names, repeats):
    lines = JOBS.read_text().splitlines()
    for name in names or planted_jobs.JOBS:
        kind, job = planted_jobs.JOBS[name]
        first_line = job.__code__.co_firstlineno
        last_line = max(line for *_, line in job.__code__.co_lines() if line)
        causes = {
            f"{JOBS.name}:{at}"
            for at in range(first_line, last_line + 1)
            if lines[at - 1].endswith("# cause")
        }
        right, wrong = 0, []
        for _ in range(repeats):
            found = json.loads(output_of(*RECORD, JOBS, name))["findings"]
            if (found[0]["kind"] == kind and found[0]["source"] in causes) if found else not kind:
                right += 1
            else:
                wrong.append([(f["kind"], f["source"], round(f["seconds"], 1)) for f in found])
        print(f"{kind or 'none':15} {name:25} {right} of {repeats}", *wrong, flush=True)


def overhead(job, repeats):
    """Of the whole command, from its start until the findings are printed."""
    commands, ratios = {"bare": [sys.executable], "recorded": RECORD}, []
    for repeat in range(repeats):
        times_s = {}
        for name in sorted(commands, reverse=bool(repeat % 2)):
            start = time.perf_counter()
            output_of(*commands[name], JOBS, *job)
            times_s[name] = round(time.perf_counter() - start, 2)
        ratios.append(times_s["recorded"] / times_s["bare"])
        print(times_s, flush=True)
    print(f"recording adds {geometric_mean(ratios) - 1:.1%}")


def memory(tasks, folder):
    (script := Path(folder, "many.py")).write_text(MANY_TASKS)
    with tempfile.TemporaryFile() as output:
        recorder = psutil.Popen([*RECORD, script, str(tasks)], stdout=output)
        start = time.perf_counter()
        while not psutil.wait_procs([recorder], timeout=15)[0]:
            held = [each.memory_info().rss >> 20 for each in (recorder, *recorder.children(True))]
            print(f"{time.perf_counter() - start:.0f} s: MiB of each process", held, flush=True)
        output.seek(0)
        print(f"it took {time.perf_counter() - start:.0f} s")
        print("tasks:", sum(step["tasks"] for step in json.load(output)["steps"]), "of", tasks)


def made_up(tasks, batch=1000):
    """As many delayed calls would come: each task has a name of its own."""
    run = RecordedRun("many", {}, False, Sources(None), 0)
    origin, start = ("delayed(work)", "many.py", 1, "", None), time.perf_counter()
    for first in range(0, tasks, batch):
        graph = {"number": first, "at": first, "origin": None, "client": None}
        ended = [
            {"key": f"work-{uuid4()}", "at": at + 1, "spans": [["compute", at, at + 0.5]]}
            | {"graph": graph, "worker": "a", "threads": 1, "notes": None, "is_root": True}
            | {"input_bytes": 0, "output_bytes": 8, "needs": [], "feeds": []}
            for at in range(first, first + batch)
        ]
        events = [{"at": first, "is_busy": True}, *ended, {"at": first + batch, "is_busy": False}]
        run.add(
            {"cluster": "a", "threads": 1, "ahead_s": 0, "is_last": False, "workers": {}}
            | {"events": events, "running": [], "at": first + batch, "reads": []}
            | {"names": [(task["key"], origin, task["key"]) for task in ended]}
        )
        if not (first + batch) % (tasks // 5):
            held = psutil.Process().memory_info().rss >> 20
            print(f"{first + batch:,} tasks: {held} MiB, {time.perf_counter() - start:.0f} s")
    run.end(tasks, "completed")
    print(run.record.steps, run.record.warnings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["findings", "overhead", "memory", "made-up"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    given = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("JOINBENCH_HOME", folder)
        if given.study == "findings":
            findings(given.names, given.repeats or 10)
        elif given.study == "overhead":
            overhead(given.names, given.repeats or 4)
        elif given.study == "made-up":
            made_up(given.tasks)
        else:
            memory(given.tasks, folder)


if __name__ == "__main__":
    main()
