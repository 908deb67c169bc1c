"""The database as export and import need it: many whole runs at once."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime

import sqlalchemy as sa

from joinbench.common.errors import BadInput
from joinbench.measure.records import RunRecord
from joinbench.store import connect, schema
from joinbench.store.database import Database

_IMPORT_LOCK = int.from_bytes(b"jbimport")
_BATCH, _BATCH_WITH_TRACES = 500, 20
_runs = schema.runs.c


class Exchange(Database):
    _held: sa.Connection | None = None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """One transaction for all that is read and saved inside, while other imports wait."""
        with self.writing() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_IMPORT_LOCK)))
            self._held = connection
            try:
                yield
            finally:
                self._held = None

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._explained(), nullcontext(self._held) if self._held else super().reading() as on:
            yield on

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._explained(), nullcontext(self._held) if self._held else super().writing() as on:
            yield on

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            reason = connect.reason(error)
            raise BadInput(f"Cannot use the database {self.name}: {reason}.") from None

    def ended(self, since: datetime | None = None) -> list[str]:
        """The ids of the runs that are not going on, oldest first."""
        query = sa.select(_runs.id).where(_runs.status != "running")
        query = query.where(_runs.started_at >= since) if since else query
        with self.reading() as connection:
            return list(connection.scalars(query.order_by(_runs.started_at, _runs.id)))

    def each(self, ids: Sequence[str], *, traces: bool) -> Iterator[RunRecord]:
        """Those that are stored, in the order given."""
        size = _BATCH_WITH_TRACES if traces else _BATCH
        for start in range(0, len(ids), size):
            batch = ids[start : start + size]
            query = schema.runs.select().where(_runs.id.in_(batch))
            found = {run.id: run for run in self._read(query, () if traces else (schema.traces,))}
            yield from (found[run_id] for run_id in batch if run_id in found)

    def hosts(self) -> Collection[str]:
        query = sa.union(sa.select(_runs.host), sa.select(schema.workers.c.node))
        with self.reading() as connection:
            return sorted(connection.scalars(query))

    def sweeps(self) -> dict[str, set[str] | None]:
        """By id, the keys that each imported sweep varies. None for one that was made here."""
        query = sa.select(_runs.sweep_id, _runs.source, _runs.sweep_point)
        with self.reading() as connection:
            found = connection.execute(query.where(_runs.sweep_id.is_not(None)))
            return {id: set(point or ()) if source else None for id, source, point in found}
