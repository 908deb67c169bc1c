"""Made-up nights, and `joinbench check` on them."""

import json
from datetime import UTC, datetime, timedelta

from typer.testing import CliRunner

from joinbench.cli import app
from joinbench.store.database import Database
from tests.support.records import A, B, run, sample, worker

NOW = datetime.now(UTC)


def night(days_ago, seconds=1.0, spec=(), **changes):
    usual = {"started_at": NOW - timedelta(days=days_ago), "samples": [sample(seconds)]}
    return run({"track": True, **dict(spec)}, **usual | changes)


def both(**changes):
    return [worker(A, **changes), worker(B, **changes)]


def steady(first=14, last=4):
    Database().save(*(night(days_ago) for days_ago in range(first, last - 1, -1)))


def check(*arguments):
    done = CliRunner().invoke(app, ["check", "--json", *arguments], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout)


def standing(*arguments):
    code, found = check(*arguments)
    return code, [series["status"] for series in found]
