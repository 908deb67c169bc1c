"""The folder that holds joinbench's state on this machine."""

import os
from pathlib import Path

from platformdirs import user_data_path

from joinbench.common.errors import BadInput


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
