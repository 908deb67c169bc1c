"""What an engine offers, and the part that all which run Dask collections share."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar
from uuid import uuid4

import dask.dataframe as dd
from dask.typing import Key
from distributed import Client, Future, Worker, futures_of, wait

from joinbench.common.errors import WrongAnswer
from joinbench.devices import Device, Frame
from joinbench.workloads.answer import SIDES, Answer, Column, How, answer_of
from joinbench.workloads.join.dataset import Dataset


class Engine(ABC):
    """One sample's work. Its methods are called in this order, and only `run` is on the clock."""

    runs_tasks: ClassVar[bool] = True
    """If it does not work through Dask, Dask's counters say nothing of where its time went."""

    @abstractmethod
    def load(self) -> None:
        """Put the inputs into the engine's own form, and compile what it needs."""

    @abstractmethod
    def run(self) -> None:
        """Returns when the whole result is held."""

    @abstractmethod
    def answer(self) -> Answer:
        """Raises `WrongAnswer` for a result of the wrong form."""

    def suspicion(self) -> str | None:
        """A known fault of the engine that would explain wrong contents, as a sentence."""
        return None

    @abstractmethod
    def plan(self) -> str:
        """A word or two for what really ran."""

    @abstractmethod
    def release(self) -> None:
        """Drop all but the inputs. It is called however far the others got."""


@dataclass(frozen=True)
class Join:
    """What a join engine is given."""

    dataset: Dataset
    how: How
    device: Device
    partitions: Sequence[Sequence[Future[Frame]]]
    """Of each table, in the device's own frames."""

    @property
    def metas(self) -> list[Frame]:
        return list(map(self.dataset.meta, SIDES))

    def columns_if_named(self, names: Collection[str]) -> list[Column]:
        """The result's columns. Raises `WrongAnswer` if they are not these."""
        columns = self.dataset.columns()
        if sorted(names) != (wanted := sorted(column.name for column in columns)):
            raise WrongAnswer(f"its columns are {sorted(names)}, not {wanted}")
        return columns


class OnDask(Engine):
    def __init__(self, client: Client, inputs: Sequence[Future[Any]]) -> None:
        self.client, self.inputs = client, inputs
        self._made: list[Sequence[Future[Any]]] = []

    @abstractmethod
    def build(self) -> Any:
        """The result as a collection that is not yet computed."""

    def run(self) -> None:
        self.built = self.build()
        self.result = self.client.persist(self.built)
        self.hold(futures_of(self.result))

    def hold(self, futures: Sequence[Future[Any]]) -> None:
        """Wait for them, and keep them until `release`."""
        self._made.append(futures)
        wait(futures)
        # `wait` returns normally when tasks fail; gathering them raises their error.
        if failed := [future for future in futures if future.status == "error"]:
            self.client.gather(failed)

    def checksum(self, of_part: Callable[..., Answer], *arguments: Sequence[Any]) -> Answer:
        """Each part is hashed where it is."""
        answers = self.client.map(of_part, *arguments, key="checksum", pure=False)
        return sum(self.client.gather(answers), Answer())

    def release(self) -> None:
        """The next repeat has the same keys: while any are left, it would get them for nothing."""
        # An operation with nothing to do gives back its input.
        kept = {future.key for future in self.inputs}
        while self._made:
            futures = [future for future in self._made.pop() if future.key not in kept]
            self.client.cancel(futures)
            self.client.run(_until_freed, [future.key for future in futures], on_error="ignore")


async def _until_freed(keys: list[Key], dask_worker: Worker) -> None:
    while any(key in dask_worker.data for key in keys):
        await asyncio.sleep(0.005)


class DaskJoin(OnDask):
    def __init__(self, client: Client, join: Join) -> None:
        super().__init__(client, futures_of(join.partitions))
        self.join = join

    def load(self) -> None:
        self.tables = list(map(table_of, self.join.partitions, self.join.metas))

    def answer(self) -> Answer:
        columns = self.join.columns_if_named(list(self.result.columns))
        work = partial(answer_of, columns=columns, device=self.join.device)
        return self.checksum(work, futures_of(self.result))


def table_of(partitions: Sequence[Future[Frame]], meta: Frame) -> dd.DataFrame:
    """As `persist` gives it. `from_delayed` would add a task, and a second key, to each."""
    graph, divisions = {own.key: own for own in partitions}, (None,) * (len(partitions) + 1)
    # Dask reuses an expression of the same name, whose futures may be a closed client's.
    table: dd.DataFrame = dd.from_graph(graph, meta, divisions, list(graph), f"table-{uuid4().hex}")
    return table
