"""Race the radix join against stock Dask, DuckDB and Polars, on the same data and cores.

    python -m benchmarks.joins [CASE ...]

Each case gets fresh workers. Every contender runs once untimed, and then once in each round.
The first run's answer is checked in full, as is every run of radix; a rival's later runs have
their rows counted, since a checksum takes longer than most of these joins.
"""

import argparse
import gc
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numpy as np
import psutil

from benchmarks import contenders, user_code
from benchmarks.clusters import workers
from benchmarks.contenders import CPU, POLARS, DuckDB, OnDask, Polars, persisted
from benchmarks.datasets import Selective, TwoKeys
from joinbench.engines import STOCK_ENGINES
from joinbench.workloads.answer import SIDES, answer_in_shares
from joinbench.workloads.join import DEFAULT_HOW, generated

WORKERS = 2
RACES = {
    "merge": ("merge", {"key_type": "sparse"}),
    "strings": ("merge", {"key_type": "string"}),
    "skew": ("merge", {"key_type": "sparse", "skew": 0.5}),
    "blog": ("blog", {}),
    **{f"h2o-{number}": (f"h2o-{number}", {}) for number in range(1, 6)},
    "two-keys": (TwoKeys, {"key_type": "sparse"}),
    "selective": (Selective, {"key_type": "sparse"}),
}
RIVALS = (*STOCK_ENGINES, "duckdb", *POLARS)
OUTPACED = 2
"""A stock shuffle whose first run is this many times slower than another's is not run again."""


def settle():
    """Allocators and the kernel go on freeing the last contender's memory for a while."""
    gc.collect()
    for _ in range(10):
        if psutil.cpu_percent(0.2) < 20:
            break


def run_once(name, contender, expected, is_first=False):
    settle()
    start = time.perf_counter()
    result = contender.join()
    seconds = time.perf_counter() - start
    if is_first or name not in RIVALS:
        given, right = contender.answer(result), expected
    else:
        given, right = contender.rows(result), expected.rows
    if given != right:
        raise SystemExit(f"{name} gave {given}, and the right answer is {right}.")
    del result
    gc.collect()
    contender.clear()
    return seconds


def interleaved(entries, rounds):
    """Each contender's times. `entries` maps a name to a contender and its right answer."""
    first = {name: run_once(name, *entry, is_first=True) for name, entry in entries.items()}
    best = min((first[name] for name in STOCK_ENGINES if name in first), default=0)
    times = {
        name: [] for name in entries if name not in STOCK_ENGINES or first[name] < OUTPACED * best
    }
    for _ in range(rounds):
        for name, repeats_s in times.items():
            repeats_s.append(run_once(name, *entries[name]))
    for name in entries:
        repeats_s = times.get(name)
        spread = (
            f"{min(repeats_s):.3f} to {max(repeats_s):.3f}" if repeats_s else "untimed run only"
        )
        print(f"  {name:<18}{median(repeats_s or [first[name]]):7.3f} s  ({spread})")
    return {name: median(all_s) for name, all_s in times.items()}


def copy_bytes_per_s():
    """Bytes read plus bytes written, with every core copying memory that is already mapped."""
    pairs = [(np.ones(2**25), np.ones(2**25)) for _ in range(WORKERS)]
    times = []
    with ThreadPoolExecutor(WORKERS) as threads:
        for _ in range(5):
            start = time.perf_counter()
            list(threads.map(lambda pair: np.copyto(*pair), pairs))
            times.append(time.perf_counter() - start)
    return sum(array.nbytes for pair in pairs for array in pair) / min(times)


def in_and_out_bytes(dataset, contender):
    result = contender.join()
    output_bytes = result.memory_usage(index=False, deep=True).sum().compute()
    del result
    contender.clear()
    return sum(map(dataset.table_bytes, SIDES)) + int(output_bytes)


