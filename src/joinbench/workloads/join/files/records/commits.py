"""The lists of files that Databricks, Spark's streams and Parquet's writers leave in a folder."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import unquote

import pyarrow.parquet as pq

from joinbench.common.errors import BadInput
from joinbench.common.storage import open_file
from joinbench.workloads.join.files.columns import quoted
from joinbench.workloads.join.files.records.folders import Folder

SUMMARY = "_metadata"
_STREAM_LOG = "_spark_metadata"
_MARKER = re.compile(r"_started_\d+|_committed_(vacuum)?\d+")


def uncommitted_by_databricks(folder: Folder) -> Iterator[tuple[str, str]]:
    """Each file that does not count, with the record that says so.

    A write leaves _started_N in each folder, names its files with tid-N, and lists those that it
    added and removed in _committed_N.
    """
    files = {name: path for name, path in folder.files.items() if "/" not in name}
    markers = sorted(filter(_MARKER.fullmatch, folder.names))
    added: dict[str, str] = {}
    removed: dict[str, str] = {}
    for marker in (name for name in markers if name.startswith("_committed")):
        with folder.reading(marker) as record:
            changes = json.loads(folder.fs.cat_file(record))
            added |= dict.fromkeys(changes["added"], marker)
            removed |= dict.fromkeys(changes.get("removed", ()), marker)
    for marker in set(added.values()):
        folder.require([n for n in added.keys() - removed if added[n] == marker], marker)
    unlisted = []
    for name, path in files.items():
        write = found[1] if (found := re.search(r"-tid-(\d+)", name)) else None
        of_write = [marker for marker in markers if marker.rpartition("_")[2] == write]
        if name in removed:
            yield path, folder.prefix + removed[name]
        elif name not in added and of_write:
            yield path, folder.prefix + of_write[0]
        elif name not in added and f"_committed_{write}" not in removed:
            unlisted.append(name)
    # A vacuum removes the records of old writes, so such a file may count, or may be a stray copy.
    writes = [marker for marker in markers if "vacuum" not in marker]
    if writes and unlisted and (len(unlisted) < len(files) or folder.is_asked_for("")):
        raise BadInput(
            f"{folder.prefix} has records of which files were committed, {quoted(writes)}, and "
            f"none lists {quoted(unlisted)}. Move those files away, or export the table again."
        )


def uncommitted_by_stream(folder: Folder) -> Iterator[tuple[str, str]]:
    """Likewise for the log of Spark's Structured Streaming, with a file for each batch."""
    if not folder.has_folder(_STREAM_LOG):
        return
    names = (
        name for name in folder.names_in(_STREAM_LOG) if re.fullmatch(r"\d+(\.compact)?", name)
    )
    batches = sorted(names, key=lambda name: int(name.partition(".")[0]))
    first = max((at for at, name in enumerate(batches) if name.endswith(".compact")), default=0)
    actions = {}
    for batch in batches[first:]:
        with folder.reading(f"{_STREAM_LOG}/{batch}") as record:
            _version, *lines = folder.fs.cat_file(record).splitlines()
            for entry in map(json.loads, lines):
                actions[_within_table(unquote(entry["path"]), folder)] = entry.get("action", "add")
    committed = {relative for relative, action in actions.items() if action == "add"}
    folder.require(committed, _STREAM_LOG)
    for relative in folder.files.keys() - committed:
        yield folder.files[relative], folder.prefix + _STREAM_LOG


def _within_table(url: str, folder: Folder) -> str:
    """The log has whole URLs, from wherever the table was when it was written."""
    if folder.prefix in url:
        return url.partition(folder.prefix)[2]
    *folders, name = url.split("/")
    while folders and "=" in folders[-1] and name not in folder.files:
        name = f"{folders.pop()}/{name}"
    return name


def rows_by_summary(folder: Folder) -> dict[str, int]:
    """How many rows Parquet's summary file gives each of the files: 0 if it does not list it."""
    if not folder.has_file(SUMMARY):
        return {}
    rows = Counter[str]()
    with folder.reading(SUMMARY) as record, open_file(folder.fs, record) as stream:
        if stream.read(4) != b"PAR1":
            return {}
        summary = pq.read_metadata(stream)
        for group in map(summary.row_group, range(summary.num_row_groups)):
            if relative := group.column(0).file_path:
                rows[relative.removeprefix("./")] += group.num_rows
    folder.require(+rows, SUMMARY)
    if rows.keys().isdisjoint(folder.files):
        return {}
    return {path: rows[relative] for relative, path in folder.files.items()}
