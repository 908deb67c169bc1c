"""Hand the flow its journal. As a parameter, the database's URL would reach Prefect and workers."""

from collections.abc import Iterator
from contextlib import contextmanager

from joinbench.orchestration.handover import Handover
from joinbench.pipeline.journal import Journal
from joinbench.spec import Spec

launching = Handover[Journal]("journal")


@contextmanager
def journal_for(spec: Spec) -> Iterator[Journal]:
    """The launcher's journal; or, when Prefect itself starts the flow, a new one."""
    from joinbench.orchestration.showing import shown

    if launched := launching.get():
        with shown(launched):
            yield launched
        return
    from prefect import get_run_logger

    from joinbench.orchestration.launch import open_database
    from joinbench.pipeline.preflight import check

    tell = get_run_logger().warning
    journal = Journal(check(spec.model_dump()), open_database(None, tell))
    try:
        with journal.outcome(), shown(journal):
            yield journal
    finally:
        if trouble := journal.close():
            tell(trouble)
