"""The writers that a job may call. Each is wrapped, to hand its data to the `Recorder` first.

A wrapper does nothing in a thread that is not running the job.
"""

import builtins
import inspect
import io
import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeAlias

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask.array.core import fuse_slice
from fsspec.implementations.local import LocalFileSystem
from pandas.core.generic import NDFrame
from pandas.io.sql import pandasSQL_builder

from joinbench.internals.dask import writers as dask_writers
from joinbench.workloads.custom.code import OUR_PACKAGES
from joinbench.workloads.custom.recorder import Opening, Recorder

Arguments: TypeAlias = dict[str, Any]
"""Of a writer's call, by name."""
Tap: TypeAlias = Callable[[Recorder, Arguments], bool | None]
"""Is called before the writer. It gives False to leave the write to a writer within that one."""

_HOUSEKEEPERS = ("logging", "numba", "partd", "zict", "distributed", *OUR_PACKAGES)
"""The files that they open are no output of the job's."""
_IN_MEMORY = (io.StringIO, io.BytesIO, pa.BufferOutputStream)
_LOSSY_OPTIONS = ("float_format", "date_format", "double_precision", "date_unit")


def _place(path: Any, fs: Any = None) -> str:
    if fs is not None and not isinstance(fs, LocalFileSystem):
        is_arrow_local = isinstance(getattr(fs, "fs", fs), pa.fs.LocalFileSystem)
        if not is_arrow_local:
            return str(fs.unstrip_protocol(path) if hasattr(fs, "protocol") else f"arrow://{path}")
    text = os.fsdecode(path).removeprefix("file://")
    return text if "://" in text else os.path.abspath(Path(text).expanduser())  # noqa: PTH100


def _opened(recorder: Recorder, path: Any, mode: str, fs: Any = None) -> Opening | None:
    if recorder.is_scratch(place := _place(path, fs)):
        return None
    earlier_bytes = 0
    if "a" in mode:
        with suppress(FileNotFoundError):
            earlier_bytes = fs.size(path) if fs else Path(place).stat().st_size
    return recorder.open(place, appends="a" in mode, earlier_bytes=earlier_bytes)


def _opening_for(recorder: Recorder, target: Any, mode: str = "w", **storage: Any) -> Any:
    """Of a path or a file object. None if what is written stays in memory, or is only printed."""
    if isinstance(target, fsspec.core.OpenFile):
        return _opened(recorder, target.path, target.mode, target.fs)
    if isinstance(target, str) and "://" in target and "a" in mode:
        fs, path = fsspec.core.url_to_fs(target, **storage)
        return _opened(recorder, path, mode, fs)
    if isinstance(target, str | os.PathLike):
        return _opened(recorder, target, mode)
    if isinstance(target, _IN_MEMORY) or any(target is it for it in (None, sys.stdout, sys.stderr)):
        return None
    name = getattr(target, "name", None)
    return recorder.opening_of(_place(name) if isinstance(name, str) else None)


def _keep_frame(recorder: Recorder, opening: Opening | None, given: Arguments) -> None:
    """The copy is shallow: pandas copies a column if the job goes on to change it."""
    if opening is None:
        return
    table = given["self"].copy(deep=False)
    if given.get("columns") is not None and table.ndim == 2:
        table = table[list(given["columns"])]
    if given.get("index") is False or given.get("orient") in ("records", "values"):
        table = table.reset_index(drop=True)
    options = {name: given[name] for name in _LOSSY_OPTIONS if given.get(name) is not None}
    named = {name: getattr(value, "__name__", value) for name, value in options.items()}
    recorder.keep(opening, "table", table, options=repr(named) if named else "")


def _pandas_file(target: str, recorder: Recorder, given: Arguments) -> None:
    storage = given.get("storage_options") or {}
    opening = _opening_for(recorder, given.get(target), given.get("mode", "w"), **storage)
    _keep_frame(recorder, opening, given)


def _pandas_hdf(recorder: Recorder, given: Arguments) -> None:
    target, key = given["path_or_buf"], given["key"]
    path = _place(target.filename if isinstance(target, pd.HDFStore) else target)
    appends, is_filled = bool(given.get("append")) and given.get("mode") != "w", False
    if appends and isinstance(target, pd.HDFStore):
        is_filled = key in target
    elif appends and Path(path).exists():
        with pd.HDFStore(path, "r") as store:
            is_filled = key in store
    opening = recorder.open(f"hdf://{path}/{key}", appends=appends, earlier_bytes=is_filled)
    _keep_frame(recorder, opening, given | {"index": True})


