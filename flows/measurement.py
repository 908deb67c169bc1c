"""The stages that use the cluster, and what to do again when its workers change under them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from prefect import Task

from joinbench.analysis import choices, network
from joinbench.analysis.capacity import capacity_of, check_array_fit, check_fit, thread_bytes
from joinbench.common.errors import (
    BadInput,
    DeadlinePassed,
    JoinbenchError,
    WorkerLost,
    WrongAnswer,
)
from joinbench.flows.retrying import retried
from joinbench.measure.job import ArrayJob, JoinJob
from joinbench.measure.records import Link, Sample, Worker
from joinbench.orchestration.handover import dask_report_to
from joinbench.pipeline.journal import cause_of
from joinbench.tasks import measuring
from joinbench.tasks import stages as beside

if TYPE_CHECKING:
    from joinbench.clusters.connection import Connection
    from joinbench.orchestration.runners import Stages
    from joinbench.pipeline.journal import Journal


class Measurement:
    def __init__(self, journal: "Journal", cluster: "Connection", stages: "Stages") -> None:
        self._journal, self._run, self._spec = journal, journal.run, journal.spec
        self._cluster, self._stages = cluster, stages
        self._size = len(cluster.workers())
        self._prepared: set[str] = set()
        """The workers that the links, the tables and the rehearsals were done on."""
        self._rehearsed: set[str] = set()

    def inspect(self) -> None:
        run, spec = self._run, self._spec
        asked = self._cluster.provider.device
        workers, gpu_faults = self._call("inspect", measuring.inspect, wants_gpu=asked != "cpu")
        self._add_workers(workers)
        choices.check_protocol(spec.cluster.protocol, workers)
        device = choices.choose_device(asked, gpu_faults, len(workers))
        run.device = choices.device_on_record(device, workers)
        if run.device != device:
            self._journal.warn("CPUs executed the GPU's kernels. No figure of this run is a GPU's.")
        elif spec.cluster.device == "auto":
            found = "every worker has" if device == "gpu" else "not every worker has"
            run.notes.append(f"device auto chose {device}: {found} a usable GPU.")
        if faults := network.rdma_faults(workers, spec.cluster.ucx.infiniband):
            raise BadInput(*faults)
        if any(worker.ucx_transports for worker in workers):
            run.notes.append("UCX keeps a core busy in each worker, and one in the scheduler.")
        is_array = spec.workload.kind == "array"
        self._job = self._array_job(device) if is_array else self._join_job(device)

    def _join_job(self, device: str) -> JoinJob:
        run, workload = self._run, self._spec.workload
        run.engines, notes = choices.choose_engines(workload.engines, device, run.workers)
        run.notes += notes
        dataset = self._journal.checked.dataset(len(run.workers))
        capacity = capacity_of(run.workers, device)
        self._journal.warn(*dataset.notes, *check_fit(dataset, workload.how, capacity))
        return JoinJob(
            prefix=self._cluster.prefix,
            device=device,
            dataset=dataset,
            how=workload.how,
            partitions=workload.partitions,
            thread_bytes=thread_bytes(run.workers, device),
        )

    def _array_job(self, device: str) -> ArrayJob:
        run, array = self._run, self._spec.workload.array
        run.engines = list(array.operations)
        field = self._journal.checked.field(len(run.workers))
        self._journal.warn(
            *check_array_fit(field, array.operations, capacity_of(run.workers, device))
        )
        days, lats, lons = field.shape
        run.notes.append(f"The array is {days:,} days of a {lats} x {lons} grid.")
        return ArrayJob(prefix=self._cluster.prefix, device=device, field=field)

    def warm_up(self) -> None:
        links, transfers = self._call("warmup", measuring.warm_up, device=self._job.device)
        known = {(link.source, link.target) for link in self._run.links}
        self._run.transfers += [
            each for each in transfers if (each.source, each.target) not in known
        ]
        self._add_links([link for link in links if (link.source, link.target) not in known])

    def read_links(self) -> None:
        """What UCX chose for each link shows only once something has opened it."""
        if not self._run.links and any(w.ucx_transports for w in self._run.workers):
            self._add_links(self._call("warmup", measuring.read_links))

    def _add_links(self, links: list[Link]) -> None:
        self._run.links += links
        if faults := network.unused_switches(self._run):
            raise JoinbenchError("\n".join(faults))

    def write_dask_report(self) -> None:
        if not (path := dask_report_to.get()):
            return
        with self._journal.warning_on_error("Dask's report was not made"):
            name = self._run.engines[0]
            path.write_text(self._call("join", measuring.dask_report, job=self._job, name=name))

    def generate(self) -> None:
        inputs = self._call("generate", measuring.generate, job=self._job)
        for name, value in asdict(inputs).items():
            setattr(self._run, name, value)

    def find_answer(self) -> None:
        names, job = self._run.engines, self._job
        if isinstance(job, ArrayJob):
            self._expected = {
                name: self._call("answer", measuring.derive_answer, job=job, name=name)
                for name in names
            }
            return
        if files := self._journal.checked.files:
            deadline = self._journal.step("answer")
            task = beside.answer_of_files.with_options(timeout_seconds=deadline.seconds, retries=0)
            try:
                answer = task(files, job.how)
            except TimeoutError:
                raise deadline.passed("DuckDB had not worked out the answer") from None
        else:
            answer = self._call("answer", measuring.derive_answer, job=job, name=names[0])
        self._expected = dict.fromkeys(names, answer)
        self._run.expected_rows = answer.rows
        self._run.expected_checksum = f"{answer.checksum:016x}"

    def take_samples(self) -> None:
        """Interleaved, each engine going first in turn, so that drift falls on all alike."""
        engines = self._run.engines
        for repeat in range(self._spec.repeats + 1):
            first = repeat % len(engines)
            for engine in engines[first:] + engines[:first]:
                self._take(engine, repeat)
            give_up_s = self._journal.give_up_s
            if repeat and give_up_s and (self._run.samples[-1].seconds or 0) > give_up_s:
                self._run.notes.append("It was too slow to be worth more samples.")
                return

    def _take(self, engine: str, repeat: int) -> None:
        def attempt() -> None:
            if repeat and engine not in self._rehearsed:
                self._attempt(engine, 0)
            self._attempt(engine, repeat)

        self._recover()
        retried(attempt, lambda _: self._recover(), f"A sample of {engine} was disturbed")

    def _attempt(self, engine: str, repeat: int) -> None:
        """One sample, stored whatever became of it. One that does not count raises its cause."""
        run = self._run
        doing = f"{engine}, " + (f"{repeat} of {self._spec.repeats}" if repeat else "rehearsal")
        deadline = self._journal.step("join", doing)
        self._journal.warn_of_other_runs()
        sample, trace = Sample(engine=engine, repeat=repeat, status="rejected"), None
        self._journal.begin_sample(sample)
        try:
            with self._undisturbed():
                outcome = self._stages.call(
                    measuring.join_and_verify,
                    deadline,
                    job=self._job,
                    engine=engine,
                    repeat=repeat,
                    expected=self._expected[engine],
                )
                if isinstance(outcome, Exception):
                    raise outcome
                sample, trace = outcome
                if sample.status == "wrong":
                    raise WrongAnswer(f"{engine} gave a wrong answer: {sample.reason}.")
        except BaseException as error:
            if sample.status != "wrong":
                sample = replace(sample, status="rejected", reason=cause_of(error))
            raise
        finally:
            if trace:
                run.traces.append(replace(trace, sample=len(run.samples)))
            run.samples.append(sample)
        self._rehearsed.add(engine)

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        """Raises `WorkerLost` if a worker died, joined or paused meanwhile."""
        self._cluster.disturbances()
        try:
            yield
        except (DeadlinePassed, WrongAnswer):
            raise
        except Exception as error:
            # A death can first show as an error in a task that needed the worker.
            if seen := self._disturbances():
                also = "" if isinstance(error, WorkerLost) else f": {cause_of(error)}"
                raise WorkerLost(seen + also) from error
            raise
        if seen := self._disturbances():
            raise WorkerLost(seen)

    def _disturbances(self) -> str:
        if seen := self._cluster.disturbances():
            return ", ".join(seen)
        return "" if set(self._cluster.workers()) == self._prepared else "the workers changed"

    def _recover(self) -> None:
        """A new worker has cold links, no data and no compiled kernels."""
        if set(self._cluster.running_workers()) == self._prepared:
            return
        self._wait_for_workers()
        if set(self._cluster.workers()) == self._prepared:
            return
        self._rehearsed.clear()
        on_gpus = self._job.device == "gpu"
        self._add_workers(self._call("inspect", measuring.inspect, wants_gpu=on_gpus)[0])
        if self._spec.warmup.enabled:
            self.warm_up()
        self.generate()

    def _add_workers(self, workers: list[Worker]) -> None:
        known = {worker.address for worker in self._run.workers}
        ready_s = {} if known else self._cluster.ready_s()
        self._run.workers += [
            replace(w, late=bool(known), ready_s=ready_s.get(w.address))
            for w in workers
            if w.address not in known
        ]
        self._prepared = {worker.address for worker in workers}
        if known and len(workers) != self._size:
            self._journal.warn(
                f"The cluster went from {self._size} to {len(workers)} workers during the run, "
                "so earlier and later samples are not alike. Run again."
            )
        self._size = len(workers)

    def _wait_for_workers(self) -> None:
        deadline = self._journal.step("provision", "waiting for workers")
        self._cluster.wait_for_workers(self._size, deadline)

    def _call(self, stage: str, task: Task[..., Any], **parameters: Any) -> Any:
        def recover(cause: str) -> None:
            self._journal.warn(f"The task '{task.name}' was tried again: {cause}.")
            self._wait_for_workers()

        deadline = self._journal.step(stage)
        return retried(
            lambda: self._stages.call(task, deadline, **parameters), recover, "A worker was lost"
        )
