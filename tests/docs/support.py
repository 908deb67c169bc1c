"""The manual's pages, and the commands and files in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(page.resolve() for page in ROOT.glob("docs/**/*.md"))]
GUIDES = [ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/guides/*.md"))]


class Command(NamedTuple):
    line: str
    needs: str | None
    """What it cannot run without, from a comment above its block."""
    exits: list[int]


def name_of(page):
    return str(page.relative_to(ROOT))


def commands_of(page):
    blocks = re.findall(
        r"(?s)(?:<!-- (needs|exits): ([^>]*) -->\n)?```sh\n(.*?)```", page.read_text()
    )
    return [
        Command(
            line,
            note if kind == "needs" else None,
            list(map(int, note.split())) if kind == "exits" else [0],
        )
        for kind, note, block in blocks
        for line in block.splitlines()
    ]


def save_files(page, folder):
    for name, text in re.findall(
        r"(?s)[Ss]ave this as `(\S+)`[^\n]*\n\n```\w+\n(.*?)```", page.read_text()
    ):
        (folder / name).write_text(text)
