"""The functions in which Dask's own writers hand a partition over, and a task's annotations."""

from typing import Any

import dask.array.core
import dask.bag.avro
import dask.bag.core
from dask.dataframe.io.orc.arrow import ArrowORCEngine
from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine
from dask.dataframe.io.parquet.core import NONE_LABEL, ToParquetFunctionWrapper
from distributed import Worker
from distributed.worker import thread_state

UNNAMED_INDEX = NONE_LABEL
"""The column that `to_parquet` makes of an index with no name."""

PARQUET_DATASET = ArrowDatasetEngine, "initialize_write"
PARQUET_PARTITION = ToParquetFunctionWrapper, "__call__"
ORC_PARTITION = ArrowORCEngine, "write_partition"
ARRAY_CHUNK = dask.array.core, "load_store_chunk"
TEXT_PARTITION = dask.bag.core, "_to_textfiles_chunk"
AVRO_PARTITION = dask.bag.avro, "_write_avro_part"


def parquet_file(writer: ToParquetFunctionWrapper, block_index: tuple[int]) -> str:
    """Its name in the dataset's folder, or in each of the folders of `partition_on`."""
    number = block_index[0] + writer.i_offset
    return str(writer.name_function(number)) if writer.name_function else f"part.{number}.parquet"


def running_task() -> tuple[Worker, Any, dict[str, Any]] | None:
    """Of this thread: the worker, the task's key and its annotations."""
    if not (state := getattr(thread_state, "execution_state", None)):
        return None
    worker, key = state["worker"], getattr(thread_state, "key", None)
    task = worker.state.tasks.get(key)
    return worker, key, (task and task.annotations) or {}
