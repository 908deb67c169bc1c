"""Every series, with its nights and its verdict; and what people have decided about them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import product
from typing import Any

import sqlalchemy as sa

from joinbench.analysis.changes import changes_between
from joinbench.analysis.cluster_changes import SeriesNight, follow_cluster
from joinbench.analysis.comparability import ANSWER_CHANGED
from joinbench.analysis.differences import differences
from joinbench.analysis.disturbances import disturbances_of
from joinbench.analysis.edited_nights import edited_nights, judge_edit
from joinbench.analysis.history import Night, Series, judge_series
from joinbench.analysis.limits import has_limits
from joinbench.analysis.summary import summarise
from joinbench.common.errors import BadInput
from joinbench.measure.records import RunRecord
from joinbench.store import schema, verdicts
from joinbench.store.database import Database
from joinbench.workloads import workload_of

_runs = schema.runs.c


@dataclass
class _Group:
    """The rows of `nights` that make one series."""

    id: str
    engine: str
    rows: list[Any] = field(default_factory=list)

    @cached_property
    def series(self) -> Series:
        shown = next((row for row in reversed(self.rows) if row.seconds), self.rows[-1])
        return Series(
            id=self.id,
            site=shown.site,
            name=shown.name,
            imported=shown.source is not None,
            engine=self.engine or None,
            setting=shown.setting,
            nights=[
                Night(
                    row.run_id,
                    row.started_at,
                    row.seconds,
                    row.input_bytes,
                    row.fault == "wrong-answer",
                    row.code_checksum,
                )
                for row in self.rows
            ],
        )


def all_series(database: Database, now: datetime | None = None) -> list[Series]:
    """Retired ones too, by site, name and engine."""
    night = schema.nights.c["run_id", "engine", "request", "series", "setting", "seconds"]
    about = _runs["name", "site", "source", "started_at", "input_bytes", "fault", "code_checksum"]
    query = (
        sa.select(*night, *about)
        .join_from(schema.nights, schema.runs)
        .where(_runs.status.in_(("completed", "failed", "crashed")))
        .order_by(_runs.started_at, _runs.id)
    )
    decided: dict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    with database.reading() as connection:
        rows = connection.execute(query).all()
        for each in connection.execute(schema.decisions.select()):
            decided[each.kind][each.series].add(each.run_id)
    groups, now = _groups(rows), now or datetime.now(UTC)
    found = [group.series for group in groups]
    _add_last_nights(database, found)
    _add_left_out(database, rows, groups)
    for series in found:
        accepted, retired = (decided[kind][series.id] for kind in ("accept", "retire"))
        series.name = database.rename(series.name) if database.rename else series.name
        judge_series(series, accepted=accepted, retired=retired, now=now)
    _follow_clusters(database, groups, decided["accept"])
    _judge_edits(database, found, decided["accept"])
    _add_differences(database, found)
    _add_disturbances(database, found)
    return sorted(found, key=lambda each: (each.site or "", each.name, each.engine or ""))


def decide(database: Database, *, accept: Sequence[str] = (), retire: Sequence[str] = ()) -> None:
    """Accept the level of, or retire, the series whose ids start so. All or none."""
    known, rows = all_series(database), []
    for kind, id_start in [*product(["accept"], accept), *product(["retire"], retire)]:
        series = _named(known, id_start)
        if kind == "accept" and series.verdict.status != "regression" and not series.loss:
            raise BadInput(f"The series {series.id} has no regression to accept.")
        nights = [night for night in series.nights if night.seconds or kind == "retire"]
        rows.append({"series": series.id, "kind": kind, "run_id": nights[-1].run_id})
    with database.writing() as connection:
        for row in rows:
            connection.execute(schema.decisions.delete().filter_by(**row))
            connection.execute(schema.decisions.insert().values(**row, made_at=datetime.now(UTC)))
        verdicts.replay(connection, {row["series"] for row in rows})


def _named(known: list[Series], id_start: str) -> Series:
    start = id_start.strip().lower()
    found = [series for series in known if start and series.id.startswith(start)]
    if not found:
        raise BadInput(f"No series' id starts with {id_start!r}. List them with: joinbench check")
    if len(found) > 1:
        raise BadInput(f"More than one series' id starts with {id_start!r}. Give more of it.")
    return found[0]


def _groups(rows: Any) -> list[_Group]:
    """A failed run counts against the series that its spec last gave, or else next gives."""
    groups: dict[str, _Group] = {}
    latest: defaultdict[str, dict[str, _Group]] = defaultdict(dict)
    waiting: defaultdict[str, list[Any]] = defaultdict(list)
    for row in rows:
        _, engine, request, series, _, seconds, *_ = row
        if seconds:
            if series not in groups:
                earlier = [each for each in waiting[request] if each.engine in (engine, "")]
                groups[series] = _Group(
                    series, engine, [] if engine in latest[request] else earlier
                )
            latest[request][engine] = groups[series]
        if series in groups:
            groups[series].rows.append(row)
        elif given := [group for name, group in latest[request].items() if engine in (name, "")]:
            for group in given:
                group.rows.append(row)
        else:
            waiting[request].append(row)
    never_ran = [
        # One row of each run, since it has one for each engine.
        _Group(request, "", list({row.run_id: row for row in failures}.values()))
        for request, failures in waiting.items()
        if failures and _is_latest(failures[-1], latest[request])
    ]
    return [*groups.values(), *never_ran]


def _is_latest(failure: Any, groups: dict[str, _Group]) -> bool:
    return all(group.rows[-1].started_at <= failure.started_at for group in groups.values())


def _add_last_nights(database: Database, found: list[Series]) -> None:
    last = [(series, timed[-1].run_id) for series in found if (timed := series.timed)]
    runs = database.records_of({run_id for _, run_id in last}, lists=())
    limited = [run.id for run in runs if has_limits(run.spec)]
    missed = {run.id: summarise(run).missed_limits for run in database.records_of(limited)}
    changes = {
        run.id: warning
        for run in runs
        for warning in run.warnings
        if warning.startswith(ANSWER_CHANGED)
    }
    for series, run_id in last:
        series.missed_limits, series.answer_change = missed.get(run_id, []), changes.get(run_id)


def _add_left_out(database: Database, rows: Any, groups: list[_Group]) -> None:
    """A default engine that the workers can no longer run is passed over, and the run completes."""
    latest = {row.request: row for row in rows if row.seconds}
    engines = {(row.run_id, row.engine) for row in rows}
    for group in groups:
        series, latest_row = group.series, group.rows[-1]
        if not series.timed or not (last := latest.get(latest_row.request)):
            continue
        if last.started_at > latest_row.started_at and (last.run_id, group.engine) not in engines:
            ids = (series.timed[-1].run_id, last.run_id)
            asked = [workload_of(run.spec) for run in database.records_of(ids, lists=())]
            if all(
                each.case_of(group.engine).engine and not each.settings["engines"] for each in asked
            ):
                series.left_out_of = last.run_id


def _follow_clusters(
    database: Database, groups: list[_Group], accepted: Mapping[str, Collection[str]]
) -> None:
    requests: defaultdict[tuple[str, str], list[SeriesNight]] = defaultdict(list)
    for group in groups:
        for row, night in zip(group.rows, group.series.nights, strict=True):
            if night.seconds:
                requests[row.request, group.engine].append((group.series, night))
    for turns in requests.values():
        last_ids = {series.id: night.run_id for series, night in turns}
        if len(last_ids) == 1:
            continue
        records = _clusters_of(database, set(last_ids.values()))
        runs = {series_id: records[run_id] for series_id, run_id in last_ids.items()}
        by_provider: defaultdict[str, list[SeriesNight]] = defaultdict(list)
        for turn in sorted(turns, key=lambda turn: turn[1].started_at):
            by_provider[runs[turn[0].id].spec["cluster"]["provider"]].append(turn)
        for of_provider in by_provider.values():
            follow_cluster(of_provider, runs, accepted)


def _judge_edits(
    database: Database, found: list[Series], accepted: Mapping[str, Collection[str]]
) -> None:
    for series in found:
        if nights := edited_nights(series, accepted[series.id]):
            ids = [night.run_id for night in (*nights.before, nights.after[-1])]
            runs = database.records_of(ids, lists=("workers", "samples", "code"))
            judge_edit(series, nights, {run.id: run for run in runs})


def _add_differences(database: Database, found: list[Series]) -> None:
    changed = [
        (series, str(series.before_id), series.began.run_id, series.newest.run_id)
        for series in found
        if series.began
    ]
    runs = _clusters_of(database, {run_id for _, *ids in changed for run_id in ids}, "code")
    for series, before, began, newest in changed:
        series.differences = differences(runs[before], runs[newest])
        at_first = differences(runs[before], runs[began])
        series.later_differences = [each for each in series.differences if each not in at_first]
        was, now = runs[before], runs[newest]
        growth = now.input_bytes / was.input_bytes if was.input_bytes and now.input_bytes else 1
        series.changes, series.edits = changes_between([was], [now], [series.engine or ""], growth)


def _add_disturbances(database: Database, found: list[Series]) -> None:
    shown = [
        (series, run_id)
        for series in found
        if series.timed
        for run_id in dict.fromkeys((series.newest.run_id, series.timed[-1].run_id))
    ]
    records = database.records_of({run_id for _, run_id in shown}, lists=("workers", "samples"))
    runs = {run.id: run for run in records}
    for series, run_id in shown:
        warnings = disturbances_of(runs[run_id], [series.engine or ""])
        series.disturbances += [f"Run {run_id[:8]}: {warning}" for warning in warnings]


def _clusters_of(database: Database, ids: Collection[str], *more: str) -> dict[str, RunRecord]:
    records = database.records_of(ids, lists=("workers", "links", "samples", *more))
    return {run.id: run for run in records}
