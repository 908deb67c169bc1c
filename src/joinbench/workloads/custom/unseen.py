"""What a job's source shows of writes that no wrapper sees, such as those of DuckDB or a driver.

Those libraries open files and connections in their own compiled code. So the functions that the
entry point can reach are read instead.
"""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_SEEN_LIBRARIES = {
    *sys.stdlib_module_names - {"sqlite3", "subprocess", "threading", "concurrent"},
    *("dask", "distributed", "fsspec", "toolz", "tlz", "joinbench", "joinbench_accelerator"),
    *("numpy", "pandas", "pyarrow", "scipy", "sklearn", "numba", "xarray"),
    *("cupy", "cudf", "dask_cudf"),
}
"""They write through a wrapped writer, through `open`, or by a call that is listed below."""
_MAY_WRITE = re.compile(
    r"to_(parquet|csv|json|orc|sql|hdf|zarr)|system|popen|new_(file|stream)|open_output_stream"
)
"""Attributes. Even Dask's writers are not seen if a task computes them with its own client."""
# These are searched for in the code's phrases: its texts, its keywords, and calls as ``f()``.
_INSERTS = r"(^|[;)])\s*(INSERT\s+INTO|COPY\s+\S+\s*(\(.*\)\s*)?FROM)\b|\binsert_(many|one)\(\)$"
_STATEMENTS = _INSERTS + r"|^\s*(COPY\s+(\(|\S+\s+TO\b|$)|INSERT\s+OR|MERGE\s+INTO)"
_CALLS = r"\b(write|sink)_(?!(text|bytes|table|to_dataset)\()\w+\(\)$"
"""Less those of `pathlib` and `pyarrow.parquet`, which are seen."""
_APPENDS = _INSERTS + r"|^(append|append=True|mode='a'|f'.*uuid.*\.\w+')$"
_EMPTIES = (
    r"\b(DELETE\s+FROM|TRUNCATE|DROP\s+TABLE|OR\s+REPLACE|ON\s+(CONFLICT|DUPLICATE))\b"
    r"|\bCREATE\s+(TEMP\w*\s+|TABLE\s+(?!\s*IF\s))|^(replace|overwrite)$"
    r"|\b(os\.(remove|rename|replace)|move|unlink|rm|rmtree|delete_many)\(\)$"
)


class Unseen(NamedTuple):
    suspect: str | None = None
    """A library or a function that the job uses, and that may write."""
    write: str | None = None
    """The file and line of a call or a statement that does write."""
    append: str | None = None
    """Likewise of one that appends, if nothing in the job empties an output."""


def unseen_in(sources: Mapping[str, bytes], function: str) -> Unseen:
    suspects, phrases, reached = set(), [], list(_reached(sources, function))
    job_calls = {
        f"{owner}{node.name}()"
        for file, node in reached
        if isinstance(node, ast.FunctionDef)
        for owner in ("", "self.", f"{Path(file).stem}.")
    }
    for file, node in reached:
        suspects |= {module.partition(".")[0] for _, module in imported(node)}
        if isinstance(node, ast.Attribute) and _MAY_WRITE.fullmatch(node.attr):
            suspects.add(node.attr)
        elif isinstance(node, ast.expr | ast.keyword) and (phrase := _phrase(node)):
            phrases.append((phrase, f"{file}, line {node.lineno}"))
    # The job's own function is judged by its body, whatever its name.
    phrases = [(phrase, at) for phrase, at in phrases if phrase not in job_calls]

    def first(pattern: str) -> str | None:
        return next((at for text, at in phrases if re.search(pattern, text, re.I | re.S)), None)

    suspects -= _SEEN_LIBRARIES | {Path(file).parts[0].removesuffix(".py") for file in sources}
    append = None if first(_EMPTIES) else first(_APPENDS)
    # With no library to run it, a text is not SQL.
    write = first(f"{_STATEMENTS}|{_CALLS}" if suspects else _CALLS)
    return Unseen(min(suspects, default=None), write, append)


def _phrase(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=function):
            return f"{ast.unparse(function)}()"
        case ast.Constant(value=str(text)):
            return text
        case ast.keyword() | ast.JoinedStr():
            return ast.unparse(node)
    return None


def _reached(sources: Mapping[str, bytes], function: str) -> Iterator[tuple[str, ast.AST]]:
    """By name alone, so a name that two of the files define leads to both."""
    definitions = defaultdict(list)
    for file, text in sources.items():
        for statement in ast.parse(text).body:
            for name, node in _defined(statement):
                definitions[name].append((file, node))
    waiting = [function]
    while waiting:
        for file, definition in definitions.pop(waiting.pop(), ()):
            nodes = list(ast.walk(definition))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            for node in nodes:
                if not (node in docstrings and isinstance(node, ast.Constant)):
                    yield file, node
                waiting += [module.rpartition(".")[2] for _, module in imported(node)]
                if isinstance(node, ast.Name | ast.Attribute):
                    waiting.append(node.id if isinstance(node, ast.Name) else node.attr)


def _defined(statement: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name, statement
        return
    for node in ast.walk(statement):
        yield from ((name, ast.Import([ast.alias(module)])) for name, module in imported(node))
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from ((ast.unparse(target), node) for target in targets)


def imported(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that it binds, with the whole name of what that is."""
    if isinstance(node, ast.Import):
        yield from ((each.asname or each.name.partition(".")[0], each.name) for each in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield from ((each.asname or each.name, f"{node.module}.{each.name}") for each in node.names)
