"""Every command and its options, as `--help` has them."""

from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from docs.generate.markdown import code, table
from joinbench.cli import app

_OPENING = """\
With `--json`, stdout holds [one JSON document](json.md), and all else goes to stderr.
Long work reports its progress there every 20 s. Wherever an id is asked for, its start is enough.

| Exit code | Meaning |
|---|---|
| 0 | All went well. |
| 1 | The run failed, was cancelled or gave a wrong answer. |
| 2 | The input was bad. Every fault is listed, before anything starts where that is possible. |
| 3 | There is a missed limit, a suspect, a failed gate, or a series that needs a look. |
| 4 | A gate was inconclusive. |"""


def page() -> Iterator[str]:
    yield from ("# Commands", _OPENING)
    group: Any = get_command(app)
    for name, command in group.commands.items():
        arguments = [each.metavar for each in command.params if not _is_option(each)]
        yield f"## {name}"
        yield f"```text\n{' '.join(['joinbench', name, '[OPTIONS]', *arguments])}\n```"
        yield command.help
        yield table(("Option", "Meaning"), map(_row, command.params))


def _is_option(parameter: Any) -> bool:
    return parameter.opts[0].startswith("-")


def _row(parameter: Any) -> tuple[str, str]:
    flags = [", ".join(parameter.opts)] if _is_option(parameter) else []
    default = f" Default: {code(parameter.default)}." if parameter.default else ""
    return code(" ".join(filter(None, [*flags, parameter.metavar]))), parameter.help + default
