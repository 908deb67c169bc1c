"""How cudf-polars reads frames that workers hold, and where it leaves a result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

import cudf
import polars as pl
import pylibcudf as plc
from cudf_polars.containers import DataFrame, DataType
from cudf_polars.engine.rank_local_store import require_store
from cudf_polars.streaming.rank_aware_source import RankAwareSource, SizedChunks
from cudf_polars.utils.cuda_stream import get_cuda_stream

LocalFrames = Callable[[], list[Any]]
"""Called on a worker, it gives that worker's part of a table, as cuDF frames."""


class WorkerSource(RankAwareSource):  # type: ignore[misc]
    """For Polars' `register_io_source`. Each rank reads the frames that its worker holds."""

    def __init__(self, frames: LocalFrames, schema: pl.Schema) -> None:
        self._frames, self._schema = frames, schema

    def __call__(
        self,
        with_columns: list[str] | None,
        predicate: pl.Expr | None,
        n_rows: int | None,
        batch_size: int | None,
        rank: int = 0,
        nranks: int = 1,
    ) -> SizedChunks:
        # The engine applies any predicate itself, and never asks for a number of rows.
        names, frames = with_columns or self._schema.names(), self._frames()
        if not frames:
            return SizedChunks(1, [pl.DataFrame(schema=self._schema).select(names)])
        return SizedChunks(len(frames), self._chunks(frames, names))

    def _chunks(self, frames: list[Any], names: list[str]) -> Iterator[DataFrame]:
        dtypes = [DataType(self._schema[name]) for name in names]
        for frame in frames:
            table = plc.Table([frame[name].to_pylibcudf()[0] for name in names])
            yield DataFrame.from_table(table, names, dtypes, get_cuda_stream())


def left_on_workers(result: Any) -> tuple[list[str], LocalFrames]:
    """The names of a result's columns, and its frames, which can be read only once."""
    return list(result._schema), partial(_take, result._uid, result._query_id, result._ranks)


def _take(engine: str, query: UUID, ranks: Sequence[int]) -> list[Any]:
    parts, frames = [], []
    for rank in ranks:
        with suppress(RuntimeError):  # Another worker has that rank.
            parts.append(require_store(engine).pop(query, rank))
    for part in parts:
        series = map(cudf.Series.from_pylibcudf, part.table.columns())
        frames.append(cudf.DataFrame(dict(zip(part.column_names, series, strict=True))))
    return frames
