"""What a workload says. It never knows which engine runs it, or how time is taken.

Commands that only show runs use these classes too, so a workload imports anything slow, such as
pandas, inside its methods.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

if TYPE_CHECKING:
    from distributed import Client, Future

    from joinbench.devices import Device
    from joinbench.workloads.answer import Answer

Partitions: TypeAlias = "Sequence[Sequence[Future[Any]]]"
"""Those of each input, as the workers hold them."""


class Case(NamedTuple):
    """What one result is of. Either part is None if it is the only one that there could be."""

    operation: str | None
    engine: str | None


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The data as it was really made."""

    input_bytes: int | None
    left_rows: int | None = None
    right_rows: int | None = None
    left_partitions: int | None = None
    right_partitions: int | None = None


class Footprint(NamedTuple):
    """The memory that the inputs and a result will take, with sentences for when it is too much."""

    size_bytes: int
    explanation: str
    remedy: str


class Threads(NamedTuple):
    """Those of all the workers."""

    device: str
    number: int
    memory_bytes: int | None
    """The least that any has, if that is limited."""


class Advice(NamedTuple):
    """A workload's own words, for what a run's verdict tells the user to do."""

    more_data: str = "more data"
    larger_tasks: str = "more data, or fewer partitions"
    against_skew: str = "Use more partitions."
    setting: str | None = None
    """The key of the spec that cuts the data into tasks."""


@dataclass(frozen=True)
class Workload:
    """Made of plain values, since it travels to the workers. It holds no data."""

    settings: Mapping[str, Any]
    """The spec's `workload`. Any value may be None in a run that was imported."""

    Options: ClassVar[type | None] = None
    """A dataclass with defaults: the keys of the spec's ``workload.<kind>``."""
    shared_keys: ClassVar[tuple[str, ...]] = ("engines",)
    """The other keys of the spec's `workload` that it reads."""
    default_engines: ClassVar[tuple[str, ...]] = ()
    verb: ClassVar[str] = "compute"
    unit: ClassVar[str] = "rows"
    """What its answers count."""
    has_even_tasks: ClassVar[bool] = False
    """Whether a task far larger than the others of its step is a sign of skew."""
    advice: ClassVar[Advice] = Advice()

    # What it is.

    @property
    def kind(self) -> str:
        return str(self.settings["kind"])

    @property
    def options(self) -> Mapping[str, Any]:
        return self.settings.get(self.kind) or {}

    @property
    def operations(self) -> Sequence[str | None]:
        return [None]

    def name_of(self, case: Case) -> str:
        """As a run's samples and series are labelled."""
        return "/".join(filter(None, case))

    def case_of(self, name: str) -> Case:
        operation, _, engine = name.rpartition("/")
        return Case(operation or None, engine)

    def describe(self, made: Inputs) -> str:
        return self.kind

    def comparable_by(self) -> Mapping[str, Any]:
        """Two runs' times have a ratio only if these keys of `workload`, and their sizes, agree."""
        return {f"{self.kind}.{key}": value for key, value in self.options.items()}

    # Before a cluster is started.

    def faults(self, stated: Collection[str]) -> Iterator[str]:
        """Rules that span keys. `stated` are the dotted keys that do not have their defaults."""
        return iter(())

    def prepared(self, earlier: "Workload | None") -> Self:
        """After any slow look at the user's data, which `earlier` has had if it is given."""
        return self

    def sized(self, workers: int | None) -> Self:
        """For so many workers, if that is known. Raises `BadInput` if it cannot be."""
        return self

    def refusal(self, engine: str, threads: Threads | None) -> str | None:
        """Why that engine is sure to fail on this data. Asked again once the workers are known."""
        return None

    def footprint(self) -> Footprint | None:
        return None

    def notes(self) -> Sequence[str]:
        return ()

    def warnings(self) -> Sequence[str]:
        return ()

    # On a worker of the cluster.

    def generate(
        self, client: "Client", device: "Device", thread_bytes: int | None
    ) -> tuple[Partitions, Inputs]:
        """Have the workers hold the inputs. `thread_bytes` is the memory that a thread has."""
        raise NotImplementedError

    def known_answer(self, client: "Client", device: "Device", operation: str | None) -> "Answer":
        raise NotImplementedError

    def problem(self, device: "Device", operation: str | None, partitions: Partitions) -> Any:
        """What an engine is given."""
        return Problem(self, device, operation, partitions)

    # Beside the flow.

    @property
    def answers_locally(self) -> bool:
        """Whether `local_answer` is used in place of `known_answer`."""
        return False

    def local_answer(self, operation: str | None) -> "Answer":
        raise NotImplementedError


class Problem(NamedTuple):
    workload: Any
    device: "Device"
    operation: str | None
    partitions: Partitions


class DaskWorkload(Workload):
    """One whose operations are Dask code, which the engine `dask` runs as it is written."""

    default_engines = ("dask",)
    parts: ClassVar[str] = "partitions"

    def load(self, problem: Problem) -> Any:
        """The inputs as collections. This is off the clock."""
        raise NotImplementedError

    def build(self, problem: Problem, loaded: Any) -> Any:
        """The operation's result, as a collection that is not yet computed."""
        raise NotImplementedError

    def answer_of(self, client: "Client", problem: Problem, result: Any) -> "Answer":
        """Of the persisted result. Raises `WrongAnswer` for one of the wrong form."""
        raise NotImplementedError
