"""The joins that `joins.py` races. Each starts from tables in its own memory and format, and its
clock stops when it holds the whole result. Checking the answer is off the clock.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import duckdb
import polars as pl
import pyarrow as pa
from distributed import futures_of, wait

from joinbench.devices import get_device
from joinbench.engines import get_engine
from joinbench.measure.watch import restore_placement
from joinbench.workloads.answer import SIDES, answer_of
from joinbench.workloads.base import Answer
from joinbench.workloads.join.dataset import Join
from joinbench.workloads.join.tables import choose_partitions, place_partitions

CPU = get_device("cpu")
POLARS = {"polars-streaming": "streaming", "polars-in-memory": "in-memory"}
_BATCH_ROWS = 2**18


def persisted(client, dataset, partitions=None):
    """Each table's partitions, and the worker that holds each."""
    threads = sum(client.nthreads().values())
    counts = [partitions or choose_partitions(dataset, side, threads, CPU) for side in SIDES]
    made = place_partitions(client, dataset, counts, CPU)
    wait(futures_of(made))
    return made, {key: holders[0] for key, holders in client.who_has(futures_of(made)).items()}


def in_arrow(dataset):
    """The same rows as the workers hold, for the engines that run in this process."""
    with ThreadPoolExecutor() as threads:
        return [
            pa.concat_tables(
                threads.map(
                    lambda index, side=side: pa.Table.from_pandas(
                        dataset.partition(side, index, 8, CPU), preserve_index=False
                    ),
                    range(8),
                )
            )
            for side in SIDES
        ]


class OnDask:
    def __init__(self, name, client, tables, dataset, how):
        (partitions, self.homes), self.client, self.dataset = tables, client, dataset
        self.engine = get_engine(name)(client, Join(dataset, how, CPU, partitions))
        self.clear()

    def join(self):
        with self.client.as_current():
            self.engine.run()
        return self.engine.result

    def answer(self, _):
        return self.engine.answer()

    def rows(self, result):
        return sum(self.client.gather(self.client.map(len, futures_of(result), pure=False)))

    def clear(self):
        """Drop the result, and any copy of an input, which would save the next a transfer."""
        self.engine.release()
        self.client.run_on_scheduler(restore_placement, self.homes)
        self.engine.load()


class InProcess:
    def __init__(self, dataset, how):
        self.dataset, self.how = dataset, how
        self.columns = dataset.columns()

    def answer_of_batches(self, batches):
        with ThreadPoolExecutor(2) as threads:
            return sum(threads.map(self._answer_of_batch, batches), Answer())

    def _answer_of_batch(self, batch):
        return answer_of(batch.to_pandas(), self.columns, CPU)

    def clear(self):
        pass


class DuckDB(InProcess):
    def __init__(self, arrow, dataset, how, threads):
        super().__init__(dataset, how)
        self.database = duckdb.connect(config={"threads": threads})
        self.database.execute("SET preserve_insertion_order = false")
        for side, rows in zip(SIDES, arrow, strict=True):
            self.database.from_arrow(rows).create(f"{side}_table")
        chosen = ", ".join(
            column.name
            if column.origin == "key"
            else f"{column.origin}_table.{column.source} AS {column.name}"
            for column in self.columns
        )
        self.query = (
            f"CREATE TEMP TABLE result AS SELECT {chosen} FROM left_table "
            f"{'full' if how == 'outer' else how} JOIN right_table "
            f"USING ({', '.join(dataset.keys)})"
        )

    def join(self):
        self.database.execute(self.query)

    def answer(self, _):
        return self.answer_of_batches(self.database.table("result").to_arrow_reader(_BATCH_ROWS))

    def rows(self, _):
        return len(self.database.table("result"))

    def clear(self):
        self.database.execute("DROP TABLE result")


class Polars(InProcess):
    def __init__(self, name, frames, dataset, how):
        super().__init__(dataset, how)
        left, right = (
            frame.lazy().rename({c.source: c.name for c in self.columns if c.origin == side})
            for side, frame in zip(SIDES, frames, strict=True)
        )
        self.engine = POLARS[name]
        self.query = left.join(
            right, on=dataset.keys, how="full" if how == "outer" else how, coalesce=True
        )

    @staticmethod
    def frames(arrow, threads):
        # Polars reads this as it starts its threads, on first use.
        os.environ["POLARS_MAX_THREADS"] = str(threads)
        return [pl.from_arrow(rows, rechunk=True) for rows in arrow]

    def join(self):
        return self.query.collect(engine=self.engine)

    def answer(self, result):
        return self.answer_of_batches(result.iter_slices(_BATCH_ROWS))

    def rows(self, result):
        return len(result)
