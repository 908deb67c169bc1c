"""Find result files, on disk or in a bucket, and tell from its content what each one is."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Any

from dask.tokenize import tokenize
from fsspec import AbstractFileSystem, url_to_fs

from joinbench.common.errors import BadInput
from joinbench.measure.records import RunRecord
from joinbench.sharing import dask_cuda_console, dask_cuda_files, native, pangeo
from joinbench.sharing.dask_cuda_files import ADDRESSES, BANDWIDTHS
from joinbench.sharing.text import BadFile, harmless, parse_json, rewritten
from joinbench.sharing.validation import first_fault
from joinbench.spec.secrets import without_secrets

MOST_FILES = 10_000
MOST_FOREIGN_BYTES = 2**26
_UNFINISHED = (".partial", ".part", ".tmp", ".crdownload", ".filepart", "~")
_AGAIN = "To move runs, use joinbench export in its own format."
_UNKNOWN = (
    "this is not a joinbench export, a result of dask-cuda's merge benchmark, or one of Pangeo's "
    "CSV files."
)


@dataclass(frozen=True)
class File:
    name: str
    """As it is shown."""
    fs: AbstractFileSystem | None = None
    """None for standard input."""
    path: str = ""
    beside: dict[str, str] = field(default_factory=dict)
    """The paths of the files that dask-cuda saved with it, by how their names end."""
    folder: str | None = None
    """In a listing, the first folder on the way to it."""
    stamp: str = ""
    """In a listing, this changes when it or a file beside it does."""

    def content(self, path: str | None = None) -> bytes:
        path = path or self.path
        try:
            if self.fs is None:
                return _limited(sys.stdin.buffer)
            with self.fs.open(path) as stream:
                return _limited(gzip.open(stream) if path.endswith(".gz") else stream)
        except BadFile:
            raise
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise BadFile("it is not a whole gzip file. Copy it again.") from None
        except Exception as error:  # Each back end has errors of its own.
            what = "it" if path == self.path else PurePosixPath(path).name
            raise BadFile(f"cannot read {what}: {reason(error)}.") from None


def _limited(stream: IO[bytes] | gzip.GzipFile) -> bytes:
    content = io.BytesIO()
    while piece := stream.read(2**20):
        content.write(piece)
        if content.tell() > native.MOST_BYTES:
            raise BadFile(f"it holds more than the limit of {native.MOST_BYTES // 2**20} MiB.")
    return content.getvalue()


def reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file or folder"
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return without_secrets(text).rstrip(".")


def file_system(location: str) -> tuple[AbstractFileSystem, str]:
    try:
        fs, path = url_to_fs(location)
    except Exception as error:
        raise BadInput(f"Cannot open {without_secrets(location)}: {reason(error)}.") from None
    # A bucket's listing would otherwise be remembered from one collection to the next.
    fs.invalidate_cache()
    return fs, path


def named(locations: Sequence[str]) -> list[File]:
    """Files, folders and ``-``. One of dask-cuda's three files stands for all of them."""
    found: dict[str, File] = {}
    for location in locations:
        if location == "-":
            found[location] = File("standard input")
            continue
        fs, path = file_system(location)
        try:
            if fs.isdir(path):
                found |= {file.path: file for file in listed(location)}
                continue
            name = without_secrets(location)
            if fs.exists(path) and fs.isfile(_main(path)):
                name, path = _main(name), _main(path)
            beside = {end: other for end, other in _beside(path).items() if fs.isfile(other)}
        except BadInput:
            raise
        except Exception as error:
            raise BadInput(f"Cannot open {without_secrets(location)}: {reason(error)}.") from None
        found.setdefault(path, File(name, fs, path, beside))
    return list(found.values())


