"""The steps of `check.py` that need joinbench. Each fills a report, and exits if it fails."""

import argparse
import json
import subprocess
import sys
from math import isclose
from pathlib import Path
from unittest.mock import patch

from distributed import Client

from joinbench.devices import EMULATED_GPU, get_device
from joinbench.measure import environment
from joinbench.measure.gpu import describe_gpu, gpu_fault, gpu_health
from tests.gpu.cluster import one_worker, two_workers

_ROWS = "2e7"


def probe(report, rows):
    report["versions"] = environment.versions()
    if fault := gpu_fault():
        raise SystemExit(f"This machine cannot run the check. {fault}")
    gpu = describe_gpu()
    del gpu["gpu_uuid"]
    report |= gpu | {"health": gpu_health()}
    report["device"] = "emulated" if gpu["gpu_model"] == EMULATED_GPU else "gpu"


def card_size(report, rows):
    """As the planner sees it, and as CUDA does. NVML counts a little more than CUDA can use."""
    from joinbench_accelerator.dask.cluster_view import cluster_of

    with one_worker() as cluster, Client(cluster) as client:
        planned_bytes = cluster_of(client, "gpu").memory_bytes
        (gpu,) = client.run(describe_gpu).values()
    report |= {"planned_bytes": planned_bytes, "gpu_memory_bytes": gpu["gpu_memory_bytes"]}
    if not isclose(planned_bytes, gpu["gpu_memory_bytes"], rel_tol=0.1):
        raise SystemExit(f"The planner has the wrong size for the GPU: {report}")


