"""One table under survey: its columns, from headers and footers, and then a scan of every row."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from joinbench.common.errors import BadInput
from joinbench.workloads.join.files.columns import (
    MOST_LISTED,
    Columns,
    folded,
    listed,
    merged,
    named,
    respelled,
)
from joinbench.workloads.join.files.csv_dialect import Dialect, dialect
from joinbench.workloads.join.files.csv_layout import csv_part
from joinbench.workloads.join.files.csv_lines import check_lines, line_of
from joinbench.workloads.join.files.doubts import Doubt, recover
from joinbench.workloads.join.files.locate import PARQUET, Found, locate
from joinbench.workloads.join.files.parts import (
    UNNAMED,
    CsvPart,
    ParquetPart,
    Part,
    parquet_file,
    suffix_of,
)
from joinbench.workloads.join.files.profile import Profile
from joinbench.workloads.join.files.quoting import MisplacedQuote
from joinbench.workloads.join.files.ranges import first
from joinbench.workloads.join.files.scratch import Scratch
from joinbench.workloads.join.files.stated import Stated
from joinbench.workloads.join.files.values import TEXT, conform, plain_type

MAX_COLUMNS = 2_000
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_TOTAL = r"(?i)^(grand )?totals?:?$"


@dataclass
class Outline:
    found: Found
    parts: list[Part]
    profiles: dict[str, Profile]
    stated: Stated
    partial: list[str]
    """The columns that some files lack."""
    doubts: list[Doubt] = field(default_factory=list)

    def scan(self) -> None:
        """Read every row, to count them, fill in the profiles and settle how they are spelled."""
        fs, faults = self.found.fs, list[str]()
        dialects: dict[str, Dialect] = {}
        for part in self.parts:
            if isinstance(part, CsvPart):
                with _reading(part.path, faults):
                    dialects[part.path] = dialect(fs, part, self.stated)
        _raise(faults)
        sure = {each.quotings[0] for each in dialects.values() if len(each.quotings) == 1}
        for number, part in enumerate(self.parts):
            with _reading(part.path, faults):
                if found := dialects.get(part.path):
                    self.parts[number] = self._scan_csv(found.settled(fs, sure, self.stated))
                else:
                    self.parts[number] = self._scan(part)
        if faults:
            self.doubts.clear()
            _raise(faults)
        separators = {each.part.separator for each in dialects.values()}
        self.doubts += recover(self.profiles, separators, self.stated)
        # A separator at the end of each line makes no column.
        self.profiles = {
            name: profile
            for name, profile in self.profiles.items()
            if not (name.startswith(UNNAMED) and profile.type == pa.null() and not profile.is_key)
        }

    def place_of(self, name: str, value: str) -> str:
        """The file, and the line if it has lines, that first holds a value of a column."""
        for part in self.parts:
            own = next((old for old, new in part.renamed if new == name), name)
            if (own, value) in part.from_path:
                return part.path
            if isinstance(part, CsvPart) and own in part.header:
                column = part.header.index(own)
                if line := line_of(self.found.fs, part, column, value, self.stated):
                    return f"{part.path}, line {line}"
        return self.found.location

    def _scan(self, part: Part) -> Part:
        batches = part.read(self.found.fs, self.profiles)
        return replace(part, rows=sum(map(self._add, batches)))

    def _scan_csv(self, part: CsvPart) -> Part:
        fs, rows, totals, last = self.found.fs, 0, 0, None
        try:
            for cells in part.cells(fs):
                batch = part.tidy(cells)
                if part.has_spare_cell and batch.columns[-1].null_count < len(batch):
                    check_lines(fs, part, self.stated)
                if part.trims:
                    self._note_spaces(part.completed(cells))
                totals += pc.match_substring_regex(batch[0], _TOTAL).true_count
                last = batch[0][-1].as_py() if len(batch) else last
                rows += self._add(part.completed(batch))
        except (pa.ArrowInvalid, MisplacedQuote):
            check_lines(fs, part, self.stated)
            raise
        name = dict(part.renamed).get(part.header[0], part.header[0])
        is_total = totals == 1 and rows > 1 and re.match(_TOTAL, last or "")
        if is_total and name not in self.stated.text:
            self.doubts.append(Doubt(name, str(last), "seems to begin a row of totals. Remove it"))
        return replace(part, rows=rows)

    def _note_spaces(self, cells: pa.RecordBatch) -> None:
        for name, profile in self.profiles.items():
            if profile.is_key and not profile.in_folders and not profile.trimmed:
                is_trimmed = pc.not_equal(pc.ascii_trim_whitespace(cells[name]), cells[name])
                profile.trimmed = first(cells[name].filter(is_trimmed))

    def _add(self, batch: pa.RecordBatch) -> int:
        present = set(batch.schema.names)
        for name, profile in self.profiles.items():
            column = batch[name] if name in present else pa.nulls(len(batch))
            if profile.stored is not None:
                column = conform(column, pa.field(name, profile.stored))
            profile.add(column)
        return len(batch)


def outline(location: str, keys: Sequence[str], stated: Stated, work: Scratch) -> Outline:
    """All that can be known from headers and footers."""
    found = locate(location)
    faults: list[str] = []
    files: list[tuple[Part, Columns]] = []
    for path, size_bytes in found.sizes_bytes.items():
        with _reading(path, faults):
            # Spark and Hive leave a file for a task that had no rows.
            if size_bytes and (opened := _open(found, path, keys, stated, work)):
                files.append(opened)
    _raise(faults)
    if not files:
        raise BadInput(f"{found.location} is empty, without even a header. Export it again.")
    files = respelled(files, keys)
    columns, parts = merged(files, keys), [part for part, _ in files]
    _check_stated(stated, parts[0], columns)
    in_folders = {dict(part.renamed).get(n, n) for part in parts for n, _ in part.from_path}
    profiles = {
        name: Profile(TEXT if name in stated.text else kind, name in keys, name in in_folders)
        for name, kind in columns.items()
    }
    partial = sorted(name for name in named(columns) if any(name not in own for _, own in files))
    return Outline(found, parts, profiles, stated, partial)


def _check_stated(stated: Stated, part: Part, columns: Columns) -> None:
    """Refuse a setting that could have no effect."""
    untyped = [name for name, kind in columns.items() if kind is None]
    idle = [] if isinstance(part, CsvPart) else ["names", "separator", "quoting", "spaces", "nulls"]
    idle += [] if untyped else ["decimal", "dates"]
    faults = [
        f"{stated.section}.{key} is for CSV, and this table is Parquet. Leave it out."
        for key in idle
        if getattr(stated, key)
    ]
    if unknown := [name for name in stated.text if name not in untyped]:
        faults.append(
            f"{stated.section}.text names {listed(unknown)}, but the columns that are read from "
            f"text are: {listed(untyped) or 'none'}."
        )
    _raise(faults)


def _open(
    found: Found, path: str, keys: Sequence[str], stated: Stated, work: Scratch
) -> tuple[Part, Columns] | None:
    fs, size_bytes, in_path = found.fs, found.sizes_bytes[path], found.columns_in(path)
    part: Part
    with fs.open(path) as stream:
        if suffix_of(path) in PARQUET or (suffix_of(path) != ".csv" and stream.read(4) == b"PAR1"):
            unit = _int96_unit(stream, path)
            schema = parquet_file(stream, unit).schema_arrow
            counter = _counter(schema)
            part = ParquetPart(path=path, size_bytes=size_bytes, counter=counter, int96_unit=unit)
            own = [(f.name, plain_type(f.type)) for f in schema]
            own = [(name, kind) for name, kind in own if not _UNNAMED_INDEX.fullmatch(name)]
            own += [(counter[0], pa.int64())] if counter else []
        else:
            in_file = [key for key in keys if folded(key) not in map(folded, in_path)]
            if not (text := csv_part(fs, path, size_bytes, in_file, stated, work)):
                return None
            part, own = text, [(name, None) for name in text.header]
    if len(own) > MAX_COLUMNS:
        raise BadInput(f"{path} has {len(own):,} columns, and the limit is {MAX_COLUMNS:,}.")
    if twice := [name for name, count in Counter(name for name, _ in own).items() if count > 1]:
        raise BadInput(f"{path} has more than one column named {listed(twice)}. Rename them.")
    columns: Columns = dict(own)
    from_path = {name: value for name, value in in_path.items() if name not in columns}
    return replace(part, from_path=tuple(from_path.items())), columns | dict.fromkeys(from_path)


def _counter(schema: pa.Schema) -> tuple[str, int, int] | None:
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        name = index.get("name") if isinstance(index, dict) else None
        if isinstance(name, str) and name not in schema.names and not _UNNAMED_INDEX.match(name):
            return name, index["start"], index["step"]
    return None


def _int96_unit(stream: IO[bytes], path: str) -> str:
    """Spark's timestamps may be beyond the reach of nanoseconds, and Hive's may need them."""
    coarse, fine = parquet_file(stream, "us"), parquet_file(stream, "ns")
    names = [c.name for c in coarse.schema if c.physical_type == "INT96" and c.path == c.name]
    if not names:
        return "us"
    is_fine = is_far = False
    for batches in zip(*(f.iter_batches(columns=names) for f in (coarse, fine)), strict=True):
        for name in names:
            us, ns = (batch[name].cast(pa.int64()) for batch in batches)
            # Where nanoseconds overflow, this product wraps round just as they do.
            is_fine |= pc.not_equal(pc.multiply(us, 1000), ns).true_count > 0
            is_far |= pc.greater_equal(pc.abs(us), 2**63 // 1000).true_count > 0
    if is_fine and is_far:
        raise BadInput(
            f"{path} has nanoseconds, and also times outside 1677 to 2262, in {listed(names)}. "
            "No type holds both. Round them to microseconds."
        )
    return "ns" if is_fine else "us"


@contextmanager
def _reading(path: str, faults: list[str]) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        faults.extend(error.args)
    except Exception as error:  # Each codec and each back end has errors of its own.
        cause = " ".join(str(error).split()).rstrip(".")
        remedy = "Check that it is whole, and Parquet or CSV."
        if "range requests" in cause:
            cause, remedy = "the server sends only whole files", "Put simplecache:: before the URL."
        faults.append(f"cannot read {path}: {cause}. {remedy}")


def _raise(faults: Sequence[str]) -> None:
    if len(faults) > MOST_LISTED:
        raise BadInput(*faults[:MOST_LISTED], f"and {len(faults) - MOST_LISTED:,} more faults.")
    if faults:
        raise BadInput(*faults)
