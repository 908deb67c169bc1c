"""What a workload says. It never knows which engine runs it, or how time is taken.

Commands that only show runs use these classes too, so a workload imports anything slow, such as
pandas, inside its methods.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import zip_longest
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

from joinbench.common.errors import ODD_VALUES
from joinbench.workloads.floats import ColumnSketch, Sketch, added, sketches_differ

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
    """What a result must be. The answers of a result's parts add up."""

    rows: int = 0
    """How many rows, or other units, the result has."""
    checksum: int = 0
    """A number below 2**64."""
    sums: tuple[float, ...] = ()
    """Of floats that the checksum leaves out: in turn a sum, and the sum of their magnitudes."""
    sketches: Mapping[str, Sketch] = field(default_factory=dict, hash=False)
    """Of the same floats, for each table. An answer that an earlier release stored has none."""
    is_written: bool = False
    """Whether it is of a job that writes."""
    unchecked: str | None = field(default=None, compare=False)
    """What it tells nothing of, as a sentence. A sample with this is not verified."""

    def __add__(self, other: "Answer") -> "Answer":
        return Answer(
            self.rows + other.rows,
            (self.checksum + other.checksum) % 2**64,
            tuple(map(sum, zip_longest(self.sums, other.sums, fillvalue=0.0))),
            {name: added(*pair) for name, pair in self._beside(other)},
            self.is_written or other.is_written,
            self.unchecked or other.unchecked,
        )

    @classmethod
    def from_stored(cls, rows: int | None, checksum: str | None, details: str | None) -> "Answer":
        """`details` is `stored_details`, or only sums between spaces. Raises `ValueError`."""
        details = details or ""
        stored: Any = json.loads(details) if details.startswith("{") else {"sums": details.split()}
        try:
            sums = tuple(map(float, stored["sums"]))
            sketches = {
                name: tuple(ColumnSketch.checked(parts, at) for at, parts in enumerate(columns))
                for name, columns in stored.get("sketches", {}).items()
            }
        except ODD_VALUES:
            raise ValueError("not the details of an answer") from None
        pairs = zip(sums[::2], sums[1::2], strict=True)
        if not all(sketches.values()) or not all(abs(n) <= 2 * size < inf for n, size in pairs):
            raise ValueError("not the details of an answer")
        return cls(rows or 0, int(checksum or "0", 16), sums, sketches, "written" in stored)

    @property
    def stored_details(self) -> str | None:
        """All that is compared but the rows and the checksum."""
        if not (self.sums or self.is_written):
            return None
        written = {"written": True} if self.is_written else {}
        details = {"sums": self.sums, "sketches": self.sketches, **written}
        return json.dumps(details, separators=(",", ":"))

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
            abs(total - wanted) / max(self.sums[at | 1], right.sums[at | 1])
            for at, (total, wanted) in enumerate(zip(self.sums, right.sums, strict=True))
            if total != wanted
        )
        pairs = dict(self._beside(right))
        factors = (column.factor for pair in pairs.values() for side in pair for column in side)
        if (gap := max(gaps, default=0)) > (allowed := tolerance * max(factors, default=1)):
            return f"its floats are out by {gap:.2g} of their size, and {allowed:g} is allowed"
        has_both = self.sketches and right.sketches
        if has_both and sketches_differ(pairs, tolerance):
            return (
                "some of its floats are on other rows, or are out by more of their size than the "
                f"{allowed:g} that is allowed"
            )
        return None

    def _beside(self, other: "Answer") -> Iterator[tuple[str, tuple[Sketch, Sketch]]]:
        for name in sorted({*self.sketches, *other.sketches}):
            yield name, (self.sketches.get(name, ()), other.sketches.get(name, ()))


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
    """What to compute, and what the right answer is. It never knows which engine runs it.

    It is made of plain values, since it travels to the workers, and it holds no data. A subclass
    needs `generate`, `known_answer` and `default_engines`.
    """

    settings: Mapping[str, Any]
    """The spec's `workload`. Any value may be None in a run that was imported."""
    prefix: str = field(default="", kw_only=True)
    """On a cluster. Any plugin whose name starts so is removed when the run ends."""

    Options: ClassVar[type | None] = None
    """A dataclass with defaults: the keys of the spec's ``workload.<kind>``."""
    shared_keys: ClassVar[tuple[str, ...]] = ("engines",)
    """The other keys of the spec's `workload` that it reads."""
    default_engines: ClassVar[tuple[str, ...]] = ()
    """The engines that run when the spec names none."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The packages that workers need for it, whichever the engine."""
    referees: ClassVar[tuple[str, ...]] = ()
    """Engines that work out the answer, in place of `known_answer`. The first does, unless it is
    the only engine under test."""
    has_known_answer: ClassVar[bool] = True
    """If not, every sample must agree with the first."""
    tolerance: ClassVar[float] = 0
    """Of an answer's floats."""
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
        """The values of its `Options`."""
        return self.settings.get(self.kind) or {}

    @property
    def operations(self) -> Sequence[str | None]:
        """Each is measured on each engine, and its result is named `operation/engine`."""
        return [None]

    def name_of(self, case: Case) -> str:
        """As a run's samples and series are labelled."""
        return "/".join(filter(None, case))

    def case_of(self, name: str) -> Case:
        operation, _, engine = name.rpartition("/")
        return Case(operation or None, engine)

    def describe(self, made: Inputs) -> str:
        """Its line in reports."""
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
        """The memory that it needs, so that what cannot fit is refused."""
        return None

    def locations(self) -> Sequence[str]:
        """The paths and fsspec URLs that the workers will read."""
        return ()

    def code_files(self) -> Mapping[str, bytes] | None:
        """By name, with its script first, if what runs is the user's own code."""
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

    def known_answer(self, client: "Client", device: "Device", operation: str | None) -> Answer:
        """No engine under test may produce it."""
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
    """What an engine is given. That of a join has `how`, `dataset.keys` and `answer_of(frame)` in
    place of `workload` and `operation`."""

    workload: Any
    device: "Device"
    operation: str | None
    partitions: Partitions
    """The futures of each input."""


class DaskWorkload(Workload):
    """One whose operations are Dask code, which the engine `dask` runs as it is written."""

    default_engines: ClassVar[tuple[str, ...]] = ("dask",)
    parts: ClassVar[str] = "partitions"

    def watching(self, client: "Client", problem: Problem) -> AbstractContextManager[None]:
        """Around one execution, from before `load` until after `answer_of`."""
        return nullcontext()

    def load(self, problem: Problem) -> Any:
        """The inputs as collections. This is off the clock."""
        raise NotImplementedError

    def build(self, problem: Problem, loaded: Any) -> Any:
        """The operation's result, as a collection that is not yet computed."""
        raise NotImplementedError

    def answer_of(self, client: "Client", problem: Problem, result: Any) -> Answer:
        """Of the persisted result. Raises `WrongAnswer` for one of the wrong form."""
        raise NotImplementedError
