"""Find result files, on disk or in a bucket, and fetch their bytes."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Any

from dask.tokenize import tokenize
from fsspec import AbstractFileSystem

from joinbench.common import storage
from joinbench.common.errors import BadInput
from joinbench.common.secrets import without_secrets
from joinbench.sharing import json_export
from joinbench.sharing.dask_cuda_files import ADDRESSES, BANDWIDTHS
from joinbench.sharing.untrusted import BadFile

MOST_FILES = 10_000
_UNFINISHED = (".partial", ".part", ".tmp", ".crdownload", ".filepart", "~")


@dataclass(frozen=True)
class FoundFile:
    name: str
    """As it is shown."""
    fs: AbstractFileSystem | None = None
    """None for standard input."""
    path: str = ""
    companions: dict[str, str] = field(default_factory=dict)
    """The paths of the files that dask-cuda saved with it, by how their names end."""
    folder: str | None = None
    """In a listing, the first folder on the way to it."""
    stamp: str = ""
    """In a listing, this changes when it or a companion does."""

    def content(self) -> bytes:
        if _main(self.path) != self.path and self.fs and self.fs.exists(self.path):
            main = PurePosixPath(_main(self.path)).name
            raise BadFile(
                f"it has no times. dask-cuda saves those in {main}, which is not beside it."
            )
        return self._read(self.path, "it")

    def companion(self, end: str) -> bytes | None:
        path = self.companions.get(end)
        return self._read(path, PurePosixPath(path).name) if path else None

    def _read(self, path: str, name: str) -> bytes:
        with explained(f"cannot read {name}", BadFile):
            try:
                with self.fs.open(path) if self.fs else nullcontext(sys.stdin.buffer) as stream:
                    return _limited(gzip.open(stream) if path.endswith(".gz") else stream)
            except (EOFError, zlib.error, gzip.BadGzipFile):
                raise BadFile("it is not a whole gzip file. Copy it again.") from None


def _limited(stream: IO[bytes] | gzip.GzipFile) -> bytes:
    content = io.BytesIO()
    # Over HTTP, one read gives only what has arrived.
    while piece := stream.read(2**20):
        content.write(piece)
        if content.tell() > json_export.MOST_BYTES:
            raise BadFile(f"it holds more than the limit of {json_export.MOST_BYTES // 2**20} MiB.")
    return content.getvalue()


@contextmanager
def explained(failure: str, kind: type[BadInput] = BadInput) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except Exception as error:  # Each back end has errors of its own.
        raise kind(f"{failure}: {reason(error)}.") from None


def reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file or folder"
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return without_secrets(text).rstrip(".")


def file_system(location: str) -> tuple[AbstractFileSystem, str]:
    with explained(f"Cannot open {without_secrets(location)}"):
        return storage.file_system(location)


def named(locations: Sequence[str]) -> list[FoundFile]:
    """Files, folders and ``-``. One of dask-cuda's three files stands for all of them."""
    found: dict[str, FoundFile] = {}
    for location in locations:
        if location == "-":
            found[location] = FoundFile("standard input")
            continue
        fs, path = file_system(location)
        name = without_secrets(location)
        with explained(f"Cannot open {name}"):
            if fs.isdir(path):
                found |= {file.path: file for file in listed(location)}
                continue
            if fs.exists(path) and fs.isfile(_main(path)):
                name, path = _main(name), _main(path)
            found.setdefault(path, FoundFile(name, fs, path, _companions(path, fs.isfile)))
    return list(found.values())


def listed(location: str) -> list[FoundFile]:
    """The files in and under a folder, but for hidden ones and those still being copied."""
    fs, root = file_system(location)
    shown, root = without_secrets(location).rstrip("/"), root.rstrip("/")
    with explained(f"Cannot list {shown}"):
        if not fs.isdir(root or "/"):
            raise BadInput(f"{shown} is not a folder.")
        details: dict[str, dict[str, Any]] = fs.find(root or "/", detail=True)
    # Whoever can write here could link to a file of ours, or leave a pipe that never ends.
    wanted = {
        path: name
        for path in sorted(details)
        if details[path]["type"] == "file"
        and not details[path].get("islink")
        and not path.endswith((*_UNFINISHED, "/"))
        and not re.search(r"(^|/)\.", name := path.removeprefix(root).strip("/"))
    }
    if len(wanted) > MOST_FILES:
        raise BadInput(
            f"{shown} has {len(wanted):,} files, and the limit is {MOST_FILES:,}. "
            "Move away those that were imported."
        )
    files = []
    for path, name in wanted.items():
        if path == _main(path) or _main(path) not in wanted:
            companions = _companions(path, lambda other: other in wanted)
            stamp = tokenize([details[each] for each in (path, *companions.values())])
            folder = name.partition("/")[0] if "/" in name else None
            files.append(FoundFile(f"{shown}/{name}", fs, path, companions, folder, stamp))
    return files


def _main(path: str) -> str:
    ends = (end for end in (ADDRESSES, BANDWIDTHS) if path.endswith(end))
    return next((f"{path.removesuffix(end)}.json" for end in ends), path)


def _companions(path: str, is_there: Callable[[str], bool]) -> dict[str, str]:
    ends = (ADDRESSES, BANDWIDTHS) if path.endswith(".json") else ()
    return {end: other for end in ends if is_there(other := path.removesuffix(".json") + end)}
