"""Alerts that some block has not been told yet. In the home, since the database may be down.

A home that cannot be written to must not stop an alert, so nothing here fails for that.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from joinbench.common import home
from joinbench.common.errors import BadInput
from joinbench.common.files import write_whole

KEPT_FOR = timedelta(days=30)


@dataclass(frozen=True)
class Alert:
    topic: str
    """What is in trouble, such as one nightly spec."""
    event: str
    """The same for as long as the same trouble lasts."""
    subject: str
    body: str


@dataclass(kw_only=True)
class PendingAlert:
    alert: Alert
    link: str | None
    raised_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    told: set[str] = field(default_factory=set)
    """The blocks that have it."""


def waiting(but: Iterable[Alert] = ()) -> list[PendingAlert]:
    """Oldest first, less those that a newer alert of the same trouble stands in for."""
    found = []
    with suppress(OSError, BadInput):
        newer = set(map(_path, but))
        for path in home.folder("outbox").glob("*.json"):
            with suppress(OSError, ValidationError):
                pending = TypeAdapter(PendingAlert).validate_json(path.read_bytes())
                if pending.raised_at < datetime.now(UTC) - KEPT_FOR:
                    path.unlink()
                elif path not in newer:
                    found.append(pending)
    return sorted(found, key=lambda pending: pending.raised_at)


def keep(alerts: Iterable[PendingAlert]) -> None:
    for pending in alerts:
        with suppress(OSError, BadInput):
            write_whole(_path(pending.alert), TypeAdapter(PendingAlert).dump_json(pending))


def remove(alerts: Iterable[PendingAlert]) -> None:
    for pending in alerts:
        with suppress(OSError, BadInput):
            _path(pending.alert).unlink()


def _path(alert: Alert) -> Path:
    digest = sha256(repr((alert.topic, alert.event)).encode()).hexdigest()[:16]
    return home.folder("outbox") / f"{digest}.json"
