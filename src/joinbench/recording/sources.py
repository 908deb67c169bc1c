"""The user's files: what a recording calls them, and their text."""

import linecache
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from joinbench.common.errors import BadInput
from joinbench.common.source_text import without_literal_secrets
from joinbench.measure.records import SourceFile
from joinbench.workloads.custom.code import find_code

_MOST_FILES, _LONGEST_TEXT = 200, 2**19


class Sources:
    def __init__(self, entry: str | None, *, are_here: bool = True) -> None:
        """`entry` is the script's path or the module's name, if the job has either."""
        self._checksum: str | None = None
        self._root, self._are_here = Path.cwd(), are_here
        self._texts: dict[str, str] = {}
        self._names: dict[str, str] = {}
        with suppress(BadInput):
            if entry:
                code = find_code(f"{entry}:main")
                self._root, self._checksum = code.root, code.checksum
                for name in code.sources:
                    self.source_of(str(code.root / name), 0)

    def source_of(self, path: str, line: int) -> str:
        if path not in self._names:
            name = self._names[path] = _cell(path) or self._relative(Path(path))
            if self._are_here and len(self._texts) < _MOST_FILES:
                text = "".join(linecache.getlines(path))
                self._texts.setdefault(name, without_literal_secrets(text[:_LONGEST_TEXT]))
        return f"{self._names[path]}:{line}"

    @property
    def checksum(self) -> str | None:
        """Of a notebook, it is that of the cells that were seen, whatever their numbers."""
        texts = "".join(sorted(self._texts.values())).encode()
        return self._checksum or (sha256(texts).hexdigest()[:12] if texts else None)

    def files(self) -> list[SourceFile]:
        return [SourceFile(name=name, text=text) for name, text in self._texts.items() if text]

    def _relative(self, path: Path) -> str:
        """A worker may have its copy of a file anywhere."""
        if self._are_here and path.is_relative_to(self._root):
            return path.relative_to(self._root).as_posix()
        return next((name for name in self._texts if path.match(name)), path.name)


def _cell(path: str) -> str | None:
    """As a notebook's own tracebacks call it, such as ``In[3]``."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    named = shell and shell.compile.format_code_name(path)
    return str(named[1]) if named else None
