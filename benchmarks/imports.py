"""How the time of `import` grows with the nights in a file, and how long other writers then wait.

python -m benchmarks.imports [--rounds 3] [--postgres]

The runs are made up: two series, each night with five samples on two workers. Every import is a
whole command, into a new database. It exits 1 if ten times the nights take over 12 times as long.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from statistics import median
from uuid import uuid4

from joinbench.sharing import json_export
from joinbench.store.database import Database
from tests.support import records, servers

FEW, MANY, MOST_RATIO = 100, 1000, 12


def nights(count, first=0):
    rng = random.Random(0)
    return [
        records.run(
            {"name": name, "track": True},
            started_at=records.NOON + timedelta(days=day - MANY),
            samples=[records.sample(rng.gauss(1, 0.05), repeat=at + 1) for at in range(5)],
            traces=[],
        )
        for day in range(first, first + count)
        for name in ("first", "second")
    ]


def start_import(path, url):
    command = [sys.executable, "-m", "joinbench", "import", str(path), "--db", url]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def finish(process):
    _, told = process.communicate()
    assert process.returncode == 0, told.decode()


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def import_s(path, url):
    Database(url)
    return timed(lambda: finish(start_import(path, url)))


def waits_s(path, url):
    """Of runs that are stored, and listed, for as long as the import lasts."""
    database, found = Database(url), []
    process = start_import(path, url)
    while process.poll() is None:
        found.append(timed(database.save, records.run()) + timed(database.newest, 20))
        time.sleep(0.2)
    finish(process)
    assert len(database.headers()) == 2 * MANY + len(found)
    return found


def next_night_s(length, url):
    (database := Database(url)).save(*nights(length))
    return median(timed(database.save, night) for night in nights(10, first=length))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--postgres", action="store_true", help="On a server that this starts.")
    asked = parser.parse_args()
    with ExitStack() as stack:
        os.environ["JOINBENCH_HOME"] = home = stack.enter_context(tempfile.TemporaryDirectory())
        server = stack.enter_context(servers.Postgres()) if asked.postgres else None

        def new_url():
            return server.new_database() if server else f"sqlite:///{home}/{uuid4().hex}.db"

        paths = {count: Path(home, f"{count}.json") for count in (FEW, MANY)}
        for count, path in paths.items():
            with path.open("wb") as file:
                json_export.write(nights(count), file)
        rounds = [
            [import_s(path, new_url()) for path in paths.values()] for _ in range(asked.rounds)
        ]
        few_s, many_s = map(median, zip(*rounds, strict=True))
        print(f"import of 2 x {FEW:,} nights: {few_s:.2f} s; of 2 x {MANY:,}: {many_s:.2f} s")
        print(f"ratio {many_s / few_s:.1f}, of at most {MOST_RATIO}")
        waited_s = waits_s(paths[MANY], new_url())
        print(
            f"{len(waited_s)} runs stored and listed meanwhile, each within {max(waited_s):.2f} s"
        )
        for length in (FEW, MANY):
            night_ms = 1000 * next_night_s(length, new_url())
            print(f"one more night after {length:,}: {night_ms:.1f} ms")
    sys.exit(many_s / few_s > MOST_RATIO)


if __name__ == "__main__":
    main()
