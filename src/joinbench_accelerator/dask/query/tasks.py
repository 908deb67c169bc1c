"""Stages as expressions of Dask's, and what their tasks run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dask.dataframe.dask_expr._expr import Expr
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from joinbench_accelerator.dask.query import spilling
from joinbench_accelerator.dask.query.engine import load_engine
from joinbench_accelerator.plan.stages import Stage

# ruff: noqa: RUF012 (Dask's `_parameters`)

_LABELS = ("scan", "join", "shrink", "aggregate", "combine", "rank", "key_filter", "shard")


@dataclass(frozen=True, eq=False)
class Declared:
    """What later steps know of a result. It is what they knew of the step that it replaces."""

    meta: Any
    divisions: tuple[Any, ...]
    hashed_by: frozenset[Any]


@dataclass(frozen=True, eq=False)
class StageWork:
    """An operand that Dask knows by its identity alone. It holds no other stage."""

    identity: str
    calls: tuple[tuple[str, tuple[Any, ...], bool, Sequence[Any] | None], ...]
    picks: tuple[Sequence[Sequence[int]] | None, ...]
    declared: Declared
    spilled_shards: int

    def __dask_tokenize__(self) -> str:
        return self.identity

    def __repr__(self) -> str:
        return " ".join(call[0] for call in self.calls)


class RadixStage(Expr):
    """Its operands after the first are its inputs."""

    _parameters = ["work"]

    @cached_property
    def _name(self) -> str:
        functions = [call[0] for call in self.work.calls]
        labels = dict.fromkeys(name.replace("_", "") for name in functions if name in _LABELS)
        return f"radix-{'-'.join(labels or ['rows'])}-{self.deterministic_token}"

    @property
    def _meta(self) -> Any:
        return self.operand("work").declared.meta

    def _divisions(self) -> tuple[Any, ...]:
        return tuple(self.work.declared.divisions)

    @property
    def unique_partition_mapping_columns_from_shuffle(self) -> set[Any]:
        return set(self.work.declared.hashed_by)

    def _layer(self) -> dict[Key, Task]:
        tasks: dict[Key, Task] = super()._layer()
        if count := self.work.spilled_shards:
            return spilling.sending(self._name, list(tasks.values()), count)
        return tasks

    def _task(self, key: Key, index: int) -> Task:
        inputs = (
            spilling.receiving(origin._name, index)
            if isinstance(origin, RadixStage) and origin.work.spilled_shards
            else List(
                *(
                    TaskRef((origin._name, n))
                    for n in (range(origin.npartitions) if picks is None else picks[index])
                )
            )
            for origin, picks in zip(self.operands[1:], self.work.picks, strict=True)
        )
        calls = [
            (function, arguments if each is None else (*arguments, each[index]), has_input)
            for function, arguments, has_input, each in self.work.calls
        ]
        return Task(key, _Calls(calls), *inputs, _data_producer=calls[0][0] == "scan")


@dataclass(frozen=True)
class _Calls:
    calls: list[tuple[str, tuple[Any, ...], bool]]

    def __call__(self, *inputs: list[Any]) -> Any:
        given = iter(inputs)
        return load_engine()(
            [
                (function, (next(given), *arguments) if has_input else arguments)
                for function, arguments, has_input in self.calls
            ]
        )


def work_of(stage: Stage, declared: Declared | None) -> StageWork:
    """Only a subtree's last stage gives what Dask has declared."""
    calls = tuple(
        (call.function, call.arguments, bool(call.input), call.each) for call in stage.calls
    )
    picks = tuple(call.input.picks for call in stage.calls if call.input)
    declared = declared or Declared(None, (None,) * (stage.tasks + 1), frozenset())
    return StageWork(stage.name, calls, picks, declared, stage.spilled_shards)
