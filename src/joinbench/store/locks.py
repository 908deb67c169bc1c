"""How writers keep out of each other's way."""

from time import monotonic, sleep

import sqlalchemy as sa

TURN_S = 0.5
PAUSE_S = 0.12
"""Whoever waits for SQLite's lock tries for it every 0.1 s, and there is no queue."""


def lock(connection: sa.Connection, name: bytes) -> None:
    """Until the transaction ends. SQLite lets only one write at a time anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(int.from_bytes(name))))


class Turns:
    """Long work is many short transactions. On SQLite it must also stand aside now and then."""

    def __init__(self, engine: sa.Engine) -> None:
        self._is_needed, self._began_s = engine.name == "sqlite", monotonic()

    def let_others_in(self) -> None:
        """Between two transactions."""
        if self._is_needed and monotonic() - self._began_s >= TURN_S:
            sleep(PAUSE_S)
            self._began_s = monotonic()
