"""The short, checked work that an acceptance gives every worker. It runs there, as a task."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from threading import Barrier, BrokenBarrierError
from time import perf_counter
from typing import NamedTuple

import numpy as np
from distributed import Worker, get_worker

from joinbench.common.words import count
from joinbench.devices import Array, get_device
from joinbench.measure import cpu, gpu
from joinbench.measure.records import WorkerReading
from joinbench.workloads.answer import SIDES, answer_of
from joinbench.workloads.base import Answer
from joinbench.workloads.join.merge import Merge
from joinbench_accelerator import harness

WRONG = "gave a wrong answer"
_MOST_DISK_BLOCKS = 32
_SYSTEM = Path("/sys/devices/system")
_COUNTERS = {
    "corrected memory error": "edac/mc/mc*/ce_count",
    "uncorrected memory error": "edac/mc/mc*/ue_count",
    "thermal throttling": "cpu/cpu*/thermal_throttle/*_throttle_count",
}


class KnownJoin(NamedTuple):
    dataset: Merge
    answer: Answer

    @classmethod
    def of(cls, rows: int) -> "KnownJoin":
        dataset = Merge(rows=rows, key_type="sparse")
        return cls(dataset, dataset.known_answer("inner", 0, 1, get_device("cpu")))


@dataclass(frozen=True)
class NodeWork:
    """The same for every worker. Its answers are worked out elsewhere."""

    device: str
    buffer_bytes: int
    """Of each thread's memory copy."""
    joins: dict[str, KnownJoin]
    """By device."""

    @property
    def tests(self) -> list[str]:
        return [test for test in _TESTS if self.device == "gpu" or not test.startswith("gpu")]


class _Loop(NamedTuple):
    step: Callable[[], object]
    step_bytes: int
    is_right: Callable[[], bool]
    """Of all the steps so far."""
    most_steps: int = 2**62


class _Outcome(NamedTuple):
    bytes_per_s: float
    seconds: float
    waited_s: float
    is_right: bool


