"""`report`."""

from typing import Annotated

import typer

from joinbench.cli.common import AsJson, DatabaseUrl, print_json, stored_runs, tell
from joinbench.common.errors import BadInput


def report(
    what: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]",
            help="A run's or a sweep's id, or the start of it. Or `history` for every series, "
            "or `site` for a folder with all results. Default: the newest run.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="The file to write, or a folder for it or for the site. Default: in this folder.",
        ),
    ] = None,
    anonymous: Annotated[
        bool, typer.Option("--anonymous", help="Take out the names of hosts and users.")
    ] = False,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """Write an HTML report that works offline: of a run, a sweep, the history, or all of them.

    It replaces an earlier report, and refuses any other file. The exit code is 0 whatever the
    report's verdict. The site is updated in place, and a run that cannot be drawn is left out of it
    with a warning.
    """
    from dataclasses import asdict

    from joinbench.report.html.from_store import page_by_id, stored_history_page
    from joinbench.report.html.output import explaining, local_path, write_report
    from joinbench.report.html.page import as_one_file
    from joinbench.report.html.site import publish_site

    what = what if what is None else what.strip().lower()
    if "" in (what, output):
        raise BadInput(f"The {'id' if what == '' else 'path'} is empty. Give one, or leave it out.")
    path = local_path(output or ("joinbench-site" if what == "site" else "."))
    database = stored_runs(db)
    if anonymous:
        from joinbench.sharing.anonymous_database import AnonymousDatabase

        database = AnonymousDatabase(db)
    if what == "site":
        published = publish_site(database, path)
        for problem in published.problems:
            tell(f"warning: {problem}")
        result = {"kind": what, "id": None} | asdict(published)
    else:
        if what == "history":
            kind, found, page = what, None, stored_history_page(database)
        else:
            kind, found, page = page_by_id(database, what)
        with explaining(path):
            if path.is_dir() or (output or "").endswith("/"):
                short = "".join(filter(str.isalnum, found or ""))[:8]
                path /= "-".join(filter(None, ("joinbench", kind, short))) + ".html"
        write_report(path, as_one_file(page))
        result = {"kind": kind, "id": found, "path": path}
    if as_json:
        print_json(result)
    else:
        print(result["path"])
