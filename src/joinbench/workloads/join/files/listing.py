"""From a path, folder, glob or URL to the files of a table."""

import re
from dataclasses import dataclass
from glob import has_magic
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem, url_to_fs
from fsspec.implementations.local import LocalFileSystem

from joinbench.common.errors import BadInput
from joinbench.common.storage import file_system
from joinbench.common.words import size
from joinbench.workloads.join.files.csv.reader import COMPRESSED
from joinbench.workloads.join.files.records.check import Recorded, check_records
from joinbench.workloads.join.files.table_file import suffix_of

MAX_FILES = 10_000
MAX_TABLE_BYTES = 256 * 2**30
PARQUET = (".parquet", ".parq", ".pq")
_TABLES = (*PARQUET, ".csv", ".tsv")


@dataclass(frozen=True)
class Listing:
    location: str
    fs: AbstractFileSystem
    root: str
    """The folder below which ``name=value`` folders are columns."""
    sizes_bytes: dict[str, int]
    left_out: list[str]
    recorded: Recorded

    def hive_columns(self, path: str) -> dict[str, str | None]:
        folders = (name.partition("=") for name in _below(self.root, path)[:-1])
        return {
            unquote(name): None if value in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(value)
            for name, equals, value in folders
            if name and equals
        }


def list_files(location: str) -> Listing:
    fs, path, location = _file_system(location)
    try:
        root, sizes, left_out, folders = _list(fs, path)
        _refuse_too_much(location, sizes)
        recorded = check_records(fs, root, sizes, folders)
    except BadInput:
        raise
    except Exception as error:  # Each back end has errors of its own.
        raise BadInput(f"cannot list {location}: {error}") from error
    sizes = {path: sizes[path] for path in sizes if path not in recorded.uncommitted}
    return Listing(location, fs, root, sizes, left_out, recorded)


def _refuse_too_much(location: str, sizes: dict[str, int]) -> None:
    if len(sizes) > MAX_FILES:
        raise BadInput(
            f"{location} has {len(sizes):,} files, and the limit is {MAX_FILES:,}. "
            "Choose some with a glob, or merge them."
        )
    if (total_bytes := sum(sizes.values())) > MAX_TABLE_BYTES:
        raise BadInput(
            f"{location} holds {size(total_bytes)}, and the limit is {size(MAX_TABLE_BYTES)}, "
            "because one machine checks it all. Choose some files with a glob."
        )


def _file_system(location: str) -> tuple[AbstractFileSystem, str, str]:
    """Also gives the location in a form that does not depend on the working folder."""
    try:
        fs, path = file_system(location)
        *outer, inner = location.split("::")
        inner_fs, inner_path = url_to_fs(inner)
    except ImportError as error:
        raise BadInput(
            f"{location} needs an fsspec back end that is not installed: "
            f"{str(error).rstrip('.')}. The workers need it too."
        ) from error
    except Exception as error:
        raise BadInput(f"cannot open {location}: {error}") from error
    if isinstance(inner_fs, LocalFileSystem):
        location = "::".join([*outer, inner_path])
    return fs, path, location


def _list(fs: AbstractFileSystem, path: str) -> tuple[str, dict[str, int], list[str], list[str]]:
    """The root, the files with their sizes, those left out, and the folders taken whole."""
    # A name such as "sales [2024].csv" is a glob only if no file has it.
    if fs.isfile(path):
        return path, {path: _size(fs, path)}, [], []
    if fs.isdir(path):
        root, matches = path, {path: {"type": "directory"}}
    elif has_magic(path):
        root = re.split(r"[*?[]", path)[0].rpartition("/")[0]
        matches = fs.glob(path, detail=True)
    else:
        if fs.exists(path):
            raise BadInput(f"{path} is a pipe or device, and is needed more than once. Save it.")
        raise BadInput(f"{path} does not exist, or may not be read. Check the path.")
    sizes: dict[str, int] = {}
    left_out: list[str] = []
    folders = []
    for match, details in matches.items():
        if details["type"] == "directory" or (details.get("islink") and fs.isdir(match)):
            inside = _visible(fs, root, fs.find(match, detail=True))
            tables = {name: inside[name] for name in filter(_is_table, inside)} or inside
            left_out += [name for name in inside if name not in tables]
            sizes |= tables
            folders += [match] if tables else []
        else:
            sizes |= _visible(fs, root, {match: details})
    if not sizes:
        raise BadInput(
            f"{path} {'holds' if root == path else 'matches'} no files. "
            "Names that start with . or _ do not count."
        )
    return root, dict(sorted(sizes.items())), left_out, folders


def _visible(fs: AbstractFileSystem, root: str, listed: dict[str, Any]) -> dict[str, int]:
    sizes = {}
    for path, details in listed.items():
        is_hidden = any(re.match(r"\.|_[^=]*$", name) for name in _below(root, path))
        # Consoles and Hadoop leave such keys in an object store, to stand for folders.
        if is_hidden or path.endswith(("/", "_$folder$")):
            continue
        if details.get("islink") and fs.isdir(path):
            raise BadInput(f"{path} is a link to a folder. Name its files with a glob.")
        is_exact = details.get("size") and not details.get("islink")
        sizes[path] = details["size"] if is_exact else _size(fs, path)
    return sizes


def _size(fs: AbstractFileSystem, path: str) -> int:
    if (size_bytes := fs.size(path)) is None:
        raise BadInput(f"the server does not say how large {path} is. Download it first.")
    return int(size_bytes)


def _below(root: str, path: str) -> list[str]:
    return path.removeprefix(root).strip("/").split("/")


def _is_table(path: str) -> bool:
    inner = PurePosixPath(path).stem if suffix_of(path) in COMPRESSED else path
    return suffix_of(inner) in _TABLES
