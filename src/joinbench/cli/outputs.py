"""The files that a command writes beside what it prints."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from joinbench.common.errors import BadInput

if TYPE_CHECKING:
    from joinbench.report.ci import Summary

JUnit = Annotated[Path | None, typer.Option(metavar="PATH", help="Also write JUnit XML, for CI.")]
Markdown = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Also write a Markdown summary.")
]


def path_faults(paths: Mapping[str, Path | None]) -> list[str]:
    """Given each flag's path. They are found before anything runs, so that no result is lost."""
    faults, flags = [], dict[Path, str]()
    for flag, path in paths.items():
        if path is None:
            continue
        real = path.resolve()
        if (real.exists() and not real.is_file()) or not real.parent.is_dir():
            faults.append(f"{flag}: {path} must be a file in a folder that exists.")
        elif not os.access(real.parent, os.W_OK):
            faults.append(f"{flag}: the folder of {path} cannot be written to.")
        elif flags.setdefault(real, flag) != flag:
            faults.append(f"{flag}: {path} is given to {flags[real]} too.")
    return faults


def write(path: Path | None, content: Callable[[], bytes]) -> None:
    from joinbench.common.files import write_whole

    try:
        if path:
            write_whole(path.resolve(), content())
    except OSError as error:
        raise BadInput(f"{path} could not be written: {error.strerror}.") from None


def write_for_ci(summary: "Summary", junit: Path | None, markdown: Path | None) -> None:
    from joinbench.report import ci

    write(junit, lambda: ci.as_junit(summary))
    write(markdown, lambda: ci.as_markdown(summary))
