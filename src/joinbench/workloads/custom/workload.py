"""The user's own job as a workload."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.common.secrets import without_secrets
from joinbench.workloads.base import (
    Advice,
    Answer,
    DaskWorkload,
    Inputs,
    Partitions,
    Workload,
)

if TYPE_CHECKING:
    from distributed import Client

    from joinbench.devices import Device
    from joinbench.workloads.custom.recording import Recording


@dataclass
class Execution:
    """The `Problem` of one sample, and what the job has made of it."""

    workload: Workload
    device: "Device"
    partitions: Partitions
    operation: None = None
    recording: "Recording" = field(init=False)
    outputs: list[tuple[str, Any]] = field(init=False)
    """What the function returned, each with its place in that."""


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
        given = [f"{name}={value}" for name, value in (self.options["parameters"] or {}).items()]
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

    def code_files(self) -> Mapping[str, bytes]:
        return dict(self.code.sources)

    def notes(self) -> Sequence[str]:
        return [
            "The samples are checked against each other, with floats within "
            f"{self.tolerance:g}. That is weaker than a known answer: a job that is always wrong "
            "in the same way passes."
        ]

    def generate(
        self, client: "Client", device: "Device", thread_bytes: int | None
    ) -> tuple[Partitions, Inputs]:
        from joinbench.workloads.custom.recording import install

        install(client, self.prefix)
        if self.code.sources and f"{self.prefix}-job" not in client.run_on_scheduler(_plugins):
            self.code.upload(client, self.prefix)
        function = self.load(None)
        try:
            inspect.signature(function).bind(**self.options["parameters"])
        except TypeError as error:
            raise BadInput(f"workload.custom.parameters: {self.code.function}: {error}.") from None
        return [], Inputs(input_bytes=None, code_checksum=self.code.checksum)

    def problem(self, device: "Device", operation: str | None, partitions: Partitions) -> Execution:
        return Execution(self, device, partitions)

    def watching(self, client: "Client", problem: Any) -> AbstractContextManager[None]:
        from joinbench.workloads.custom.recording import Recording

        problem.recording = recording = Recording(client, self.prefix)
        return recording.running()

    def load(self, problem: Any) -> Callable[..., Any]:
        from joinbench.workloads.custom.clients import refusing_clients

        with self.explaining(), refusing_clients(self.code.current_line):
            function: Callable[..., Any] = self.code.load()
        return function

    def build(self, problem: Any, loaded: Callable[..., Any]) -> list[Any]:
        from joinbench.workloads.custom.clients import refusing_clients
        from joinbench.workloads.custom.outputs import collections_in, outputs_of

        with problem.recording.in_entry_point(), refusing_clients(self.code.current_line):
            problem.outputs = list(outputs_of(loaded(**deepcopy(self.options["parameters"]))))
        return list(collections_in(problem.outputs).values())

    def answer_of(self, client: "Client", problem: Any, result: list[Any]) -> Answer:
        from joinbench.workloads.custom.outputs import answer_of_job, collections_in
        from joinbench.workloads.custom.written import written_in

        written, unseen = written_in(problem.recording), self.code.unseen
        if not (result or written.outputs or written.unread or unseen.write):
            raise BadInput(
                f"workload.custom.entrypoint: {self.code.function} returned a "
                f"{type(problem.outputs[0][1]).__name__}, and wrote nothing that joinbench saw. "
                "Return Dask collections, and leave out .compute()."
            )
        persisted = dict(zip(collections_in(problem.outputs), result, strict=True))
        outputs = [(label, persisted.get(label, output)) for label, output in problem.outputs]
        return answer_of_job(client, outputs, written, unseen)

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
