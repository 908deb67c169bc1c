"""What joining the user's files must give. DuckDB does the matching, beside the flow.

It sees only keys, under names of our own, and each row's share of the checksum.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from errno import EDQUOT, ENOSPC
from os import cpu_count
from tempfile import TemporaryDirectory, gettempdir

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from joinbench.common.errors import JoinbenchError
from joinbench.common.progress import Progress
from joinbench.devices import get_device
from joinbench.workloads.answer import (
    SIDES,
    Column,
    How,
    Side,
    answer_of_shares,
    input_share,
    null_share,
)
from joinbench.workloads.base import Answer
from joinbench.workloads.join.files.casts import TEXT, to_pandas
from joinbench.workloads.join.files.dataset import Files

# A local cluster shares this machine, and DuckDB would take 80% of it.
MEMORY_LIMIT = "1GiB"
_JOINS = {"inner": "INNER", "left": "LEFT", "right": "RIGHT", "outer": "FULL"}


def known_answer(files: Files, how: How) -> Answer:
    columns, keys = files.columns(), _key_schema(files)
    schema = keys.append(pa.field("share", pa.uint64())).append(pa.field("of_keys", pa.uint64()))
    matching = " AND ".join(f"l.{name} IS NOT DISTINCT FROM r.{name}" for name in keys.names)
    no_left, no_right = (int(null_share(c for c in columns if c.origin == s)) for s in SIDES)
    with _database(
        "work out the answer", files, schema, lambda side: _shares(files, side, columns)
    ) as db:
        joined = db.sql(
            f"""
            SELECT coalesce(l.share, {no_left}::UBIGINT), coalesce(r.share, {no_right}::UBIGINT),
                coalesce(l.of_keys, r.of_keys)
            FROM left_rows l {_JOINS[how]} JOIN right_rows r ON {matching}
            """
        )
        total = Answer()
        for batch in joined.to_arrow_reader(2**16):
            # NumPy adds them, because sums of hashes must wrap round and DuckDB's do not.
            total += answer_of_shares(np.sum([c.to_numpy() for c in batch.columns], axis=0))
    return total


def second_opinion(files: Files, how: How) -> Answer:
    """For when DuckDB is itself on trial: pandas matches the keys' hashes, in memory."""
    columns, sides = files.columns(), []
    for side in SIDES:
        parts = [np.stack(share[-2:], axis=1) for share in _shares(files, side, columns)]
        shares = np.concatenate([np.empty((0, 2), np.uint64), *parts])
        sides.append(pd.DataFrame(shares, columns=[side, "key"]).astype({side: "UInt64"}))
    nulls = {
        side: null_share(column for column in columns if column.origin == side) for side in SIDES
    }
    joined = sides[0].merge(sides[1], how, on="key").fillna(nulls)
    return answer_of_shares(joined.astype(np.uint64).to_numpy().sum(axis=1))


def with_counts(files: Files) -> Files:
    """Fill in the size of every kind of join, from how often each side holds each key."""
    keys = _key_schema(files)
    names = ", ".join(keys.names)

    def keys_of(side: Side) -> Iterator[list[pa.Array]]:
        return (_keys(batch, files) for batch in files.batches(side, files.keys))

    with _database("count the keys", files, keys, keys_of) as db:
        db.execute(
            f"""
            CREATE TABLE counts AS
            SELECT {names}, count(*) FILTER (is_left) AS l, count(*) FILTER (NOT is_left) AS r
            FROM (SELECT *, true AS is_left FROM left_rows
                UNION ALL SELECT *, false FROM right_rows)
            GROUP BY {names}
            """
        )
        [(matched, left_only, right_only)] = db.sql(
            "SELECT sum(l::HUGEINT * r), sum(l) FILTER (r = 0), sum(r) FILTER (l = 0) FROM counts"
        ).fetchall()
        heaviest = db.sql(
            f"FROM counts WHERE l::HUGEINT * r > 1 ORDER BY l::HUGEINT * r DESC, {names} LIMIT 3"
        ).to_arrow_table()
    return replace(
        files,
        left=replace(files.left, unmatched_rows=left_only or 0),
        right=replace(files.right, unmatched_rows=right_only or 0),
        matched_rows=matched or 0,
        heaviest_keys=tuple(_described(heaviest[n : n + 1], files) for n in range(len(heaviest))),
    )


@contextmanager
def _database(
    doing: str,
    files: Files,
    schema: pa.Schema,
    batches_of: Callable[[Side], Iterable[list[pa.Array]]],
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Offline and quiet, with the views left_rows and right_rows, and a folder to spill to."""
    progress = Progress(doing, sum(map(files.table_rows, SIDES)))
    with progress, TemporaryDirectory(prefix="joinbench-") as folder:
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "preserve_insertion_order": False,
            "temp_directory": f"{folder}/spill",
            "threads": min(cpu_count() or 1, 4),
        }
        try:
            with duckdb.connect(config=config) as db:
                db.execute("SET enable_progress_bar = false")
                for side in SIDES:
                    # From a file, DuckDB knows which side of a join is smaller.
                    path = f"{folder}/{side}.parquet"
                    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
                        for columns in batches_of(side):
                            writer.write(pa.record_batch(columns, schema=schema))
                            progress.done += len(columns[0])
                    db.read_parquet(path).create_view(f"{side}_rows")
                yield db
        except (duckdb.OutOfMemoryException, duckdb.IOException, OSError) as error:
            if isinstance(error, OSError) and error.errno not in (ENOSPC, EDQUOT):
                raise
            raise JoinbenchError(
                f"DuckDB ran out of room while matching the keys in {gettempdir()}. "
                f"Set TMPDIR to a folder with more free space. It said: {error}"
            ) from error


def _described(row: pa.Table, files: Files) -> str:
    cells = []
    for key, column in zip(files.keys, row.columns, strict=False):
        value = column.cast(files.left.schema.field(key).type)[0].as_py()
        cells.append(f"{key}={'null' if value is None else repr(str(value))[1:-1][:60]}")
    return f"{', '.join(cells)} ({row['l'][0].as_py():,} left x {row['r'][0].as_py():,} right rows)"


def _shares(files: Files, side: Side, columns: Sequence[Column]) -> Iterator[list[pa.Array]]:
    cpu = get_device("cpu")
    for batch in files.batches(side):
        frame = to_pandas(pa.Table.from_batches([batch]))
        yield _keys(batch, files) + [
            pa.array(input_share(frame, [c for c in columns if c.origin == origin], cpu))
            for origin in (side, "key")
        ]


def _key_schema(files: Files) -> pa.Schema:
    types = (_exact(files.left.schema.field(key).type) for key in files.keys)
    return pa.schema((f"k{number}", kind) for number, kind in enumerate(types))


def _keys(batch: pa.RecordBatch, files: Files) -> list[pa.Array]:
    return [batch[key].cast(_exact(batch[key].type)) for key in files.keys]


def _exact(kind: pa.DataType) -> pa.DataType:
    """DuckDB rounds some times to microseconds, and wide decimals to floats."""
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    return TEXT if pa.types.is_decimal(kind) else kind
