"""A job that was recorded as it ran. It is only ever shown: the pipeline cannot run it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from joinbench.common.words import size
from joinbench.workloads.base import Advice, Inputs, Workload


class RecordedWorkload(Workload):
    has_known_answer = has_throughput = False
    verb = "run"
    advice = Advice(larger_tasks="fewer, larger partitions")

    def describe(self, made: Inputs) -> str:
        read = f", with {size(made.input_bytes)} of input" if made.input_bytes else ""
        return f"a recording of {next(iter(self.options.values()), 'a job')}{read}"

    def comparable_by(self) -> Mapping[str, Any]:
        return {}

    def faults(self, stated: Collection[str]) -> Iterator[str]:
        yield "workload.kind: a spec makes no recording. Use: joinbench record SCRIPT"
