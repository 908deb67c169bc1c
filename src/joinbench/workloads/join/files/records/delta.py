"""Whether a Delta Lake table's log shows some files to hold its current rows, and only those."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet as pq

from joinbench.common.errors import BadInput
from joinbench.common.storage import open_file
from joinbench.workloads.join.files.records.folders import Folder

LOG = "_delta_log"
_ENTRY = re.compile(r"(\d+)\.(json|checkpoint(\.\d+\.\d+)?\.parquet)")


def refuse_unless_current(folder: Folder) -> None:
    has_deletions: dict[str, bool] = {}
    settings: dict[str, str] = {}
    with folder.reading(LOG):
        for actions in _versions(folder):
            # One version may remove a file and add it again, in either order.
            for removed in filter(None, (action.get("remove") for action in actions)):
                has_deletions.pop(unquote(removed["path"]), None)
            for action in actions:
                if added := action.get("add"):
                    has_deletions[unquote(added["path"])] = bool(added.get("deletionVector"))
                if table := action.get("metaData"):
                    settings = dict(table.get("configuration") or {})
    for relative, path in folder.files.items():
        if relative not in has_deletions:
            why = f"{path} holds rows that were deleted, replaced or never committed"
        elif has_deletions[relative]:
            why = f"{path} holds some rows that were deleted"
        elif settings.get("delta.columnMapping.mode", "none") != "none":
            why = f"the columns of {path} may have been renamed or dropped"
        else:
            continue
        raise BadInput(
            f"by {folder.prefix}{LOG}, {why}. Export this table of Delta Lake as Parquet."
        )


def _versions(folder: Folder) -> Iterator[list[dict[str, Any]]]:
    """The actions of the last checkpoint, and then those of each later commit."""
    entries = filter(None, map(_ENTRY.fullmatch, folder.names_in(LOG)))
    ordered = sorted((int(entry[1]), entry[2] == "json", entry[0]) for entry in entries)
    checkpoint = max((version for version, is_commit, _ in ordered if not is_commit), default=-1)
    for version, is_commit, name in ordered:
        if version > checkpoint or (version == checkpoint and not is_commit):
            with open_file(folder.fs, f"{folder.prefix}{LOG}/{name}") as stream:
                if is_commit:
                    yield [json.loads(line) for line in stream.read().splitlines() if line.strip()]
                else:
                    columns = ["add.path", "add.deletionVector", "metaData.configuration"]
                    yield pq.ParquetFile(stream).read(columns).to_pylist()
