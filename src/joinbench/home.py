"""The folder that holds joinbench's state on this machine."""

import os
from pathlib import Path

from platformdirs import user_data_path

from joinbench.errors import BadInput


def folder(*names: str) -> Path:
    """The home, or a folder in it, made if need be."""
    home = Path(os.environ.get("JOINBENCH_HOME") or user_data_path("joinbench", appauthor=False))
    path = home.expanduser().absolute().joinpath(*names)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(
            f"Cannot make the folder {path}: {error.strerror}. "
            "Set JOINBENCH_HOME to a folder that you can write to."
        ) from error
    return path


def write_whole(path: Path, content: bytes) -> None:
    """A kill, a full disk or a power cut leaves `path` as it was, and at most a ``.partial``."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
