"""Read a file's text, and write a file in one step."""

from contextlib import AbstractContextManager
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO
from uuid import uuid4

from boltons.fileutils import atomic_save


def text_of(content: bytes, errors: str = "strict") -> str:
    """UTF-8, with or without a byte order mark, and with any system's line ends."""
    return TextIOWrapper(BytesIO(content), "utf-8-sig", errors).read()


def replacing(path: Path) -> AbstractContextManager[IO[bytes]]:
    """An error, a kill or a power cut leaves `path` as it was, and at most a ``.partial``."""
    saver: AbstractContextManager[IO[bytes]] = atomic_save(
        str(path), part_file=f"{path.name}.{uuid4().hex[:8]}.partial"
    )
    return saver


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
