"""Polars, with its default engine. Its threads are set before it is imported."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from joinbench.engines.one_machine.library import Library
from joinbench.workloads.tpch import Data, in_polars


class Polars(Library):
    def __init__(self, threads: int, memory_bytes: int, scratch: str) -> None:
        super().__init__(threads, memory_bytes, scratch)
        # This starts its threads.
        pl.LazyFrame({"key": range(9)}).group_by("key").len().collect()

    def prepare_join(
        self, tables: Sequence[pa.Table], keys: list[str], how: Any, has_null_keys: bool
    ) -> None:
        left, right = (pl.DataFrame(table).rechunk().lazy() for table in tables)
        self._join = left.join(right, keys, how, nulls_equal=has_null_keys, coalesce=True)

    def join(self) -> None:
        self._result = self._join.collect()

    def joined(self) -> Iterator[pa.Table]:
        return (rows.to_arrow() for rows in self._result.iter_slices(2**18))

    def load_queries(self, data: Data) -> None:
        self._data = data

    def query(self, name: str) -> None:
        self._result = in_polars.query(name, self._data).collect()

    def result_of_query(self) -> pa.Table:
        return self._result.to_arrow()
