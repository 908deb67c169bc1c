"""The record of who does each step of a query."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from dask.dataframe.dask_expr import _expr
from dask.dataframe.dask_expr._merge import Merge
from dask.dataframe.dask_expr._repartition import Repartition

from joinbench_accelerator.dask.query.takeover import Takeover
from joinbench_accelerator.dask.query.translation import is_given
from joinbench_accelerator.dask.radix_merge import RadixMerge
from joinbench_accelerator.dask.tables import Table, step_name

IN_A_QUERY = "it is part of a subtree that runs in Arrow"


@dataclass(frozen=True)
class StepRecord:
    step: str
    engine: str
    """`radix` or `dask`."""
    reason: str
    expression: str = field(default="", compare=False, repr=False)
    """Dask's name for it."""

    def __str__(self) -> str:
        return f"{self.step}: {self.engine}, as {self.reason}"


class Steps(list[StepRecord]):
    def __str__(self) -> str:
        return "\n".join(map(str, self))


def steps_of(
    query: Table, takeover: Takeover, merge_choice: Callable[[Table], tuple[str, str]]
) -> dict[str, StepRecord]:
    """By name, each after its inputs. Given data is no step, nor is gathering the result."""
    results = query.operands if not isinstance(query, _expr.Expr) else [query]
    gathering = {
        step._name for step in results if type(step) is Repartition and step.new_partitions == 1
    }
    records = {}
    for step in _inputs_first(query):
        if not isinstance(step, _expr.Expr) or is_given(step) or step._name in gathering:
            continue
        if isinstance(step, RadixMerge):
            choice = "radix", "it was written with join()"
        elif step._name not in takeover.reasons:
            choice = "radix", IN_A_QUERY
        elif isinstance(step, Merge):
            choice = merge_choice(step)
        else:
            choice = "dask", takeover.reasons[step._name]
        records[step._name] = StepRecord(step_name(step), *choice, step._name)
    return records


def _inputs_first(query: Table) -> Iterator[Table]:
    waiting, seen = [(query, False)], set()
    while waiting:
        step, is_ready = waiting.pop()
        if is_ready:
            yield step
        elif step._name not in seen:
            seen.add(step._name)
            waiting += [(step, True), *((table, False) for table in reversed(step.dependencies()))]
