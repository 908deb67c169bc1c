"""What an exchange needs of the workers that take part in it, and how a task finds them."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, Protocol
from weakref import WeakValueDictionary, finalize, proxy

import dask
from dask.typing import Key

from joinbench_accelerator.dask import shuffle
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.p2p.exchange import Exchange

if TYPE_CHECKING:
    from joinbench_accelerator.exchange.p2p.spec import Job


class Peers(Protocol):
    """One worker's view of one attempt at an exchange."""

    address: str
    owners: list[str]
    """Each slot's worker. A worker's slots are consecutive."""
    folder: str | None
    exchange: Exchange

    @property
    def ticket(self) -> Any:
        """By which later tasks find this attempt."""

    def check(self) -> None:
        """Raise if it has failed or is over."""

    def neighbours(self) -> list[Exchange]:
        """All that share this worker's memory, this one among them."""

    def add(self, label: str, amount: float, unit: str) -> None:
        """To a running total."""

    def post(self, messages: Mapping[str, Sequence[Any]]) -> None:
        """For each worker's `Exchange.receive`, once and in order. Waits if they are behind."""

    def flush(self, senders: Collection[str]) -> None:
        """Returns when every row that these workers were given has reached its slot."""

    def place(self, slots: Mapping[Key, int]) -> None:
        """Have these tasks run where these slots are."""

    def insist_on(self, slot: int) -> None:
        """Have this task moved, unless the slot is here."""

    def make_room(self, idle_bytes: Callable[[], int]) -> None:
        """Have Dask spill results, if the worker is near its limit without these spare bytes."""

    def restart(self, job: "Job") -> NoReturn: ...


class Alone:
    """`Peers` under Dask's local schedulers. It lasts as long as a task's result refers to it.

    So nothing that it holds may refer to it, as a method that is not static would.
    """

    address = ""

    def __init__(self, job: "Job") -> None:
        self.owners, self.folder = [""] * job.slots, dask.config.get("temporary-directory")
        self.exchange = Exchange(job, proxy(self))
        finalize(self, self.exchange.inbox.close)

    def __reduce__(self) -> NoReturn:
        raise JoinbenchError(
            "This join cannot run on Dask's scheduler `processes`. Use a Client, or `threads`."
        )

    @property
    def ticket(self) -> "Alone":
        return self

    @staticmethod
    def check() -> None:
        pass

    def neighbours(self) -> list[Exchange]:
        with _LOCK:
            return [own.exchange for own in _ALONE.values()]

    @staticmethod
    def add(label: str, amount: float, unit: str) -> None:
        pass

    def post(self, messages: Mapping[str, Sequence[Any]]) -> None:
        pass

    def flush(self, senders: Collection[str]) -> None:
        self.exchange.flush()

    def place(self, slots: Mapping[Key, int]) -> None:
        pass

    def insist_on(self, slot: int) -> None:
        pass

    def make_room(self, idle_bytes: Callable[[], int]) -> None:
        pass

    def restart(self, job: "Job") -> NoReturn:
        raise JoinbenchError(
            "This merge was laid out for a cluster, and its partitions are not of their declared "
            "types. Compute it on the cluster, or give its tables their true `meta`."
        )


_ALONE = WeakValueDictionary[str, Alone]()
_LOCK = threading.Lock()


@contextmanager
def current_peers(job: "Job") -> Iterator[Peers]:
    """Of the attempt that is under way, which this starts if there is none."""
    if shuffle.is_on_worker():
        with shuffle.running(job.name, None) as run:
            yield run
    else:
        with _LOCK:
            alone = _ALONE.get(job.name) or _ALONE.setdefault(job.name, Alone(job))
        try:
            yield alone
        except BaseException:
            # Rows may be lost, and a traceback keeps this alive until the next attempt.
            _ALONE.pop(job.name, None)
            raise


@contextmanager
def peers_of(name: str, ticket: Any) -> Iterator[Peers]:
    if isinstance(ticket, Alone):
        yield ticket
    else:
        with shuffle.running(name, ticket) as run:
            yield run
