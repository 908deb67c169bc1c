"""What DuckDB and Polars have in common, in the process that runs one. pandas is loaded late."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from joinbench.workloads.base import Answer
from joinbench.workloads.tpch import Data

if TYPE_CHECKING:
    from joinbench.workloads.answer import Column, How


class Library(ABC):
    """It knows the columns of a join by their places in the result, and never by users' names."""

    def __init__(self, threads: int, memory_bytes: int, scratch: str) -> None:
        self._parts: dict[str, list[pa.Table]] = {"left": [], "right": []}

    def add(self, side: str, rows: pa.Table) -> None:
        self._parts[side].append(rows)

    def load_join(self, columns: "Sequence[Column]", how: "How") -> None:
        self._columns, self._types, tables = columns, {}, []
        for side, parts in self._parts.items():
            whole, converted = pa.concat_tables(parts, promote_options="permissive"), {}
            for at, column in enumerate(columns):
                if column.origin in (side, "key"):
                    self._types[at] = whole[column.source].type
                    converted[f"c{at}"] = whole[column.source].cast(_carried_as(self._types[at]))
            tables.append(pa.table(converted))
        self._parts.clear()
        keys = [f"c{at}" for at, column in enumerate(columns) if column.origin == "key"]
        has_nulls = any(table[key].null_count for table in tables for key in keys)
        self.prepare_join(tables, keys, "full" if how == "outer" else how, has_nulls)

    def answer_of_join(self) -> Answer:
        import pandas as pd

        from joinbench.devices import get_device
        from joinbench.workloads.answer import answer_of

        total = Answer()
        for rows in self.joined():
            cells = {}
            for at, column in enumerate(self._columns):
                values = rows[f"c{at}"].cast(_carried_as(self._types[at]))
                values = values if column.kind == "time" else values.cast(self._types[at])
                cells[column.name] = pd.arrays.ArrowExtensionArray(values)
            total += answer_of(pd.DataFrame(cells, copy=False), self._columns, get_device("cpu"))
        return total

    @abstractmethod
    def prepare_join(
        self, tables: Sequence[pa.Table], keys: list[str], how: str, has_null_keys: bool
    ) -> None:
        """Null keys match each other, as in pandas."""

    @abstractmethod
    def join(self) -> None: ...

    @abstractmethod
    def joined(self) -> Iterator[pa.Table | pa.RecordBatch]: ...

    @abstractmethod
    def load_queries(self, data: Data) -> None: ...

    @abstractmethod
    def query(self, name: str) -> None: ...

    @abstractmethod
    def result_of_query(self) -> pa.Table: ...


def _carried_as(kind: pa.DataType) -> pa.DataType:
    """Both would round some times to a unit of their own, and have no decimals past 38 digits."""
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    return pa.large_string() if pa.types.is_decimal256(kind) else kind