def _pattern(size_bytes: int) -> Array:
    """It uses all 64 bits, and cannot be compressed."""
    words = np.arange(1, size_bytes // 8 + 1, dtype=np.uint64)
    return np.multiply(words, np.uint64(0x9E3779B97F4A7C15), out=words)


@contextmanager
def _joining(work: NodeWork, _: Worker, name: str = "cpu") -> Iterator[_Loop]:
    """By pandas on CPUs, as users' jobs are."""
    (dataset, answer), device, answers = work.joins[name], get_device(name), set()
    left, right = tables = [dataset.partition(side, 0, 1, device) for side in SIDES]
    metas, keys, columns = list(map(dataset.meta, SIDES)), list(dataset.keys), dataset.columns()

    def step() -> None:
        if name == "cpu":
            joined = left.merge(right, on=keys)
        else:
            joined = harness.join_frames(harness.CupyFrames(), tables, metas, keys)
        answers.add(answer_of(joined, columns, device) == answer)

    yield _Loop(step, sum(map(device.size_bytes, tables)), lambda: False not in answers)


@contextmanager
def _copying(work: NodeWork, _: Worker) -> Iterator[_Loop]:
    """Each copy is of the one before, so a bit that goes wrong in any is in the last."""
    buffers = [_pattern(work.buffer_bytes), _pattern(work.buffer_bytes)[::-1].copy()]

    def step() -> None:
        np.copyto(buffers[1], buffers[0])
        buffers.reverse()

    yield _Loop(step, work.buffer_bytes, lambda: _has_pattern(buffers[0]))


@contextmanager
def _copying_by_gpu(work: NodeWork, _: Worker) -> Iterator[_Loop]:
    """Likewise, to the GPU and back."""
    buffers = [_pattern(work.buffer_bytes), _pattern(work.buffer_bytes)[::-1].copy()]
    on_gpu = get_device("gpu").arrays.empty(len(buffers[0]), np.uint64)

    def step() -> None:
        on_gpu.set(buffers[0])
        on_gpu.get(out=buffers[1])
        buffers.reverse()

    yield _Loop(step, 2 * work.buffer_bytes, lambda: _has_pattern(buffers[0]))


def _has_pattern(words: Array) -> bool:
    return np.array_equal(words, _pattern(words.nbytes))


@contextmanager
def _writing(work: NodeWork, worker: Worker) -> Iterator[_Loop]:
    """To the spill folder, as far as the device. The file has no name, so a kill leaves none."""
    block = _pattern(work.buffer_bytes // 4).tobytes()
    with tempfile.TemporaryFile(dir=worker.local_directory) as file:

        def step() -> None:
            file.write(block)
            file.flush()
            os.fsync(file.fileno())

        def is_right() -> bool:
            blocks = file.tell() // len(block)
            if hasattr(os, "posix_fadvise"):
                # Or they would be read from memory.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            file.seek(0)
            return {file.read(len(block)) == block for _ in range(blocks)} == {True}

        yield _Loop(step, len(block), is_right, _MOST_DISK_BLOCKS)


_TESTS: dict[str, Callable[[NodeWork, Worker], AbstractContextManager[_Loop]]] = {
    "join": _joining,
    "memory-copy": _copying,
    "disk": _writing,
    "gpu-join": lambda work, worker: _joining(work, worker, "gpu"),
    "gpu-copy": _copying_by_gpu,
}
_ON_EVERY_THREAD = ("join", "memory-copy")


def take_reading(work: NodeWork, test: str, seconds: float) -> WorkerReading:
    """Whatever goes wrong is this worker's fault, and so is no error."""
    worker = get_worker()
    threads = worker.state.nthreads if test in _ON_EVERY_THREAD else 1
    start, throttled_s = Barrier(threads), list[float]()

    def on_thread(number: int) -> _Outcome | Exception:
        try:
            with _TESTS[test](work, worker) as loop:
                loop.step()
                was_right = loop.is_right()
                start.wait()
                throttled_s.append(cpu.throttled_s(worker) or 0)
                found = _timed(loop, seconds)
                throttled_s.append(cpu.throttled_s(worker) or 0)
                return found._replace(is_right=was_right and loop.is_right())
        except Exception as error:
            start.abort()
            return error

    before = _logged(test)
    # The first stays on the task's own thread, which has the worker's GPU and its pool.
    with ThreadPoolExecutor(threads) as pool:
        others = pool.map(on_thread, range(1, threads))
        results = [on_thread(0), *others]
    faults = [
        f"failed: {type(error).__name__}: {error}"
        for error in results
        if isinstance(error, Exception) and not isinstance(error, BrokenBarrierError)
    ]
    if len(outcomes := [each for each in results if isinstance(each, _Outcome)]) < threads:
        return WorkerReading(worker=worker.address, test=test, fault=faults[0])
    faults += [WRONG] * (not all(each.is_right for each in outcomes))
    faults += [f"was slowed down: {why}" for why in _gpu_slowdowns(test)]
    faults += [f"logged {count(n, what)}" for what, n in (_logged(test) - before).items()]
    # Some kernels count a throttled thread as waiting for a core, and a quota is the node's fault.
    held_s = max(throttled_s) - min(throttled_s)
    return WorkerReading(
        worker=worker.address,
        test=test,
        bytes_per_s=sum(each.bytes_per_s for each in outcomes),
        waited=mean(max(each.waited_s - held_s, 0) / each.seconds for each in outcomes),
        fault=", and ".join(faults) or None,
    )


def _timed(loop: _Loop, seconds: float) -> _Outcome:
    """By the mean, since a quota stops a worker in only a few of its steps."""
    start_s, waited_s, steps = perf_counter(), cpu.thread_wait_s(), 0
    while not steps or (perf_counter() - start_s < seconds and steps < loop.most_steps):
        loop.step()
        steps += 1
    waited_s, took_s = cpu.thread_wait_s() - waited_s, perf_counter() - start_s
    return _Outcome(steps * loop.step_bytes / took_s, took_s, waited_s, True)


def _logged(test: str) -> Counter[str]:
    """By the hardware, since it started."""
    found = Counter[str]()
    for what, pattern in _COUNTERS.items():
        for file in _SYSTEM.glob(pattern):
            with suppress(OSError, ValueError):
                found[what] += int(file.read_text())
    health = (test.startswith("gpu") and gpu.gpu_health()) or {}
    for kind in ("corrected", "uncorrected"):
        found[f"{kind} GPU memory error"] = health.get(f"{kind}_errors") or 0
    return found


def _gpu_slowdowns(test: str) -> list[str]:
    health = (test.startswith("gpu") and gpu.gpu_health()) or {}
    return [why for why in health.get("throttling") or () if why in gpu.UNHEALTHY_THROTTLING]
