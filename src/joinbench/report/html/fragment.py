"""A run as a piece of another's page, such as a notebook, whose own styles it takes."""

from joinbench.analysis.summary import Run
from joinbench.report.description import overview
from joinbench.report.html.page import templates
from joinbench.report.steps import step_rows_of, what_if_note, what_if_rows
from joinbench.report.tables import grid_rows, limit_rows, result_rows
from joinbench.report.verdict import findings, outcome


def run_fragment(run: Run) -> str:
    results = [] if run.is_recording else grid_rows(run) or result_rows(run)
    values = {
        "run": run,
        "verdict": outcome(run),
        "overview": list(overview(run)),
        "findings": findings(run),
        "tables": [results, limit_rows(run), step_rows_of(run), what_if_rows(run)],
        "note": what_if_note(run) if run.what_if else "",
    }
    return templates().get_template("fragment.html").render(values)
