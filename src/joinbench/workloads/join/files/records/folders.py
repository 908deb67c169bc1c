"""The folders above a table's files, any of which may hold its records."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.archive import AbstractArchiveFileSystem
from fsspec.implementations.local import LocalFileSystem

from joinbench.common.errors import BadInput
from joinbench.workloads.join.files.columns import quoted


@dataclass
class Folder:
    fs: AbstractFileSystem
    prefix: str
    """Its path, with a last slash."""
    files: dict[str, str]
    """The listed path of each of the table's files in or below it, by the path from here."""
    taken_whole: Collection[str]
    """The prefixes of the folders that the user asked for, as opposed to naming files."""
    is_listed: bool
    """If not, it is above what the user named, and may be too large to list."""

    @cached_property
    def names(self) -> set[str]:
        return self.names_in("") if self.is_listed else set()

    def names_in(self, child: str) -> set[str]:
        with self._if_readable():
            paths = self.fs.ls(self.prefix + child, detail=False)
            return {path.rstrip("/").rpartition("/")[2] for path in paths}
        return set()

    def has_folder(self, name: str) -> bool:
        with self._if_readable():
            return self._may_have(name) and bool(self.fs.isdir(self.prefix + name))
        return False

    def has_file(self, name: str) -> bool:
        with self._if_readable():
            return self._may_have(name) and bool(self.fs.isfile(self.prefix + name))
        return False

    def is_asked_for(self, relative: str) -> bool:
        """Whether a file of this path is within a folder that the user asked for."""
        return (self.prefix + relative).startswith(tuple(self.taken_whole))

    def require(self, recorded: Collection[str], record: str) -> None:
        """Part of a table must not pass for all of it."""
        absent = (name for name in recorded if name not in self.files)
        if missing := sorted(filter(self.is_asked_for, absent)):
            raise BadInput(
                f"{self.prefix}{record} lists files that are not there: {quoted(missing)}. "
                "Restore them, or name the files that are there with a glob."
            )

    @contextmanager
    def reading(self, record: str) -> Iterator[str]:
        try:
            yield self.prefix + record
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise BadInput(
                f"{self.prefix}{record} says which files belong to the table, and cannot be read: "
                f"{str(error).rstrip('.')}. Write the table again."
            ) from error

    def _may_have(self, name: str) -> bool:
        return not self.names or name in self.names

    def _if_readable(self) -> suppress:
        """A user may be let into a table and not into the folders above it."""
        is_web = "http" in self.fs.protocol
        return suppress(*[Exception] if is_web else [PermissionError, FileNotFoundError])


def folders_above(
    fs: AbstractFileSystem, root: str, paths: Collection[str], taken_whole: Collection[str]
) -> list[Folder]:
    """From the top down. `root` is the folder or file that the user's location begins with."""
    files: dict[str, dict[str, str]] = defaultdict(dict)
    for listed in paths:
        for path in _aliases(fs, listed):
            ends = [slash.end() for slash in re.finditer("(?<![:/])/", path)]
            for end in [0] * isinstance(fs, AbstractArchiveFileSystem) + ends:
                files[path[:end]][path[end:]] = listed
    whole, roots = _prefixes(fs, taken_whole), _prefixes(fs, [root])

    def is_listed(prefix: str) -> bool:
        # An object store's folder may have millions of keys. Spark names its files part-...
        names = [name for name in files[prefix] if "/" not in name]
        return prefix.startswith(roots) or any(_is_local(fs) or "part" in name for name in names)

    return [Folder(fs, prefix, files[prefix], whole, is_listed(prefix)) for prefix in sorted(files)]


def _is_local(fs: AbstractFileSystem) -> bool:
    """A cache, such as simplecache::, wraps the file system that has the paths."""
    return isinstance(getattr(fs, "fs", fs), LocalFileSystem)


def _prefixes(fs: AbstractFileSystem, folders: Collection[str]) -> tuple[str, ...]:
    return tuple(f"{path.rstrip('/')}/" for folder in folders for path in _aliases(fs, folder))


def _aliases(fs: AbstractFileSystem, path: str) -> set[str]:
    """A link may lead into a table, and a table's own files or folders may be links."""
    if not _is_local(fs):
        return {path}
    folder, name = os.path.split(path := os.path.normpath(path))
    return {path, str(Path(os.path.realpath(folder), name)), os.path.realpath(path)}
