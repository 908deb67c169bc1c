"""A `read_parquet` whose files the engine can scan, and what their footers say of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from math import inf, isnan
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from dask.dataframe.dask_expr.io.io import FusedIO
from dask.dataframe.dask_expr.io.parquet import ReadParquetFSSpec
from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine
from fsspec.implementations.local import LocalFileSystem

from joinbench_accelerator.dask.query.translated import Translated, from_source, require, typed
from joinbench_accelerator.dask.tables import Table, dtypes_in
from joinbench_accelerator.frames.cpu.arrow_tables import arrow_type
from joinbench_accelerator.frames.cpu.parquet_files import footer_checksum, is_foreign
from joinbench_accelerator.plan.operators import RowGroups, Source
from joinbench_accelerator.plan.terms import (
    EXACT_IN_FLOATS,
    LARGEST_SUMMED,
    UNSURE,
    Term,
    Unsupported,
    column,
    digest,
    unavailable,
)

_MOST_FILES = 4096
"""The client reads every footer."""
_VIEW_BYTES = 24
"""What Polars holds for each string besides its text, and some text for those in a dictionary."""
_MOST_ROWS = 2**32 - 1
"""Polars counts a file's rows in 32 bits."""


class ColumnSize(NamedTuple):
    stored_bytes: int
    """Before compression."""
    bounds: tuple[Any, Any] | None
    """Of numbers."""
    dictionary_bytes: float
    """Of the largest dictionary, if all values are in one."""


class Footer(NamedTuple):
    group_rows: tuple[int, ...]
    types: dict[str, pa.DataType]
    full: frozenset[str]
    """The columns that are known to have no nulls."""
    sizes: dict[str, "ColumnSize"]
    pandas: Any
    """What pandas wrote of each column's type."""
    counter: tuple[int, int, int] | None
    """The start, stop and step of an index that was stored as a range."""
    foreign: pa.DataType | None
    """A type for which the engine may refuse the whole file."""
    checksum: int


def scanned(step: Table) -> Translated:
    read = _read_in(step)
    _check_reader(read)
    require(read, filters=[None], categories=[None])
    if {name: value for name, value in (read.kwargs or {}).items() if value is not None}:
        raise Unsupported("it has options for pyarrow")
    pieces = _pieces(step)
    stamps = {piece[0]: _stamp(piece[0]) for each in pieces for piece in each}
    footers = {path: _footer(path, stamp) for path, stamp in stamps.items()}
    if foreign := next(filter(None, (footer.foreign for footer in footers.values())), None):
        raise Unsupported(f"the engine may not open a file that holds {foreign}")
    groups = [group for n, each in enumerate(pieces) for group in _row_groups(n, each, footers)]
    bits = max(group.position + group.rows for group in groups).bit_length()
    identity, rows = digest(list(stamps.values()), pieces), sum(group.rows for group in groups)
    source = Source(identity, len(pieces), rows, bits, tuple(groups))
    stored = list(footers.values())
    return from_source(source, _columns(read, stored), _index(read, stored))


def stored_in(step: Table) -> tuple[int, dict[tuple[str, Any], Term]]:
    """For a `read_parquet` that stays with Dask: its files' rows, and each column and level."""
    _check_reader(read := _read_in(step))
    paths = {piece[0] for each in _pieces(step) for piece in each}
    footers = [_footer(path, _stamp(path)) for path in sorted(paths)]
    columns = zip(read.columns, _columns(read, footers), strict=True)
    terms: dict[tuple[str, Any], Term] = {("column", label): term for label, term in columns}
    terms |= {("level", n): term for n, term in enumerate(_index(read, footers))}
    return sum(sum(footer.group_rows) for footer in footers), terms


def _read_in(step: Table) -> Table:
    return step.operand("_expr") if isinstance(step, FusedIO) else step


def _check_reader(read: Table) -> None:
    if type(read) is not ReadParquetFSSpec or read.engine is not ArrowDatasetEngine:
        raise Unsupported("it reads with another engine or file system than Dask's default")
    if type(read._dataset_info["fs"]) is not LocalFileSystem:
        raise Unsupported("its files are not on a mounted file system")
    if read._plan["empty"]:
        raise Unsupported("it reads no file")


