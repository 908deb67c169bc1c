"""The folder that holds joinbench's state on this machine, for its owner's eyes only."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from joinbench.common.errors import BadInput

_SIGNS = ("joinbench.db", "live")
"""If others may read one of these, an earlier release has left the home's contents open."""
_OTHERS = (
    *("joinbench.db-*", "settle.lock", "aliases.lock", "logs/" + "[0-9a-f]" * 8),
    *("clusters", "inboxes", "kept", "outbox", "prefect", "serve", "set-aside", "sweep", "tuning"),
)


def folder(*names: str) -> Path:
    """The home, or a folder in it, made if need be."""
    chosen = os.environ.get("JOINBENCH_HOME")
    path = Path(chosen or user_data_path("joinbench", appauthor=False)).expanduser().absolute()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        _close_earlier_home(path, is_chosen=bool(chosen))
        for name in names:
            (path := path / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise BadInput(
            f"Cannot make the folder {path}: {error.strerror}. "
            "Set JOINBENCH_HOME to a folder that you can write to."
        ) from error
    return path


def _close_earlier_home(home: Path, is_chosen: bool) -> None:
    """A folder that the user chose may hold their own things too, and keeps its mode."""
    if not any(_is_open(home / name) for name in _SIGNS):
        return
    found = [path for pattern in (*_OTHERS, *_SIGNS) for path in home.glob(pattern)]
    for path in filter(_is_open, found if is_chosen else [home, *found]):
        # The file system may be read-only, or have no modes.
        with suppress(OSError):
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)


def _is_open(path: Path) -> bool:
    """Only of what is this user's, and is no link to somewhere else."""
    try:
        status = path.lstat()
    except OSError:
        return False
    is_ours = status.st_uid == os.geteuid() and not stat.S_ISLNK(status.st_mode)
    return is_ours and bool(status.st_mode & 0o077)
