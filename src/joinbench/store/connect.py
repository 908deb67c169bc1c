"""Open the database, and bring its tables up to date."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from joinbench.common import home
from joinbench.common.errors import BadInput
from joinbench.common.extras import missing_extra
from joinbench.store import schema, verdicts
from joinbench.store.locks import lock

WAIT_S = 10
_EXAMPLES = "such as sqlite:///results.db or postgresql://user@host/database"
_OLDER = (
    " An earlier joinbench wrote it, and its tables must be upgraded: open it once as a user who "
    "may alter them, or open a copy."
)


class DatabaseError(BadInput):
    reason = ""
    """Without the database's name."""
    is_operational = False
    """Whether the trouble is the database's own, such as a lock or a full disk, and may pass."""


@contextmanager
def explained(name: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except (sa.exc.StatementError, OSError) as error:
        # The driver's own words. SQLAlchemy's would repeat the statement and its values.
        words = error.strerror if isinstance(error, OSError) else error.orig
        reason = str(words).strip().partition("\n")[0].rstrip(".")
        fault = DatabaseError(f"Cannot use the database {name}: {reason}.{remedy}")
        fault.reason, fault.is_operational = reason, isinstance(error, sa.exc.OperationalError)
        raise fault from None


def database_url(given: str | None) -> sa.URL:
    text = given or os.environ.get("JOINBENCH_DB")
    if not text:
        return sa.URL.create("sqlite", database=str(home.folder() / "joinbench.db"))
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        # Not repeated in the message, since it may hold a password.
        raise BadInput(f"The database must be given as a URL, {_EXAMPLES}.") from None
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(Path(url.database or "").expanduser().absolute()))
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        if faults := missing_extra("PostgreSQL", "postgres", "psycopg"):
            raise BadInput(*faults)
        if "@" in f"{url.host}{url.database}":
            raise BadInput(
                "The database's URL has more than one @. In a password, write it as %40."
            )
        return url.set(drivername="postgresql+psycopg")
    raise BadInput(f"The database must be a SQLite file or PostgreSQL, {_EXAMPLES}.")


def describe(url: sa.URL) -> str:
    """Which database this is, without the user, the password or any option."""
    if url.drivername == "sqlite":
        return str(url.database)
    return str(sa.URL.create("postgresql", host=url.host, port=url.port, database=url.database))


def is_named(given: str | None) -> bool:
    """Whether the user chose a database, and may have mistyped it."""
    return bool(given or os.environ.get("JOINBENCH_DB"))


def connect(url: sa.URL, create: bool) -> sa.Engine | None:
    """None, and nothing is made, if our tables are not there and it is not to `create` them."""
    if url.drivername == "sqlite" and not (file := Path(url.database or "")).exists():
        if not create:
            return None
        # SQLite would let everyone read it. Its journals take the file's mode.
        with suppress(FileExistsError):
            file.touch(mode=0o600, exist_ok=False)
    with (engine := _engine(url)).connect() as connection:
        found = _revision(connection)
    if not create and not found:
        return None
    if found != schema.REVISION:
        with explained(describe(url), _OLDER if found else ""):
            _migrate(engine)
    return engine


def empty() -> sa.Engine:
    """Our tables with nothing in them, in memory."""
    engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool)
    schema.metadata.create_all(engine)
    return engine


def reading(engine: sa.Engine) -> sa.Connection:
    snapshot = {"isolation_level": "REPEATABLE READ"} if engine.name == "postgresql" else {}
    return engine.execution_options(**snapshot).connect()


def writing(engine: sa.Engine) -> AbstractContextManager[sa.Connection]:
    return engine.execution_options(writes=True).begin()


def _engine(url: sa.URL) -> sa.Engine:
    # No pool: a run is idle for minutes between writes, and the server may have restarted.
    if url.drivername != "sqlite":
        patience = {"connect_timeout": WAIT_S, "tcp_user_timeout": 3000 * WAIT_S}
        options = {name: value for name, value in patience.items() if name not in url.query}
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
    # SQLite's default journal is kept, since WAL does not work on NFS homes.
    sqlite: dict[str, Any] = {"timeout": WAIT_S, "isolation_level": None}
    engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=sqlite)

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # A writer that began as a reader would fail at once, not wait, if another were writing.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(schema.VERSION_TABLE):
        return None
    return connection.scalar(
        sa.select(sa.column("version_num")).select_from(sa.table(schema.VERSION_TABLE))
    )


def _migrate(engine: sa.Engine) -> None:
    """In one locked transaction: commands that start together wait, and a kill leaves no half.

    What is derived from the runs takes far longer, so that is left to `Database.catch_up`.
    """
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config()
    config.set_main_option("script_location", "joinbench.store:migrations")
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with writing(engine) as connection:
        lock(connection, b"joinbenc")
        if (found := _revision(connection)) and found not in known:
            raise BadInput(
                f"The database {describe(engine.url)} was written by a newer joinbench "
                f"(format {found}; this one reads up to {schema.REVISION}). Upgrade joinbench."
            )
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        if found != schema.REVISION:
            verdicts.mark_stale(connection)
