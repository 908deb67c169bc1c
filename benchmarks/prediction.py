"""How near `plan --like` comes: from a run of 2e6 rows, to a real one of 2e7.

python -m benchmarks.prediction [DATASET ...]
"""

import os
import sys
from tempfile import TemporaryDirectory

import joinbench
from joinbench.advisor.prediction import forecast
from joinbench.store.database import Database

DATASETS = {
    "merge": {},
    "blog": {"dataset": "blog"},
    "sparse": {"key_type": "sparse", "match_fraction": 1},
}


def compare(name, small, large):
    """Of two runs, as `joinbench.run` gives them."""
    found = forecast(small.id, [Database().find(small.id)], 10, len(small.workers))
    for prediction, result in zip(found.predictions, large.results, strict=True):
        pairs = {
            "time": (prediction.seconds, result.median_s),
            "peak": (prediction.peak_host_bytes, result.breakdown.peak_host_bytes),
        }
        errors = [
            f"{what} {span.value / real - 1:+4.0%}"
            + ("" if span.low <= real <= (span.high or real) else " (outside its range)")
            for what, (span, real) in pairs.items()
        ]
        print(f"{name:<8}{result.name:<12}{', '.join(errors)}", flush=True)


def main(names):
    for name in names:
        specs = ({"repeats": 3, "workload": DATASETS[name] | {"rows": n}} for n in (2e6, 2e7))
        compare(name, *map(joinbench.run, specs))


if __name__ == "__main__":
    with TemporaryDirectory() as home:
        os.environ["JOINBENCH_HOME"] = home
        os.environ.pop("JOINBENCH_DB", None)
        main(sys.argv[1:] or DATASETS)
