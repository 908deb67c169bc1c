"""Each night's stored verdict, as it stood after that night.

A series' detector is stored, so a night that follows the others costs the same however many they
are. Anything else, such as a night that comes late, has the series judged again from its start.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa
from pydantic import TypeAdapter

from joinbench.analysis.input_size import SizedDetector
from joinbench.analysis.regression import Verdict
from joinbench.measure.records import RunRecord
from joinbench.store import schema

_states = schema.series_states.c


@dataclass
class _SeriesState:
    detector: SizedDetector
    last: tuple[datetime, str] | None = None
    """The place of the last night that it has judged."""


_STATE = TypeAdapter(_SeriesState)


def place_of(run: RunRecord) -> tuple[datetime, str]:
    """Nights are in this order."""
    return run.started_at, run.id


def resume(
    connection: sa.Connection, series: str, nights: Sequence[tuple[RunRecord, float]]
) -> list[Verdict] | None:
    """The verdicts of new nights, given in order with their times. None if it takes a `replay`."""
    sizes_bytes = [run.input_bytes for run, _ in nights]
    stored = connection.execute(sa.select(_states.state).filter_by(series=series)).first()
    if stored and not stored.state:
        return None
    new = _SeriesState(SizedDetector.for_sizes(sizes_bytes))
    state = _STATE.validate_json(stored.state) if stored else new
    is_late = state.last and place_of(nights[0][0]) <= state.last
    if is_late or not state.detector.can_judge(sizes_bytes):
        return None
    verdicts = [state.detector.judge(seconds, run.input_bytes) for run, seconds in nights]
    _keep(connection, series, _SeriesState(state.detector, place_of(nights[-1][0])))
    return verdicts


def replay(connection: sa.Connection, series: str) -> None:
    nights, runs, decisions = schema.nights.c, schema.runs.c, schema.decisions.c
    timed = sa.select(schema.nights, runs.started_at, runs.input_bytes).join(schema.runs)
    timed = timed.where(nights.series == series, nights.seconds.is_not(None))
    rows = connection.execute(timed.order_by(runs.started_at, runs.id)).all()
    accepts = sa.select(decisions.run_id).filter_by(series=series, kind="accept")
    accepted = set(connection.scalars(accepts))
    detector, changes = SizedDetector.for_sizes([row.input_bytes for row in rows]), []
    for row in rows:
        verdict = detector.judge(row.seconds, row.input_bytes, row.run_id in accepted)
        if (row.verdict, row.baseline_s) != (verdict.status, verdict.baseline_s):
            key = {"of_run": row.run_id, "of_engine": row.engine}
            changes.append(key | {"verdict": verdict.status, "baseline_s": verdict.baseline_s})
    if changes:
        night = nights.run_id == sa.bindparam("of_run"), nights.engine == sa.bindparam("of_engine")
        connection.execute(schema.nights.update().where(*night), changes)
    last = (rows[-1].started_at, rows[-1].run_id) if rows else None
    _keep(connection, series, _SeriesState(detector, last))


def forget(connection: sa.Connection, series: Iterable[str]) -> None:
    """These wait for a `replay` from now on."""
    for each in series:
        _keep(connection, each, None)


def waiting(connection: sa.Connection) -> Sequence[str]:
    return connection.scalars(sa.select(_states.series).where(_states.state.is_(None))).all()


def _keep(connection: sa.Connection, series: str, state: _SeriesState | None) -> None:
    text = _STATE.dump_json(state).decode() if state else None
    update = schema.series_states.update().filter_by(series=series)
    if not connection.execute(update, {"state": text}).rowcount:
        connection.execute(schema.series_states.insert(), {"series": series, "state": text})
