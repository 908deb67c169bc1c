"""One Parquet file: its columns from the footer, and its rows."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from joinbench.common.errors import BadInput
from joinbench.common.storage import open_file
from joinbench.workloads.join.files.casts import plain_type
from joinbench.workloads.join.files.columns import quoted
from joinbench.workloads.join.files.table_file import TableFile, overlaps, sliced

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_open = partial(
    pq.ParquetFile, pre_buffer=False, buffer_size=2**20, page_checksum_verification=True
)


@dataclass(frozen=True, kw_only=True)
class ParquetFile(TableFile):
    range_index: tuple[str, int, int] | None
    """The name, start and step of a pandas RangeIndex, which is stored as no column."""
    int96_unit: str
    """For Spark's timestamps. As nanoseconds, 9999-12-31 would silently become 1816-03-29."""

    def _read(
        self, fs: AbstractFileSystem, names: Collection[str], rows: range | None
    ) -> Iterator[pa.RecordBatch]:
        # Arrow reads a little of each column in turn, so whatever was read ahead would be lost.
        with open_file(fs, self.path, cache_type="none") as stream:
            file = _open(stream, coerce_int96_timestamp_unit=self.int96_unit)
            stored = [name for name in file.schema_arrow.names if name in names]
            rows = range(file.metadata.num_rows) if rows is None else rows
            sizes = (file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))
            position = rows.start
            for group, wanted in overlaps(sizes, rows):
                batches = file.iter_batches(row_groups=[group], columns=stored, use_threads=False)
                for batch in sliced(batches, wanted):
                    yield self._with_index(batch, position)
                    position += len(batch)

    def _with_index(self, batch: pa.RecordBatch, position: int) -> pa.RecordBatch:
        if self.range_index is None:
            return batch
        name, start, step = self.range_index
        first = start + position * step
        return batch.append_column(name, pa.arange(first, first + len(batch) * step, step))


def read_footer(
    stream: IO[bytes], path: str, size_bytes: int
) -> tuple[ParquetFile, list[tuple[str, pa.DataType | None]]]:
    """The file, and the name and type of each column."""
    unit = _int96_unit(stream, path)
    footer = _open(stream, coerce_int96_timestamp_unit=unit)
    schema, rows = footer.schema_arrow, footer.metadata.num_rows
    index = _range_index(schema)
    columns = [(f.name, plain_type(f.type)) for f in schema if not _UNNAMED_INDEX.fullmatch(f.name)]
    file = ParquetFile(
        path=path, size_bytes=size_bytes, rows=rows, range_index=index, int96_unit=unit
    )
    return file, [*columns, (index[0], pa.int64())] if index else columns


def _range_index(schema: pa.Schema) -> tuple[str, int, int] | None:
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        name = index.get("name") if isinstance(index, dict) else None
        if isinstance(name, str) and name not in schema.names and not _UNNAMED_INDEX.match(name):
            return name, index["start"], index["step"]
    return None


def _int96_unit(stream: IO[bytes], path: str) -> str:
    """Spark's timestamps may be beyond the reach of nanoseconds, and Hive's may need them."""
    coarse, fine = (_open(stream, coerce_int96_timestamp_unit=unit) for unit in ("us", "ns"))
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
            f"{path} has nanoseconds, and also times outside 1677 to 2262, in {quoted(names)}. "
            "No type holds both. Round them to microseconds."
        )
    return "ns" if is_fine else "us"
