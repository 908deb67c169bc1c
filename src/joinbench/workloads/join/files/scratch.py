"""DuckDB as joinbench uses it: offline, quiet, and with a temporary folder to spill to."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from errno import EDQUOT, ENOSPC
from os import cpu_count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from joinbench.common.errors import JoinbenchError

# A local cluster shares this machine, and DuckDB would take 80% of it.
MEMORY_LIMIT = "1GiB"


@dataclass(frozen=True)
class Scratch:
    db: duckdb.DuckDBPyConnection
    folder: Path

    def load(self, view: str, schema: pa.Schema, batches: Iterable[Sequence[pa.Array]]) -> None:
        """Make a view of a stream. From a file, DuckDB knows which side of a join is smaller."""
        path = self.folder / f"{view}.parquet"
        with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for columns in batches:
                writer.write(pa.record_batch(list(columns), schema=schema))
        self.db.read_parquet(str(path)).create_view(view)


@contextmanager
def scratch() -> Iterator[Scratch]:
    with TemporaryDirectory(prefix="joinbench-") as folder:
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "preserve_insertion_order": False,
            "temp_directory": str(Path(folder, "spill")),
            "threads": min(cpu_count() or 1, 4),
        }
        with duckdb.connect(config=config) as db:
            db.execute("SET enable_progress_bar = false")
            try:
                yield Scratch(db, Path(folder))
            except (duckdb.OutOfMemoryException, duckdb.IOException, OSError) as error:
                if isinstance(error, OSError) and error.errno not in (ENOSPC, EDQUOT):
                    raise
                raise JoinbenchError(
                    f"DuckDB ran out of room while matching the keys in {gettempdir()}. "
                    f"Set TMPDIR to a folder with more free space. It said: {error}"
                ) from error
