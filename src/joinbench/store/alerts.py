"""Which alerts have been sent, so that trouble that goes on is reported once."""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from joinbench.common import home
from joinbench.common.errors import BadInput
from joinbench.store import schema
from joinbench.store.connect import DatabaseError
from joinbench.store.database import Database

PERMANENT = "since "
"""Starts an event that names its first run, and so can never be news again."""
_alerts = schema.alerts.c


class SentAlerts:
    """Of one `subject`, such as a nightly spec.

    What the database cannot say counts as not sent: a second alert is better than none.
    """

    def __init__(self, database: Database, subject: str) -> None:
        self._database, self._subject = database, subject
        self._is_trusted = True
        with suppress(OSError, BadInput):
            if self._outdated().exists():
                self.keep_only([])

    def has(self, event: str, block: str) -> bool:
        query = schema.alerts.select().filter_by(subject=self._subject, event=event, block=block)
        if self._is_trusted:
            with suppress(DatabaseError):
                return bool(self._database.query(query))
        self._is_trusted = False
        return False

    def add(self, event: str, block: str) -> None:
        row = {"subject": self._subject, "event": event, "block": block}
        with suppress(DatabaseError), self._database.writing() as connection:
            connection.execute(schema.alerts.delete().filter_by(**row))
            connection.execute(schema.alerts.insert().values(**row, sent_at=datetime.now(UTC)))

    def keep_only(self, events: Collection[str]) -> None:
        """The others are over, and would be news if they came back."""
        over = _alerts.event.not_in(events) & ~_alerts.event.startswith(PERMANENT)
        try:
            self._database.change(
                schema.alerts.delete().where(over).filter_by(subject=self._subject)
            )
        except DatabaseError:
            self._is_trusted = False
        with suppress(OSError, BadInput):
            if self._is_trusted:
                self._outdated().unlink(missing_ok=True)
            else:
                self._outdated().touch()

    def _outdated(self) -> Path:
        """This file says that the database missed the end of some trouble."""
        digest = sha256(repr((self._database.name, self._subject)).encode()).hexdigest()[:16]
        return home.folder("outbox") / f"{digest}.outdated"
