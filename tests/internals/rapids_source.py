"""RAPIDS' published source. None of it can be imported without a GPU, so it is parsed."""

import ast
import sys
from pathlib import Path

import pytest

RAPIDS = Path(sys.prefix, "rapids-source")


def source(path):
    if not RAPIDS.exists():
        pytest.skip("make test-kernels downloads RAPIDS' source")
    return (RAPIDS / path).read_text()


def assert_calls_fit(path, calls):
    for call in calls:
        dotted, _, listed = call.rstrip(")").partition("(")
        node, passed = ast.parse(source(path)), listed.split(", ") if listed else []
        for name in dotted.split("."):
            node = next(each for each in node.body if getattr(each, "name", None) == name)
        taken = [argument.arg for argument in node.args.args if argument.arg not in ("self", "cls")]
        by_keyword = {argument.arg for argument in node.args.kwonlyargs}
        in_order = [name for name in passed if name not in by_keyword]
        assert taken[: len(in_order)] == in_order, call
        assert len(in_order) >= len(taken) - len(node.args.defaults), call
