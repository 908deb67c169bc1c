"""Hold the files that were found against every record above them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from fsspec import AbstractFileSystem

from joinbench.common.errors import BadInput
from joinbench.workloads.join.files.columns import quoted
from joinbench.workloads.join.files.records import commits
from joinbench.workloads.join.files.records.folders import folders_above
from joinbench.workloads.join.files.records.versioned import refuse_versions


@dataclass
class Recorded:
    uncommitted: dict[str, str] = field(default_factory=dict)
    """The files that do not count, each with the record that says so."""
    rows: dict[str, tuple[int, str]] = field(default_factory=dict)
    """How many rows a file must have, and the summary that says so."""

    @property
    def notes(self) -> list[str]:
        if not self.uncommitted:
            return []
        records = quoted(sorted(set(self.uncommitted.values())))
        files = quoted(sorted(self.uncommitted))
        return [f"left out {files}: removed or never committed, by {records}."]

    def check_rows(self, path: str, rows: int) -> None:
        """Either the summary or the file is left from an earlier write, and nothing tells which."""
        recorded, summary = self.rows.get(path, (rows, ""))
        if recorded != rows:
            raise BadInput(
                f"{summary} {f'has {recorded:,} rows for' if recorded else 'does not list'} "
                f"{path}, which has {rows:,}. Remove whichever of the two is out of date."
            )


def check_records(
    fs: AbstractFileSystem, root: str, paths: Collection[str], taken_whole: Collection[str]
) -> Recorded:
    """`taken_whole` are the folders that the user asked for. Raises `BadInput`."""
    recorded = Recorded()
    for folder in folders_above(fs, root, paths, taken_whole):
        refuse_versions(folder)
        recorded.uncommitted.update(commits.uncommitted_by_databricks(folder))
        recorded.uncommitted.update(commits.uncommitted_by_stream(folder))
        for path, rows in commits.rows_by_summary(folder).items():
            recorded.rows[path] = rows, folder.prefix + commits.SUMMARY
    if recorded.uncommitted.keys() >= set(paths):
        raise BadInput(f"no file is committed: {recorded.notes[0]} Name the table's own folder.")
    return recorded
