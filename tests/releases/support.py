"""The recorded releases, and today's commands in this process."""

import json
import sqlite3
from contextlib import closing, redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path

import pytest
import sqlalchemy as sa
from typer.main import get_command

from joinbench.cli import app

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def interface_of(release):
    return json.loads((release / "interface.json").read_text())


@cache
def command_line():
    return get_command(app)


def command(*arguments):
    """What it prints on stdout."""
    with redirect_stdout(StringIO()) as out:
        code = command_line().main(list(map(str, arguments)), standalone_mode=False)
    # 3 is a verdict of `check`, whose recorded series become overdue as time passes.
    assert code in (None, 0, 3), out.getvalue()
    return out.getvalue()


def printed(*arguments):
    return json.loads(command(*arguments, "--json"))


def engine_of(url):
    return sa.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
    )


def restore(release, url):
    """Fill an empty database from the release's dump, with none of today's code."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(sa.make_url(url).database)) as connection:
            connection.executescript((release / "sqlite.sql").read_text())
    else:
        with closing(engine_of(url).raw_connection()) as connection:
            connection.cursor().execute((release / "postgres.sql").read_text())
            connection.commit()
    return url


def tables(url):
    """Every table's rows, in the order of its key, as the database itself describes them."""
    metadata = sa.MetaData()
    with engine_of(url).connect() as connection:
        metadata.reflect(connection)
        return {
            name: [row._asdict() for row in connection.execute(t.select().order_by(*t.primary_key))]
            for name, t in metadata.tables.items()
            if name != "joinbench_version"
        }


def changes(old, new, path=""):
    """Each value of `old` that `new` lacks or has changed. A mapping may gain keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from changes(value, new.get(key, "(missing)"), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from changes(*pair, f"{path}[]")
    elif new != (pytest.approx(old, rel=1e-12, abs=0) if isinstance(old, float) else old):
        yield path, old, new
