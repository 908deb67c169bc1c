"""Stages: sets of tasks that each run one list of calls into `operators`, on rows in Arrow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from joinbench_accelerator.plan.operators import Source
from joinbench_accelerator.plan.terms import Term, Unsupported, digest

MOST_SHARDS = 40_000
"""Of one exchange. Each is a task."""


class Partitions(NamedTuple):
    """Those of a table that Dask makes, of which only these columns are read."""

    source: Source
    labels: tuple[Any, ...]


class Input(NamedTuple):
    origin: "Stage | Partitions"
    picks: tuple[tuple[int, ...], ...] | None = None
    """For each task, the origin's results that it is given. None gives every task all.

    Of spilled shards, each task is given those of its own number.
    """


class Call(NamedTuple):
    function: str
    arguments: tuple[Any, ...] = ()
    input: Input | None = None
    each: Sequence[Any] | None = None
    """One more argument, which differs from task to task."""


@dataclass(frozen=True, eq=False, repr=False)
class Stage:
    """It grows by `then` until another stage takes it as an input, so narrow steps share a task."""

    tasks: int
    calls: tuple[Call, ...]
    placed_by: Term | None = None
    """Gives each row's task, if that is known."""
    identity: str = ""
    """Of what the calls do not show, such as the contents of files."""
    spilled_shards: int = 0
    """How many each task gives, if they go to the disks of their readers and not to Dask."""

    @cached_property
    def name(self) -> str:
        return digest(self.tasks, self.calls, self.identity, self.spilled_shards)

    def __repr__(self) -> str:
        return self.name

    def then(self, function: str, *arguments: Any, input: Input | None = None) -> "Stage":
        return replace(self, calls=(*self.calls, Call(function, arguments, input)))

    def select(self, terms: Iterable[Term]) -> "Stage":
        return self.then("select", {term.name: term for term in terms})


def reading(stage: Stage, picks: Iterable[Iterable[int]]) -> Stage:
    chosen = tuple(map(tuple, picks))
    return Stage(len(chosen), (Call("concat", input=Input(stage, chosen)),))


def held(stage: Stage) -> Stage:
    """The same rows, made once however many stages read them."""
    return replace(reading(stage, zip(range(stage.tasks))), placed_by=stage.placed_by)


def gathered(stage: Stage) -> Stage:
    return stage if stage.tasks == 1 else reading(stage, [range(stage.tasks)])


def check_shards(count: int) -> None:
    if count > MOST_SHARDS:
        raise Unsupported(f"it would move its rows in {count:,} shards, where P2P does better")


def spilled(stage: Stage, count: int, function: str, *arguments: Any) -> Stage:
    """As `exchanged`, for more rows than memory holds, or more shards than could be tasks."""
    split = replace(stage.then(function, count, *arguments), spilled_shards=count)
    return Stage(count, (Call("concat", input=Input(split)),))


def exchanged(stage: Stage, count: int, function: str, *arguments: Any) -> Stage:
    """`function` splits each task's rows in `count` shards."""
    if count == 1:
        return gathered(stage)
    check_shards(total := stage.tasks * count)
    split = Input(
        stage.then(function, count, *arguments), tuple((n // count,) for n in range(total))
    )
    shards = Stage(total, (Call("shard", input=split, each=[n % count for n in range(total)]),))
    return reading(shards, (range(first, total, count) for first in range(count)))
