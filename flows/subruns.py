"""For flows that make many runs: each is a subflow, and an ordinary, stored run."""

from contextlib import suppress

from prefect import get_run_logger

from joinbench.flows.benchmark import benchmark
from joinbench.flows.current import launching
from joinbench.measure.records import RunRecord
from joinbench.pipeline.journal import Journal


def run_within(journal: Journal) -> RunRecord:
    """A run that fails, as for lack of memory, is a finding and not the end of the study."""
    try:
        with suppress(Exception), journal.outcome(), launching(journal):
            benchmark(journal.spec)
    finally:
        if trouble := journal.close():
            get_run_logger().warning("%s", trouble)
    return journal.run
