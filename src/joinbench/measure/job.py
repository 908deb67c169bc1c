"""What the stages are told about the work, and what they tell each other."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

if TYPE_CHECKING:
    from distributed import Client, Future

    from joinbench.engines.base import Engine
    from joinbench.workloads.answer import Answer, How
    from joinbench.workloads.array.field import Field
    from joinbench.workloads.join.dataset import Dataset

Partitions: TypeAlias = "list[list[Future[Any]]]"
"""Those of each input."""


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The data as it was really made."""

    input_bytes: int
    left_rows: int | None = None
    right_rows: int | None = None
    left_partitions: int | None = None
    right_partitions: int | None = None


class Work(Protocol):
    """A job on its cluster. `name` is an engine's, or an array operation's."""

    def generate(self) -> tuple[Partitions, Inputs]:
        """The inputs, which the workers now hold, and their size."""

    def known_answer(self, name: str) -> "Answer": ...

    def engine(self, name: str, inputs: Partitions) -> "Engine": ...


@dataclass(frozen=True, kw_only=True)
class Job:
    work: ClassVar[str]
    """By name, so that the flow need not import Dask's collections."""
    unit: ClassVar[str]
    prefix: str
    """Starts the name of all that this run keeps on the cluster."""
    device: str

    def on(self, client: "Client") -> Work:
        work: Work = resolve_name(self.work)(client, self)
        return work


@dataclass(frozen=True, kw_only=True)
class JoinJob(Job):
    work = "joinbench.measure.join_work:JoinWork"
    unit = "rows"
    dataset: "Dataset"
    how: "How"
    partitions: int | None
    thread_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class ArrayJob(Job):
    work = "joinbench.measure.array_work:ArrayWork"
    unit = "values"
    field: "Field"
