"""What the runs of other tools have in common: no checked answer, and much that is not known."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from joinbench.measure.records import RunRecord, Sample
from joinbench.sharing.stored_spec import completed

UNKNOWN = "unknown"
UNDATED = "The file does not say when this ran, so its date is that of the import."


def other_tool_run(
    source: str,
    identity: object,
    spec: dict[str, Any],
    times_s: Sequence[tuple[str, float]],
    started_at: datetime | None = None,
    **fields: Any,
) -> RunRecord:
    """Its id follows from `identity`, so that a second import finds the first."""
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
        **fields,
    )
    run.notes += [] if started_at else [UNDATED]
    return with_times(run, times_s)


def with_times(run: RunRecord, times_s: Iterable[tuple[str, float | None]]) -> RunRecord:
    """A copy with one more sample for each engine and time."""
    repeats, samples = Counter(sample.engine for sample in run.samples), list(run.samples)
    for engine, seconds in times_s:
        repeats[engine] += 1
        samples.append(
            Sample(engine=engine, repeat=repeats[engine], status="unverified", seconds=seconds)
        )
    return replace(run, samples=samples, engines=list(dict.fromkeys([*run.engines, *repeats])))