def _pandas_sql(recorder: Recorder, given: Arguments) -> None:
    name, schema, rows = given["name"], given.get("schema"), 0
    appends = given.get("if_exists") == "append"
    with pandasSQL_builder(given["con"], schema) as database:
        connection, quote = database.con, _quoted
        is_idle = False
        if engine := getattr(connection, "engine", None):
            where = f"{engine.url.host or ''}/{engine.url.database}"
            quote, is_idle = (
                engine.dialect.identifier_preparer.quote,
                not connection.in_transaction(),
            )
        elif isinstance(connection, sqlite3.Connection):
            where = "/" + connection.execute("PRAGMA database_list").fetchone()[2]
        else:
            where = type(connection).__module__
        place = f"sql://{where}/{schema or ''}/{name}"
        if appends and place not in recorder.made and database.has_table(name, schema):
            query = f"SELECT COUNT(*) FROM {'.'.join(map(quote, filter(None, (schema, name))))}"
            rows = int(database.read_query(query).iloc[0, 0])
        if is_idle:
            # pandas commits only a transaction that it has begun itself.
            connection.rollback()
    opening = recorder.open(place, dataset=place, appends=appends, earlier_bytes=rows)
    _keep_frame(recorder, opening, given)


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _arrow_file(recorder: Recorder, given: Arguments) -> None:
    """pandas writes Parquet through this too. A file may be given many tables."""
    writer = given["self"]
    if "joinbench_opening" not in vars(writer):
        # The file is open by now. If it is not here, it is in one of Arrow's object stores.
        is_remote = isinstance(writer.where, str) and not Path(_place(writer.where)).exists()
        where = f"arrow://{writer.where}" if is_remote else writer.where
        writer.joinbench_opening = _opening_for(recorder, where)
    if writer.joinbench_opening:
        recorder.keep(writer.joinbench_opening, "table", given["table"])


def _arrow_dataset(recorder: Recorder, given: Arguments) -> None:
    """Unless it is told how, it gives its files new names each time."""
    root = _place(given["root_path"], given.get("filesystem"))
    replaces = given.get("basename_template") or (
        given.get("existing_data_behavior") == "delete_matching"
    )
    is_filled = not replaces and any(path.is_file() for path in Path(root).rglob("*"))
    opening = recorder.open(root, dataset=root, appends=True, earlier_bytes=is_filled)
    recorder.keep(opening, "table", given["table"])


def _parquet_dataset(recorder: Recorder, given: Arguments) -> None:
    """This is called as the graph is built."""
    if given.get("append"):
        fs, root = given["fs"], _place(given["path"], given["fs"])
        fs.invalidate_cache(given["path"])
        names = {path.rpartition("/")[2] for path in fs.find(given["path"])}
        recorder.allow_append(root, [f"{root}/{name}" for name in names if name[0] not in "._"])


def _parquet_partition(recorder: Recorder, given: Arguments) -> None:
    writer, table = given["self"], given["df"]
    root = _place(writer.path, writer.fs)
    name = dask_writers.parquet_file(writer, given["block_index"])
    opening = recorder.open(f"{root}/{name}", dataset=root)
    if writer.partition_on:
        recorder.keep(opening, "table", table.copy(deep=False))
    else:
        recorder.keep(opening, "parquet", partial(writer.fs.open, f"{writer.path}/{name}", "rb"))


def _orc_partition(recorder: Recorder, given: Arguments) -> None:
    root = _place(given["path"], given["fs"])
    opening = recorder.open(f"{root}/{given['filename']}", dataset=root)
    recorder.keep(opening, "table", given["df"].copy(deep=False))


def _array_chunk(recorder: Recorder, given: Arguments) -> None:
    block, target, index, region = (given[name] for name in ("x", "out", "index", "region"))
    if block is None or not block.size:
        return
    spans = (fuse_slice(region, index) if index else region) if region else index or ()
    corner = tuple(span.start or 0 for span in spans if isinstance(span, slice))
    names = [
        getattr(target, name, None) for name in ("store_path", "filename", "name", "variable_name")
    ]
    array = f"array://{'/'.join(str(name) for name in names if name)}/{getattr(target, 'shape', 0)}"
    # It is no append, but each chunk counts, as if it were.
    opening = recorder.open(array, dataset=array, appends=True)
    recorder.keep(opening, "block", block, corner=corner + (0,) * (block.ndim - len(corner)))


