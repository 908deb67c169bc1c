"""Choose stored runs, and write them to a file that is whole or not there."""

import gzip
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import IO, cast

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from joinbench.common.errors import BadInput
from joinbench.common.files import replacing
from joinbench.common.secrets import without_secrets
from joinbench.measure.records import RunRecord
from joinbench.sharing import json_export, locations, sample_table
from joinbench.sharing.anonymous import Anonymiser
from joinbench.store.database import Database

WRITERS = {
    "json": json_export.write,
    "csv": sample_table.write_csv,
    "parquet": sample_table.write_parquet,
}


@dataclass
class Exported:
    file: str | None
    format: str
    runs: int = 0
    samples: int = 0
    runs_without_site: int = 0


def format_of(output: str | None) -> str:
    suffix = Path((output or "").lower().removesuffix(".gz")).suffix
    return {".csv": "csv", ".parquet": "parquet", ".pq": "parquet"}.get(suffix, "json")


def chosen(database: Database, id_starts: Sequence[str], since: datetime | None) -> list[str]:
    """Oldest first, and only runs that have ended: an imported one is never brought up to date."""
    ended = database.ended_ids(since)
    if not id_starts:
        return ended
    wanted = set()
    for start in id_starts:
        if len(start) < 4 or not (runs := database.of_sweep(start)):
            runs = [database.find(start)]
        if all(run.status == "running" for run in runs):
            raise BadInput(f"Run {runs[0].id[:8]} has not ended. Export it when it has.")
        wanted |= {run.id for run in runs}
    return [run_id for run_id in ended if run_id in wanted]


def export(
    database: Database,
    run_ids: Sequence[str],
    output: str | None,
    form: str,
    *,
    site: str | None = None,
    anonymous: bool = False,
    traces: bool = True,
) -> Exported:
    """To standard output if `output` is None. `site` is for runs that name none."""
    outcome = Exported(output and without_secrets(output), form)
    anonymise = Anonymiser(database.hosts()) if anonymous else None

    def runs() -> Iterator[RunRecord]:
        for run in database.stream(run_ids, traces=traces and form == "json"):
            run = replace(run, site=run.site or site)
            outcome.runs += 1
            outcome.samples += len(run.samples)
            outcome.runs_without_site += run.site is None
            yield anonymise(run) if anonymise else run

    fs, path = locations.file_system(output) if output else (None, "")
    failure = f"Cannot write {outcome.file or 'standard output'}"
    # `collect` may be looking at the folder, and an earlier export must outlive a failed one.
    is_local = isinstance(fs, LocalFileSystem)
    try:
        whole = replacing(_local_target(path, database)) if is_local else _sent(fs, path, failure)
        with (
            whole as file,
            # Without a name, which would be the partial file's.
            gzip.GzipFile("", "wb", 6, file) if path.endswith(".gz") else nullcontext(file) as out,
        ):
            WRITERS[form](runs(), cast(IO[bytes], out))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BadInput(f"{failure}: {locations.reason(error)}.") from None
    return outcome


def _local_target(path: str, database: Database) -> Path:
    target = Path(path).resolve()
    if target == Path(database.name).resolve() or (target.exists() and not target.is_file()):
        raise BadInput(f"{path} is the database, a folder or a device. Name a file.")
    return target


@contextmanager
def _sent(fs: AbstractFileSystem | None, path: str, failure: str) -> Iterator[IO[bytes]]:
    """To a bucket or standard output, once it is whole."""
    with tempfile.NamedTemporaryFile() as file:
        yield file
        file.flush()
        if fs:
            with locations.explained(failure):
                fs.put_file(file.name, path)
        else:
            file.seek(0)
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
