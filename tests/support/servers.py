"""Real servers for the tests, on loopback."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from importlib import metadata
from pathlib import Path
from uuid import uuid4

import httpx


def free_port():
    """One that the kernel gives to no other process for a minute, though a server may ask for it.

    The end that closes a connection first keeps its port in TIME_WAIT.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(address := listener.getsockname()):
            listener.accept()[0].close()
        return address[1]


def wait_for(condition, what, timeout_s=120, pause_s=0.05):
    give_up = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < give_up, f"waited {timeout_s} s for {what}"
        time.sleep(pause_s)
    return value


@contextmanager
def running(command, log, **options):
    with Path(log).open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def http_service(command, log, health_url, **options):
    """As `running`, once that URL answers."""

    def answers():
        assert server.poll() is None, log.read_text()
        try:
            return httpx.get(health_url, trust_env=False).is_success
        except httpx.TransportError:
            return False

    with running(command, log, **options) as server:
        wait_for(answers, health_url)
        yield


@contextmanager
def prefect_server(folder, host="127.0.0.1"):
    """A stock server, as users run it, without its UI and analytics. Gives its API's URL."""
    port = free_port()
    url = f"http://{host}:{port}/api"
    env = os.environ | {
        "PREFECT_HOME": str(folder),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", host, f"--port={port}"]
    log = Path(folder) / "server.log"
    # Most of a first start is migrations, so their outcome is kept, before any test has used it.
    database = Path(folder) / "prefect.db"
    migrated = Path(__file__).parents[2] / f"build/prefect-{metadata.version('prefect')}.db"
    if migrated.exists():
        shutil.copy(migrated, database)
    with http_service(command, log, f"{url}/health", env=env):
        if not migrated.exists():
            migrated.parent.mkdir(exist_ok=True)
            with closing(sqlite3.connect(database)) as source:
                source.execute("VACUUM INTO ?", [unfinished := f"{migrated}.{uuid4().hex}"])
            Path(unfinished).replace(migrated)
        yield url


class Postgres:
    """A throw-away server, which can be stopped and started again."""

    PASSWORD = "s3cret-word"

    @staticmethod
    def programs():
        """Debian keeps them off the PATH."""
        found = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        return found and Path(found).resolve().parent

    def __init__(self, host="127.0.0.1"):
        self.host = host

    def __enter__(self):
        self.port = free_port()
        # Not in TMPDIR, which the server's user may be unable to enter.
        self.folder = Path(tempfile.mkdtemp(prefix="joinbench-postgres-", dir="/tmp"))
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        (self.folder / "password").write_text(self.PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "-U", "bench", "--pwfile=password", "--auth=scram-sha-256", "--no-sync")
        (self.folder / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://bench:{self.PASSWORD}@{self.host}:{self.port}/{database}"

    def new_database(self):
        """Gives its URL."""
        import psycopg

        name = f"db_{uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        options = f"-h {self.host} -p {self.port} -k '' -c fsync=off -c timezone=Asia/Tokyo"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def _run(self, program, *arguments):
        command = [self.programs() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)