def listed(location: str) -> list[File]:
    """The files in and under a folder, but for hidden ones and those still being copied."""
    fs, root = file_system(location)
    shown, root = without_secrets(location).rstrip("/"), root.rstrip("/")
    try:
        if not fs.isdir(root or "/"):
            raise BadInput(f"{shown} is not a folder.")
        details: dict[str, dict[str, Any]] = fs.find(root or "/", detail=True)
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"Cannot list {shown}: {reason(error)}.") from None
    below = {path: path.removeprefix(root).strip("/") for path in sorted(details)}
    # Whoever can write here could link to a file of ours, or leave a pipe that never ends.
    kept = {
        path: below[path]
        for path in below
        if details[path]["type"] == "file"
        and not details[path].get("islink")
        and not path.endswith((*_UNFINISHED, "/"))
        and not re.search(r"(^|/)\.", below[path])
    }
    if len(kept) > MOST_FILES:
        raise BadInput(
            f"{shown} has {len(kept):,} files, and the limit is {MOST_FILES:,}. "
            "Move away those that were imported."
        )
    files = []
    for path, name in kept.items():
        if path == _main(path) or _main(path) not in kept:
            beside = {end: other for end, other in _beside(path).items() if other in kept}
            stamp = tokenize([details[each] for each in (path, *beside.values())])
            folder = name.partition("/")[0] if "/" in name else None
            files.append(File(f"{shown}/{name}", fs, path, beside, folder, stamp))
    return files


def _main(path: str) -> str:
    ends = (end for end in (ADDRESSES, BANDWIDTHS) if path.endswith(end))
    return next((f"{path.removesuffix(end)}.json" for end in ends), path)


def _beside(path: str) -> dict[str, str]:
    ends = (ADDRESSES, BANDWIDTHS) if path.endswith(".json") else ()
    return {end: path.removesuffix(".json") + end for end in ends}


def read(file: File) -> tuple[list[RunRecord], int]:
    """Its runs, which are safe to store and show, and how many samples it merely repeats."""
    if _main(file.path) != file.path and file.fs and file.fs.exists(file.path):
        main = PurePosixPath(_main(file.path)).name
        raise BadFile(f"it has no times. dask-cuda saves those in {main}, which is not beside it.")
    text = _text(file.content())
    runs, repeated = _parse(text, file)
    return rewritten(runs, harmless), repeated


def _text(content: bytes) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        fault = "this is not UTF-8 text. Save it as UTF-8, and pack it with gzip or not at all."
        is_table = content.startswith(b"PAR1")
        raise BadFile(f"Parquet is for analysis. {_AGAIN}" if is_table else fault, line) from None
    if not text.strip():
        raise BadFile("it is empty.")
    text = io.StringIO(text, newline=None).read() if "\r" in text else text
    # What was pasted from an issue or a chat keeps its fences.
    return re.sub(r"(?m)^```\w*$", "", text) if "```" in text else text


def _parse(text: str, file: File) -> tuple[list[RunRecord], int]:
    is_json = re.match(r'\s*(\{\s*["}\']|\[\s*[{\]])', text)
    is_lines = is_json and re.match(r'\s*\{[^\n]*"wall_clock"', text[:100_000])
    document = parse_json(text) if is_json and not is_lines else None
    if isinstance(document, dict) and document.get("format") == native.FORMAT:
        version, document = document.get("version"), None
        return native.read(text, version), 0
    if len(text) > MOST_FOREIGN_BYTES:
        raise BadFile(f"the limit for other tools' files is {MOST_FOREIGN_BYTES // 2**20} MiB.")

    def beside(end: str) -> bytes | None:
        return file.content(file.beside[end]) if end in file.beside else None

    repeated = 0
    if is_lines:
        runs = dask_cuda_files.read_lines(text)
    elif isinstance(document, dict) and "wallclock" in document:
        runs = [dask_cuda_files.read_columns(text, document, beside)]
    elif not is_json and (header := pangeo.find_header(text)):
        runs, repeated = pangeo.read(text, header, PurePosixPath(file.path).name)
    elif is_json or not (runs := dask_cuda_console.read(text)):
        is_summary = re.search(r'"samples_s"|run_id"?,', text[:100_000])
        raise BadFile(f"this holds only a summary. {_AGAIN}" if is_summary else _UNKNOWN, 1)
    for run in runs:
        if fault := first_fault(run):
            raise BadFile(f"{'.'.join(map(str, fault[0]))}: {fault[1]}.")
    return runs, repeated
