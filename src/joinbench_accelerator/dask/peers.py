"""How a task finds the `Peers` of an exchange, on a cluster or without one."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn
from weakref import WeakValueDictionary, finalize, proxy

import dask
from dask.typing import Key

from joinbench_accelerator.dask import shuffle
from joinbench_accelerator.errors import JoinbenchError
from joinbench_accelerator.exchange.p2p.exchange import Exchange, Peers
from joinbench_accelerator.exchange.p2p.spec import ExchangeSpec


class Alone:
    """`Peers` under Dask's local schedulers. It lasts as long as a task's result refers to it.

    So nothing that it holds may refer to it, as a method that is not static would.
    """

    address, is_sharing = "", False

    def __init__(self, spec: ExchangeSpec) -> None:
        self.owners, self.folder = [""] * spec.slots, dask.config.get("temporary-directory")
        self.exchange = Exchange(spec, proxy(self))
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
            return [alone.exchange for alone in _ALONE.values()]

    @staticmethod
    def add(label: str, amount: float, unit: str) -> None:
        pass

    def post(self, messages: Mapping[str, Sequence[Any]]) -> None:
        pass

    def wait_for_posts(self) -> None:
        pass

    def flush(self, senders: Collection[str]) -> None:
        self.exchange.flush()

    def place(self, addresses: Mapping[Key, str]) -> None:
        pass

    def insist_on(self, address: str) -> None:
        pass

    def restart(self, spec: ExchangeSpec) -> NoReturn:
        raise JoinbenchError(
            "This merge was laid out for a cluster, and its partitions are not of their declared "
            "types. Compute it on the cluster, or give its tables their true `meta`."
        )


_ALONE = WeakValueDictionary[str, Alone]()
_LOCK = threading.Lock()


@contextmanager
def current_peers(spec: ExchangeSpec) -> Iterator[Peers]:
    """Of the attempt that is under way, which this starts if there is none."""
    if shuffle.is_on_worker():
        with shuffle.running(spec.name, None) as run:
            yield run
    else:
        with _LOCK:
            alone = _ALONE.get(spec.name) or _ALONE.setdefault(spec.name, Alone(spec))
        try:
            yield alone
        except BaseException:
            # Rows may be lost, and a traceback keeps this alive until the next attempt.
            _ALONE.pop(spec.name, None)
            raise


@contextmanager
def peers_of(name: str, ticket: Any) -> Iterator[Peers]:
    if isinstance(ticket, Alone):
        yield ticket
    else:
        with shuffle.running(name, ticket) as run:
            yield run
