"""The tables as Parquet files, made by tpchgen-cli on the workers unless they are there already."""

import asyncio
import pickle
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from distributed import Client, Scheduler, SchedulerPlugin, Worker, get_worker
from toolz import groupby

from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.common.words import size
from joinbench.workloads.base import Inputs, Partitions
from joinbench.workloads.tpch import Data

_MILLIONS_OF_ROWS = {
    "lineitem": 6,
    "orders": 1.5,
    "partsupp": 0.8,
    "part": 0.2,
    "customer": 0.15,
    "supplier": 0.01,
    "nation": 0,
    "region": 0,
}
"""At scale 1. A file has about a million."""
_ALWAYS_SPLIT = ("lineitem", "orders", "partsupp")
"""With a single partition Dask would not shuffle at all."""
_BYTES_AT_SCALE_1 = 360 * 10**6
_ROW_GROUP_ROWS = 2**18
_MARK = b"joinbench"
_PATH = "workload.tpch.path"


class File(NamedTuple):
    scale: float
    table: str
    part: int
    parts: int

    def path(self, root: Path) -> Path:
        return root / self.table / f"part-{self.part:05}-of-{self.parts:05}.parquet"

    @property
    def mark(self) -> bytes:
        return f"tpch {self.scale:g} {self.table} {self.part}/{self.parts}".encode()


def files_at(scale: float) -> list[File]:
    files = []
    for table, millions in _MILLIONS_OF_ROWS.items():
        parts = max(ceil(scale * millions), 1 + (table in _ALWAYS_SPLIT))
        files += [File(scale, table, part, parts) for part in range(1, parts + 1)]
    return files


def generate(
    client: Client, scale: float, path: str | None, prefix: str
) -> tuple[Partitions, Inputs]:
    """The one partition is the `Data`."""
    if path is None:
        path = str(Path(min(client.run(_scratch).values()), f"{prefix}-tpch"))
        client.register_plugin(_Removal(path), name=f"{prefix}-tpch")
    root, files = Path(path, f"scale-{scale:g}"), files_at(scale)
    try:
        root.mkdir(parents=True, exist_ok=True)
        _check_shared(client, root)
        missing = [file for file in files if not _is_made(file, root)]
        _check_room(root, scale * _BYTES_AT_SCALE_1 * len(missing) / len(files))
        # The generator takes a second to start, so one run of it makes several tables.
        groups = list(groupby(lambda file: (file.part, file.parts), missing).values())
        client.gather(client.map(_make, groups, root=root, key="tpchgen", pure=False))
    except OSError as error:
        raise JoinbenchError(f"{_PATH}: the workers cannot use {root}: {error}.") from error
    by_table = groupby(lambda file: file.table, files)
    paths = {name: [str(file.path(root)) for file in parts] for name, parts in by_table.items()}
    made = Inputs(input_bytes=sum(file.path(root).stat().st_size for file in files))
    return [[client.submit(partial(Data, scale, paths), key=f"tables-{uuid4().hex}")]], made


class _Removal(SchedulerPlugin):
    """It is closed when the run ends. A worker's plugin would be torn down as any worker left."""

    idempotent = True

    def __init__(self, folder: str) -> None:
        self._remove = partial(shutil.rmtree, folder, ignore_errors=True)

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    async def close(self) -> None:
        # The scheduler may not see the folder, and the workers may be gone.
        call = {"function": self._remove, "args": (), "kwargs": {}}
        message = {"op": "run"} | {name: pickle.dumps(part) for name, part in call.items()}
        await self._scheduler.broadcast(msg=message, on_error="ignore")
        await asyncio.to_thread(self._remove)


def _scratch(dask_worker: Worker) -> str:
    return str(Path(dask_worker.local_directory).parent)


def _check_shared(client: Client, root: Path) -> None:
    seen = client.run(root.is_dir)
    if blind := sorted(address for address in seen if not seen[address]):
        raise BadInput(
            f"{_PATH}: {len(blind)} of {len(seen)} workers cannot see {root}, such as {blind[0]}. "
            "Name a folder on a file system that all of them share."
        )


def _check_room(root: Path, needed_bytes: float) -> None:
    if needed_bytes > (free_bytes := shutil.disk_usage(root).free):
        raise BadInput(
            f"{_PATH}: the tables need about {size(needed_bytes)}, and {root} has "
            f"{size(free_bytes)} free. Name another folder, or lower workload.tpch.scale."
        )


def _is_made(file: File, root: Path) -> bool:
    if not (path := file.path(root)).exists():
        return False
    try:
        mark = (pq.read_schema(path).metadata or {}).get(_MARK)
    except pa.ArrowInvalid:
        mark = None
    if mark != file.mark:
        raise BadInput(f"{_PATH}: {path} is damaged, or is not joinbench's. Move it away.")
    return True


def _make(files: Sequence[File], root: Path) -> None:
    scale, _, part, parts = files[0]
    program = next(
        file for file in metadata.files("tpchgen-cli") or () if file.name == "tpchgen-cli"
    )
    with TemporaryDirectory(dir=get_worker().local_directory) as folder:
        options = {"scale-factor": scale, "parts": parts, "part": part, "output-dir": folder}
        options |= {"tables": ",".join(file.table for file in files), "num-threads": 1}
        flags = [f"--{name}={value}" for name, value in options.items()]
        command = [str(program.locate()), "parquet", "--compression=UNCOMPRESSED", *flags]
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        if ended.returncode:
            raise JoinbenchError(f"tpchgen-cli ended with {ended.returncode}: {ended.stderr}")
        for file in files:
            (made,) = Path(folder, file.table).iterdir()
            _convert(made, file.path(root), file.mark)


def _convert(source: Path, target: Path, mark: bytes) -> None:
    """The file gets its name only once it is whole."""
    target.parent.mkdir(exist_ok=True)
    draft, made = target.with_name(f".{uuid4().hex}"), pq.ParquetFile(source)
    schema = _plain(made.schema_arrow.empty_table()).schema.with_metadata({_MARK: mark})
    try:
        with pq.ParquetWriter(draft, schema) as writer:
            for batch in made.iter_batches(_ROW_GROUP_ROWS, use_threads=False):
                writer.write(_plain(batch))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _plain(rows: pa.Table | pa.RecordBatch) -> pa.Table:
    """pandas would make Python objects of decimals and dates."""

    def plain(column: pa.Array) -> pa.Array:
        if pa.types.is_decimal(column.type):
            # Arrow's cast alone may miss the nearest float, and 0.07 must equal 0.07.
            return pc.round(column.cast(pa.float64()), column.type.scale)
        if pa.types.is_date(column.type):
            return column.cast(pa.timestamp("us"))
        return column.cast(pa.string()) if column.type == pa.string_view() else column

    return pa.table(list(map(plain, rows.columns)), rows.schema.names)
