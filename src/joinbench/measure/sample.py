"""Take one sample: time the work, capture where the time went, and check its answer."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import dask
from distributed import Client, performance_report
from toolz import groupby

from joinbench.common.errors import WrongAnswer
from joinbench.devices import get_device
from joinbench.engines import get_engine
from joinbench.engines.base import Engine
from joinbench.measure import inputs, meter, watch
from joinbench.measure.inputs import Job
from joinbench.measure.meter import Readout
from joinbench.measure.metrics import BUILT_IN
from joinbench.measure.records import Sample, SampleStatus, Trace, WorkerMetrics
from joinbench.measure.steps.benchmark import SampleSteps
from joinbench.measure.task_stream import (
    Task,
    at_barriers,
    kept_part,
    outsized_s,
    stalled_s,
    stream_figures,
)
from joinbench.workloads.base import Answer, Workload
from joinbench_accelerator import harness


def take_sample(
    client: Client, job: Job, name: str, repeat: int, expected: Answer | None
) -> tuple[Sample, Trace]:
    """With nothing `expected`, any answer will do."""
    steps = SampleSteps(client, job.prefix, job.workload.code_files())
    with _loaded(client, job, name) as engine:
        with steps.prepared():
            other_tasks = client.run_on_scheduler(watch.start_recording, job.prefix, client.id)
            metered = list(client.run(meter.start, job.prefix, job.device))
            ahead_s = _scheduler_ahead_s(client)

            with steps.clocked():
                started_at = perf_counter() + ahead_s
                seconds = _clock(client, job, engine)

            readouts = client.run(meter.stop, job.prefix, workers=metered)
        seen = list({key for each in readouts.values() for key in (*each.tasks, *each.transfers)})
        tasks, are_others = client.run_on_scheduler(watch.stop_recording, job.prefix, seen)
        verify_start = perf_counter()
        answer, mismatch = _verify(engine, expected, job.workload)
        verify_s = perf_counter() - verify_start
        plan = engine.plan()

    unchecked = answer.unchecked if answer else None
    counted: SampleStatus = "unverified" if unchecked else "accepted"
    status: SampleStatus = "wrong" if mismatch else counted if repeat else "rehearsal"
    others = set(compress(seen, are_others))
    other_tasks_s = sum((readout.seconds_in(others) for readout in readouts.values()), 0.0)
    readouts = {address: readout.without(others) for address, readout in readouts.items()}
    shared = at_barriers(tasks)
    by_worker, extra_s = groupby("worker", tasks), outsized_s(tasks)
    loads = {
        address: _metrics(readout, by_worker.get(address, []), shared, extra_s.get(address, 0.0))
        for address, readout in sorted(readouts.items())
    }
    sample = Sample(
        engine=name,
        repeat=repeat,
        status=status,
        reason=mismatch or unchecked,
        seconds=seconds,
        verify_s=verify_s,
        plan=plan,
        rows_out=answer.rows if answer and job.workload.unit == "rows" else None,
        checksum=f"{answer.checksum:016x}" if answer else None,
        sums=answer.stored_details if answer else None,
        other_tasks=other_tasks,
        other_tasks_s=other_tasks_s,
        stalled_s=stalled_s(tasks) if engine.runs_tasks else None,
        input_bytes=steps.input_bytes,
        steps=steps.found if engine.runs_tasks else [],
        loads=loads if engine.runs_tasks else {},
    )
    profile = sum((each.profile() for each in readouts.values()), Counter[str]())
    stacks = {steps.with_script(stack): seen for stack, seen in profile.items()}
    return sample, Trace(task_stream=kept_part(tasks, started_at), profile=stacks)


def answer_by(client: Client, job: Job, name: str) -> Answer:
    """What a referee makes of a case."""
    with _loaded(client, job, name) as engine:
        engine.run()
        return engine.answer()


def dask_report(client: Client, job: Job, name: str) -> str:
    """Dask's own performance report, of one more run that is not counted."""
    with _loaded(client, job, name) as engine, TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        # Not inline, it would be blank without a network.
        with performance_report(str(path), mode="inline"):
            _clock(client, job, engine)
        return path.read_text()


@contextmanager
def _loaded(client: Client, job: Job, name: str) -> Iterator[Engine]:
    workload, case = job.workload, job.workload.case_of(name)
    problem = workload.problem(get_device(job.device), case.operation, inputs.in_place(client, job))
    engine = get_engine(case.engine or workload.default_engines[0], workload.kind)(client, problem)
    try:
        with dask.config.set({harness.SHARING_SETTING: job.shares_memory}):
            engine.load()
            yield engine
    finally:
        engine.release()


def _scheduler_ahead_s(client: Client) -> float:
    """Of `perf_counter`."""
    asked = perf_counter()
    theirs: float = client.run_on_scheduler(watch.time_now)
    return theirs - (asked + perf_counter()) / 2


def _clock(client: Client, job: Job, engine: Engine) -> float:
    """From asking for the result until the workers hold all of it, and every GPU is done."""
    start = perf_counter()
    with job.workload.explaining():
        engine.run()
    if job.device == "gpu":
        client.run(get_device(job.device).synchronize)
    return perf_counter() - start


def _verify(
    engine: Engine, expected: Answer | None, workload: Workload
) -> tuple[Answer | None, str | None]:
    """The answer that the result gives, and how it differs from the expected one."""
    try:
        answer = engine.answer()
    except WrongAnswer as error:
        return None, str(error)
    mismatch = expected and answer.difference_from(expected, workload.tolerance, workload.unit)
    if not expected or not mismatch:
        return answer, None
    suspicion = engine.suspicion() if answer.rows == expected.rows else None
    return answer, ". ".join(filter(None, [mismatch, suspicion]))


def _metrics(
    readout: Readout, tasks: list[Task], shared: list[Any], extra_s: float
) -> WorkerMetrics:
    figures = readout.figures | stream_figures(tasks, readout.threads, shared)
    figures["outsized_s"] = extra_s
    figures["task_input_bytes"] += readout.matched_bytes
    others = {name: figures.pop(name) for name in figures.keys() - {*BUILT_IN, "gpu_health"}}
    load = WorkerMetrics(**figures, other_metrics=others or None)
    # P2P waits for the network inside its tasks. That shows as task time that wanted no CPU.
    blocked_s = min(max(load.compute_s - load.cpu_s - load.denied_s, 0), readout.p2p_send_s)
    moved = {"compute_s": load.compute_s - blocked_s, "wait_s": load.wait_s + blocked_s}
    return replace(load, **moved)
