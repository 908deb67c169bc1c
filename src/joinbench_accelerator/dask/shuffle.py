"""Dask's P2P plugins, made to carry an exchange that is not Dask's own.

The scheduler's plugin gives each slot to a worker, starts the exchange again if one that takes part
is lost, and tells the workers when it is over. Their plugins route its messages.
"""

import asyncio
import pickle
import threading
from collections import defaultdict, deque
from collections.abc import (
    Callable,
    Collection,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, starmap
from time import perf_counter, time
from typing import Any, NoReturn

import dask
from dask.context import thread_state
from dask.sizeof import sizeof
from dask.task_spec import Task
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Reschedule, Scheduler, get_worker
from distributed.core import clean_exception, error_message
from distributed.metrics import context_meter
from distributed.protocol import to_serialize
from distributed.shuffle._core import P2PBarrierTask, ShuffleId, ShuffleSpec, barrier_key
from distributed.shuffle._exceptions import P2PConsistencyError
from distributed.utils import set_thread_state
from distributed.utils_comm import retry

from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.p2p.exchange import Exchange
from joinbench_accelerator.exchange.p2p.spec import ExchangeSpec
from joinbench_accelerator.exchange.sharing import Offer, host_of, sharing_hosts

_GAUGES = ("memory", "total", "buckets", "written", "read", "avg_size", "avg_duration")


@dataclass(frozen=True)
class _Spec(ShuffleSpec[int]):
    exchange_spec: ExchangeSpec
    start: Callable[[ExchangeSpec, "Attempt"], Exchange]

    @property
    def output_partitions(self) -> Generator[int]:
        yield from range(self.exchange_spec.slots)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        return workers[partition * len(workers) // self.exchange_spec.slots]

    def create_run_on_worker(
        self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: Any
    ) -> Any:
        return Attempt(
            self, run_id, span_id, [worker_for[slot] for slot in sorted(worker_for)], plugin
        )


def barrier_task(exchange_spec: ExchangeSpec, start: Callable[..., Exchange], *call: Any) -> Task:
    """The scheduler finds an exchange by this task: its inputs send, and its dependents read."""
    name = ShuffleId(exchange_spec.name)
    return P2PBarrierTask(barrier_key(name), *call, spec=_Spec(name, True, exchange_spec, start))


def is_on_worker() -> bool:
    return hasattr(thread_state, "execution_state")


def exchanges_on(worker: Any) -> list[Exchange]:
    runs = (
        tuple(worker.plugins["shuffle"].shuffle_runs._runs) if "shuffle" in worker.plugins else ()
    )
    return [run.exchange for run in runs if isinstance(run, Attempt)]


@contextmanager
def running(name: str, run_id: int | None) -> Iterator["Attempt"]:
    """This worker's part in an attempt at the exchange, or with None in the current attempt."""
    plugin: Any = get_worker().plugins["shuffle"]
    # Asking the plugin means waiting for the event loop, which takes longer than a small task.
    run = plugin.shuffle_runs._active_runs.get(name)
    if not run or run_id not in (None, run.run_id):
        run = plugin.get_shuffle_run(name, run_id) if run_id else plugin.get_or_create_shuffle(name)
    try:
        yield run
    except Exception:
        if run.is_closed:
            raise Reschedule from None
        raise
    finally:
        run.report()


class Attempt:
    """`Peers` on a cluster. Its first methods are for tasks' threads, and the rest for Dask."""

    def __init__(
        self, spec: _Spec, run_id: int, span_id: str | None, owners: list[str], plugin: Any
    ) -> None:
        self.id, self.run_id, self.ticket, self.owners = spec.id, run_id, run_id, owners
        self._span_id, self._plugin, self._worker = span_id, plugin, plugin.worker
        self.address, self.folder = self._worker.address, self._worker.local_directory
        self._loop, self._started_at = asyncio.get_running_loop(), time()
        self.is_closed = False
        self._exception: Exception | None = None
        self._failure: Exception | None = None
        self._pending: set[Future[Any]] = set()
        self._posted: deque[Future[None]] = deque()
        self._lock = threading.Lock()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._lines = asyncio.Semaphore(dask.config.get("distributed.p2p.comm.concurrency"))
        self._numbers = count()
        self._amounts: deque[tuple[str, float, str]] = deque()
        self._latest: dict[str, tuple[int, asyncio.Future[dict[str, Any]]]] = {}
        host, others = host_of(self.address), set(owners) - {self.address}
        may_share = spec.exchange_spec.may_share and host in sharing_hosts({self.address, *others})
        self._sharing_with = {at for at in others if may_share and host_of(at) == host}
        self._relieving: asyncio.Future[Any] | None = None
        self.exchange = spec.start(spec.exchange_spec, self)

    def check(self) -> None:
        if self._failure or self.is_closed:
            raise self._failure or JoinbenchError("The join was stopped.")

    @property
    def is_sharing(self) -> bool:
        return bool(self._sharing_with)

    def neighbours(self) -> list[Exchange]:
        return exchanges_on(self._worker)

    def add(self, label: str, amount: float, unit: str) -> None:
        self._amounts.append((label, amount, unit))

    def report(self) -> None:
        """Dask's totals belong to the event loop, and waking it for each amount is slow."""
        if self._amounts:
            self._loop.call_soon_threadsafe(self._report)

    def _report(self) -> None:
        while self._amounts:
            label, amount, unit = self._amounts.popleft()
            self._worker.digest_metric(("p2p", self._span_id, "radix", label, unit), amount)

    def post(self, messages: Mapping[str, Sequence[Any]]) -> None:
        """Each thread may have one batch on its way while it makes the next."""
        with self._lock:
            self._posted.append(
                self._submit(self._all(starmap(self._send_in_turn, messages.items())))
            )
            overdue = len(self._posted) > self._worker.state.nthreads and self._posted.popleft()
        if overdue:
            overdue.result()

    def wait_for_posts(self) -> None:
        for posted in tuple(self._posted):
            posted.result()

    def flush(self, senders: Collection[str]) -> None:
        self._submit(self._all(self._send(sender, None) for sender in senders)).result()

    def place(self, addresses: Mapping[Key, str]) -> None:
        self._on_scheduler(_restrict, addresses)

    def insist_on(self, address: str) -> None:
        """A task that Dask has fused with another has a key that `place` was not given."""
        if address != self.address:
            self.place({thread_state.key: address})
            raise Reschedule

    def restart(self, exchange_spec: ExchangeSpec) -> NoReturn:
        self._on_scheduler(_restart, exchange_spec)
        raise Reschedule

    def _on_scheduler(self, function: Callable[..., Any], argument: Any) -> None:
        call = partial(function, self.id, self.run_id, argument)
        self._submit(self._worker.scheduler.run_function(function=pickle.dumps(call))).result()

    def _submit(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        """To the worker's event loop. It is cancelled if the exchange ends first."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        if self.is_closed:
            future.cancel()
        return future

    async def _all(self, sends: Iterable[Coroutine[Any, Any, Any]]) -> None:
        def note(label: Any, amount: float, unit: str) -> None:
            if unit == "seconds":
                self.add(label, amount, unit)

        try:
            with context_meter.add_callback(note, allow_offload=True):
                async with asyncio.TaskGroup() as group:
                    for send in sends:
                        group.create_task(send)
        except ExceptionGroup as errors:
            # Rows are lost, so no later task may succeed either.
            self._failure = self._failure or errors.exceptions[0]
        self._report()
        self.check()

    async def _send_in_turn(self, address: str, messages: Sequence[Any]) -> None:
        """A receiver answers once it has room, so one that is behind holds its senders back."""
        async with self._turns[address], self._lines:
            for message in messages:
                if address in self._sharing_with and (offer := Offer.of(message)):
                    if (await self._send(address, offer))["is_taken"]:
                        self.add("shared", offer.shared_bytes, "bytes")
                        self.add("shards", max(sizeof(message) - offer.shared_bytes, 0), "bytes")
                        continue
                    self._sharing_with.discard(address)
                await self._send(address, message)
                self.add("shards", sizeof(message), "bytes")

    async def _send(self, address: str, message: Any) -> dict[str, Any]:
        """None asks that worker to send all that it has left."""
        data = self.address, next(self._numbers), to_serialize(message)

        async def attempt() -> dict[str, Any]:
            start = perf_counter()
            reply: dict[str, Any] = await self._worker.rpc(address).shuffle_receive(
                shuffle_id=self.id, run_id=self.run_id, data=data
            )
            if reply["status"] != "OK":
                error: Any = clean_exception(**reply)[1]
                raise ConnectionError(error) if isinstance(error, P2PConsistencyError) else error
            if message is not None:
                self.add("send", perf_counter() - start - reply["held_s"], "seconds")
            return reply

        # If the receiver has died, the scheduler ends this attempt as soon as it finds out.
        rule = dask.config.get("distributed.p2p.comm.retry")
        delays = (parse_timedelta(rule["delay"][end]) for end in ("min", "max"))
        try:
            return await retry(attempt, rule["count"], *delays)
        except OSError as error:
            raise JoinbenchError(
                f"The worker {self.address} could not send rows to {address}: {error}. "
                "Check that the workers' ports are open to each other."
            ) from error

    async def receive(self, data: tuple[str, int, Any]) -> dict[str, Any]:
        sender, number, message = data
        if message is None:
            return await self._answer(None, self._drain)
        # A message is sent again if its answer is lost.
        if self._latest.get(sender, (-1,))[0] < number:
            storing = self._answer(self._plugin._executor, self._store, message)
            self._latest[sender] = number, asyncio.ensure_future(storing)
        return await asyncio.shield(self._latest[sender][1])

    def _store(self, message: Any) -> bool:
        """False if it is an offer that cannot be taken, as from another container."""
        if is_lent := isinstance(message, Offer):
            try:
                message = message.taken()
            except OSError:
                return False
        self.exchange.receive(message, is_lent)
        return True

    def _drain(self) -> None:
        self.exchange.flush()
        self.wait_for_posts()
        self.check()

    async def _answer(self, threads: Any, work: Callable[..., Any], *given: Any) -> dict[str, Any]:
        def as_in_task() -> Any:
            with set_thread_state(execution_state=self._worker.execution_state):
                return work(*given)

        start = perf_counter()
        try:
            is_taken = await self._loop.run_in_executor(threads, as_in_task)
        except Exception as error:
            return dict(error_message(P2PConsistencyError(error) if self.is_closed else error))
        self._report()
        return {"status": "OK", "is_taken": is_taken, "held_s": perf_counter() - start}

    def heartbeat(self) -> dict[str, Any]:
        """For the page that Dask's dashboard has for shuffles.

        It is also the time to make way for other tasks, which Dask would pause for good.
        """
        if self.exchange.inbox.held_bytes and (not self._relieving or self._relieving.done()):
            self._relieving = asyncio.ensure_future(self._answer(None, self.exchange.make_way))
        comm = dict.fromkeys([*_GAUGES, "memory_limit"], 0)
        return {"comm": comm, "disk": comm | self.exchange.gauges(), "start": self._started_at}

    def fail(self, exception: Exception) -> None:
        self._exception, self.is_closed = exception, True

    async def close(self) -> None:
        self.is_closed = True
        for future in tuple(self._pending):
            future.cancel()
        # A failure's traceback holds the rows that were being sent.
        self._failure = None
        self._posted.clear()
        await asyncio.to_thread(self.exchange.close)


def _current(name: ShuffleId, run_id: int, scheduler: Scheduler) -> tuple[Any, Any] | None:
    """The scheduler's plugin and the barrier, unless this attempt is over."""
    plugin: Any = scheduler.plugins["shuffle"]
    state = plugin.active_shuffles.get(name)
    return (
        (plugin, scheduler.tasks[barrier_key(name)]) if state and state.run_id == run_id else None
    )


def _restrict(
    name: ShuffleId, run_id: int, workers: Mapping[Key, str], dask_scheduler: Scheduler
) -> None:
    if current := _current(name, run_id, dask_scheduler):
        plugin, barrier = current
        for key, worker in workers.items():
            if dask_scheduler.tasks.get(key) in barrier.dependents:
                plugin.restrict_task(name, run_id, key, worker)


async def _restart(
    name: ShuffleId, run_id: int, exchange_spec: ExchangeSpec, dask_scheduler: Scheduler
) -> None:
    if current := _current(name, run_id, dask_scheduler):
        plugin, barrier = current
        barrier.run_spec.spec = replace(barrier.run_spec.spec, exchange_spec=exchange_spec)
        await plugin.barrier(name, run_id, consistent=False)
