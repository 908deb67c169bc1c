"""A folder or bucket that sites drop files in. Its files are only ever read."""

from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

from filelock import FileLock
from fsspec.implementations.local import LocalFileSystem
from pydantic import TypeAdapter, ValidationError

from joinbench.common import home
from joinbench.common.errors import BadInput
from joinbench.common.files import write_whole
from joinbench.sharing import locations
from joinbench.sharing.importing import Imported, import_file
from joinbench.spec.units import Location
from joinbench.store.database import Database

_SEEN = TypeAdapter(dict[str, list[str]])
"""The ids of each imported file's runs, by the file's stamp. It only saves reading them again."""


def check_places(inbox: str, site: str) -> Path:
    """Gives the site's folder."""
    if not inbox.strip() or not site.strip() or "://" in site:
        raise BadInput("Give the inbox as a folder or a URL, and the site as a folder.")
    try:
        TypeAdapter(Location).validate_python(inbox)
    except ValidationError:
        raise BadInput(
            "The inbox is shown in Prefect, so it must be one line, with no password or query. "
            "Give credentials in fsspec's configuration."
        ) from None
    fs, path = locations.file_system(inbox)
    folder = Path(site).expanduser().resolve()
    if isinstance(fs, LocalFileSystem):
        dropped = Path(path).resolve()
        if folder.is_relative_to(dropped) or dropped.is_relative_to(folder):
            raise BadInput("The inbox and the site must be two folders, neither inside the other.")
    return folder


def import_new(database: Database, inbox: str) -> Iterator[Imported]:
    """A bad file is tried each time, until it is mended or taken away."""
    fs, path = locations.file_system(inbox)
    key = sha256(ascii([database.name, fs.unstrip_protocol(path)]).encode()).hexdigest()[:16]
    memory = home.folder("inboxes") / f"{key}.json"
    with FileLock(memory.with_suffix(".lock")), database.adding_many():
        listing, seen = locations.listed(inbox), _remembered(memory)
        # The database may have been replaced since.
        stored = set(database.ended_ids())
        seen = {
            file.stamp: seen[file.stamp]
            for file in listing
            if file.stamp in seen and stored.issuperset(seen[file.stamp])
        }
        try:
            for file in listing:
                if file.stamp not in seen:
                    outcome = import_file(database, file, site=file.folder)
                    seen |= {} if outcome.error else {file.stamp: outcome.run_ids}
                    yield outcome
        finally:
            write_whole(memory, _SEEN.dump_json(seen))


def _remembered(memory: Path) -> dict[str, list[str]]:
    try:
        return _SEEN.validate_json(memory.read_bytes())
    except (FileNotFoundError, ValidationError):
        return {}