def whole_run(report, rows):
    """The docs' own example, or as much of it as suits a smaller GPU."""
    run(report, rows or str(min(2 * 10**8, describe_gpu()["gpu_memory_bytes"] // 300)))
    if any("p2p" in result["plan"] for result in report["results"] if result["engine"] == "radix"):
        raise SystemExit("The join fits the GPU, and yet it went by P2P.")


def run(report, rows, *flags):
    command = "-m", "joinbench", "run", "--device=gpu", f"--rows={rows}", "--repeats=3", "--json"
    done = subprocess.run([sys.executable, *command, *flags], stdout=subprocess.PIPE, check=False)
    found = json.loads(done.stdout or "{}")
    report |= {key: found.get(key) for key in ("status", "device", "error", "notes", "warnings")}
    report |= {"rows": rows, "workers": len(found.get("workers", ()))}
    kept = "engine", "verified", "plan", "median_s", "rows_out", "breakdown"
    report["results"] = [{key: result[key] for key in kept} for result in found.get("results", ())]
    if done.returncode or not any(
        result["engine"] == "radix" and result["verified"] for result in report["results"]
    ):
        raise SystemExit(f"The run gave no verified result of radix: {found.get('error')}")


def run_on_two_workers(report, rows):
    """With text and a hot key, so that every kind of piece crosses between them."""
    settings = "key_type=string", "skew=0.2", "how=outer"
    with two_workers(on_one_card=True) as cluster:
        flags = [f"--set=workload.{setting}" for setting in settings]
        run(report, rows or _ROWS, "--address", cluster.scheduler_address, *flags)


def accept(report, rows):
    """Two workers are too few to compare, so this proves the tests, and gives the card's speeds."""
    with two_workers(on_one_card=True) as cluster:
        flags = "--device=gpu", f"--set=workload.rows={rows or _ROWS}", "--set=repeats=1", "--json"
        command = "-m", "joinbench", "accept", "--address", cluster.scheduler_address, *flags
        done = subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, check=False)
    found = json.loads(done.stdout or "{}")
    report |= {key: found.get(key) for key in ("status", "error", "suspects")}
    timed = [each for each in found.get("readings", ()) if not each["together"]]
    report["bytes_per_s"] = speeds = {each["test"]: each["bytes_per_s"] for each in timed}
    if done.returncode or not all(speeds.get(test) for test in ("gpu-join", "gpu-copy", "link")):
        raise SystemExit(f"The GPU's workers were not accepted: {report}")


def _checked_join(client, rows, by_p2p):
    """Gives its plan."""
    from joinbench.workloads.answer import answer_in_shares
    from joinbench.workloads.join import generated
    from tests.support.engines import engine_for

    gpu, dataset = get_device("gpu"), generated("merge", rows=rows, key_type="string", skew=0.2)
    with (
        patch("joinbench_accelerator.plan.route._p2p_reason", return_value="told to" * by_p2p),
        engine_for(client, "radix", dataset, "outer", gpu, partitions=4) as engine,
    ):
        engine.run()
        answer, plan = engine.answer(), engine.plan()
    if answer != answer_in_shares(client, dataset.known_answer, "outer", gpu):
        raise SystemExit(f"The join gave a wrong answer. Its plan was: {plan}.")
    if ("p2p" in plan) != by_p2p:
        raise SystemExit(f"The join took another route than it was told to: {plan}.")
    return plan


def by_p2p(report, rows):
    with two_workers(on_one_card=True) as cluster, Client(cluster) as client:
        report["plan"] = _checked_join(client, int(float(rows or _ROWS)), by_p2p=True)


def spill(report, rows):
    """By each route, with room for about a quarter of the tables."""
    from joinbench.internals.distributed import machine_bytes, spill_total
    from joinbench.measure.readers import radix_total
    from tests.support.clusters import on_workers

    def hold_little(patch):
        patch.setattr(
            "joinbench_accelerator.exchange.p2p.exchange.Exchange._share_bytes", room_bytes
        )

    rows = int(float(rows or _ROWS)) // 4
    room_bytes = 16 * rows
    limits = {"device_memory_limit": room_bytes, "memory_limit": machine_bytes()}
    with one_worker(**limits) as cluster, Client(cluster) as client:
        _checked_join(client, rows, by_p2p=False)
        (report["tasks_bytes"],) = client.run(
            lambda dask_worker: spill_total(dask_worker, "bytes", "disk-write")
        ).values()
        with on_workers(client, hold_little):
            _checked_join(client, rows, by_p2p=True)
        (report["p2p_bytes"],) = client.run(
            lambda dask_worker: radix_total(dask_worker, "device-spill", "bytes")
        ).values()
    if not all(report.values()):
        raise SystemExit(f"A join spilled nothing: {report}")


def joins(report, rows):
    """Small ones that use every kernel, for a sanitizer to watch."""
    import dask
    import dask.dataframe as dd

    from joinbench.workloads.answer import SIDES, answer_of
    from joinbench.workloads.base import Answer
    from joinbench.workloads.join import generated
    from joinbench_accelerator.dask.api import join_tables
    from joinbench_accelerator.frames.gpu.cupy_frames import CupyFrames
    from joinbench_accelerator.kernels.gpu import memory

    # Within a pool, a read past the end of an array would not show.
    memory.allocator = lambda: None
    gpu, cpu = get_device("gpu"), get_device("cpu")
    dask.config.set({"scheduler": "sync", "dataframe.convert-string": False})
    for name, options in [("merge", {"key_type": "string", "skew": 0.4}), ("blog", {})]:
        dataset = generated(name, rows=15_000, **options)
        tables = [
            dd.from_map(
                lambda index, side=side, data=dataset: data.partition(side, index, 3, gpu),
                range(3),
                meta=dataset.meta(side),
                enforce_metadata=False,
            )
            for side in SIDES
        ]
        parts = dask.compute(
            *join_tables(CupyFrames(), tables, list(dataset.keys), "outer").to_delayed()
        )
        answer = sum((answer_of(part, dataset.columns(), gpu) for part in parts), Answer())
        if answer != dataset.known_answer("outer", 0, 1, cpu):
            raise SystemExit(f"The join of {name} gave a wrong answer.")


def main():
    steps = {"probe": probe, "size": card_size, "run": whole_run, "two-workers": run_on_two_workers}
    steps |= {"p2p": by_p2p, "spill": spill, "joins": joins, "accept": accept}
    parser = argparse.ArgumentParser()
    parser.add_argument("step", choices=steps)
    parser.add_argument("--rows")
    parser.add_argument("--json", type=Path, required=True)
    options, report = parser.parse_args(), {}
    try:
        steps[options.step](report, options.rows)
    finally:
        options.json.write_text(json.dumps(report))


if __name__ == "__main__":
    main()
