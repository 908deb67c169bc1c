"""`python -m benchmarks.pipelines FIRST STOP`: more seeds of the test of whole pipelines."""

import gc
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import format_exc

import dask

from tests.accelerator.query.differences import outcome_of
from tests.accelerator.query.tables import Tables


def main(first, stop):
    counts = Counter()
    with TemporaryDirectory() as folder, dask.config.set(scheduler="sync"):
        tables = Tables(Path(folder))
        gc.freeze()
        for seed in range(first, stop):
            try:
                outcome, steps = outcome_of(seed, tables)
            except Exception:
                counts["differed"] += 1
                print(format_exc(-1), flush=True)
                continue
            counts[outcome] += 1
            if outcome not in ("agreed", "failed in Dask"):
                print(f"At seed {seed}, {outcome}.", flush=True)
            counts.update(f"steps by {step.engine}" for step in steps)
            if seed % 100 == 99:
                print(f"To seed {seed}: {dict(counts)}", flush=True)
    print(f"Seeds {first} to {stop}: {dict(counts)}")
    return bool(counts["differed"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
