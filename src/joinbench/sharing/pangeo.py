"""The CSV files of Pangeo's benchmark (github.com/pangeo-data/benchmarking).

It writes all rows so far again after each step, within a file and into the next one. So a run here
is one configuration on one machine, whichever files its rows came in.

A run's site is `machine` in lower case, and its date is the earliest in its files' names, as UTC.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any

from toolz import assoc_in

from joinbench.common import delimited, words
from joinbench.measure.records import RunRecord
from joinbench.sharing.cells import SECONDS, SIZE, TEXT, Cell, choice, count, text_in
from joinbench.sharing.other_tools import UNDATED, other_tool_run, with_times
from joinbench.sharing.untrusted import BadFile
from joinbench.sharing.validation import MOST

SOURCE = "pangeo"
MOST_ROWS = 200_000
_NEEDED = (
    *("operation", "runtime", "machine", "num_nodes", "worker_per_node"),
    *("chunk_size", "chunking_scheme", "dataset_size"),
)
_NOTED = ("spil", "io_format", "filesystem", "fixed_totalsize")
"""Settings for which a spec has no key."""
# A stray full stop would otherwise make another machine, or another operation.
_OPERATION = Cell("a name", lambda text: text.rstrip(".").lower())
_SETTINGS = {
    "machine": ("machine", Cell("a name", lambda text: text.rstrip(".").casefold())),
    "nodes": ("num_nodes", count()),
    "workers_per_node": ("worker_per_node", count(1000)),
    "threads": ("threads_per_worker", count()),
    "cores_per_node": ("maxcore_per_node", count()),
    "memory_per_node_bytes": ("maxmemory_per_node", SIZE),
    "chunk_bytes": ("chunk_size", SIZE),
    "chunks_per_worker": ("chunk_per_worker", count()),
    "chunking": ("chunking_scheme", choice("temporal", "spatial", "auto")),
    "size_bytes": ("dataset_size", SIZE),
}
"""Each with its column. A run's id is made of these keys too, so they cannot be renamed."""
_KNOWN = {
    delimited.folded(name): name
    for name in (*_NEEDED, *_NOTED, *(column for column, _ in _SETTINGS.values()))
}
_HEAD_LINES = 50
_STAMP = re.compile(r"(20\d\d)-(\d\d)-(\d\d)(?:_(\d\d)-?(\d\d)[-.](\d\d))?")

_Setting = tuple[tuple[str, Any], ...]


def find_header(text: str) -> delimited.Row | None:
    """The first line that names several of Pangeo's columns. A title may stand above it."""
    for number, line in enumerate(text.split("\n", _HEAD_LINES)[:_HEAD_LINES], 1):
        # One at a time, so that a quote that a title leaves open does not hide the header.
        if (row := delimited.find_header([line[:10_000]], _NEEDED)) and row.names_found >= 3:
            return row._replace(line=number)
    return None


def read(text: str, header: delimited.Row, file_name: str) -> tuple[list[RunRecord], int]:
    """The runs, and how many rows repeated an earlier one."""
    found: dict[_Setting, dict[tuple[str, str], tuple[str, float]]] = {}
    operations, rows = set(), 0
    for rows, (line, row) in enumerate(_rows(text, header), 1):
        operation = _OPERATION.read("operation", row["operation"], line)
        seconds = SECONDS.read("runtime", _with_decimal_point(row["runtime"]), line)
        operations.add(operation)
        if rows > MOST_ROWS or len(operations) > MOST["engines"]:
            limits = f"{MOST_ROWS:,} rows or {MOST['engines']} operations"
            raise BadFile(f"this is past the limit of {limits}. Split the file.", line)
        times = found.setdefault(_setting(row, line), {})
        times.setdefault(_sample_key(operation, seconds), (operation, seconds))
    if not found:
        raise BadFile("there is no row under this header.", header.line)
    started_at = _time_in(file_name)
    runs = [_run(setting, list(times.values()), started_at) for setting, times in found.items()]
    return runs, rows - sum(len(run.samples) for run in runs)


