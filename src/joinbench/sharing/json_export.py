"""Our own format: one JSON document, with a whole run on each line.

Every later release must read what this one writes. A new field needs a default in `records`, and
nothing else. Any other change raises `VERSION`, and `read` then has to convert the older runs.
"""

import json
from collections.abc import Iterable
from typing import IO, Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json

from joinbench.common.errors import BadInput
from joinbench.measure.records import RunRecord
from joinbench.sharing.stored_spec import completed
from joinbench.sharing.untrusted import BadFile, Where, line_of, quoted
from joinbench.sharing.validation import OURS, fault_of, first_fault

FORMAT = "joinbench-export"
VERSION = 1
MOST_BYTES = 2**28


class _Export(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    format: str
    version: int
    runs: list[RunRecord]


def write(runs: Iterable[RunRecord], file: IO[bytes]) -> None:
    end = b"\n]}\n"
    size_bytes = file.write(f'{{"format":"{FORMAT}","version":{VERSION},"runs":['.encode())
    for number, run in enumerate(runs):
        size_bytes += file.write((b",\n" if number else b"\n") + to_json(run))
        if size_bytes + len(end) > MOST_BYTES:
            raise BadInput(
                f"Only the oldest {number:,} of these runs fit in the {MOST_BYTES // 2**20} MiB "
                "that import takes. Give --no-traces, or choose runs by id or with --since."
            )
    file.write(end)


def read(text: str, version: Any) -> list[RunRecord]:
    """`text` is sound JSON, which says that it has this format and `version`."""

    def fault(where: Where, message: str) -> BadFile:
        name = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in where)
        return BadFile(f"{name[1:] or 'the export'}: {message}.", line_of(text, where))

    if type(version) is not int or version < 1:
        raise fault(["version"], f"it must be a whole number, not {quoted(version)}")
    if version > VERSION:
        raise fault(
            ["version"],
            f"a newer joinbench wrote this (format {version}; this one reads up to {VERSION}). "
            "Upgrade joinbench",
        )
    try:
        runs = _Export.model_validate_json(text).runs
    except ValidationError as errors:
        raise fault(*fault_of(errors)) from None
    seen = set()
    for at, run in enumerate(runs):
        if found := first_fault(run):
            raise fault(["runs", at, *found[0]], found[1])
        if run.id in seen:
            raise fault(["runs", at, "id"], f"an earlier run has the id {json.dumps(run.id)} too")
        seen.add(run.id)
        run.source, run.spec = run.source or OURS, completed(run.spec)
    return runs
