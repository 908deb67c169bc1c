"""Pangeo's benchmark as a workload."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from joinbench.common.errors import BadInput
from joinbench.common.words import size
from joinbench.workloads.base import (
    Advice,
    Answer,
    Case,
    DaskWorkload,
    Footprint,
    Inputs,
    Partitions,
    Problem,
)

if TYPE_CHECKING:
    from distributed import Client

    from joinbench.devices import Device

MOST_CHUNKS = 100_000


@dataclass(frozen=True)
class ArrayWorkload(DaskWorkload):
    field: Any = None
    """Its `DailyField`, once it is `sized`."""

    shared_keys = ()
    unit, parts = "values", "chunks"
    advice = Advice(
        more_data="more chunks",
        larger_tasks="larger chunks",
        against_skew="Use smaller chunks.",
        setting="workload.array.chunk_size",
    )

    @property
    def operations(self) -> Sequence[str]:
        return list(self.options["operations"])

    def name_of(self, case: Case) -> str:
        return str(case.operation)

    def case_of(self, name: str) -> Case:
        return Case(name, None)

    def describe(self, made: Inputs) -> str:
        whole = f" of {size(made.input_bytes)}" if made.input_bytes else ""
        chunking, chunk_bytes = self.options["chunking"], self.options["chunk_size"]
        return f"array{whole}, in {chunking or 'unknown'} chunks of {size(chunk_bytes)}"

    def comparable_by(self) -> Mapping[str, Any]:
        """The chunks are only a way to hold the same values."""
        return {}

    def faults(self, stated: Collection[str]) -> Iterator[str]:
        whole_bytes = self.options["size"]
        if whole_bytes and "array.chunks_per_worker" in stated:
            yield "workload.array.chunks_per_worker: give either this or workload.array.size."
        if "array.chunk_size" in stated and self.options["chunk_size"] > (whole_bytes or 2**64):
            yield "workload.array.chunk_size: that is more than workload.array.size. Lower it."

    def sized(self, workers: int | None) -> Self:
        from joinbench.workloads.array.field import DailyField

        chunk_bytes, each = self.options["chunk_size"], self.options["chunks_per_worker"]
        size_bytes = self.options["size"] or chunk_bytes * each * (workers or 1)
        if (chunks := size_bytes // chunk_bytes) > MOST_CHUNKS:
            raise BadInput(
                f"workload.array: that makes {chunks:,} chunks, and the limit is {MOST_CHUNKS:,}. "
                "Use a larger chunk_size."
            )
        return replace(
            self, field=DailyField.of_size(size_bytes, chunk_bytes, self.options["chunking"])
        )

    def footprint(self) -> Footprint:
        has_copy = self.field.shape in map(self.field.result_shape, self.operations)
        size_bytes = self.field.size_bytes * (2 if has_copy else 1)
        explanation = f"The array and a result take about {size(size_bytes)}"
        return Footprint(size_bytes, explanation, "Use fewer or smaller chunks.")

    def notes(self) -> Sequence[str]:
        return ["The array is {:,} days of a {} x {} grid.".format(*self.field.shape)]

    def generate(
        self, client: "Client", device: "Device", thread_bytes: int | None
    ) -> tuple[Partitions, Inputs]:
        from joinbench.workloads.array.blocks import generate

        return generate(client, self.field, device)

    def known_answer(self, client: "Client", device: "Device", operation: str | None) -> Answer:
        from joinbench.workloads.answer import answer_in_shares

        return answer_in_shares(client, self.field.known_answer, operation, device)

    def load(self, problem: Problem) -> Any:
        from joinbench.workloads.array.blocks import array_of

        return array_of(problem.partitions[0], self.field, problem.device)

    def build(self, problem: Problem, loaded: Any) -> Any:
        from joinbench.workloads.array.operations import OPERATIONS

        return OPERATIONS[str(problem.operation)](loaded, self.field, problem.device)

    def answer_of(self, client: "Client", problem: Problem, result: Any) -> Answer:
        from joinbench.workloads.array.blocks import answer_of

        return answer_of(client, result, self.field, str(problem.operation), problem.device)
