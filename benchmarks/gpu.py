"""Race the radix join on one GPU against a join in plain CuPy, and cuDF's where it is installed.

    python -m benchmarks.gpu [--rows N] [--rounds N] [--json FILE]

The tables are `merge` with sparse 64-bit keys. Every contender runs once untimed and then once in
each round, and every answer is checked. The limit is the time to read the inputs and write the
result at the speed of a copy within the device.
"""

import argparse
import json
import logging
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from unittest.mock import patch

import dask
import dask.dataframe as dd
from distributed import Client

from joinbench.devices import get_device
from joinbench.measure.gpu import describe_gpu, gpu_fault
from joinbench.workloads.answer import SIDES, answer_of
from joinbench.workloads.base import Answer
from joinbench.workloads.join import generated
from joinbench.workloads.join.tables import choose_partitions
from joinbench_accelerator.dask.api import join_tables
from joinbench_accelerator.frames.gpu.cupy_frames import CupyFrames
from joinbench_accelerator.kernels.gpu import launch, memory
from tests.gpu.cluster import one_worker
from tests.support.engines import engine_for

GPU = get_device("gpu")


def radix(dataset, frames):
    """Its own tasks, one after another in this process."""
    tables = [
        dd.from_map(
            lambda _, held=frame: held, [side], meta=dataset.meta(side), enforce_metadata=False
        )
        for side, frame in zip(SIDES, frames, strict=True)
    ]
    joined = join_tables(CupyFrames(), tables, list(dataset.keys), "inner").optimize()
    graph, keys = dict(joined.dask), joined.__dask_keys__()
    return lambda: dask.get(graph, keys)


def sort_and_search(dataset, frames):
    """It relies on the left keys being unique, which spares it a search and a scan."""
    xp = GPU.arrays
    (left, left_payload), (right, right_payload) = (
        (frame["key"].numbers, frame["payload"].numbers) for frame in frames
    )

    def join():
        order = xp.argsort(left)
        keys = left[order]
        places = xp.searchsorted(keys, right) % len(keys)
        found = xp.flatnonzero(keys[places] == right)
        columns = right[found], left_payload[order[places[found]]], right_payload[found]
        return [GPU.frame(dict(zip(("key", "payload_x", "payload_y"), columns, strict=True)))]

    return join


def in_cudf(dataset, frames):
    from joinbench_accelerator.frames.gpu.cudf_frames import to_cudf

    left, right = map(to_cudf, frames)
    return lambda: [left.merge(right, on="key")]


def timed(work):
    GPU.synchronize()
    start = time.perf_counter()
    result = work()
    GPU.synchronize()
    return time.perf_counter() - start, result


def kernel_times_s(join):
    """By kernel, from events on the device. CuPy's scans and clears within the join count too."""
    xp, spans = GPU.arrays, []

    def with_events(name, function):
        def call(*arguments, **options):
            start, stop = xp.cuda.Event(), xp.cuda.Event()
            start.record()
            result = function(*arguments, **options)
            stop.record()
            spans.append((name, start, stop))
            return result

        return call

    kernel = launch._kernel
    with ExitStack() as stack:
        stack.enter_context(patch.object(launch, "_kernel", lambda n: with_events(n, kernel(n))))
        for name in ("cumsum", "zeros"):
            stack.enter_context(patch.object(xp, name, with_events(name, getattr(xp, name))))
        timed(join)
    times_s = Counter()
    for name, start, stop in spans:
        times_s[name] += xp.cuda.get_elapsed_time(start, stop) / 1000
    return times_s


@contextmanager
def through_dask(dataset):
    """The engine as a run has it, on one worker that shares the card with this process."""
    partitions = choose_partitions(dataset, "left", 1, GPU)
    with (
        one_worker(silence_logs=logging.ERROR) as cluster,
        Client(cluster, set_as_default=False) as client,
        ExitStack() as stack,
    ):
        with client.as_current():
            engine = stack.enter_context(
                engine_for(client, "radix", dataset, "inner", GPU, partitions)
            )

        def sample():
            with client.as_current():
                engine.load()
                seconds, answer = timed(engine.run)[0], engine.answer()
                engine.release()
            return seconds, answer

        yield sample


def race(rows, rounds):
    dataset = generated("merge", rows=rows, key_type="sparse")
    expected, columns = dataset.known_answer("inner", 0, 1, GPU), dataset.columns()
    frames = [dataset.partition(side, 0, 1, GPU) for side in SIDES]
    makers = {"radix": radix, "plain CuPy": sort_and_search}
    makers |= {"cuDF": in_cudf} if find_spec("cudf") else {}
    joins = {name: make(dataset, frames) for name, make in makers.items()}
    moved_bytes = sum(map(GPU.size_bytes, frames)) + 24 * expected.rows
    half = GPU.arrays.zeros(moved_bytes // 16, "int64")

    def in_process(join):
        seconds, parts = timed(join)
        return seconds, sum((answer_of(part, columns, GPU) for part in parts), Answer())

    times_s, kernels_s = {}, []
    with through_dask(dataset) as on_dask:
        samples = {name: lambda chosen=join: in_process(chosen) for name, join in joins.items()}
        samples["radix through Dask"] = on_dask
        samples["limit"] = lambda: (timed(half.copy)[0], expected)
        for _ in range(1 + rounds):
            for name, sample in samples.items():
                seconds, answer = sample()
                if answer != expected:
                    raise SystemExit(f"{name} gave {answer}, and the right answer is {expected}.")
                times_s.setdefault(name, []).append(seconds)
            kernels_s.append(kernel_times_s(joins["radix"]))
    return {
        "device": "emulated" if launch.is_emulated() else "gpu",
        "model": describe_gpu()["gpu_model"],
        "rows": rows,
        "times_s": {name: repeats_s[1:] for name, repeats_s in times_s.items()},
        "kernels_s": {
            name: median(by_kernel[name] for by_kernel in kernels_s[1:]) for name in kernels_s[0]
        },
    }


def show(found):
    medians = {name: median(repeats_s) for name, repeats_s in found["times_s"].items()}
    print(f"merge, {found['rows']:,} rows a side, on {found['model']}")
    for name, all_s in found["times_s"].items():
        spread = f"{1000 * min(all_s):.2f} to {1000 * max(all_s):.2f}"
        ratio = medians[name] / medians["radix"]
        print(f"  {name:<20}{1000 * medians[name]:9.2f} ms  ({spread})  {ratio:.2f}x radix's time")
    print(f"  radix's kernels     {1000 * sum(found['kernels_s'].values()):9.2f} ms")
    for name, seconds in Counter(found["kernels_s"]).most_common():
        print(f"    {name:<18}{1000 * seconds:9.2f} ms")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--rows", type=lambda text: int(float(text)), help="default: 1e8, if it fits"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args(arguments)
    if fault := gpu_fault():
        raise SystemExit(f"This machine cannot run the GPU benchmark. {fault}")
    if find_spec("cudf"):
        # Without a pool, cuDF's time would be that of cudaMalloc. All contenders then share it.
        import_module("rmm").reinitialize(pool_allocator=True, initial_pool_size=2**28)
        import_module("cudf")
        memory.allocator.cache_clear()
    # Two processes each hold the tables and a join's buffers.
    rows = options.rows or min(10**8, describe_gpu()["gpu_memory_bytes"] // 500)
    with dask.config.set({"dataframe.convert-string": False}):
        found = race(rows, options.rounds)
    show(found)
    if options.json:
        options.json.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
