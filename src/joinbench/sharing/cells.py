"""The named values in other tools' files, each read as what it should be."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from joinbench.common.sizes import parse_size
from joinbench.sharing.untrusted import BadFile, quoted
from joinbench.sharing.validation import LONGEST_NAME, is_name, is_time


def text_in(value: object) -> str:
    """Empty for a value that is missing."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    return "" if text == "None" else text


class Cell(NamedTuple):
    wanted: str
    """What it must be, as its user is told."""
    parse: Callable[[str], Any]
    is_allowed: Callable[[Any], object] = bool
    pattern: str = ".*"

    def read(self, name: str, value: object, line: int | None) -> Any:
        """None for a value that is missing."""
        if not (text := text_in(value)):
            return None
        if is_name(text) and re.fullmatch(self.pattern, text):
            with suppress(ValueError):
                if self.is_allowed(parsed := self.parse(text)):
                    return parsed
        wanted = self.wanted if is_name(text) else TEXT.wanted
        raise BadFile(f"{name} is {quoted(text)}, and must be {wanted}.", line)


def count(most: int = 10**6) -> Cell:
    # pandas writes a column of counts as floats once it has a gap. 1.000 may be a thousand.
    return Cell(
        f"a whole number from 1 to {most}, in digits alone",
        lambda text: int(text.partition(".")[0]),
        lambda number: 1 <= number <= most,
        r"[0-9]+(\.00?)?",
    )


def choice(*known: str) -> Cell:
    return Cell(f"one of {', '.join(known)}", str.lower, lambda word: word in known)


_NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"
TEXT = Cell(f"one line of at most {LONGEST_NAME} characters", str)
SIZE = Cell("a size, such as 32.45 MB", parse_size)
SECONDS = Cell("a time in seconds above 0, such as 1.25", float, is_time, _NUMBER)
FRACTION = Cell("a number from 0 to 1, such as 0.25", float, lambda share: share <= 1, _NUMBER)
