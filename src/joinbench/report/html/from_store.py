"""From the store to a page."""

from collections.abc import Sequence
from dataclasses import replace

from joinbench.common.errors import BadInput
from joinbench.measure.records import RunRecord, SourceFile
from joinbench.report.html.history_page import history_page, runs_to_open
from joinbench.report.html.page import Page, PageLink
from joinbench.report.html.run_page import run_page, shown_samples
from joinbench.report.html.sweep_page import sweep_page
from joinbench.report.series import findings_by_run
from joinbench.report.verdict import Remark
from joinbench.store.database import Database
from joinbench.store.series import all_series


def page_by_id(database: Database, id_start: str | None) -> tuple[str, str, Page]:
    """Its kind, its whole id and its page. With no id, those of the newest run."""
    if id_start is not None:
        others = " The other reports are called history and site."
        kind, whole_id = database.run_or_sweep(id_start, others)
    elif newest := database.newest(1):
        kind, whole_id = "run", newest[0].id
    else:
        raise BadInput(f"No runs are in {database.name} yet. Make one with: joinbench run")
    if kind == "sweep":
        return kind, whole_id, sweep_page(database.of_sweep(whole_id))
    (record,) = database.records_of([whole_id])
    history = findings_by_run(all_series(database)) if record.track else {}
    return kind, whole_id, stored_run_page(database, record, history.get(whole_id, ()))


def stored_history_page(database: Database) -> Page:
    found = all_series(database)
    return history_page(found, database.stream(runs_to_open(found), traces=False))


def stored_run_page(
    database: Database,
    record: RunRecord,
    history: Sequence[Remark],
    series: Sequence[PageLink] = (),
) -> Page:
    traces = database.traces_of(record.id, shown_samples(record))
    # A run that is still going on may have stored more since its samples were read.
    known = [trace for trace in traces if trace.sample in range(len(record.samples))]
    code = [SourceFile(name=name, text=text) for name, text in database.code_of(record.id).items()]
    return run_page(replace(record, traces=known, code=code), history, series)
