"""Take one sample: time the work, capture where the time went, and check its answer."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from distributed import Client, performance_report

from joinbench.common.errors import WrongAnswer
from joinbench.devices import get_device
from joinbench.engines.base import Engine
from joinbench.measure import inputs, meter, watch
from joinbench.measure.job import Job
from joinbench.measure.records import Load, Sample, SampleStatus, Trace
from joinbench.measure.task_stream import kept_part, outsized_s, stalled_s, stream_figures
from joinbench.workloads.answer import Answer


def take_sample(
    client: Client, job: Job, name: str, repeat: int, expected: Answer
) -> tuple[Sample, Trace]:
    with _loaded(client, job, name) as engine:
        other_tasks = client.run_on_scheduler(watch.start_recording, job.prefix)
        metered = list(client.run(meter.start, job.prefix, job.device))

        seconds = _clock(client, job, engine)

        readings = client.run(meter.stop, job.prefix, workers=metered)
        tasks = client.run_on_scheduler(watch.stop_recording, job.prefix)
        verify_start = perf_counter()
        answer, mismatch = _verify(engine, expected, job.unit)
        verify_s = perf_counter() - verify_start
        plan = engine.plan()

    status: SampleStatus = "wrong" if mismatch else "accepted" if repeat else "rehearsal"
    sample = Sample(
        engine=name,
        repeat=repeat,
        status=status,
        reason=mismatch,
        seconds=seconds,
        verify_s=verify_s,
        plan=plan,
        rows_out=answer.rows if answer and job.unit == "rows" else None,
        checksum=f"{answer.checksum:016x}" if answer else None,
        other_tasks=other_tasks,
        stalled_s=stalled_s(tasks) if engine.runs_tasks else None,
        loads=_loads(readings, tasks) if engine.runs_tasks else {},
    )
    profile = sum((Counter(stacks) for _, _, stacks in readings.values()), Counter[str]())
    return sample, Trace(task_stream=kept_part(tasks), profile=dict(profile))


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
    engine = job.on(client).engine(name, inputs.in_place(client, job))
    try:
        engine.load()
        yield engine
    finally:
        engine.release()


def _clock(client: Client, job: Job, engine: Engine) -> float:
    """From asking for the result until the workers hold all of it, and every GPU is done."""
    start = perf_counter()
    engine.run()
    if job.device == "gpu":
        client.run(get_device(job.device).synchronize)
    return perf_counter() - start


def _verify(engine: Engine, expected: Answer, unit: str) -> tuple[Answer | None, str | None]:
    """The answer that the result gives, and how it differs from the known one."""
    try:
        answer = engine.answer()
    except WrongAnswer as error:
        return None, str(error)
    if answer.rows != expected.rows:
        return answer, f"it has {answer.rows:,} {unit}, not {expected.rows:,}"
    if answer != expected:
        mismatch = (
            f"it has the right number of {unit}, but other contents "
            f"(checksum {answer.checksum:016x}, not {expected.checksum:016x})"
        )
        return answer, ". ".join(filter(None, [mismatch, engine.suspicion()]))
    return answer, None


def _loads(readings: dict[str, Any], tasks: list[dict[str, Any]]) -> dict[str, Load]:
    by_worker: dict[str, list[dict[str, Any]]] = {}
    for task in tasks:
        by_worker.setdefault(task["worker"], []).append(task)
    extra_s = outsized_s(tasks)
    return {
        address: _load(
            figures
            | stream_figures(by_worker.get(address, []), threads)
            | {"outsized_s": extra_s.get(address, 0.0)}
        )
        for address, (threads, figures, _) in sorted(readings.items())
    }


def _load(figures: dict[str, Any]) -> Load:
    """P2P waits for the network inside its tasks. That shows as task time that took no CPU."""
    cpu_s, sending_s = figures.pop("cpu_s"), figures.pop("p2p_send_s")
    blocked_s = min(max(figures["compute_s"] - cpu_s, 0), sending_s)
    figures["compute_s"] -= blocked_s
    figures["wait_s"] += blocked_s
    return Load(**figures)
