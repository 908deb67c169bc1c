"""The user's own job as a workload."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.common.secrets import without_secrets
from joinbench.workloads.base import (
    Advice,
    Answer,
    DaskWorkload,
    Inputs,
    Partitions,
    Problem,
    Workload,
)

if TYPE_CHECKING:
    from distributed import Client

    from joinbench.devices import Device


@dataclass(frozen=True)
class CustomWorkload(DaskWorkload):
    code: Any = None
    """Its `Code`, once it is `prepared`. A run that is only shown or imported never is."""

    has_known_answer = has_throughput = False
    verb = "run"
    advice = Advice(larger_tasks="fewer, larger partitions")

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        return float(self.options["tolerance"] or 0)

    def describe(self, made: Inputs) -> str:
        given = [f"{name}={own}" for name, own in (self.options["parameters"] or {}).items()]
        return f"the job {self.options['entrypoint']}" + (
            f", with {', '.join(given)}" * bool(given)
        )

    def comparable_by(self) -> Mapping[str, Any]:
        """Two jobs did the same work if their answers agree."""
        return {}

    def faults(self, stated: Collection[str]) -> Iterator[str]:
        if not self.options["entrypoint"]:
            yield "workload.custom.entrypoint: missing. Name a function, such as job.py:build."

    def prepared(self, earlier: Workload | None) -> Self:
        from joinbench.workloads.custom.code import find_code

        if isinstance(earlier, CustomWorkload):
            return replace(self, code=earlier.code)
        entrypoint = self.options["entrypoint"]
        return replace(self, code=entrypoint and find_code(entrypoint))

    def notes(self) -> Sequence[str]:
        return [
            "The samples are checked against each other, with floats within "
            f"{self.tolerance:g}. That is weaker than a known answer: a job that is always wrong "
            "in the same way passes."
        ]

    def generate(
        self, client: "Client", device: "Device", thread_bytes: int | None
    ) -> tuple[Partitions, Inputs]:
        if self.code.sources and f"{self.prefix}-job" not in client.run_on_scheduler(_plugins):
            self.code.upload(client, self.prefix)
        with self.explaining():
            function = self.code.load()
        try:
            inspect.signature(function).bind(**self.options["parameters"])
        except TypeError as error:
            raise BadInput(f"workload.custom.parameters: {self.code.function}: {error}.") from None
        return [], Inputs(input_bytes=None, code_checksum=self.code.checksum)

    def load(self, problem: Problem) -> Callable[..., Any]:
        with self.explaining():
            function: Callable[..., Any] = self.code.load()
        return function

    def build(self, problem: Problem, loaded: Callable[..., Any]) -> Any:
        from dask.base import is_dask_collection

        built = loaded(**deepcopy(self.options["parameters"]))
        if not is_dask_collection(built):
            raise BadInput(
                f"workload.custom.entrypoint: {self.code.function} returned a "
                f"{type(built).__name__}. Return one Dask collection, and leave out .compute()."
            )
        return built

    def answer_of(self, client: "Client", problem: Problem, result: Any) -> Answer:
        from joinbench.workloads.values import answer_of_collection

        return answer_of_collection(client, result)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except JoinbenchError:
            raise
        except (Exception, SystemExit) as error:
            text = f"{self.options['entrypoint']} failed.\n{self.code.traceback_of(error)}"
            raise JoinbenchError(without_secrets(text)) from None


def _plugins(dask_scheduler: Any) -> list[str]:
    return list(dask_scheduler.plugins)
