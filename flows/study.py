"""For flows that make many runs. Each is a subflow, and an ordinary, stored run."""

from contextlib import suppress
from dataclasses import dataclass

from prefect import get_run_logger

from joinbench.common import signals
from joinbench.flows.benchmark import run_flow
from joinbench.measure.records import RunRecord
from joinbench.orchestration.database import open_database
from joinbench.orchestration.progress import ProgressBar
from joinbench.single_run.journal import Journal, Tell
from joinbench.single_run.preflight import Checked
from joinbench.store.database import Database


@dataclass(frozen=True)
class Study:
    database: Database
    tell: Tell
    """Is given a line for each run."""
    has_ui: bool = True
    """Whether anyone can look at Prefect's server."""

    @classmethod
    def in_flow(cls) -> "Study":
        """For one that Prefect has started."""
        logger = get_run_logger()
        return cls(open_database(None, logger.warning), logger.info)

    def journal(self, checked: Checked, bar: ProgressBar) -> Journal:
        return Journal(checked, self.database, *([bar] if self.has_ui else []))


def run_within(journal: Journal) -> RunRecord:
    """A run that fails, as for lack of memory, is a finding and not the end of the study."""
    with suppress(Exception), journal.recording(get_run_logger().warning):
        run_flow(journal)
    signals.raise_pending()
    return journal.run