def with_rows_of(stored: RunRecord, given: RunRecord) -> RunRecord:
    """A stored run, with the rows that it lacks of the same run in another file."""
    known = {_sample_key(sample.engine, sample.seconds) for sample in stored.samples}
    times_s = [(sample.engine, sample.seconds) for sample in given.samples]
    run = with_times(stored, (each for each in times_s if _sample_key(*each) not in known))
    if len(run.engines) > MOST["engines"]:
        raise BadFile(f"run {run.id[:8]} would have over {MOST['engines']} operations.")
    run.spec = assoc_in(run.spec, ("workload", "array", "operations"), run.engines)
    if UNDATED not in given.notes and given.started_at < run.started_at:
        run.started_at = given.started_at
        run.notes = [note for note in run.notes if note != UNDATED]
    return run


def _sample_key(operation: str, seconds: float | None) -> tuple[str, str]:
    """pandas and spreadsheets change the last digits of a time when they save it again."""
    return operation, f"{seconds:.12g}"


def _rows(text: str, header: delimited.Row) -> Iterator[tuple[int, dict[str, str]]]:
    names = [_KNOWN.get(delimited.folded(cell), cell) for cell in header.cells]
    if missing := [name for name in _NEEDED if name not in names]:
        raise BadFile(f"Pangeo's columns {', '.join(missing)} are missing.", header.line)
    if twice := [name for name in _KNOWN.values() if names.count(name) > 1]:
        raise BadFile(f"the column {twice[0]} is there twice.", header.line)
    lines = (f"{line}\n" for line in text.split("\n")[header.line :])
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    width = max(at for at, name in enumerate(names, 1) if name)
    line = header.line + 1
    try:
        for cells in ([cell.strip() for cell in cells] for cells in reader):
            # Files that were joined with `cat` have their header again.
            if any(cells) and not cells[0].startswith("#") and cells not in (names, header.cells):
                if len(cells) < width or any(cells[len(names) :]):
                    has = words.count(len(cells), "cell")
                    raise BadFile(f"it has {has}, and the header has {width}.", line)
                row = dict(zip(names, cells, strict=False))
                if empty := [name for name in _NEEDED if not text_in(row[name])]:
                    raise BadFile(f"{empty[0]} is empty.", line)
                yield line, row
            line = header.line + reader.line_num + 1
    except csv.Error:
        raise BadFile("a quote is not closed, or a cell is too long.", line) from None


def _with_decimal_point(number: str) -> str:
    """In place of a decimal comma, unless that could as well set off thousands."""
    return re.sub(r"^(?![1-9]\d{0,2},\d{3}$)(\d+),(\d+([eE][+-]?\d+)?)$", r"\1.\2", number)


def _setting(row: dict[str, str], line: int) -> _Setting:
    given = {key: cell.read(name, row.get(name), line) for key, (name, cell) in _SETTINGS.items()}
    noted = {name: TEXT.read(name, row.get(name), line) for name in _NOTED}
    given["others"] = tuple(f"{name} {text.lower()}" for name, text in noted.items() if text)
    return tuple(given.items())


def _time_in(file_name: str) -> datetime | None:
    if found := _STAMP.search(file_name):
        with suppress(ValueError):
            return datetime.strptime("".join(found.groups("00")), "%Y%m%d%H%M%S").replace(
                tzinfo=UTC
            )
    return None


def _run(setting: _Setting, times_s: list[tuple[str, float]], at: datetime | None) -> RunRecord:
    given = SimpleNamespace(**dict(setting))
    jobqueue = {
        "processes": given.workers_per_node,
        "cores": given.cores_per_node,
        "memory": given.memory_per_node_bytes,
    }
    array = {
        "chunk_size": given.chunk_bytes,
        "chunks_per_worker": given.chunks_per_worker,
        "size": None if given.chunks_per_worker else given.size_bytes,
        "chunking": given.chunking,
        "operations": list(dict.fromkeys(operation for operation, _ in times_s)),
    }
    spec = {
        "name": SOURCE,
        "site": given.machine,
        "cluster": {
            "workers": given.nodes * given.workers_per_node,
            "threads_per_worker": given.threads,
            "jobqueue": {key: value for key, value in jobqueue.items() if value},
        },
        "workload": {"kind": "array", "array": array},
    }
    layout = f"num_nodes {given.nodes}", f"worker_per_node {given.workers_per_node}"
    notes = [f"Pangeo's benchmark timed this, with {', '.join([*layout, *given.others])}."]
    return other_tool_run(
        SOURCE, vars(given), spec, times_s, at, input_bytes=given.size_bytes, notes=notes
    )
