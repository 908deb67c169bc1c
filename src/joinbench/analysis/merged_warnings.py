"""The warnings of several runs, with those that are alike given once."""

import re
from collections.abc import Iterator, Mapping, Sequence

from toolz import interleave

from joinbench.analysis.disturbances import OVERLAP

_FIGURE = re.compile(r"(?<= )(\d+(?:\.\d+)?)(?=%| s\b)")
"""A share or a time. Other digits may be part of a name, such as a query's or a version's."""


def merged_warnings(by_run_id: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Each is true of every run that it is said of: figures that differ become a range."""
    alike: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for run_id, of_run in by_run_id.items():
        for warning in of_run:
            words = tuple(_FIGURE.split(OVERLAP.sub("Another run", warning))[::2])
            alike.setdefault(words, []).append((run_id, warning))
    for words, found in alike.items():
        ids, warnings = (list(dict.fromkeys(each)) for each in zip(*found, strict=True))
        ranges = map(_range, zip(*map(_FIGURE.findall, warnings), strict=True))
        text = "".join(interleave([words, ranges])) if warnings[1:] else warnings[0]
        yield f"Run {ids[0][:8]}{f' and {len(ids) - 1} more' if ids[1:] else ''}: {text}"


def _range(figures: Sequence[str]) -> str:
    least, most = min(figures, key=float), max(figures, key=float)
    return least if least == most else f"{least} to {most}"
