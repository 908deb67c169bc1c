"""A static site of every run, sweep and series. Publishing it again makes only what changed."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from toolz import groupby, partition_all

from joinbench.analysis.history import Series
from joinbench.common.errors import ODD_VALUES
from joinbench.measure.records import RunRecord
from joinbench.report.html.from_store import stored_run_page
from joinbench.report.html.history_page import by_urgency, series_by_run, series_page
from joinbench.report.html.index_rows import Row, run_row, series_row, sweep_row
from joinbench.report.html.output import SITE_MARK, SiteFolder, explaining, local_path
from joinbench.report.html.page import Page, PageLink, in_site, scripts
from joinbench.report.html.sweep_page import sweep_page
from joinbench.report.series import findings_by_run
from joinbench.store.database import Database, Header
from joinbench.store.series import all_series

INDEX, LEDGER = "index.html", ".joinbench-site.json"
_PLOTS_SCRIPT, _INDEX_SCRIPT = "assets/joinbench-plots.js", "assets/joinbench-index.js"
_KINDS = ("runs", "sweeps", "series")
_READ_TOGETHER = 20


@dataclass(frozen=True)
class Published:
    path: Path
    """Of the site's first page."""
    runs: int
    files_written: int
    files_removed: int
    problems: list[str]
    """A line for each run or sweep that has no page."""


def publish_site(database: Database, folder: str | os.PathLike[str]) -> Published:
    """Make or update the site in `folder`. Raises `BadInput` if another's file is in the way."""
    site = SiteFolder(local_path(folder))
    with explaining(site.path):
        for name in (INDEX, LEDGER, _PLOTS_SCRIPT, _INDEX_SCRIPT):
            site.check(name)
        site.write(_PLOTS_SCRIPT, f"// {SITE_MARK}\n{scripts(plots=True)}")
        site.write(_INDEX_SCRIPT, f"// {SITE_MARK}\n{scripts(plots=False)}")
        pages = _Pages(site, is_anonymous=bool(database.rename))
        # Series first: every run that they name is then among the headers.
        series = by_urgency(all_series(database))
        headers = database.headers()
        try:
            runs = _run_pages(database, pages, headers, series)
            sweeps = _sweep_pages(database, pages, headers, runs)
            series_rows = [_series_page(pages, each, runs) for each in series]
        finally:
            pages.save_ledger()
        lists = {"series": series_rows, "sweeps": sweeps, "runs": list(runs.values())}
        index = Page("index.html", "All results", {"lists": lists, "problems": pages.problems})
        site.write(INDEX, in_site(index, "", _INDEX_SCRIPT))
        removed = site.remove(pages.found - pages.wanted)
    return Published(site.path / INDEX, len(runs), site.written, removed, pages.problems)


class _Pages:
    """The site's pages, and a ledger of what each was made from, with its row of the index."""

    def __init__(self, site: SiteFolder, is_anonymous: bool) -> None:
        self._site, self._design = site, f"{_design()} {is_anonymous}"
        self.found = {name for kind in _KINDS for name in site.listing(kind)}
        self.wanted: set[str] = set()
        self.problems: list[str] = []
        self._ledger: dict[str, tuple[str, Row]] = {}
        # Without it, every page is simply made again.
        with suppress(ValueError, KeyError):
            known = json.loads(site.read(LEDGER) or "")["pages"]
            self._ledger = {name: known[name] for name in known if name in self.found}

    def current(self, name: str, source: object) -> Row | None:
        stamp, row = self._ledger.get(name, (None, None))
        if stamp != self._stamp(source):
            return None
        self.wanted.add(name)
        return row

    def make(self, name: str, source: object, build: Callable[[], tuple[Page, Row]]) -> Row | None:
        try:
            page, row = build()
            html = in_site(page, "../", _PLOTS_SCRIPT)
        except ODD_VALUES as error:
            # One site's odd export must not keep every other site's results from being published.
            self.problems.append(f"{name} could not be made: {type(error).__name__}: {error}")
            self._ledger.pop(name, None)
            return None
        self.put(name, html)
        row["page"] = name
        self._ledger[name] = self._stamp(source), row
        return row

    def put(self, name: str, html: str) -> None:
        self._site.write(name, html)
        self.wanted.add(name)

    def save_ledger(self) -> None:
        ledger = {"about": SITE_MARK, "pages": dict(sorted(self._ledger.items()))}
        self._site.write(LEDGER, json.dumps(ledger, separators=(",", ":")))

    def _stamp(self, source: object) -> str:
        return sha256(f"{self._design}{source!r}".encode()).hexdigest()[:16]


def _run_pages(
    database: Database, pages: _Pages, headers: list[Header], series: Sequence[Series]
) -> dict[str, Row]:
    history, links = findings_by_run(series), series_by_run(series)
    sources = {
        header.id: (header, history.get(header.id), links.get(header.id)) for header in headers
    }
    rows = {id: pages.current(PageLink("runs", id).path, sources[id]) for id in sources}

    def build(record: RunRecord) -> tuple[Page, Row]:
        page = stored_run_page(
            database, record, history.get(record.id, ()), links.get(record.id, ())
        )
        return page, run_row(record, page.values["run"], page.values["verdict"])

    for ids in partition_all(_READ_TOGETHER, [id for id, row in rows.items() if row is None]):
        for record in database.records_of(ids):
            name = PageLink("runs", record.id).path
            rows[record.id] = pages.make(name, sources[record.id], partial(build, record))
    return {id: row for id, row in rows.items() if row}


def _sweep_pages(
    database: Database, pages: _Pages, headers: list[Header], runs: dict[str, Row]
) -> list[Row]:
    swept = [header for header in headers if header.sweep_id and header.id in runs]

    def build(of_page: Iterable[Header]) -> tuple[Page, Row]:
        records = database.records_of([header.id for header in of_page])
        page, rows = sweep_page(records), [runs[record.id] for record in records]
        return page, sweep_row(page.values["sweep"], page.values["verdict"], rows)

    found = []
    for id, of_sweep in groupby(lambda header: header.sweep_id, swept).items():
        name = PageLink("sweeps", id).path
        found.append(
            pages.current(name, of_sweep) or pages.make(name, of_sweep, partial(build, of_sweep))
        )
    return [row for row in found if row]


def _series_page(pages: _Pages, series: Series, runs: dict[str, Row]) -> Row:
    """Always made, since a series becomes overdue with no change to the store."""
    name = PageLink("series", series.id).path
    pages.put(name, in_site(series_page(series), "../", _PLOTS_SCRIPT))
    return series_row(series, runs) | {"page": name}


def _design() -> str:
    """Changes with the code that makes the pages, which must then all be made again."""
    report = Path(__file__).parents[1]
    sources = sorted([*report.rglob("*.py"), *report.glob("html/templates/*")])
    digest = sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{version('joinbench')} {digest}"
