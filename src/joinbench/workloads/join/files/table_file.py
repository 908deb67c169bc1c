"""One file of a table, in either format, from which a range of rows can be streamed."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pyarrow as pa
from fsspec import AbstractFileSystem

from joinbench.workloads.join.files.casts import TEXT

UNNAMED = "Unnamed: "
"""With its number, the name of a column that has none."""


@dataclass(frozen=True, kw_only=True)
class TableFile(ABC):
    path: str
    size_bytes: int
    rows: int = 0
    hive_columns: dict[str, str | None] = field(default_factory=dict)
    """The values that folders such as ``year=2024`` give to every row."""
    renamed: dict[str, str] = field(default_factory=dict)
    """Names as the file spells them, and as the table does."""

    def read(
        self, fs: AbstractFileSystem, names: Collection[str], rows: range | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Batches with at least those of the columns that the file has, untyped if from text.

        Ranges that cover ``range(self.rows)`` once give each row once.
        """
        return map(self.in_table, self._read(fs, set(map(self.own_name, names)), rows))

    def own_name(self, name: str) -> str:
        return next(
            (name_in_file for name_in_file, common in self.renamed.items() if common == name), name
        )

    def in_table(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With the folders' columns, and the table's names."""
        for name, value in self.hive_columns.items():
            batch = batch.append_column(name, pa.repeat(pa.scalar(value, TEXT), len(batch)))
        names = [self.renamed.get(name, name) for name in batch.schema.names]
        return batch.rename_columns(names) if self.renamed else batch

    @abstractmethod
    def _read(
        self, fs: AbstractFileSystem, names: Collection[str], rows: range | None
    ) -> Iterator[pa.RecordBatch]: ...


def suffix_of(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def overlaps(sizes: Iterable[int], rows: range) -> Iterator[tuple[int, range]]:
    """Which of some consecutive pieces hold these rows, and where in each piece they are."""
    start = 0
    for number, size in enumerate(sizes):
        if inside := range(max(rows.start - start, 0), min(rows.stop - start, size)):
            yield number, inside
        start += size


def sliced(batches: Iterable[pa.RecordBatch], rows: range) -> Iterator[pa.RecordBatch]:
    start = 0
    for batch in batches:
        if start + len(batch) > rows.start:
            yield batch[max(rows.start - start, 0) : rows.stop - start]
        start += len(batch)
        if start >= rows.stop:
            return
