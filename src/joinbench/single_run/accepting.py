"""Which rounds of tests an acceptance takes: alone, all at once, again if in doubt, and a soak."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from time import monotonic
from typing import Any

from joinbench.analysis.capacity import thread_bytes
from joinbench.analysis.nodes import nodes_of
from joinbench.analysis.suspects import IN_A_ROW, accepted_speeds, in_doubt, place_of
from joinbench.measure.node_rounds import LINK, soak_round, take_round
from joinbench.measure.node_work import KnownJoin, NodeWork
from joinbench.measure.records import WorkerReading
from joinbench.single_run.session import Session

_BUFFER_SIZES_BYTES = [2**power for power in range(20, 27)]
"""The largest is past any core's share of the cache."""
_BUFFERS_TO_A_THREAD = 24
"""A test holds four at once, and leaves the rest of the worker's memory alone."""
_JOIN_ROW_BYTES = 256
_GPU_ROWS = 2**22
_SOAK_ROUNDS, _LONGEST_SOAK_ROUND_S = 30, 300


@dataclass
class Acceptor:
    session: Session
    on_cluster: Callable[..., list[WorkerReading]]
    """Given a task's name, its body, and the body's arguments."""
    inspect: Callable[[], object]
    """For new workers."""
    _rounds: int = 0
    _departed: int = 0
    _accepted: dict[tuple[object, ...], float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        run, device = self.session.run, self.session.job.device
        shares_bytes = [node.workers_memory_bytes / node.threads for node in nodes_of(run.workers)]
        room_bytes = min(*shares_bytes, thread_bytes(run.workers, "cpu") or inf)
        fitting = (
            each for each in _BUFFER_SIZES_BYTES if _BUFFERS_TO_A_THREAD * each <= room_bytes
        )
        buffer_bytes = max(fitting, default=_BUFFER_SIZES_BYTES[0])
        joins = {"cpu": KnownJoin.of(buffer_bytes // _JOIN_ROW_BYTES)}
        if device == "gpu":
            # CPUs that stand in for a GPU would take minutes.
            joins["gpu"] = KnownJoin.of(_GPU_ROWS if run.device == "gpu" else 2**12)
        self._work = NodeWork(device, buffer_bytes, joins)
        self._tests = [*self._work.tests, LINK]

    def test_all(self) -> None:
        self._find_accepted()
        for together in (False, True):
            self._test(self._tests, together)
            self._settle(together)
        if soak_s := self.session.spec.accept.soak:
            self._soak(soak_s)

    def trace_wrong_answer(self) -> None:
        """That of the distributed join does not say which worker made it."""
        for _ in range(IN_A_ROW):
            self._test(self._tests, True)

    def _soak(self, soak_s: float) -> None:
        end_s, progress = monotonic() + soak_s, self.session.journal.progress
        progress.share = lambda: min(1 - (end_s - monotonic()) / soak_s, 1)
        while (left_s := end_s - monotonic()) > 0:
            seconds = min(soak_s / _SOAK_ROUNDS, _LONGEST_SOAK_ROUND_S, left_s)
            self._take("soak the workers", soak_round, seconds)
            self._settle(True)
        self._test(self._tests, False)
        self._settle(False)

    def _settle(self, together: bool) -> None:
        """Test again while any that was behind has stayed so. Its peers go again beside it."""
        doubtful = in_doubt(self.session.run, together)
        for _ in range(IN_A_ROW - 1):
            if doubtful:
                self._test(sorted({test for test, _ in doubtful}), together, " again")
                doubtful &= in_doubt(self.session.run, together)

    def _test(self, tests: Sequence[str], together: bool, again: str = "") -> None:
        name = f"test the workers {'all at once' if together else 'alone'}{again}"
        self._take(name, take_round, tests, together)

    def _take(self, name: str, body: Callable[..., Any], *arguments: Any) -> None:
        run, number = self.session.run, self._rounds
        self._rounds += 1
        try:
            readings = self.on_cluster(name, body, self._work, *arguments, number)
        finally:
            gone = self.session.cluster.departures[self._departed :]
            self._departed += len(gone)
            run.readings += [
                WorkerReading(worker=at, test="survival", round=number, fault="died or left")
                for at in gone
            ]
        if self.session.has_new_workers():
            self.inspect()
        workers = {worker.address: worker for worker in run.workers}
        for each in readings:
            place = place_of(workers[each.worker], each) if each.worker in workers else ()
            run.readings.append(replace(each, accepted_bytes_per_s=self._accepted.get(place)))

    def _find_accepted(self) -> None:
        """A host was accepted by the first tracked acceptance of this name that found it sound."""
        run = self.session.run
        wanted = {worker.node for worker in run.workers}
        for earlier in self.session.journal.acceptances_before() if run.track else ():
            self._accepted = accepted_speeds(earlier) | self._accepted
            if wanted <= {host for host, *_ in self._accepted}:
                return
