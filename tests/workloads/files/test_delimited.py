"""The separator and the header, from the first lines alone."""

import pytest

from joinbench.common.delimited import find_header


@pytest.mark.parametrize(
    ("text", "names", "line", "cells"),
    [
        ("Stock, by week\nK;v\n1;2,5\n", ["k"], 2, ["K", "v"]),
        ("k\na;b\nc;d\n", ["k"], 1, ["k"]),
        ("name\na;b\nc;d\n", [], 1, ["name"]),
        ("price, EUR;v\n12;a\n", [], 1, ["price, EUR", "v"]),
        ('Stock, by week\n\nv;w\n1;"a b"\n', [], 3, ["v", "w"]),
        ('v\tj\n1\t{"a":"x","b":"y"}\n', [], 1, ["v", "j"]),
        ("a,b,c\x01d\n1,2,3\x014\n", [], 1, ["a,b,c", "d"]),
    ],
)
def test_header(text, names, line, cells):
    header = find_header(text.splitlines(keepends=True), names)
    assert (header.line, header.cells) == (line, cells)


def test_one_line_tells_how_many_names_it_has():
    header = find_header(["Run Time|num-nodes|site"], ["run_time", "num_nodes", "machine"])
    assert (header.separator, header.names_found) == ("|", 2)


def test_empty_rows_have_no_header():
    assert find_header(["\n", " \n"], ["k"]) is None
