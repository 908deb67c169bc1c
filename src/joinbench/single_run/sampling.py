"""Which samples are taken, in what order, and which of them count."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from statistics import mean
from time import monotonic

from joinbench.common.deadline import Deadline
from joinbench.common.errors import DeadlinePassed, WorkerLost, WrongAnswer
from joinbench.measure.records import Sample, Trace
from joinbench.single_run.causes import cause_of
from joinbench.single_run.retry import retried
from joinbench.single_run.session import Session


@dataclass
class Sampler:
    session: Session
    measure: Callable[[str, int, Deadline], tuple[Sample, Trace]]
    """Takes one sample of a case. The repeat 0 is its rehearsal."""
    prepare: Callable[[], None]
    """For new workers, which have cold links and no data."""
    _rehearsed: set[str] = field(default_factory=set)
    _taken: list[tuple[str, float]] = field(default_factory=list)
    """Each case, and how long it took to load, run and check."""

    def take_all(self) -> None:
        """Interleaved, each case going first in turn, so that drift falls on all alike."""
        run, give_up_s = self.session.run, self.session.journal.give_up_s
        self.session.journal.progress.share = self._share_done
        for repeat in range(self.session.spec.repeats + 1):
            first = repeat % len(run.engines)
            for name in run.engines[first:] + run.engines[:first]:
                began_s = monotonic()
                self._take(name, repeat)
                self._taken.append((name, monotonic() - began_s))
            if repeat and give_up_s and (run.samples[-1].seconds or 0) > give_up_s:
                run.notes.append("It was too slow to be worth more samples.")
                return

    def _share_done(self) -> float | None:
        """Of the time, if each case goes on to take as long as it last did."""
        if not (taken := list(self._taken)):
            return None
        latest_s, counts = dict(taken), Counter(name for name, _ in taken)
        due, usual_s = self.session.spec.repeats + 1, mean(latest_s.values())
        cases = self.session.run.engines
        left_s = sum((due - counts[name]) * latest_s.get(name, usual_s) for name in cases)
        spent_s = sum(seconds for _, seconds in taken)
        return spent_s / (spent_s + left_s)

    def _take(self, name: str, repeat: int) -> None:
        def attempt() -> None:
            if repeat and name not in self._rehearsed:
                self._attempt(name, 0)
            self._attempt(name, repeat)

        self._recover()
        retried(attempt, lambda _: self._recover(), f"A sample of {name} was disturbed")

    def _recover(self) -> None:
        if self.session.has_new_workers():
            self._rehearsed.clear()
            self.prepare()

    def _attempt(self, name: str, repeat: int) -> None:
        """One sample, stored whatever became of it. One that does not count raises its cause."""
        journal, run = self.session.journal, self.session.run
        which = f"{repeat} of {journal.spec.repeats}" if repeat else "rehearsal"
        deadline = journal.step("join", f"{name}, {which}")
        journal.warn_of_other_runs()
        sample, trace = Sample(engine=name, repeat=repeat, status="rejected"), None
        journal.writer.begin_sample(sample)
        try:
            with self._undisturbed():
                sample, trace = self.measure(name, repeat, deadline)
                if sample.status == "wrong":
                    raise WrongAnswer(self._wrong(sample))
        except BaseException as error:
            if sample.status != "wrong":
                sample = replace(sample, status="rejected", reason=cause_of(error))
            raise
        finally:
            if trace:
                run.traces.append(replace(trace, sample=len(run.samples)))
            run.samples.append(sample)
            run.input_bytes = run.input_bytes or sample.input_bytes
        self._rehearsed.add(name)

    def _wrong(self, sample: Sample) -> str:
        if self.session.job.workload.has_known_answer:
            return f"{sample.engine} gave a wrong answer: {sample.reason}."
        return (
            f"{sample.engine} gave another answer than the rehearsal of "
            f"{self.session.run.engines[0]}: {sample.reason}. A job must give the same rows each "
            "time: seed its random numbers, and do not count on the rows' order after a shuffle."
        )

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        """Raises `WorkerLost` if a worker died, joined or paused meanwhile."""
        self.session.cluster.disturbances()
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
        cluster = self.session.cluster
        if seen := cluster.disturbances():
            return ", ".join(seen)
        return "" if set(cluster.workers()) == self.session.prepared else "the workers changed"
