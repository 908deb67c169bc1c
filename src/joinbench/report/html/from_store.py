"""From the store to a page."""

from collections.abc import Sequence
from dataclasses import replace

from joinbench.common.errors import BadInput
from joinbench.measure.records import RunRecord
from joinbench.report.html.page import Page
from joinbench.report.html.run_page import run_page, shown_samples
from joinbench.report.html.sweep_page import sweep_page
from joinbench.report.series import findings_by_run
from joinbench.report.verdict import Finding
from joinbench.store.database import Database
from joinbench.store.series import all_series


def page_by_id(database: Database, id_start: str | None) -> tuple[str, str, Page]:
    """Its kind, its whole id and its page. With no id, those of the newest run."""
    if id_start is None:
        runs, sweeps = [record.id for record in database.newest(1)], list[str]()
        if not runs:
            raise BadInput(f"No runs are in {database.name} yet. Make one with: joinbench run")
    else:
        runs, sweeps = database.ids_starting(id_start)
        if not runs and not sweeps:
            raise BadInput(
                f"No run or sweep {id_start!r} is in {database.name}. List the runs with: "
                "joinbench runs. The other reports are called history and site."
            )
        if len(runs) + len(sweeps) > 1:
            raise BadInput(f"More than one id starts with {id_start!r}. Give more of it.")
    if sweeps:
        return "sweep", sweeps[0], sweep_page(database.of_sweep(sweeps[0]))
    (record,) = database.records_of(runs)
    history = findings_by_run(all_series(database)) if record.track else {}
    return "run", record.id, stored_run_page(database, record, history.get(record.id, ()))


def stored_run_page(database: Database, record: RunRecord, history: Sequence[Finding]) -> Page:
    traces = database.traces_of(record.id, shown_samples(record))
    # A run that is still going on may have stored more since its samples were read.
    known = [trace for trace in traces if trace.sample in range(len(record.samples))]
    return run_page(replace(record, traces=known), history)
