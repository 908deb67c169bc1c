"""A job's Python source, made safe to store."""

import ast
import re
from collections.abc import Iterator

from joinbench.common.secrets import MASK, secrets_in, without_secrets

_PLAIN = re.compile(
    r"[A-Za-z_ ./*:,=<>()\[\]{}%-]{0,60}|[\d_ ./:-]{0,10}|\w{0,5}|\w{0,5}int\d\d|float\d\d"
)
"""Names of columns, paths, dates and types. Any other text could be a secret, or data."""
_LOGS_IN = re.compile(r"(?i)connect|log_?in|auth|credential|^ftp|^smtp")


def without_literal_secrets(text: str) -> str:
    """Every line stays where it was. Of a file that is not Python, nothing is left."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ""
    lines = text.encode().splitlines()
    for node in sorted(_hidden(tree), key=lambda each: (-each.lineno, -each.col_offset)):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        rest = lines[last][node.end_col_offset :]
        lines[first] = lines[first][: node.col_offset] + f'"{MASK}"'.encode()
        lines[first + 1 : last + 1] = [b""] * (last - first)
        lines[last] += rest
    return "".join(map(_without_comment, (line.decode() for line in lines)))


def _without_comment(line: str) -> str:
    """Code that was commented out holds secrets as often as live code. No text left has a #."""
    return without_secrets(line.partition("#")[0].rstrip()) + "\n"


def _hidden(tree: ast.AST) -> Iterator[ast.expr]:
    waiting = [(tree, False)]
    while waiting:
        node, is_secret = waiting.pop()
        if isinstance(node, ast.Constant | ast.JoinedStr):
            parts = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
            texts = [str(part) for part in parts if isinstance(part, str | bytes)]
            is_odd = secrets_in(texts) or not all(map(_PLAIN.fullmatch, texts))
            if is_odd or (is_secret and not all(part in (None, True, False) for part in parts)):
                yield node
            continue
        named = {id(value) for name, value in _named_values(node) if _is_secret(name)}
        waiting += [
            (child, is_secret or id(child) in named) for child in ast.iter_child_nodes(node)
        ]


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.AST | None]]:
    """Each value that stands directly in it, with what the code calls that."""
    match node:
        case ast.Assign(targets=targets, value=value):
            yield from ((ast.unparse(part), value) for each in targets for part in ast.walk(each))
        case ast.AnnAssign(target=target, value=value) | ast.NamedExpr(target=target, value=value):
            yield ast.unparse(target), value
        case ast.keyword(arg=name, value=value):
            yield name or "", value
        case ast.Dict(keys=keys, values=values):
            yield from ((ast.unparse(k), v) for k, v in zip(keys, values, strict=True) if k)
        case ast.Compare(left=left, comparators=values):
            yield from ((ast.unparse(left), value) for value in values)
        case ast.arguments():
            names = [each.arg for each in (*node.posonlyargs, *node.args, *node.kwonlyargs)]
            defaults = [*node.defaults, *node.kw_defaults]
            yield from zip(reversed(names), reversed(defaults), strict=False)
        case ast.Call(func=function, args=arguments, keywords=keywords):
            called = getattr(function, "attr", None) or getattr(function, "id", "")
            yield from ((called, value) for value in arguments)
            # As in environ.get("TOKEN", "a default"), or add_argument("--token", default="it").
            if arguments and isinstance(first := arguments[0], ast.Constant):
                yield from ((str(first.value), value) for value in (*arguments[1:], *keywords))


def _is_secret(name: str) -> bool:
    """Code calls a service's secret `key` as often as a column, so the text's form tells those."""
    return bool(_LOGS_IN.search(name) or secrets_in({name[:100]: "word"}))
