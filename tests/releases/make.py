"""Record what a release writes, prints and documents, as fixtures for the tests beside this file.

    python -m tests.releases.make COMMIT

It runs that commit's own code on this environment's libraries, and needs PostgreSQL's server
programs. The fixtures go to tests/releases/COMMIT/.
"""

import json
import os
import platform
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from hashlib import sha256
from pathlib import Path

from tests.support import servers

HERE = Path(__file__).parent
SMALL = ["--rows", "2e4", "--repeats", "1", "--engine", "dask-tasks"]
NIGHT = """\
name: nightly-join
site: north
track: true
repeats: 2
labels: {commit: abc123}
limits: {min_workers: 2, min_throughput: 1kB/s}
cluster: {workers: 2, device: cpu, memory_limit: 2GiB, price: {worker_hour: 0.5}}
workload: {rows: 20000, partitions: 2, engines: [dask-tasks, radix]}
"""
ARRAY = """\
name: array
repeats: 1
workload:
  kind: array
  array: {chunk_size: 256KiB, chunks_per_worker: 1, operations: [rechunk, temporal_mean]}
"""
JOB = """\
import dask.datasets


def build():
    return dask.datasets.timeseries("2000-01-01", "2000-01-03", seed=1).groupby("name").x.mean()
"""
CUSTOM = """\
name: my-job
repeats: 1
workload: {custom: {entrypoint: "job.py:build"}}
"""
PANGEO = """\
chunk_size,chunking_scheme,dataset_size,machine,num_nodes,operation,runtime,worker_per_node
8MB,spatial,64.50 MB,heron,2,anomaly,0.25,4
8MB,spatial,64.50 MB,heron,2,climatology,0.125,4
8MB,spatial,64.50 MB,heron,2,anomaly,0.75,4
"""


class Release:
    """A commit, unpacked in `scratch` and run with a home of its own."""

    def __init__(self, commit, scratch):
        self.scratch, self.tree = scratch, scratch / "joinbench"
        self.tree.mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parents[1])
        subprocess.run(["tar", "-x"], input=archive, cwd=self.tree, check=True)
        ours = ("PREFECT_", "JOINBENCH_")
        self.env = {name: v for name, v in os.environ.items() if not name.startswith(ours)} | {
            "PYTHONPATH": str(self.tree / "src"),
            "JOINBENCH_HOME": str(scratch / "home"),
            "PREFECT_HOME": str(scratch / "prefect"),
            "DO_NOT_TRACK": "1",
        }

    def python(self, *arguments, code=0):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.env, cwd=self.scratch, capture_output=True, text=True
        )
        assert done.returncode == code, (command, done.stdout, done.stderr)
        return done.stdout

    def joinbench(self, *arguments, code=0):
        print("joinbench", arguments[0], flush=True)
        return self.python("-m", "joinbench", *arguments, code=code)

    def json(self, *arguments):
        return json.loads(self.joinbench(*arguments, "--json"))

    def inside(self, *arguments):
        return self.python("-P", HERE / "inside.py", *arguments)


def make_runs(release):
    specs = {"night.yaml": NIGHT, "array.yaml": ARRAY, "job.yaml": CUSTOM}
    for name, text in (specs | {"job.py": JOB, "pangeo.csv": PANGEO}).items():
        (release.scratch / name).write_text(text)
    (release.scratch / "server").mkdir()
    with servers.prefect_server(release.scratch / "server") as url:
        release.env["PREFECT_API_URL"] = url
        release.joinbench("run", *SMALL, "--set", "deadlines.join=0.001s", code=1)
        release.joinbench("run", "array.yaml")
        release.joinbench("run", "job.yaml")
        for _ in range(3):
            release.joinbench("run", "night.yaml")
        release.joinbench("sweep", *SMALL, "--vary", "cluster.workers=1,2", "--rounds", "1")
        del release.env["PREFECT_API_URL"]
    release.joinbench("import", "pangeo.csv")


def without_this_machine(text, scratch):
    for folder, neutral in {scratch: "/srv", sys.prefix: "/venv", sys.base_prefix: "/usr"}.items():
        text = text.replace(str(folder), neutral)
    # A kernel's build may be named after its site.
    text = text.replace(platform.release(), platform.release().partition("-")[0])
    return re.sub(rf"\b{re.escape(socket.gethostname())}\b", "node1", text)


def sqlite_dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return "\n".join(connection.iterdump()) + "\n"


def postgres_dump(server):
    options = ["--no-owner", "--no-privileges", "--inserts"]
    dump = subprocess.check_output(
        [server.programs() / "pg_dump", *options, server.url()], text=True
    )
    # Leaves plain SQL, which any driver can run on any version of the server.
    return re.sub(r"(?m)^(--.*|\\.*|SET .*|SELECT pg_catalog.*|)\n", "", dump)


def record_databases(release, folder):
    """All that follows is made from the cleaned runs, so that the fixtures agree."""
    path = release.scratch / "home/joinbench.db"
    cleaned = without_this_machine(sqlite_dump(path), release.scratch)
    path.unlink()
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(cleaned)
    [radix] = [series["id"] for series in release.json("check") if series["engine"] == "radix"]
    with servers.Postgres() as server:
        ids = [run["id"] for run in release.json("runs")]
        release.inside("copy", f"sqlite:///{path}", server.url(), *ids)
        for url in (f"sqlite:///{path}", server.url()):
            release.joinbench("check", "--retire", radix, "--db", url)
            release.inside("alert", url)
        (folder / "postgres.sql").write_text(postgres_dump(server))
    (folder / "sqlite.sql").write_text(sqlite_dump(path))


def record_output(release, folder):
    runs = release.json("runs")
    nights = [run["id"] for run in runs if run["spec"].get("track")]
    commands = [("runs",), ("check",), ("compare", *nights[:2])]
    commands += [("show", run["id"]) for run in runs]
    lines = [json.dumps({"command": each, "printed": release.json(*each)}) for each in commands]
    (folder / "printed.jsonl").write_text("\n".join(lines) + "\n")
    for name in ("export.json", "export.csv"):
        release.joinbench("export", "-o", folder / name)


def record_interface(release, folder):
    pages = [release.tree / "README.md", *sorted(release.tree.glob("docs/**/*.md"))]
    text = "".join(page.read_text() for page in pages)
    shell = "".join(re.findall(r"(?s)```sh\n(.*?)```", text) + re.findall(r"(?m)^    .*\n", text))
    migrations = sorted(release.tree.glob("src/joinbench/store/migrations/versions/*.py"))
    interface = json.loads(release.inside("interface")) | {
        "migrations": {path.name: sha256(path.read_bytes()).hexdigest() for path in migrations},
        "command_lines": re.findall(r"(?m)^ *(joinbench .*)", re.sub(r"\\\n *", "", shell)),
        "files": dict(re.findall(r"(?s)Save this as `(\S+)`:\n\n```python\n(.*?)```", text)),
        "yaml": re.findall(r"(?s)```yaml\n(.*?)```", text),
        "sql": re.findall(r"(?s)```sql\n(.*?)```", text),
    }
    (folder / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")
    (folder / "night.yaml").write_text(NIGHT)
    shutil.copytree(release.tree / "deployments", folder / "deployments", dirs_exist_ok=True)


def main(commit):
    folder = HERE / commit
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        release = Release(commit, Path(scratch))
        release.inside("check-source", release.tree)
        make_runs(release)
        record_databases(release, folder)
        record_output(release, folder)
        record_interface(release, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
