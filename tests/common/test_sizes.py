"""The one way in which a size is read."""

import pytest

from joinbench.common.sizes import exact_size, parse_size


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [
        ("4GiB", 4 * 2**30),
        ("4g", 4 * 10**9),
        (" 32.5 MB ", 32_500_000),
        ("4\N{NO-BREAK SPACE}kiB", 4096),
        (".5GB", 5 * 10**8),
        ("4e9", 4 * 10**9),
        ("1_000", 1000),
        ("0 B", 0),
    ],
)
def test_a_size_is_read(text, size_bytes):
    assert parse_size(text) == size_bytes


@pytest.mark.parametrize(
    "text", ["", "GB", "1 5GB", "1,5GB", "1.2.3", "-1GB", "4 gigs", "inf", "1e99", "9" * 400]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError):
        parse_size(text)


@pytest.mark.parametrize("text", ["3GiB", "3GB", "3MiB", "3MB", "3001B"])
def test_a_size_is_written_without_rounding(text):
    assert exact_size(parse_size(text)) == text
