"""Two surveyed tables of files, as plain values from which any worker can read a partition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from joinbench.common.errors import JoinbenchError
from joinbench.common.storage import file_system
from joinbench.devices import Device, Frame
from joinbench.workloads.answer import SIDES, How, Side, keeps_unmatched
from joinbench.workloads.join.dataset import Dataset, share_of
from joinbench.workloads.join.files.casts import as_key, conform, to_pandas
from joinbench.workloads.join.files.table_file import TableFile, overlaps


@dataclass(frozen=True)
class Table:
    location: str
    """An absolute path or a URL, from which fsspec finds the file system."""
    files: tuple[TableFile, ...]
    schema: pa.Schema
    """Integers and booleans are nullable only if they hold nulls, keys if either side does."""
    memory_bytes: int
    sources: dict[str, str]
    """For each column of the schema, its name in the files."""
    unmatched_rows: int = 0


@dataclass(frozen=True, kw_only=True)
class Files(Dataset):
    """Made by `survey`."""

    left: Table
    right: Table
    on: tuple[str, ...]
    matched_rows: int = 0
    heaviest_keys: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        return self.on

    def nested_columns(self, sides: Sequence[Side] = SIDES) -> tuple[str, ...]:
        """Lists, structs and maps. Dask's p2p shuffle fails on them: pandas cannot parse the name
        of their type."""
        tables = map(self.table, sides)
        names = (t.sources[f.name] for t in tables for f in t.schema if pa.types.is_nested(f.type))
        return tuple(dict.fromkeys(names))

    def table(self, side: Side) -> Table:
        return self.left if side == "left" else self.right

    def table_rows(self, side: Side) -> int:
        return sum(file.rows for file in self.table(side).files)

    def table_bytes(self, side: Side) -> int:
        return self.table(side).memory_bytes

    def meta(self, side: Side) -> pd.DataFrame:
        return to_pandas(pa.Table.from_batches([], self.table(side).schema))

    def result_rows(self, how: How) -> int:
        kept = (side for side in SIDES if keeps_unmatched(how, side))
        return self.matched_rows + sum(self.table(side).unmatched_rows for side in kept)

    def partition(self, side: Side, index: int, count: int, device: Device) -> Frame:
        table = self.table(side)
        rows = share_of(self.table_rows(side), index, count)
        try:
            read = pa.Table.from_batches(self.batches(side, rows=rows), table.schema)
        except (OSError, ImportError, ValueError) as error:
            raise JoinbenchError(
                f"workload.files.{side}: a worker cannot read {table.location}: {error}\n"
                "Every worker must see the same files at the same path. Put them on a shared file "
                "system, or in an object store for which the workers have the fsspec back end "
                "and credentials. See docs/guides/your-files.md."
            ) from error
        return device.from_host(to_pandas(read))

    def batches(
        self, side: Side, names: Sequence[str] = (), rows: range | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Stream some or all of a table's columns and rows, in their final types."""
        table = self.table(side)
        fs, _ = file_system(table.location)
        schema = pa.schema(map(table.schema.field, names)) if names else table.schema
        sources = [table.sources[name] for name in schema.names]
        wanted = {} if rows is None else dict(overlaps((file.rows for file in table.files), rows))
        for number in range(len(table.files)) if rows is None else wanted:
            file = table.files[number]
            if (size_bytes := fs.size(file.path)) != file.size_bytes:
                raise JoinbenchError(
                    f"workload.files.{side}: {file.path} has {size_bytes:,} bytes, but had "
                    f"{file.size_bytes:,} when the run began. Keep the files unchanged during a "
                    "run, and the same on every machine."
                )
            for batch in file.read(fs, sources, wanted.get(number)):
                columns = [self._column(batch, *each) for each in zip(sources, schema, strict=True)]
                yield pa.record_batch(columns, schema=schema)

    def _column(self, batch: pa.RecordBatch, source: str, field: pa.Field) -> pa.Array:
        if batch.schema.get_field_index(source) < 0:
            return pa.nulls(len(batch), field.type)
        column = conform(batch[source], field)
        return as_key(column) if field.name in self.on else column
