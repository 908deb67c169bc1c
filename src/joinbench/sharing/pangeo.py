"""The CSV files of Pangeo's benchmark (github.com/pangeo-data/benchmarking).

It writes all rows so far again after each step, within a file and into the next one. So a run here
is one configuration on one machine, whichever files its rows came in.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from joinbench.measure.records import RunRecord
from joinbench.sharing.foreign import Cells, foreign_run
from joinbench.sharing.text import BadFile
from joinbench.sharing.validation import MOST

SOURCE = "pangeo"
MOST_ROWS = 200_000
_NEEDED = (
    *("operation", "runtime", "machine", "num_nodes", "worker_per_node"),
    *("chunk_size", "chunking_scheme", "dataset_size"),
)
_NOTED = ("spil", "io_format", "filesystem", "fixed_totalsize")
"""Settings for which a spec has no key."""
_KNOWN = (
    *_NEEDED,
    *_NOTED,
    *("chunk_per_worker", "threads_per_worker", "maxcore_per_node", "maxmemory_per_node"),
)
_HEAD_LINES = 50
_STAMP = re.compile(r"(20\d\d)-(\d\d)-(\d\d)(?:_(\d\d)-?(\d\d)[-.](\d\d))?")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]


@dataclass(frozen=True)
class _Setting:
    machine: str
    nodes: int
    workers_per_node: int
    threads: int | None
    cores_per_node: int | None
    memory_per_node_bytes: int | None
    chunk_bytes: int | None
    chunks_per_worker: int | None
    chunking: str | None
    size_bytes: int | None
    others: tuple[str, ...]


def find_header(text: str) -> Header | None:
    """The first line that names several of Pangeo's columns. A title may stand above it."""
    for number, line in zip(range(1, _HEAD_LINES), io.StringIO(text), strict=False):
        for separator in ",;\t|":
            cells = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
            if len({*names} & {*_NEEDED}) >= 3:
                return Header(number, separator, names)
    return None


def read(text: str, header: Header, file_name: str) -> tuple[list[RunRecord], int]:
    """The runs, and how many rows repeated an earlier one."""
    if missing := [name for name in _NEEDED if name not in header.names]:
        raise BadFile(f"Pangeo's columns {', '.join(missing)} are missing.", header.line)
    if twice := [name for name in _KNOWN if header.names.count(name) > 1]:
        raise BadFile(f"the column {twice[0]} is there twice.", header.line)
    found: dict[_Setting, dict[tuple[str, str], tuple[str, float]]] = {}
    operations, rows = set(), 0
    for rows, (line, cells) in enumerate(_rows(text, header), 1):
        operation, seconds = _label(cells, "operation").lower(), cells.seconds("runtime") or 0
        operations.add(operation)
        if rows > MOST_ROWS or len(operations) > MOST["engines"]:
            limits = f"{MOST_ROWS:,} rows or {MOST['engines']} operations"
            raise BadFile(f"this is past the limit of {limits}. Split the file.", line)
        times = found.setdefault(_setting(cells), {})
        times.setdefault(sample_key(operation, seconds), (operation, seconds))
    if not found:
        raise BadFile("there is no row under this header.", header.line)
    started_at = _time_in(file_name)
    runs = [_run(setting, list(times.values()), started_at) for setting, times in found.items()]
    return runs, rows - sum(len(run.samples) for run in runs)


def sample_key(operation: str, seconds: float | None) -> tuple[str, str]:
    """pandas and spreadsheets change the last digits of a time when they save it again."""
    return operation, f"{seconds:.12g}"


def _rows(text: str, header: Header) -> Iterator[tuple[int, Cells]]:
    lines = text.split("\n")[header.line :]
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=header.separator, skipinitialspace=True
    )
    width = max(at for at, name in enumerate(header.names, 1) if name)
    line = header.line + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            # Files that were joined with `cat` have their header again.
            if any(cells) and not cells[0].startswith("#") and cells != header.names:
                if len(cells) < width or any(cells[len(header.names) :]):
                    count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
                    raise BadFile(f"it has {count}, and the header has {width}.", line)
                yield line, _cells(cells, header, line)
            line = header.line + reader.line_num + 1
    except csv.Error:
        raise BadFile("a quote is not closed, or a cell is too long.", line) from None


def _cells(row: list[str], header: Header, line: int) -> Cells:
    cells = Cells()
    for name, cell in zip(header.names, row, strict=False):
        # A decimal comma, unless it could as well set off thousands.
        if name == "runtime" and not re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
            cell = re.sub(r"^(\d+),(\d+([eE][+-]?\d+)?)$", r"\1.\2", cell)
        cells.put(name, cell, line)
    if missing := [name for name in _NEEDED if name not in cells]:
        raise BadFile(f"{missing[0]} is empty.", line)
    return cells


def _label(cells: Cells, name: str) -> str:
    """A stray full stop would otherwise make another machine, or another operation."""
    if not (text := (cells.text(name) or "").rstrip(".")):
        raise cells.fault(name, "a name")
    return text


def _setting(cells: Cells) -> _Setting:
    return _Setting(
        machine=_label(cells, "machine").casefold(),
        nodes=cells.count("num_nodes") or 0,
        workers_per_node=cells.count("worker_per_node", 1000) or 0,
        threads=cells.count("threads_per_worker"),
        cores_per_node=cells.count("maxcore_per_node"),
        memory_per_node_bytes=cells.size_bytes("maxmemory_per_node"),
        chunk_bytes=cells.size_bytes("chunk_size"),
        chunks_per_worker=cells.count("chunk_per_worker"),
        chunking=cells.choice("chunking_scheme", "temporal", "spatial", "auto"),
        size_bytes=cells.size_bytes("dataset_size"),
        others=tuple(f"{name} {text.lower()}" for name in _NOTED if (text := cells.text(name))),
    )


def _time_in(file_name: str) -> datetime | None:
    if not (found := _STAMP.search(file_name)):
        return None
    try:
        return datetime.strptime("".join(found.groups("00")), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
    except ValueError:
        return None


def _run(given: _Setting, times_s: list[tuple[str, float]], at: datetime | None) -> RunRecord:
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
    return foreign_run(
        SOURCE, asdict(given), spec, times_s, at, input_bytes=given.size_bytes, notes=notes
    )
