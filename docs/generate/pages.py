"""Each generated file, by its name in the reference."""

import json
from pathlib import Path

from docs.generate import commands, python_names, spec

FOLDER = Path(__file__).parents[1] / "reference"
_MARK = "<!-- `make docs` writes this page from the code. Edit the docstrings instead. -->"


def pages() -> dict[str, str]:
    parts = {
        "commands.md": commands.page(),
        "spec.md": spec.page(),
        "python.md": python_names.names_page(),
        "json.md": python_names.json_page(),
    }
    written = {name: "\n\n".join([_MARK, *filter(None, of)]) + "\n" for name, of in parts.items()}
    return written | {"spec.schema.json": json.dumps(spec.schema(), indent=1) + "\n"}
