"""DuckDB, offline and in memory, with a folder to spill to."""

import glob
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files

import duckdb
import pyarrow as pa

from joinbench.engines.one_machine.library import Library
from joinbench.workloads import tpch

_MEMORY_SHARE = 0.6
"""Its limit does not cover all that it holds, and the workers are still there."""


class DuckDB(Library):
    def __init__(self, threads: int, memory_bytes: int, scratch: str) -> None:
        super().__init__(threads, memory_bytes, scratch)
        self._db = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": f"{int(_MEMORY_SHARE * memory_bytes)}B",
                "preserve_insertion_order": False,
                "temp_directory": f"{scratch}/spill",
                "threads": threads,
            }
        )
        self._db.execute("SET enable_progress_bar = false")
        # It imports pandas for its first result in Arrow.
        self._db.sql("SELECT sum(range) FROM range(9)").to_arrow_table()

    def prepare_join(
        self, tables: Sequence[pa.Table], keys: list[str], how: str, has_null_keys: bool
    ) -> None:
        for name, table in zip("lr", tables, strict=True):
            self._db.from_arrow(table).create(name)
        equals = "IS NOT DISTINCT FROM" if has_null_keys else "="
        matching = " AND ".join(f"l.{key} {equals} r.{key}" for key in keys)
        shown = {"right": "r.{0}", "full": "coalesce(l.{0}, r.{0})"}.get(how, "l.{0}")
        columns = [f"{shown.format(key)} AS {key}" for key in keys]
        columns += [name for table in tables for name in table.schema.names if name not in keys]
        self._sql = f"SELECT {', '.join(columns)} FROM l {how} JOIN r ON {matching}"

    def join(self) -> None:
        self._db.execute(f"CREATE TABLE joined AS {self._sql}")

    def joined(self) -> Iterator[pa.RecordBatch]:
        yield from self._db.table("joined").to_arrow_reader(2**18)

    def load_queries(self, data: tpch.Data) -> None:
        text = files(tpch).joinpath("queries.sql").read_text().replace("$scale", repr(data.scale))
        _, *parts = re.split(r"(?m)^-- (q\d+)$", text)
        self._queries = dict(zip(parts[::2], parts[1::2], strict=True))
        for name, paths in data.files.items():
            self._db.read_parquet(list(map(glob.escape, paths))).create_view(name)

    def query(self, name: str) -> None:
        self._result = self._db.sql(self._queries[name]).to_arrow_table()

    def result_of_query(self) -> pa.Table:
        return self._result
