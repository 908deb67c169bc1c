"""Stream the rows of a CSV file whose header and dialect are known. Every cell comes as text."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec import AbstractFileSystem
from fsspec.utils import read_block

from joinbench.common.errors import BadInput
from joinbench.common.storage import open_file
from joinbench.workloads.join.files.casts import MISSING, TEXT
from joinbench.workloads.join.files.csv import quoting
from joinbench.workloads.join.files.options import FormatOptions, Quoting
from joinbench.workloads.join.files.table_file import UNNAMED, TableFile, sliced, suffix_of

# Arrow brings its own codecs, so workers need no package for these.
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_FSSPEC_CODECS = {".xz": "xz", ".zip": "zip"}
COMPRESSED = (*_ARROW_CODECS, *_FSSPEC_CODECS)


@dataclass(frozen=True, kw_only=True)
class CsvFile(TableFile):
    options: FormatOptions
    separator: str
    header: tuple[str, ...]
    header_bytes: int
    """Where the rows begin, once decompressed and in UTF-8."""
    header_lines: int
    trailing_separator: bool = False
    """Whether a separator ends each row, but not the header."""
    quoting: Quoting = "double"
    requotes: bool = False
    """Whether Arrow would misread the quotes as they are."""
    quotes_text: bool = False
    """Whether all text is quoted, as R does it, so that a bare NA is null."""
    quotes_nulls: bool = False
    """Whether "" is null. To PostgreSQL, DuckDB and Spark it is the empty text."""
    writes_null: bool = False
    """Whether a bare word, such as \\N, stands for null somewhere."""
    empty_is_text: bool = False
    """As it is to a writer that has \\N for null."""
    trims: bool = True
    is_splittable: bool = False
    """Whether every line end is the end of a row, and can be reached by seeking."""

    def _read(
        self, fs: AbstractFileSystem, names: Collection[str], rows: range | None
    ) -> Iterator[pa.RecordBatch]:
        if rows is None or not self.is_splittable:
            batches = map(self.tidy, self.cells(fs))
            yield from batches if rows is None else sliced(batches, rows)
            return
        # The same share of the bytes stands in for the rows. `read_block` moves both ends to just
        # after a line end, so counting starts within the header's own.
        first = max(self.header_bytes - 1, 0)
        start, stop = (
            first + (self.size_bytes - first) * row // self.rows for row in (rows.start, rows.stop)
        )
        with open_file(fs, self.path) as stream:
            if rows.start:
                block = read_block(stream, start, stop - start, delimiter=b"\n")
            else:
                block = read_block(stream, 0, stop, delimiter=b"\n")[self.header_bytes :]
        yield from map(self.tidy, self._parse_blocks([block]))

    @contextmanager
    def body(self, fs: AbstractFileSystem) -> Iterator[IO[bytes]]:
        with as_utf8(fs, self.path, self.options) as stream:
            stream.read(self.header_bytes)
            yield stream

    def cells(self, fs: AbstractFileSystem) -> Iterator[pa.RecordBatch]:
        """Everything below the header, before it is tidied."""
        with self.body(fs) as stream:
            yield from (
                self._parse_blocks(quoting.blocks(stream)) if self.requotes else self._parse(stream)
            )

    def tidy(self, cells: pa.RecordBatch) -> pa.RecordBatch:
        """The cells' values, without empty rows or the header of a file that was appended."""
        columns = list(map(self._values, cells.columns))
        if self.header[-1].startswith(UNNAMED):
            columns[-1] = pc.if_else(_is_blank(columns[-1]), None, columns[-1])
        batch = pa.record_batch(columns, schema=cells.schema)
        if len(columns) == 1:
            # pandas writes "" for a null here, because an empty line is no row.
            is_blank = pc.match_substring_regex(cells[0], r"^\s+$").fill_null(False)
            return batch.filter(pc.invert(is_blank))
        # Where null has a word, a row of nulls is a row. Arrow leaves no trace of which it was.
        dropped = [
            _in_every(cells, lambda _, column: _is_blank(column).fill_null(not self.writes_null)),
            _in_every(batch, _is_name) if self.header_lines else None,
        ]
        if masks := [mask for mask in dropped if mask is not None]:
            return batch.filter(pc.invert(reduce(pc.or_, masks)))
        return batch

    def _values(self, cells: pa.Array) -> pa.Array:
        values = cells
        if self.trims:
            values = pc.ascii_trim_whitespace(cells)
            was_spaces = pc.and_(pc.equal(values, ""), pc.not_equal(cells, ""))
            values = pc.if_else(was_spaces, None, values) if was_spaces.true_count else values
        if self.requotes:
            values = pc.utf8_trim(values, quoting.GUARD)
        if nulls := [*self.options.nulls, *[""] * self.quotes_nulls]:
            values = pc.if_else(pc.is_in(values, pa.array(nulls, TEXT)), None, values)
        return quoting.unescaped(values) if self.quoting == "postgres" else values

    def _parse_blocks(self, lines: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        if self.requotes:
            lines = quoting.requoted(lines, self.separator, self.quoting)
        for block in lines:
            # Without the empty line, Arrow would take a U+FEFF at the start for a BOM.
            yield from self._parse(pa.BufferReader(b"\n" + block))

    def _parse(self, stream: Any) -> Iterator[pa.RecordBatch]:
        bare_nulls = MISSING if self.quotes_text else ("", "\\N")
        blank = f'{self.separator} \t"'
        options = (
            pyarrow.csv.ReadOptions(
                column_names=self.header, block_size=quoting.MAX_ROW_BYTES, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if self.quoting in quoting.INSIDE_QUOTES else False,
                escape_char="\\" if self.quoting == "backslash" and not self.requotes else False,
                newlines_in_values=not self.is_splittable,
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self.header, TEXT),
                null_values=[word for word in bare_nulls if word or not self.empty_is_text],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        try:
            with pyarrow.csv.open_csv(stream, *options) as reader:
                yield from reader
        except pa.ArrowInvalid as error:
            if str(error) != "Empty CSV file":
                raise


def _in_every(batch: pa.RecordBatch, test: Callable[[str, pa.Array], pa.Array]) -> pa.Array | None:
    """The rows whose cells all pass, or None as soon as it is clear that there are none."""
    rows = pa.scalar(True)
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if not (rows := pc.and_(rows, test(name, column))).true_count:
            return None
    return rows


def _is_blank(cells: pa.Array) -> pa.Array:
    return pc.equal(pc.ascii_trim_whitespace(cells), "")


def _is_name(name: str, values: pa.Array) -> pa.Array:
    return pc.equal(values.fill_null(""), "" if name.startswith(UNNAMED) else name)


@contextmanager
def as_utf8(fs: AbstractFileSystem, path: str, options: FormatOptions) -> Iterator[IO[bytes]]:
    suffix = suffix_of(path)
    with open_file(fs, path, compression=_FSSPEC_CODECS.get(suffix)) as stored:
        codec = _ARROW_CODECS.get(suffix)
        stream = pa.CompressedInputStream(stored, codec) if codec else stored
        if not options.encoding:
            yield stream
            return
        try:
            native = stream if codec else pa.PythonFile(stream, "r")
            yield pa.transcoding_input_stream(native, options.encoding, "utf-8")
        except UnicodeError as error:
            raise wrong_encoding(path, options) from error


def wrong_encoding(place: str, options: FormatOptions) -> BadInput:
    return BadInput(
        f"{place} is not {options.encoding or 'UTF-8'} text. Set {options.section}.encoding to "
        'what it is, such as utf-16 for Excel\'s "Unicode text" or cp1252 for Windows-1252.'
    )
