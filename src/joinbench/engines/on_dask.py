"""Engines that compute a Dask collection."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import dask.dataframe as dd
from distributed import Client, Future, futures_of, wait

from joinbench.devices import Frame
from joinbench.engines.base import Engine
from joinbench.internals.distributed import drop
from joinbench.workloads.answer import answer_of, answer_of_parts
from joinbench.workloads.base import Answer
from joinbench.workloads.join.dataset import Join


class OnDask(Engine):
    def __init__(self, client: Client, problem: Any) -> None:
        super().__init__(client, problem)
        self._made: list[Sequence[Future[Any]]] = []

    @abstractmethod
    def build(self) -> Any:
        """The result as a collection that is not yet computed."""

    def run(self) -> None:
        self.built = self.build()
        # A job that has computed and written all by itself leaves nothing to do.
        is_done = isinstance(self.built, list) and not self.built
        self.result: Any = [] if is_done else self.client.persist(self.built)
        self.hold(futures_of(self.result))

    def hold(self, futures: Sequence[Future[Any]]) -> None:
        """Wait for them, and keep them until `release`."""
        self._made.append(futures)
        wait(futures)
        # `wait` returns normally when tasks fail; gathering them raises their error.
        if failed := [future for future in futures if future.status == "error"]:
            self.client.gather(failed)

    def release(self) -> None:
        """The next repeat has the same keys: while any are left, it would get them for nothing."""
        # An operation with nothing to do gives back its input.
        kept = {future.key for future in futures_of(self.problem.partitions)}
        while self._made:
            drop(self.client, [future for future in self._made.pop() if future.key not in kept])


class DaskJoin(OnDask):
    problem: Join

    def load(self) -> None:
        self.tables = list(map(table_of, self.problem.partitions, self.problem.metas))

    def answer(self) -> Answer:
        columns = self.problem.columns_if_named(list(self.result.columns))
        work = partial(answer_of, columns=columns, device=self.problem.device)
        return answer_of_parts(self.client, work, futures_of(self.result))


def table_of(partitions: Sequence[Future[Frame]], meta: Frame) -> dd.DataFrame:
    """As `persist` gives it. `from_delayed` would add a task, and a second key, to each."""
    graph, divisions = (
        {future.key: future for future in partitions},
        (None,) * (len(partitions) + 1),
    )
    # Dask reuses an expression of the same name, whose futures may be a closed client's.
    table: dd.DataFrame = dd.from_graph(graph, meta, divisions, list(graph), f"table-{uuid4().hex}")
    return table
