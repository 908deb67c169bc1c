"""The run context, which every stage is given, and how its work becomes a Prefect task."""

from collections.abc import Callable
from typing import Any, TypeVar

from prefect import Task, runtime
from prefect.cache_policies import NO_CACHE

from joinbench.common.deadline import Deadline
from joinbench.measure.hosting import call_on
from joinbench.orchestration import tracebacks
from joinbench.orchestration.runner import Runner
from joinbench.single_run.journal import Journal
from joinbench.single_run.retry import retried
from joinbench.single_run.session import Session

T = TypeVar("T")
# Every process that runs one of our flows or tasks imports this module.
tracebacks.hide_explained()


def task_of(
    work: Callable[..., T], name: str, run_name: str = "", **options: Any
) -> "Task[..., T]":
    """A measurement must never be answered from a cache, and results go to our own store."""
    options |= {"cache_policy": NO_CACHE, "persist_result": False, "retries": 0}
    return Task(work, name=name, task_run_name=run_name or name, **options)


class RunContext(Session):
    def __init__(self, journal: Journal) -> None:
        super().__init__(journal)
        self.runner = Runner(self.cluster, self.spec.runner)
        self.run.flow_run_id, self.run.runner = runtime.flow_run.id, self.runner.name

    def locally(self, name: str, work: Callable[[], T], deadline: Deadline | None = None) -> T:
        """Run a task in this process, again if it fails. Work may keep its deadline itself."""

        def attempt() -> T:
            if not deadline:
                return task_of(work, name)()
            try:
                return task_of(work, name, timeout_seconds=max(deadline.remaining_s, 0.001))()
            except TimeoutError:
                raise deadline.passed(f"The task '{name}' had not finished") from None

        return retried(attempt, lambda cause: self._note_retry(name, cause))

    def on_cluster(self, stage: str, name: str, body: Callable[..., T], *arguments: Any) -> T:
        """Run a task on the cluster, again if it fails, all within `stage`'s deadline."""

        def recover(cause: str) -> None:
            self._note_retry(name, cause)
            self.wait_for_workers()

        deadline = self.journal.step(stage)
        return retried(lambda: self.attempt(name, "", deadline, body, *arguments), recover)

    def attempt(
        self, name: str, run_name: str, deadline: Deadline, body: Callable[..., T], *arguments: Any
    ) -> T:
        """One task run, whose `body` is called on a worker with a client and the `arguments`."""
        task = task_of(call_on, name, run_name)
        result: T = self.runner.call(task, deadline, body=body, args=arguments)
        return result

    def _note_retry(self, name: str, cause: str) -> None:
        self.run.warnings.append(f"The task '{name}' was tried again: {cause}.")
