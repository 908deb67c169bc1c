"""What dask-cuda's merge benchmark prints, as people paste it: among logs, prose and Markdown.

Every layout since 2019 is lines of ``name | value`` under one title. They differ in the names, and
in whether the times stand under ``Wall clock | Throughput`` or each after ``Total time``.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median

from dask.utils import parse_timedelta

from joinbench.common.sizes import parse_size
from joinbench.measure.records import RunRecord
from joinbench.sharing.cells import text_in
from joinbench.sharing.dask_cuda import ROW_BYTES, Settings, merge_run, read_settings, table_rows
from joinbench.sharing.untrusted import BadFile, quoted
from joinbench.sharing.validation import is_name, is_time

_MERGE = "merge"
_OTHERS = "groupby|shuffle|roundtrip|cupy map overlap|parquet read|cudf merge"
_TITLE = re.compile(rf"({_MERGE}|{_OTHERS}) benchmark", re.IGNORECASE)
_RULE = re.compile(r"={3,}")
_TIME = re.compile(r"\d+(\.\d+)? ?(us|ms|s)|\d+(d|hr|m) \d+(hr|m|s)", re.ASCII)
_PAIR = re.compile(r"\(([^,]+),([^,]+)\)")
_RATES = re.compile(r"([^/]+)/s ([^/]+)/s ([^/]+)/s \([^()]+\)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_RENAMED = {
    "chunk_size": "rows_per_chunk",
    "memory_limit": "device_memory_limit",
    "worker_thread(s)": "worker_threads",
    "number_of_workers": "num_workers",
    "infiniband": "ib",
}

Line = tuple[int, str]


@dataclass
class _Printed:
    settings: dict[str, tuple[str, int]] = field(default_factory=dict)
    """Each name's text and line."""
    times_s: list[float] = field(default_factory=list)
    throughputs: list[int] = field(default_factory=list)
    pairs: list[tuple[str, str, float]] = field(default_factory=list)
    addresses: dict[str, str] = field(default_factory=dict)
    """By a worker's index."""


def read(text: str) -> list[RunRecord]:
    """Empty if no benchmark's title is in it."""
    blocks = _blocks(text)
    merges = [(start, lines) for title, start, lines in blocks if title.lower() == _MERGE]
    if blocks and not merges:
        title, start, _ = blocks[0]
        raise BadFile(f"this is the {title} benchmark. Only local_cudf_merge's is read.", start)
    return [_run(_parse(start, lines)) for start, lines in merges]


def _blocks(text: str) -> list[tuple[str, int, list[Line]]]:
    """Each title, its line, and the lines under it."""
    blocks: list[tuple[str, int, list[Line]]] = []
    for number, raw in enumerate(text.split("\n"), 1):
        # A reply quotes with ">", and a page may hold no-break spaces.
        line = " ".join(_COLOUR.sub("", raw[:2000]).split()).lstrip("> ")
        if title := _TITLE.fullmatch(line.strip("`#* ")):
            blocks.append((title[1], number, []))
        elif blocks and line:
            blocks[-1][2].append((number, line))
    return blocks


def _parse(start: int, lines: list[Line]) -> _Printed:
    found, part = _Printed(), "settings"
    for number, line in lines:
        left, bar, right = (piece.strip() for piece in line.partition("|"))
        name = re.sub(r"[ -]", "_", left.lower())
        if _RULE.fullmatch(line):
            part = "rest" if found.times_s else part
        elif (name, right.lower()) == ("wall_clock", "throughput") or name == "total_time":
            if part == "rest":
                raise BadFile("these times have no title and settings of their own above.", number)
            part = "times"
            found.times_s += [_seconds(right, number)] if name == "total_time" else []
        elif part == "times":
            # A log's line may fall among the times, and may start with a digit too.
            if right.endswith("/s") or _TIME.match(left) or re.fullmatch(r"[\d.,]+ ?\w*", left):
                found.times_s.append(_seconds(left, number))
                found.throughputs.append(_rate(right, number))
        elif part == "settings" and bar:
            name, value = _RENAMED.get(name, name), text_in(right)
            if value and found.settings.setdefault(name, (value, number))[0] != value:
                raise BadFile(f"{quoted(left)} is given twice, with different values.", number)
        elif name == "worker_index":
            part = "workers"
        elif part == "workers" and left.isdecimal() and is_name(right):
            found.addresses[_label(left)] = right
        elif bar and (pair := _PAIR.fullmatch(left)) and name != "(w1,w2)":
            if not (rates := _RATES.fullmatch(right)):
                raise BadFile(f"{quoted(right)} must be three rates and a size.", number)
            found.pairs.append((_label(pair[1]), _label(pair[2]), _rate(f"{rates[2]}/s", number)))
    if part in ("settings", "times"):
        raise BadFile(
            "this benchmark's output is cut short. Paste it down to the line of = under its times.",
            start,
        )
    if "rows_per_chunk" not in found.settings:
        raise BadFile("the line Rows-per-chunk is missing under this title.", start)
    return found


def _label(worker: str) -> str:
    worker = worker.strip()
    return f"worker {int(worker)}" if worker.isdecimal() else worker


def _seconds(text: str, line: int) -> float:
    if _TIME.fullmatch(text):
        parts = re.findall(r"[\d.]+ ?[a-z]+", text.replace("hr", "h"))
        if is_time(seconds := round(float(sum(parse_timedelta(part) for part in parts)), 9)):
            return seconds
    raise BadFile(f"{quoted(text)} must be a time above 0, such as 1.32 s or 913.19 ms.", line)


def _rate(text: str, line: int) -> int:
    if text.endswith("/s"):
        with suppress(ValueError):
            return parse_size(text.removesuffix("/s"))
    raise BadFile(f"{quoted(text)} must be a rate, such as 2.48 GiB/s.", line)


def _run(found: _Printed) -> RunRecord:
    def address(label: str) -> str:
        return found.addresses.get(label, label)

    pairs = [(address(receiver), address(sender), rate) for receiver, sender, rate in found.pairs]
    settings = read_settings(found.settings)
    settings["data_processed"] = _input_bytes(settings, found)
    # Times are rounded, so two runs may share them. The links are left out, as people trim them.
    names = ("rows_per_chunk", "protocol", "backend", "device(s)")
    texts = [found.settings[name][0] if name in found.settings else None for name in names]
    identity = [texts, found.times_s, found.throughputs or pairs]
    return merge_run(settings, found.times_s, pairs, list(found.addresses.values()), identity)


def _input_bytes(settings: Settings, found: _Printed) -> int | None:
    """What is printed is rounded to two places. The rows give it exactly, where they agree."""
    printed: int | None = settings["data_processed"]
    if rows := table_rows(settings):
        exact = ROW_BYTES * sum(rows)
        if printed is None or abs(exact - printed) <= 0.01 * exact:
            return exact
    if printed or not found.throughputs:
        return printed
    moved = [rate * s for rate, s in zip(found.throughputs, found.times_s, strict=True)]
    return round(median(moved)) or None
