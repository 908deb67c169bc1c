"""Prefect's queues, its ways to stop a flow, its names for runs, and how it opens SQLite."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from coolname.data import config as word_lists
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.utilities import engine

_LOCAL = {"apfs", "btrfs", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
_PRAGMAS = (
    "busy_timeout = 60000",
    "journal_mode = DELETE",
    "foreign_keys = ON",
    "legacy_alter_table = OFF",
    "synchronous = NORMAL",
)


def drain_queues(timeout_s: float) -> None:
    EventsWorker.drain_all(timeout=timeout_s)
    APILogWorker.drain_all(timeout=timeout_s)


@contextmanager
def sigterm_handled_by(handler: Callable[..., object]) -> Iterator[None]:
    """Have Prefect take this for its own handler, without which it acknowledges no cancel."""

    def swap(old: Any, new: Any) -> None:
        with engine._prefect_sigterm_bridge_lock:
            engine._prefect_sigterm_handler = new
            if is_installed and signal.getsignal(signal.SIGTERM) is old:
                signal.signal(signal.SIGTERM, new)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    theirs = engine._prefect_sigterm_handler
    is_installed = signal.getsignal(signal.SIGTERM) is theirs
    swap(theirs, handler)
    try:
        yield
    finally:
        swap(handler, theirs)


def ignore_suspension() -> None:
    """Let this flow run, and its subflows, go on starting tasks after a pause on its page."""
    context: Any = FlowRunContext.get()
    context.flow_run_suspension_request.raise_if_requested = lambda: None


def suit_file_system(folder: Path) -> None:
    """Let the server keep its database on a network file system. Call before it first connects.

    Prefect always asks for a write-ahead log, whose index is shared memory. That does not work on
    NFS or Lustre, and corrupts the database when two login nodes use it.
    """
    if _file_system(folder.resolve()) not in _LOCAL:
        from prefect.server.database.configurations import AioSqliteConfiguration

        AioSqliteConfiguration.setup_sqlite = _set_up_without_wal  # type: ignore[method-assign]


def _file_system(folder: Path) -> str | None:
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((types[path] for path in (folder, *folder.parents) if path in types), None)


def _set_up_without_wal(self: Any, conn: Any, record: Any) -> None:
    self.begin_sqlite_conn(conn)
    cursor = conn.cursor()
    for pragma in _PRAGMAS:
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()


def is_made_up(name: str) -> bool:
    """Whether it is like the names that Prefect gives runs. Nothing else says who chose one."""
    lists: Any = word_lists.values()
    known = {word for each in lists for word in each.get("words", ())}
    return name.count("-") == 1 and known.issuperset(name.split("-"))