def race(case, options):
    name, settings = RACES[case]
    make = partial(generated, name) if isinstance(name, str) else name
    dataset, how = make(rows=options.rows, **settings), DEFAULT_HOW.get(name, "inner")
    with workers(WORKERS) as client:
        tables = persisted(client, dataset)
        expected = answer_in_shares(client, dataset.known_answer, how, CPU)
        on_dask = "radix", *STOCK_ENGINES * (not options.without_stock)
        field = {name: OnDask(name, client, tables, dataset, how) for name in on_dask}
        arrow = contenders.in_arrow(dataset)
        frames = Polars.frames(arrow, WORKERS)
        field["duckdb"] = DuckDB(arrow, dataset, how, WORKERS)
        field |= {name: Polars(name, frames, dataset, how) for name in POLARS}
        del arrow
        times = interleaved({name: (field[name], expected) for name in field}, options.rounds)
        limit_s = in_and_out_bytes(dataset, field["radix"]) / copy_bytes_per_s()
    rivals = {"best stock Dask": STOCK_ENGINES, "DuckDB": ["duckdb"], "Polars": POLARS}
    for label, names in rivals.items():
        if best := min((times[name] for name in names if name in times), default=0):
            print(f"  radix is {best / times['radix']:.1f}x as fast as {label}")
    print(
        f"  reading the inputs and writing the result at copy speed takes {limit_s:.3f} s, "
        f"{limit_s / times['radix']:.0%} of radix's time"
    )


def radix_on(client, rows, partitions=None):
    dataset = generated("merge", rows=rows, key_type="sparse")
    contender = OnDask("radix", client, persisted(client, dataset, partitions), dataset, "inner")
    return contender, answer_in_shares(client, dataset.known_answer, "inner", CPU)


def partitions(options):
    with workers(WORKERS) as few, workers(WORKERS) as many:
        entries = {}
        for client, count in ((few, 8), (many, 256)):
            with client.as_current():
                entries[f"{count} partitions"] = radix_on(client, options.rows, count)
        fast, slow = interleaved(entries, options.rounds).values()
    print(f"  256 partitions a side cost {slow / fast:.2f}x what 8 do")


def scale(options):
    with workers(WORKERS) as small, workers(WORKERS) as large:
        entries = {}
        for client, rows in ((small, options.rows), (large, 10 * options.rows)):
            with client.as_current():
                entries[f"{rows:,} rows"] = contender, _ = radix_on(client, rows)
        short, long = interleaved(entries, options.rounds).values()
        peak_bytes = sum(large.run(_peak_bytes).values())
        with large.as_current():
            data_bytes = in_and_out_bytes(contender.dataset, contender)
    print(f"  time per row grows {long / short / 10:.2f}x")
    print(
        f"  the workers' peak memory is {peak_bytes / 1e9:.2f} GB, "
        f"{peak_bytes / data_bytes:.2f}x the inputs and the result"
    )


def _peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def accelerated(options):
    with workers(WORKERS):
        user_code.compare("on two workers", options.rows, options.rounds)
    user_code.compare("on threads", options.rows, options.rounds)


def main():
    studies = {"partitions": partitions, "scale": scale, "accelerate": accelerated}
    cases = [*RACES, *studies]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(cases)}")
    parser.add_argument("--rows", type=lambda text: int(float(text)), default=10**7)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--without-stock", action="store_true", help="it takes most of the time")
    options = parser.parse_args()
    if unknown := [case for case in options.cases if case not in cases]:
        parser.error(f"no case is named {', '.join(unknown)}: choose from {', '.join(cases)}")
    for case in options.cases or cases:
        print(f"{case}, {options.rows:,} rows: median of {options.rounds}", flush=True)
        studies[case](options) if case in studies else race(case, options)


def share_cores():
    """Hold every contender, and Dask's scheduler, to the same cores."""
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:WORKERS])


if __name__ == "__main__":
    share_cores()
    main()
