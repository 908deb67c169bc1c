"""What an acceptance found, as rows of text."""

from statistics import median

from toolz import groupby

from joinbench.analysis.summary import Run
from joinbench.analysis.suspects import figures_of
from joinbench.common.words import UNKNOWN, rate

MOST_SUSPECTS = 40
"""In a table. The JSON and the list of hosts have them all."""
_KINDS = {"less": "has less", "slow": "slow", "worse": "got worse", "fault": "WRONG"}


def suspect_hosts(run: Run) -> list[str]:
    return sorted({suspect.host for suspect in run.suspects})


def suspect_rows(run: Run) -> list[dict[str, str]]:
    return [
        {
            "suspect": each.worker,
            "host": each.host,
            "test": each.test,
            "verdict": _KINDS[each.kind],
            **dict(zip(("measured", "usual"), figures_of(each), strict=True)),
        }
        for each in run.suspects[:MOST_SUSPECTS]
    ]


def reading_rows(run: Run) -> list[dict[str, str]]:
    """For each test, the median worker and the slowest. A worker's figure is its own median."""
    rows = []
    timed = [reading for reading in run.readings if reading.bytes_per_s]
    for test, readings in groupby(lambda each: each.test, timed).items():
        row = {"test": test}
        for together, way in ((False, "alone"), (True, "all at once")):
            of_way = groupby(lambda r: r.worker, (r for r in readings if r.together == together))
            speeds = [median(r.bytes_per_s for r in of_worker) for of_worker in of_way.values()]
            row[f"{way}: median"] = rate(median(speeds)) if speeds else UNKNOWN
            row[f"{way}: slowest"] = rate(min(speeds, default=None))
        rows.append(row)
    return rows
