"""A shell script as its simple commands. They are split into words, and never run."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile

UNKNOWN = "$_"
"""Stands for text that only the running script knows."""
_OPENS = ("if", "for", "while", "until", "case", "select", "{")
_CLOSES = ("fi", "done", "esac", "}")
_KEYWORDS = (*_OPENS, *_CLOSES, "then", "else", "elif", "do", "!")
_DECLARES = ("export", "declare", "local", "readonly")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class Statement:
    line: int
    words: list[str]
    """With known variables expanded, and without keywords, assignments and redirections."""
    variables: dict[str, str]
    fed: str | None
    """Its here-document."""
    runs_once: bool
    """It is in no loop, condition or function."""
    in_background: bool


def statements(script: str, variables: dict[str, str]) -> Iterator[Statement]:
    """`variables` are those that the script starts with."""
    depth = 0
    for line, written, fed, in_background in _simple_commands(script):
        if written[0] == "function":
            written = written[2:]
        while written and written[0] in _KEYWORDS:
            keyword, *written = written
            depth = max(depth + (keyword in _OPENS) - (keyword in _CLOSES), 0)
            if keyword in ("for", "select", "case"):
                variables, written = variables | dict.fromkeys(written[:1], UNKNOWN), []
        words = [part for word in written for part in _expand(word, variables)]
        if words and words[0] in ("read", "let", "unset"):
            variables = variables | {re.split(r"\W", word)[0]: UNKNOWN for word in words[1:]}
            continue
        if words and words[0] in _DECLARES:
            words = [word for word in words if _ASSIGNMENT.fullmatch(word)]
        assigned = {}
        while words and (found := _ASSIGNMENT.fullmatch(words[0])):
            assigned[found[1]], words = found[2], words[1:]
        if words:
            yield Statement(line, words, variables | assigned, fed, not depth, in_background)
        else:
            variables = variables | (dict.fromkeys(assigned, UNKNOWN) if depth else assigned)


def _expand(word: str, variables: dict[str, str]) -> list[str]:
    def value(found: re.Match[str]) -> str:
        # The cut stops a variable that is doubled on every line.
        return variables.get(found[1] or found[2], found[0])[:500]

    expanded = re.sub(r"\$(?:(\w+)|\{(\w+)(?::-[^}]*)?})", value, word)
    # A variable may hold several options, or a launcher with its own.
    return expanded.split() if re.fullmatch(r"\$(\w+|\{\w+})", word) else [expanded]


def _simple_commands(script: str) -> Iterator[tuple[int, list[str], str | None, bool]]:
    lines = enumerate(script.split("\n"), 1)
    for number, text in lines:
        if text.lstrip().startswith("#"):
            continue
        while text.endswith("\\") or (len(text) < 10_000 and _words(text) is None):
            following = next(lines, None)
            if following is None or following[0] - number > 200:
                break
            text = text[:-1] + following[1] if text.endswith("\\") else f"{text}\n{following[1]}"
        mark = re.search(r"""(?<!<)<<-?\s*["']?([A-Za-z_]\w*)""", text)
        fed = _here_document(lines, mark[1]) if mark else None
        rest = _words(text) or []
        for is_break, group in groupby(list(rest), lambda word: not word.strip(";&|()")):
            rest = rest[len(words := list(group)) :]
            ends = [end for word in rest if (end := word.strip("()")) in ("&", ";")]
            if not is_break and (words := _without_redirections(words)):
                yield number, words, fed, ends[:1] == ["&"]


def _here_document(lines: Iterator[tuple[int, str]], end: str) -> str:
    return "\n".join(takewhile(lambda text: text.strip() != end, (text for _, text in lines)))


def _without_redirections(words: list[str]) -> list[str]:
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not re.match(r"\d?[<>]", word) and not re.fullmatch(r"\d?[<>]+-?", before)
    ]


def _words(text: str) -> list[str] | None:
    """None if a quote is still open."""
    # What another command would print is unknown, and $# and ${#a} start no comment.
    text = re.sub(r"\$\([^()]*(\([^()]*\))?[^()]*\)|`[^`]*`|\$\{[^}#]*#[^}]*}|\$#", UNKNOWN, text)
    lexer = shlex.shlex(re.sub("&>|>&", ">", text), posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return None
