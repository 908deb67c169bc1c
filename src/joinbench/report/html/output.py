"""Write reports without ever replacing or removing a file that joinbench did not make."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from joinbench.common.errors import BadInput
from joinbench.common.files import write_whole

# Each is near the start of every file of its kind.
REPORT_MARK, SITE_MARK = "made by joinbench report", "made by joinbench site"
_MARKED_WITHIN = 64


def local_path(given: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(given):
        raise BadInput("Reports are written to a folder of this machine, and not to a URL.")
    return Path(given).expanduser().absolute()


def write_report(path: Path, html: str) -> None:
    with explaining(path):
        if path.is_file() and path.stat().st_size and not _has_mark(path, REPORT_MARK):
            raise _not_ours(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(html, encoding="utf-8", errors="replace")


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
        cause = "a file stands where a folder is needed" if is_in_the_way else error.strerror
        raise BadInput(f"Cannot write {error.filename or path}: {cause}.") from error


class SiteFolder:
    """A folder that a web server may be reading, and that may hold its owner's own files too."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.written = 0

    def check(self, name: str) -> None:
        path = self.path / name
        if os.path.lexists(path) and not self._is_ours(path):
            raise _not_ours(path)

    def read(self, name: str) -> str | None:
        path = self.path / name
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None

    def listing(self, folder: str) -> set[str]:
        path = self.path / folder
        return {f"{folder}/{each.name}" for each in path.iterdir()} if path.is_dir() else set()

    def write(self, name: str, text: str) -> None:
        """In one step. A file that would stay the same is left, so caches and mirrors keep it."""
        self.check(name)
        if self.read(name) == text:
            return
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, text.encode(errors="replace"))
        self.written += 1

    def remove(self, names: Collection[str]) -> int:
        ours = [self.path / name for name in names if self._is_ours(self.path / name)]
        for path in ours:
            path.unlink(missing_ok=True)
        return len(ours)

    @staticmethod
    def _is_ours(path: Path) -> bool:
        return path.is_file() and not path.is_symlink() and _has_mark(path, SITE_MARK)


def _has_mark(path: Path, mark: str) -> bool:
    with path.open("rb") as file:
        return mark.encode() in file.read(_MARKED_WITHIN)


def _not_ours(path: Path) -> BadInput:
    return BadInput(
        f"{path} is in the way, and is not this report's to replace. "
        "Move it, or write to another place."
    )
