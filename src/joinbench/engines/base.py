"""What an engine offers. It never knows of Prefect, the store or the report."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from distributed import Client

from joinbench.workloads.base import Answer


class Engine(ABC):
    """One sample's work. Its methods are called in this order, and only `run` is on the clock."""

    runs_tasks: ClassVar[bool] = True
    """If it does not work through Dask, Dask's counters say nothing of where its time went."""

    def __init__(self, client: Client, problem: Any) -> None:
        """`problem` is from the workload. For a join it is a `Join`."""
        self.client, self.problem = client, problem

    def load(self) -> None:  # noqa: B027 (optional)
        """Put the inputs into the engine's own form, and compile what it needs."""

    @abstractmethod
    def run(self) -> None:
        """Returns when the whole result is held."""

    @abstractmethod
    def answer(self) -> Answer:
        """Counts and hashes the result. Raises `WrongAnswer` for one of the wrong form."""

    def suspicion(self) -> str | None:
        """A known fault of the engine that would explain wrong contents, as a sentence."""
        return None

    def plan(self) -> str | None:
        """A word or two for what really ran."""
        return None

    def release(self) -> None:  # noqa: B027 (optional)
        """Drop all but the inputs. It is called however far the others got."""