def _pieces(step: Table) -> list[list[Any]]:
    """Of each partition: the paths, each with its row groups."""
    buckets = step._fusion_buckets if isinstance(step, FusedIO) else list(zip(step._partitions))
    parts = _read_in(step)._plan["parts"]
    if not all(isinstance(part, dict) for part in parts) or len(parts) > _MOST_FILES:
        raise Unsupported("its files are too many, or are put together")
    return [[parts[number]["piece"] for number in bucket] for bucket in buckets]


def _stamp(path: str) -> tuple[int, ...]:
    """Dask's checksum is of the files as they were when `read_parquet` was called."""
    try:
        status = Path(path).stat()
    except OSError as error:
        raise Unsupported(f"the client cannot read {path}: {error}") from None
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(_MOST_FILES)
def _footer(path: str, stamp: tuple[int, ...]) -> Footer:
    try:
        checksum = footer_checksum(path)
        with pq.ParquetFile(Path(path)) as file:
            metadata, schema = file.metadata, file.schema_arrow
    except (OSError, pa.ArrowException) as error:
        raise Unsupported(f"the client cannot read {path}: {error}") from None
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    group_rows = tuple(group.num_rows for group in groups)
    if sum(group_rows) != metadata.num_rows or metadata.num_rows > _MOST_ROWS:
        raise Unsupported(f"the engine may miscount the rows of {path}")
    types, full, sizes = dict(zip(schema.names, schema.types, strict=True)), set(), {}
    for number in range(metadata.num_columns):
        stored = metadata.schema.column(number)
        if stored.physical_type == "INT96":
            types.pop(stored.path, None)
        chunks = [group.column(number) for group in groups if group.num_rows]
        statistics = [chunk.statistics for chunk in chunks]
        if not stored.max_definition_level or all(
            each is not None and each.has_null_count and not each.null_count for each in statistics
        ):
            full.add(stored.path)
        type = types.get(stored.path, pa.null())
        is_number = pa.types.is_integer(type) or type in (pa.float32(), pa.float64())
        sizes[stored.path] = _size(chunks, statistics if is_number else [])
    described = schema.pandas_metadata or {}
    if described.get("attributes") or b"PANDAS_ATTRS" in (schema.metadata or ()):
        raise Unsupported("its files have attrs")
    ranges = [each for each in described.get("index_columns", ()) if isinstance(each, dict)]
    if any(each.get("name") is not None for each in ranges):
        raise Unsupported("its index is stored as a range with a name")
    counter = (ranges[0]["start"], ranges[0]["stop"], ranges[0]["step"]) if ranges else None
    pandas, foreign = _pandas_types(schema), next(filter(is_foreign, schema.types), None)
    return Footer(group_rows, types, frozenset(full), sizes, pandas, counter, foreign, checksum)


def _pandas_types(schema: pa.Schema) -> dict[str, str]:
    described = (schema.pandas_metadata or {}).get("columns", ())
    return {each.get("field_name"): each.get("numpy_type") for each in described}


def _size(chunks: Sequence[Any], statistics: Sequence[Any]) -> ColumnSize:
    found = [bound for each in statistics for bound in _bounds(each)]
    bounds = (min(found), max(found)) if found else None
    dictionaries = (
        chunk.data_page_offset - chunk.dictionary_page_offset
        if chunk.has_dictionary_page and chunk.total_uncompressed_size < 2 * chunk.num_values
        else inf
        for chunk in chunks
    )
    stored_bytes = sum(chunk.total_uncompressed_size for chunk in chunks)
    return ColumnSize(stored_bytes, bounds, max(dictionaries, default=0))


def _bounds(statistics: Any) -> tuple[Any, ...]:
    """Some writers give none for floats that include a NaN."""
    if statistics is None:
        return -inf, inf
    if statistics.has_min_max and not (isnan(statistics.min) or isnan(statistics.max)):
        return statistics.min, statistics.max
    return (-inf, inf) if statistics.num_values else ()


