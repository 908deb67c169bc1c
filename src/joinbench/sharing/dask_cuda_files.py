"""What dask-cuda saves with `--output-basename`, or with the older `--benchmark-json`."""

import io
import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from joinbench.common.files import text_of
from joinbench.measure.records import RunRecord
from joinbench.sharing.cells import SECONDS, SIZE, text_in
from joinbench.sharing.dask_cuda import SETTINGS, Pair, Settings, merge_run, read_settings
from joinbench.sharing.untrusted import BadFile, line_of, parse_json
from joinbench.sharing.validation import is_name

ADDRESSES, BANDWIDTHS = ".address_map.json", ".npy"
"""What the names of the two files beside ``X.json`` end in."""
MOST_WORKERS = 1000
_MEDIAN, _FIGURES = 3, 9
_NOT_MERGE = "this is not from local_cudf_merge, the one dask-cuda benchmark that joins."


def read_columns(
    text: str, columns: dict[str, Any], companion: Callable[[str], bytes | None]
) -> RunRecord:
    """pandas' JSON: each column maps the number of a repeat to its value."""
    if "rows_per_chunk" not in columns or "merge_type" not in columns:
        raise BadFile(_NOT_MERGE, 1)
    repeats = columns["wallclock"]
    if not isinstance(repeats, dict) or not repeats:
        raise BadFile("wallclock must map each repeat to its time.", line_of(text, ["wallclock"]))
    given = {}
    for name in (name for name in SETTINGS if name in columns):
        column, line = columns[name], line_of(text, [name])
        if not isinstance(column, dict) or column.keys() != repeats.keys():
            raise BadFile(f"{name} must have a value for each repeat of wallclock.", line)
        first, *rest = column.values()
        if any(value != first for value in rest):
            raise BadFile(f"{name} differs between repeats, so this is not one run.", line)
        given[name] = first, line
    times_s = []
    for repeat in sorted(repeats, key=lambda repeat: (len(repeat), repeat)):
        try:
            times_s.append(_seconds("wallclock", repeats[repeat], None))
        except BadFile as error:
            raise BadFile(str(error), line_of(text, ["wallclock", repeat])) from None
    addresses = _addresses(companion(ADDRESSES))
    pairs = _pairs(companion(BANDWIDTHS), addresses)
    return _run(read_settings(given), times_s, list(pairs), addresses)


def read_lines(text: str) -> list[RunRecord]:
    """A line for each repeat. Every run adds its own to the same file."""
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            row = parse_json(line, number)
            if not isinstance(row, dict) or not {"rows_per_chunk", "wall_clock"} <= row.keys():
                raise BadFile(_NOT_MERGE, number)
            row.pop("throughput", None)
            rows.append((number, _seconds("wall_clock", row.pop("wall_clock"), number), row))
    runs = []
    for given, group in groupby(rows, key=lambda row: row[2]):
        (line, *_), times_s, _ = zip(*group, strict=True)
        pairs = [
            (f"worker {int(found[1])}", f"worker {int(found[2])}", float(rate))
            for name, value in given.items()
            if (found := re.fullmatch(r"\((\d{1,4}),(\d{1,4})\)_50%", name))
            and (rate := SIZE.read(name, value, line))
        ]
        settings = read_settings({name: (value, line) for name, value in given.items()})
        runs.append(_run(settings, list(times_s), pairs, []))
    return runs


def _run(
    settings: Settings, times_s: list[float], pairs: list[Pair], addresses: list[str]
) -> RunRecord:
    # Times to ten places tell runs apart, with or without the files beside this one.
    return merge_run(settings, times_s, pairs, addresses, [settings["data_processed"], times_s])


def _seconds(name: str, value: object, line: int | None) -> float:
    return float(SECONDS.read(name, text_in(value) or "null", line))


def _addresses(content: bytes | None) -> list[str]:
    if content is None:
        return []
    try:
        found = parse_json(text_of(content))
    except (BadFile, UnicodeDecodeError):
        found = None
    if (
        not isinstance(found, dict)
        or not all(is_name(address) and type(index) is int for address, index in found.items())
        or sorted(found.values()) != list(range(len(found)))
    ):
        raise BadFile(f"the {ADDRESSES} beside it must map each address to its index, from 0.")
    return sorted(found, key=found.__getitem__)


def _pairs(content: bytes | None, addresses: list[str]) -> Iterator[Pair]:
    if content is None:
        return
    import numpy as np

    stream = io.BytesIO(content)
    # The header alone is parsed: `np.load` would set aside as much memory as it claims.
    try:
        np.lib.format.read_magic(stream)
        shape, is_fortran, kind = np.lib.format.read_array_header_1_0(stream)
        workers = len(addresses) or shape[0]
        if kind.kind != "f" or shape != (workers, workers, _FIGURES) or workers > MOST_WORKERS:
            raise ValueError
        figures = np.frombuffer(stream.read(), kind).reshape(
            shape, order="F" if is_fortran else "C"
        )
    except Exception:  # NumPy reads the header with Python's own parser, which has many errors.
        raise BadFile(
            f"the {BANDWIDTHS} beside it must hold workers x workers x {_FIGURES} floats, for at "
            f"most {MOST_WORKERS:,} workers. Copy it again, or take it away."
        ) from None
    rates = figures[..., _MEDIAN].astype(float)
    if not ((rates == 0) | ((rates > 1e-9) & (rates < 2**62))).all():
        raise BadFile(f"the {BANDWIDTHS} beside it holds a bandwidth that is out of range.")
    names = addresses or [f"worker {index}" for index in range(workers)]
    for receiver, sender in np.argwhere(rates):
        yield names[receiver], names[sender], float(rates[receiver, sender])