def _numpy_file(recorder: Recorder, given: Arguments) -> None:
    target, block = given["file"], np.array(given["arr"])
    if isinstance(target, str | os.PathLike):
        target = os.fspath(target).removesuffix(".npy") + ".npy"
    if opening := _opening_for(recorder, target):
        recorder.keep(opening, "block", block, corner=(0,) * block.ndim)


def _bag_partition(form: Any, items: str, file: str, recorder: Recorder, given: Arguments) -> None:
    # It may be an iterator.
    given[items] = list(given[items])
    if opening := _opening_for(recorder, given[file]):
        recorder.keep(opening, form, given[items])


def _remote_file(recorder: Recorder, given: Arguments) -> bool:
    mode, is_local = given.get("mode", "rb"), isinstance(given["self"], LocalFileSystem)
    is_written = _is_for_writing(mode) and not is_local
    if is_written:
        _opened(recorder, given["path"], mode, given["self"])
    return is_written


def _rename(recorder: Recorder, given: Arguments) -> None:
    recorder.renames.append((_place(given["src"]), _place(given["dst"])))


def _is_for_writing(mode: object) -> bool:
    return isinstance(mode, str) and not set(mode).isdisjoint("wax+")


_TAPS: dict[tuple[Any, str], Tap] = {
    (NDFrame, "to_csv"): partial(_pandas_file, "path_or_buf"),
    (NDFrame, "to_json"): partial(_pandas_file, "path_or_buf"),
    (NDFrame, "to_pickle"): partial(_pandas_file, "path"),
    (NDFrame, "to_excel"): partial(_pandas_file, "excel_writer"),
    (NDFrame, "to_hdf"): _pandas_hdf,
    (NDFrame, "to_sql"): _pandas_sql,
    (pd.DataFrame, "to_feather"): partial(_pandas_file, "path"),
    (pd.DataFrame, "to_orc"): partial(_pandas_file, "path"),
    (pq.ParquetWriter, "write_table"): _arrow_file,
    (pq, "write_to_dataset"): _arrow_dataset,
    (np, "save"): _numpy_file,
    dask_writers.PARQUET_DATASET: _parquet_dataset,
    dask_writers.PARQUET_PARTITION: _parquet_partition,
    dask_writers.ORC_PARTITION: _orc_partition,
    dask_writers.ARRAY_CHUNK: _array_chunk,
    dask_writers.TEXT_PARTITION: partial(_bag_partition, "lines", "data", "lazy_file"),
    dask_writers.AVRO_PARTITION: partial(_bag_partition, "items", "part", "f"),
    (fsspec.AbstractFileSystem, "open"): _remote_file,
    (os, "rename"): _rename,
    (os, "replace"): _rename,
}


def _tapped(writer: Any, tap: Tap) -> Any:
    if isinstance(writer, classmethod):
        return classmethod(_tapped(writer.__func__, tap))
    signature = inspect.signature(writer)

    @wraps(writer)
    def tapped(*arguments: Any, **keywords: Any) -> Any:
        if not (recorder := Recorder.current()):
            return writer(*arguments, **keywords)
        call = signature.bind(*arguments, **keywords)
        with recorder.looking_away():
            if tap(recorder, call.arguments) is not False:
                return writer(*call.args, **call.kwargs)
        return writer(*arguments, **keywords)

    return tapped


def _noting(open_file: Any) -> Any:
    """Python's `open`, through which a job may write what no writer is given."""

    @wraps(open_file)
    def noting(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        is_written = _is_for_writing(mode) and not isinstance(file, int)
        if is_written and (recorder := Recorder.current()):
            frame: Any = inspect.currentframe()
            if frame.f_back.f_globals.get("__name__", "").partition(".")[0] not in _HOUSEKEEPERS:
                _opened(recorder, file, mode)
        return open_file(file, mode, *arguments, **keywords)

    return noting


_lock, _undo = threading.Lock(), ExitStack()
_users: list[object] = []


@contextmanager
def tapping() -> Iterator[None]:
    """Two runs may share a process. The last to end puts everything back."""
    with _lock:
        if not _users:
            wrappers = {key: _tapped(vars(key[0])[key[1]], tap) for key, tap in _TAPS.items()}
            wrappers |= dict.fromkeys([(builtins, "open"), (io, "open")], _noting(open))
            for (owner, name), wrapper in wrappers.items():
                _undo.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, wrapper)
        _users.append(None)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _undo.close()