def _row_groups(
    partition: int, pieces: Sequence[Any], footers: dict[str, Footer]
) -> Iterator[RowGroups]:
    position = 0
    for path, numbers, _ in pieces:
        footer = footers[path]
        sizes = footer.group_rows or (0,)
        numbers = list(range(len(sizes))) if numbers in (None, [None]) else list(numbers)
        if not numbers or numbers != list(range(numbers[0], numbers[-1] + 1)):
            raise Unsupported("it reads row groups out of their order")
        offset, rows = sum(sizes[: numbers[0]]), sum(sizes[number] for number in numbers)
        # Arrow restores a stored range only if it has as many labels as there are rows.
        label = footer.counter[0] if footer.counter and len(range(*footer.counter)) == rows else 0
        for number in numbers:
            yield RowGroups(
                path, offset, sizes[number], partition, position, label, footer.checksum
            )
            offset, position, label = (first + sizes[number] for first in (offset, position, label))


def _columns(read: Table, footers: Sequence[Footer]) -> list[Term]:
    declared = _pandas_types(read._dataset_info["schema"])
    labelled = zip(read.columns, dtypes_in(read), strict=True)
    return [_column(label, dtype, declared.get(label), footers) for label, dtype in labelled]


def _column(label: Any, dtype: Any, declared: str | None, footers: Sequence[Footer]) -> Term:
    """`declared` is what pandas wrote of it in the file from which Dask has taken `dtype`."""
    has_nulls = not all(label in footer.full for footer in footers)
    term = typed(("column", label), dtype, has_nulls)
    if term.function == "unavailable":
        return term
    expected = arrow_type(term.type) if term.type != UNSURE else pa.from_numpy_dtype(dtype)
    allowed = (expected, pa.string()) if expected == pa.large_string() else (expected,)
    is_stored = all(footer.types.get(label) in allowed for footer in footers)
    if not is_stored or any(footer.pandas.get(label) != declared for footer in footers):
        return unavailable(f"not every file stores {label!r} as {expected}")
    # Polars takes such a name for a pattern.
    if label == "*" or (label.startswith("^") and label.endswith("$")):
        return unavailable(f"a column is named {label!r}")
    sizes = [footer.sizes[label] for footer in footers]
    rows = max(1, sum(sum(footer.group_rows) for footer in footers))
    distinct = min(rows, max(1, *(size.dictionary_bytes for size in sizes)))
    bounds = [bound for size in sizes for bound in size.bounds or ()]
    largest = max(map(abs, bounds), default=0)
    if term.type == UNSURE and dtype == "int64" and largest > EXACT_IN_FLOATS:
        return unavailable(f"pandas may round {label!r} in a partition that has nulls")
    if term.type.startswith("float"):
        term = replace(term, is_unbounded=largest > LARGEST_SUMMED)
    elif bounds and inf not in bounds:
        distinct = min(rows, max(bounds) - min(bounds) + 1)
    text_bytes = _VIEW_BYTES + sum(size.stored_bytes for size in sizes) // rows
    return replace(term, distinct=distinct, text_bytes=text_bytes)


def _index(read: Table, footers: Sequence[Footer]) -> list[Term]:
    names, index = read._dataset_info["index"], read._meta.index
    if names and names != [None]:
        if len(names) == 1 and names[0] in footers[0].types:
            declared = _pandas_types(read._dataset_info["schema"]).get(names[0])
            return [_column(names[0], index.dtype, declared, footers)]
    elif index.dtype == "int64" and index.nlevels == 1 and index.name is None:
        counters = [footer.counter for footer in footers]
        if not any(counters) and not any(footer.pandas for footer in footers):
            return [column(("label",), "int64", False)]
        if all(
            counter and counter[2] == 1 and bool(names or not counter[0]) for counter in counters
        ):
            return [column(("label",), "int64", False)]
        if not names and not any(counters):
            return [column(("label",), "int64", False)]
    return [unavailable("its index is not a column, nor a count of rows")] * index.nlevels
