"""One table under survey: its columns, from headers and footers, and then a scan of every row."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from toolz import keyfilter

from joinbench.common.delimited import folded
from joinbench.common.errors import BadInput
from joinbench.common.progress import Progress
from joinbench.common.storage import open_file
from joinbench.common.words import count
from joinbench.workloads.join.files import columns
from joinbench.workloads.join.files.casts import TEXT, conform
from joinbench.workloads.join.files.columns import MOST_LISTED, quoted
from joinbench.workloads.join.files.csv.dialect import Dialect
from joinbench.workloads.join.files.csv.header import read_header
from joinbench.workloads.join.files.csv.lines import check_lines, line_of
from joinbench.workloads.join.files.csv.quoting import MisplacedQuote
from joinbench.workloads.join.files.csv.reader import CsvFile
from joinbench.workloads.join.files.inference.ambiguity import Ambiguity, resolve
from joinbench.workloads.join.files.inference.profile import Profile
from joinbench.workloads.join.files.int96 import Int96Units
from joinbench.workloads.join.files.listing import PARQUET, list_files
from joinbench.workloads.join.files.options import FormatOptions, Quoting
from joinbench.workloads.join.files.parquet import ParquetFile, read_footer
from joinbench.workloads.join.files.table_file import UNNAMED, TableFile, suffix_of

MAX_COLUMNS = 2_000
_TOTAL = r"(?i)^(grand )?totals?:?$"
_T = TypeVar("_T")


class Scanner:
    """Making one reads only headers, footers and INT96 columns. `scan` reads the rows."""

    def __init__(
        self,
        location: str,
        keys: Sequence[str],
        options: FormatOptions,
        chosen: Collection[str] | None = None,
    ) -> None:
        """With `chosen`, only those columns and the keys are looked at."""
        self.listing, self.options = list_files(location), options
        self._fs, self.keys = self.listing.fs, keys
        self._wanted = None if chosen is None else {*chosen, *keys}
        self._repeated: dict[str, list[str]] = {}
        # Spark and Hive leave a file for a task that had no rows.
        paths = [path for path, size_bytes in self.listing.sizes_bytes.items() if size_bytes]
        if not (opened := [each for each in _for_each(paths, self._open) if each]):
            location = self.listing.location
            raise BadInput(f"{location} is empty, without even a header. Export it again.")
        opened = columns.match_names(opened, keys)
        every = {name: kind for _, kinds in opened for name, kind in kinds.items()}
        self.names = list(every)
        """Of all its columns, chosen or not."""
        opened = [(file, keyfilter(self._is_wanted, kinds)) for file, kinds in opened]
        units, by_path = Int96Units(self._fs), {each[0].path: each for each in opened}
        _for_each(by_path, lambda path: self._check_columns(*by_path[path], units))
        units.refuse_rounded_keys(keys)
        self.rounded = units.rounded
        """The columns that lose their nanoseconds."""
        opened = list(map(units.applied, opened))
        types = columns.unify(opened, keys)
        self.files = {file.path: file for file, _ in opened}
        self.csv_files = {path: f for path, f in self.files.items() if isinstance(f, CsvFile)}
        if faults := list(self._idle_options([name for name in every if every[name] is None])):
            raise BadInput(*faults)
        in_folders = {file.renamed.get(n, n) for file, _ in opened for n in file.hive_columns}
        self.profiles = {
            name: Profile(TEXT if name in options.text else kind, name in keys, name in in_folders)
            for name, kind in types.items()
        }
        self.partial = sorted(n for n in columns.named(types) if any(n not in c for _, c in opened))
        """The columns that some files lack."""
        self.ambiguities: list[Ambiguity] = []

    def _is_wanted(self, name: str) -> bool:
        return self._wanted is None or name in self._wanted

    def _check_columns(self, file: TableFile, wanted: columns.Columns, units: Int96Units) -> None:
        path = file.path
        if len(wanted) > MAX_COLUMNS:
            raise BadInput(
                f"{path} has {len(wanted):,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Choose some with workload.files.columns."
            )
        if twice := [n for n in self._repeated[path] if file.renamed.get(n, n) in wanted]:
            raise BadInput(f"{path} has more than one column named {quoted(twice)}. Rename them.")
        if isinstance(file, ParquetFile):
            units.add(file, wanted)

    def scan(self) -> None:
        """Read every row, to count them, fill in the profiles and settle their notation."""
        total_bytes = sum(self.listing.sizes_bytes.values())
        with Progress(f"read {self.listing.location}", total_bytes) as self._progress:
            self._scan()

    def _scan(self) -> None:
        if csv_files := self.csv_files:
            found = _for_each(csv_files, lambda path: Dialect(self._fs, csv_files[path]))
            proven = {dialect.proven for dialect in found}
            dialects = dict(zip(csv_files, found, strict=True))
            _for_each(csv_files, lambda path: self._scan_csv(self._settled(dialects[path], proven)))
        else:
            _for_each(self.files, self._scan_parquet)
        separators = {file.separator for file in csv_files.values()}
        self.ambiguities += resolve(self.profiles, separators, self.options)
        # A separator at the end of each line makes no column.
        self.profiles = {
            name: profile
            for name, profile in self.profiles.items()
            if not (name.startswith(UNNAMED) and profile.type == pa.null() and not profile.is_key)
        }

    def _settled(self, dialect: Dialect, proven: Collection[Quoting | None]) -> CsvFile:
        """A doubt about the quoting counts only if it bears on a column that is read."""
        try:
            return dialect.applied(dialect.choose(proven))
        except BadInput:
            readings = list(map(dialect.applied, dialect.quotings))
            if self._wanted is None or not readings or not self._read_alike(readings):
                raise
            return readings[0]

    def _read_alike(self, readings: Sequence[CsvFile]) -> bool:
        digests = set()
        for file in readings:
            digest = sha256()
            try:
                for batch in file.read(self._fs, self.profiles):
                    cells = batch.select([n for n in batch.schema.names if n in self.profiles])
                    hashes = pd.util.hash_pandas_object(cells.to_pandas(), index=False)
                    digest.update(hashes.to_numpy().tobytes())
            except (pa.ArrowInvalid, MisplacedQuote):
                return False
            digests.add(digest.digest())
        return len(digests) == 1

    def place_of(self, name: str, value: str) -> str:
        """The file, and the line if it has lines, that first holds a value of a column."""
        for path, file in self.files.items():
            name_in_file = file.own_name(name)
            if file.hive_columns.get(name_in_file) == value:
                return path
            if isinstance(file, CsvFile) and name_in_file in file.header:
                line = line_of(self._fs, file, file.header.index(name_in_file), value)
                if line:
                    return f"{path}, line {line}"
        return self.listing.location

    def _open(self, path: str) -> columns.Opened | None:
        size_bytes, in_path = self.listing.sizes_bytes[path], self.listing.hive_columns(path)
        in_file = [key for key in self.keys if folded(key) not in map(folded, in_path)]
        file: TableFile | None
        with open_file(self._fs, path, cache_type="none") as stream:
            suffix = suffix_of(path)
            if suffix in PARQUET or (suffix != ".csv" and stream.read(4) == b"PAR1"):
                file, kinds = read_footer(stream, path, size_bytes)
                self.listing.recorded.check_rows(path, file.rows)
            elif file := read_header(self._fs, path, size_bytes, in_file, self.options):
                kinds = [(name, None) for name in file.header]
            else:
                return None
        names = Counter(name for name, _ in kinds)
        self._repeated[path] = [name for name in names if names[name] > 1]
        hive_columns = {name: value for name, value in in_path.items() if name not in names}
        return replace(file, hive_columns=hive_columns), dict(kinds) | dict.fromkeys(hive_columns)

    def _idle_options(self, untyped: Sequence[str]) -> Iterator[str]:
        """A fault for each setting that could have no effect."""
        section = self.options.section
        of_csv = ["encoding", "names", "separator", "quoting", "spaces", "nulls"]
        idle = [] if self.csv_files else of_csv
        for key in idle if untyped else [*idle, "decimal", "dates"]:
            if getattr(self.options, key):
                yield f"{section}.{key} is for CSV, and this table is Parquet. Leave it out."
        if unknown := [name for name in self.options.text if name not in untyped]:
            yield (
                f"{section}.text names {quoted(unknown)}, but the columns that are read from "
                f"text are: {quoted(untyped) if untyped else 'none'}."
            )

    def _scan_parquet(self, path: str) -> None:
        file = self.files[path]
        for batch in file.read(self._fs, self.profiles):
            self._progress.done += file.size_bytes * self._add(batch) / max(file.rows, 1)

    def _scan_csv(self, file: CsvFile) -> None:
        rows, totals, last, has_keys = 0, 0, "", False
        end_bytes = self._progress.done + file.size_bytes
        try:
            for cells in file.cells(self._fs):
                batch = file.tidy(cells)
                if file.trailing_separator and batch.columns[-1].null_count < len(batch):
                    check_lines(self._fs, file)
                if file.trims:
                    untrimmed = file.in_table(cells)
                    for key in self.profiles.keys() & self.keys:
                        self.profiles[key].add_untrimmed(untrimmed[key])
                totals += pc.match_substring_regex(batch[0], _TOTAL).true_count
                batch = file.in_table(batch)
                if len(batch):
                    last = batch[0][-1].as_py()
                    has_keys = all(batch[k][-1].as_py() for k in self.keys if k in self.profiles)
                rows += self._add(batch)
                # Each cell has an offset of eight bytes where the file has a separator.
                read_bytes = cells.nbytes - 7 * len(cells) * cells.num_columns
                self._progress.done = min(self._progress.done + read_bytes, end_bytes)
        except (pa.ArrowInvalid, MisplacedQuote):
            check_lines(self._fs, file)
            raise
        name = file.renamed.get(file.header[0], file.header[0])
        is_total = totals == 1 and rows > 1 and re.match(_TOTAL, last or "")
        # In a column that is left out, the word counts only if the row also lacks a key.
        if is_total and name not in self.options.text and (name in self.profiles or not has_keys):
            question = "seems to begin a row of totals. Remove it"
            self.ambiguities.append(Ambiguity(name, last, question))
        self.files[file.path], self._progress.done = replace(file, rows=rows), end_bytes

    def _add(self, batch: pa.RecordBatch) -> int:
        present = set(batch.schema.names)
        for name, profile in self.profiles.items():
            column = batch[name] if name in present else pa.nulls(len(batch))
            if profile.declared is not None:
                column = conform(column, pa.field(name, profile.declared))
            profile.add(column)
        return len(batch)


def _for_each(paths: Iterable[str], read: Callable[[str], _T]) -> list[_T]:
    """Goes on past a bad file, so that the faults of all come at once."""
    results, faults = [], list[str]()
    for path in paths:
        try:
            results.append(read(path))
        except BadInput as error:
            faults += error.args
        except Exception as error:  # Each codec and each back end has errors of its own.
            cause = " ".join(str(error).split()).rstrip(".")
            remedy = "Check that it is whole, and Parquet or CSV."
            if "range requests" in cause:
                cause = "the server sends only whole files"
                remedy = "Put simplecache:: before the URL."
            faults.append(f"cannot read {path}: {cause}. {remedy}")
    if more := faults[MOST_LISTED:]:
        raise BadInput(*faults[:MOST_LISTED], f"and {count(len(more), 'more fault')}.")
    if faults:
        raise BadInput(*faults)
    return results
