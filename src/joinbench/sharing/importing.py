"""Store what files hold: nothing of a bad file, and nothing twice.

A file is checked whole, and then stored a few runs at a time, so that others can write between.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from joinbench.common.progress import Progress, log
from joinbench.common.words import count
from joinbench.measure.records import RunRecord
from joinbench.sharing import formats, locations, pangeo
from joinbench.sharing.other_tools import UNKNOWN
from joinbench.sharing.untrusted import BadFile, harmless
from joinbench.sharing.validation import OURS, is_name
from joinbench.store.database import Database, batches

_PROGRESS_S = 5


@dataclass
class Imported:
    file: str
    error: str | None = None
    runs_added: int = 0
    samples_added: int = 0
    samples_skipped: int = 0
    """Those that were stored already, or that the file repeats."""
    run_ids: list[str] = field(default_factory=list)
    """Of all its runs, new or not."""

    def __str__(self) -> str:
        return self.error or (
            f"{self.file}: runs added {self.runs_added:,}, samples added {self.samples_added:,}, "
            f"skipped {self.samples_skipped:,}."
        )


def totals(outcomes: Sequence[Imported]) -> dict[str, int]:
    names = ("runs_added", "samples_added", "samples_skipped")
    return {name: sum(getattr(outcome, name) for outcome in outcomes) for name in names}


def import_file(database: Database, file: locations.FoundFile, site: str | None = None) -> Imported:
    """`site` is for runs that name none. A bad file is told in `error`, and not raised."""
    outcome = Imported(harmless(file.name))
    try:
        with Progress(f"read {outcome.file}", period_s=_PROGRESS_S):
            runs, outcome.samples_skipped = formats.read(file)
        _store(database, runs, harmless(site) if site and is_name(site) else None, outcome)
    except BadFile as error:
        return Imported(outcome.file, error=error.about(outcome.file))
    return outcome


def _store(database: Database, runs: list[RunRecord], site: str | None, outcome: Imported) -> None:
    outcome.run_ids = list(dict.fromkeys(run.id for run in runs))
    for run in runs:
        run.site = run.site or site or (None if run.source == OURS else UNKNOWN)
    # Oldest first, so that each night follows its series' last.
    parts = list(batches(sorted(runs, key=lambda run: run.started_at)))
    if parts[1:]:
        log.info("store %s of %s", count(len(runs), "run"), outcome.file)
    with (
        Progress(f"store {outcome.file}", len(runs), _PROGRESS_S) as progress,
        database.adding_many(),
    ):
        # A trial, since a fault in a later part must stop the first too.
        sweeps: dict[str, set[str] | None] = {}
        for part in parts if parts[1:] else ():
            _changed(database, part, sweeps, Imported(outcome.file))
        for part in parts:
            with database.importing():
                database.save(*_changed(database, part, {}, outcome))
            progress.done += len(part)


def _changed(
    database: Database,
    runs: list[RunRecord],
    sweeps: dict[str, set[str] | None],
    outcome: Imported,
) -> list[RunRecord]:
    """What is to be saved of these. It counts them in `outcome`, and adds to the known `sweeps`."""
    stored = {run.id: run for run in database.records_of([run.id for run in runs])}
    sweeps |= database.sweep_keys({run.sweep_id for run in runs if run.sweep_id} - sweeps.keys())
    changed = {}
    for run in runs:
        before = stored.get(run.id)
        if before is None:
            _check_sweep(run, sweeps)
        after = _merged(before, run) if before else run
        added = len(after.samples) - (len(before.samples) if before else 0)
        if after != before:
            if before:
                # A published site makes a run's page again only when this has moved on.
                after = replace(after, expires_at=datetime.now(UTC))
            changed[run.id] = after
        stored[run.id] = after
        outcome.runs_added += before is None
        outcome.samples_added += added
        outcome.samples_skipped += len(run.samples) - added
    return list(changed.values())


def _check_sweep(run: RunRecord, sweeps: dict[str, set[str] | None]) -> None:
    if not run.sweep_id:
        return
    keys = set(run.sweep_point or ())
    if (known := sweeps.setdefault(run.sweep_id, keys)) is None:
        raise BadFile(f"run {run.id[:8]} claims to be part of a sweep that was made here.")
    if known != keys:
        raise BadFile(f"run {run.id[:8]} varies other keys than the rest of its sweep.")


def _merged(stored: RunRecord, given: RunRecord) -> RunRecord:
    """A run that was made here never changes. An imported one gains only what it lacked."""
    if stored.source != given.source:
        return stored
    if stored.site in (None, UNKNOWN):
        stored = replace(stored, site=given.site or stored.site)
    if stored.source == pangeo.SOURCE:
        return pangeo.with_rows_of(stored, given)
    if stored.source != OURS and given.links and not stored.links:
        # dask-cuda's three files need not arrive together.
        return replace(stored, links=given.links, spec=given.spec, notes=given.notes)
    return stored
