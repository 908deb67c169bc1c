"""The steps of `check.py` that need joinbench. Each fills a report, and exits if it fails."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from joinbench.devices import EMULATED_GPU, get_device
from joinbench.measure import environment
from joinbench.measure.gpu import describe_gpu, gpu_fault, gpu_health
from tests.gpu.cluster import two_workers


def probe(report, rows):
    report["versions"] = environment.versions()
    if fault := gpu_fault():
        raise SystemExit(f"This machine cannot run the check. {fault}")
    gpu = describe_gpu()
    del gpu["gpu_uuid"]
    report |= gpu | {"health": gpu_health()}
    report["device"] = "emulated" if gpu["gpu_model"] == EMULATED_GPU else "gpu"


def run(report, rows, *flags):
    command = (
        "-m",
        "joinbench",
        "run",
        "--device",
        "gpu",
        "--rows",
        rows,
        "--repeats",
        "3",
        "--json",
    )
    done = subprocess.run([sys.executable, *command, *flags], stdout=subprocess.PIPE, check=False)
    found = json.loads(done.stdout or "{}")
    report |= {key: found.get(key) for key in ("status", "device", "error", "notes", "warnings")}
    report |= {"rows": rows, "workers": len(found.get("workers", ()))}
    kept = "engine", "verified", "plan", "median_s", "rows_out", "breakdown"
    report["results"] = [{key: own[key] for key in kept} for own in found.get("results", ())]
    if done.returncode or not any(
        own["engine"] == "radix" and own["verified"] for own in report["results"]
    ):
        raise SystemExit(f"The run gave no verified result of radix: {found.get('error')}")


def run_on_two_workers(report, rows):
    """With text and a hot key, so that every kind of piece crosses between them."""
    settings = "key_type=string", "skew=0.2", "how=outer"
    with two_workers(on_one_card=True) as cluster:
        flags = [f"--set=workload.{setting}" for setting in settings]
        run(report, rows, "--address", cluster.scheduler_address, *flags)


def joins(report, rows):
    """Small ones that use every kernel, for a sanitizer to watch."""
    import dask
    import dask.dataframe as dd

    from joinbench.radix.api import join_tables
    from joinbench.radix.gpu import memory
    from joinbench.radix.gpu.codecs import CupyFrames
    from joinbench.workloads.answer import SIDES, answer_of
    from joinbench.workloads.base import Answer
    from joinbench.workloads.join import generated

    # Within a pool, a read past the end of an array would not show.
    memory.allocator = lambda: None
    gpu, cpu = get_device("gpu"), get_device("cpu")
    dask.config.set({"scheduler": "sync", "dataframe.convert-string": False})
    for name, options in [("merge", {"key_type": "string", "skew": 0.4}), ("blog", {})]:
        dataset = generated(name, rows=15_000, **options)
        tables = [
            dd.from_map(
                lambda index, side=side, own=dataset: own.partition(side, index, 3, gpu),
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
    steps = {"probe": probe, "run": run, "two-workers": run_on_two_workers, "joins": joins}
    parser = argparse.ArgumentParser()
    parser.add_argument("step", choices=steps)
    parser.add_argument("--rows", default="2e7")
    parser.add_argument("--json", type=Path, required=True)
    options, report = parser.parse_args(), {}
    try:
        steps[options.step](report, options.rows)
    finally:
        options.json.write_text(json.dumps(report))


if __name__ == "__main__":
    main()
