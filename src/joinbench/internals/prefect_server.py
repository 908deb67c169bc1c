"""How Prefect's server uses SQLite. Call these before it first connects."""

from pathlib import Path
from typing import Any

import psutil
from prefect.server.database.configurations import AioSqliteConfiguration

_LOCAL = {"apfs", "btrfs", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
_PRAGMAS = (
    "busy_timeout = 60000",
    "journal_mode = DELETE",
    "foreign_keys = ON",
    "legacy_alter_table = OFF",
    "synchronous = NORMAL",
)


def lock_before_reading() -> None:
    """Have every transaction wait for the write lock as it begins.

    Prefect's transactions read first, and SQLite refuses their write at once if another has written
    meanwhile. The server then answers 503, and the UI's Run and Delete do not try again.
    """
    begin = AioSqliteConfiguration.begin_transaction

    def immediately(self: Any, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, with_for_update=True)

    AioSqliteConfiguration.begin_transaction = immediately  # type: ignore[method-assign]


def suit_file_system(folder: Path) -> None:
    """Let the server keep its database on a network file system.

    Prefect always asks for a write-ahead log, whose index is shared memory. That does not work on
    NFS or Lustre, and corrupts the database when two login nodes use it.
    """
    if _file_system(folder.resolve()) not in _LOCAL:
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
