"""What a workload says. It never knows which engine runs it, or how time is taken.

Commands that only show runs use these classes too, so a workload imports anything slow, such as
pandas, inside its methods.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

if TYPE_CHECKING:
    from distributed import Client, Future

    from joinbench.devices import Device

Partitions: TypeAlias = "Sequence[Sequence[Future[Any]]]"
"""Those of each input, as the workers hold them."""


class Case(NamedTuple):
    """What one result is of. Either part is None if it is the only one that there could be."""

    operation: str | None
    engine: str | None


@dataclass(frozen=True)
class Answer:
    rows: int = 0
    checksum: int = 0
    sums: tuple[float, ...] = ()
    """Of floats that the checksum leaves out: in turn a sum, and the sum of their magnitudes."""

    def __add__(self, other: "Answer") -> "Answer":
        sums = tuple(map(sum, zip_longest(self.sums, other.sums, fillvalue=0.0)))
        return Answer(self.rows + other.rows, (self.checksum + other.checksum) % 2**64, sums)

    def difference_from(self, right: "Answer", tolerance: float, unit: str) -> str | None:
        """As a clause, if there is one."""
        if self.rows != right.rows:
            return f"it has {self.rows:,} {unit}, not {right.rows:,}"
        if self.checksum != right.checksum or len(self.sums) != len(right.sums):
            return (
                f"it has the right number of {unit}, but other contents "
                f"(checksum {self.checksum:016x}, not {right.checksum:016x})"
            )
        gaps = (
            abs(own - wanted) / max(self.sums[at | 1], right.sums[at | 1])
            for at, (own, wanted) in enumerate(zip(self.sums, right.sums, strict=True))
            if own != wanted
        )
        if (gap := max(gaps, default=0)) > tolerance:
            return f"its floats are out by {gap:.2g} of their size, and {tolerance:g} is allowed"
        return None


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The data as it was really made."""

    input_bytes: int | None
    left_rows: int | None = None
    right_rows: int | None = None
    left_partitions: int | None = None
    right_partitions: int | None = None
    code_checksum: str | None = None
    """Of the user's own source, if that is what runs."""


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
    prefix: str = field(default="", kw_only=True)
    """On a cluster. Any plugin whose name starts so is removed when the run ends."""

    Options: ClassVar[type | None] = None
    """A dataclass with defaults: the keys of the spec's ``workload.<kind>``."""
    shared_keys: ClassVar[tuple[str, ...]] = ("engines",)
    """The other keys of the spec's `workload` that it reads."""
    default_engines: ClassVar[tuple[str, ...]] = ()
    needs: ClassVar[tuple[str, ...]] = ()
    """The packages that workers need for it, whichever the engine."""
    referees: ClassVar[tuple[str, ...]] = ()
    """Engines that work out the answer, in place of `known_answer`. The first does, unless it is
    the only engine under test."""
    has_known_answer: ClassVar[bool] = True
    """If not, every sample must agree with the first."""
    tolerance: ClassVar[float] = 0
    """Of an answer's `sums`."""
    has_throughput: ClassVar[bool] = True
    """Whether every operation goes through all of the inputs, and their size is known."""
    is_suite: ClassVar[bool] = False
    """Whether engines are compared by the geometric mean of its operations, and not on each."""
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

    def locations(self) -> Sequence[str]:
        """The paths and fsspec URLs that the workers will read."""
        return ()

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

    def known_answer(self, client: "Client", device: "Device", operation: str | None) -> Answer:
        raise NotImplementedError

    def problem(self, device: "Device", operation: str | None, partitions: Partitions) -> Any:
        """What an engine is given."""
        return Problem(self, device, operation, partitions)

    def explaining(self) -> AbstractContextManager[None]:
        """Around an engine's `run`. An error that it makes a `JoinbenchError` is not retried."""
        return nullcontext()

    # Beside the flow.

    @property
    def answers_locally(self) -> bool:
        """Whether `local_answer` is used in place of `known_answer`."""
        return False

    def local_answer(self, operation: str | None) -> Answer:
        raise NotImplementedError


class Problem(NamedTuple):
    workload: Any
    device: "Device"
    operation: str | None
    partitions: Partitions


class DaskWorkload(Workload):
    """One whose operations are Dask code, which the engine `dask` runs as it is written."""

    default_engines: ClassVar[tuple[str, ...]] = ("dask",)
    parts: ClassVar[str] = "partitions"

    def load(self, problem: Problem) -> Any:
        """The inputs as collections. This is off the clock."""
        raise NotImplementedError

    def build(self, problem: Problem, loaded: Any) -> Any:
        """The operation's result, as a collection that is not yet computed."""
        raise NotImplementedError

    def answer_of(self, client: "Client", problem: Problem, result: Any) -> Answer:
        """Of the persisted result. Raises `WrongAnswer` for one of the wrong form."""
        raise NotImplementedError
