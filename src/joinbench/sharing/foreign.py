"""What the runs of other tools have in common: no checked answer, and much that is not known."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from dask.utils import parse_bytes

from joinbench.measure.records import RunRecord, Sample
from joinbench.sharing.shape import completed
from joinbench.sharing.text import BadFile, quoted
from joinbench.sharing.validation import LONGEST_NAME, is_name, is_time

UNKNOWN = "unknown"
UNDATED = "The file does not say when this ran, so its date is that of the import."


def foreign_run(
    source: str,
    identity: object,
    spec: dict[str, Any],
    times_s: Sequence[tuple[str, float]],
    started_at: datetime | None = None,
    **fields: Any,
) -> RunRecord:
    """Its id follows from `identity`, so that a second import finds the first."""
    repeats, samples = Counter[str](), []
    for engine, seconds in times_s:
        repeats[engine] += 1
        samples.append(
            Sample(engine=engine, repeat=repeats[engine], status="unverified", seconds=seconds)
        )
    run = RunRecord(
        id=sha256(json.dumps([source, identity], sort_keys=True).encode()).hexdigest()[:32],
        name=spec["name"],
        site=spec.get("site"),
        track=False,
        spec=completed(spec),
        version=UNKNOWN,
        host=UNKNOWN,
        started_at=started_at or datetime.now(UTC),
        status="completed",
        stage="import",
        torn_down=True,
        source=source,
        engines=list(repeats),
        samples=samples,
        **fields,
    )
    run.notes += [] if started_at else [UNDATED]
    return run


class Cells:
    """Named values of a file, each read as what it should be. A missing one is None."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[str, int]] = {}

    def put(self, name: str, value: object, line: int) -> None:
        if (text := unicodedata.normalize("NFKC", str(value)).strip()) not in ("", "None"):
            self._values[name] = text, line

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def text(self, name: str) -> str | None:
        text = self._values[name][0] if name in self else None
        if text and not is_name(text):
            raise self.fault(name, f"one line of at most {LONGEST_NAME} characters")
        return text

    def choice(self, name: str, *known: str) -> str | None:
        text = self.text(name)
        if text and text.lower() not in known:
            raise self.fault(name, f"one of {', '.join(known)}")
        return text and text.lower()

    def flag(self, name: str) -> bool | None:
        text = self.choice(name, "true", "false")
        return None if text is None else text == "true"

    def count(self, name: str, most: int = 10**6) -> int | None:
        if (text := self.text(name)) is None:
            return None
        # pandas writes a column of counts as floats once it has a gap. 1.000 may be a thousand.
        found = re.fullmatch(r"([0-9]+)(\.00?)?", text)
        if not found or not 1 <= int(found[1]) <= most:
            raise self.fault(name, f"a whole number from 1 to {most}, in digits alone")
        return int(found[1])

    def number(self, name: str, wanted: str = "a number, such as 0.25") -> float | None:
        if (text := self.text(name)) is None:
            return None
        if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", text):
            raise self.fault(name, wanted)
        return float(text)

    def seconds(self, name: str) -> float | None:
        wanted = "a time in seconds above 0, such as 1.25"
        if (seconds := self.number(name, wanted)) is not None and not is_time(seconds):
            raise self.fault(name, wanted)
        return seconds

    def size_bytes(self, name: str) -> int | None:
        if (text := self.text(name)) is None:
            return None
        if not (size := bytes_in(text)):
            raise self.fault(name, "a size, such as 32.45 MB")
        return size

    def fault(self, name: str, wanted: str) -> BadFile:
        text, line = self._values[name]
        return BadFile(f"{name} is {quoted(text)}, and must be {wanted}.", line)


def bytes_in(text: str) -> int | None:
    if not re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)? ?([kmgtp]i?)?b?", text, re.IGNORECASE | re.ASCII):
        return None
    size_bytes = parse_bytes(text)
    return size_bytes if size_bytes < 2**62 else None
