"""A stand-in for cudf-polars. Each rank reads its sources and keeps a part of the result, as in the
real one, but Polars itself does the join, where the query was asked for.
"""

import sys
import uuid
from dataclasses import dataclass
from types import ModuleType

import polars as pl
import pylibcudf
import rmm

_stores, _engines = {}, []


@dataclass
class DataType:
    polars_type: pl.DataType


@dataclass
class DataFrame:
    table: pylibcudf.Table
    column_names: list
    dtypes: list

    @classmethod
    def from_table(cls, table, names, dtypes, stream):
        return cls(table, list(names), dtypes)

    def _to_polars(self):
        columns = zip(self.column_names, self.table.columns(), self.dtypes, strict=True)
        return pl.DataFrame(
            [
                pl.Series(name, column._to_arrow()).cast(kind.polars_type)
                for name, column, kind in columns
            ]
        )


class SizedChunks(list):
    def __init__(self, count, chunks):
        super().__init__(chunks)
        assert len(self) == count


class RankAwareSource:
    def __init_subclass__(cls):
        cls._on_rank = cls.__call__
        cls.__call__ = lambda self, columns, *_: iter(_engines[-1]._read(self, columns))


def _read(source, columns):
    chunks = source._on_rank(columns, None, None, None, rank=0, nranks=2)
    return [chunk if isinstance(chunk, pl.DataFrame) else chunk._to_polars() for chunk in chunks]


class _Store(dict):
    def pop(self, query_id, rank):
        if (query_id, rank) not in self:
            raise RuntimeError("A persisted query result is consumed on read")
        return super().pop((query_id, rank))


def _set_up(uid):
    _stores[uid] = _Store()
    rmm.mr.set_current_device_resource(
        rmm.mr.StatisticsResourceAdaptor(rmm.mr.get_current_device_resource())
    )


def _put(uid, query_id, rank, frame):
    columns = [pylibcudf.Column._from_arrow(column.combine_chunks()) for column in frame.to_arrow()]
    _stores[uid][query_id, rank] = DataFrame(pylibcudf.Table(columns), frame.columns, [])


def _close(uid, is_for_good):
    _stores.pop(uid) if is_for_good else _stores[uid].clear()


@dataclass
class _Result:
    _client: object
    _uid: str
    _query_id: uuid.UUID
    _ranks: list
    _schema: dict

    def release(self):
        self._client.run(_close, self._uid, False)


class DaskEngine(str):
    """To `collect`, it is the name of an engine of Polars' own."""

    def __new__(cls, **_):
        return super().__new__(cls, "in-memory")

    def __init__(self, *, dask_client, executor_options, engine_options):
        self._client, self._uid = dask_client, str(uuid.uuid4())
        self._workers = list(dask_client.run(_set_up, self._uid))
        _engines.append(self)

    def _read(self, source, columns):
        return [
            each for chunks in self._client.run(_read, source, columns).values() for each in chunks
        ]

    def execute(self, lf):
        frame, query_id, ranks = lf.collect(), uuid.uuid4(), range(len(self._workers))
        for rank, worker in zip(ranks, self._workers, strict=True):
            part = frame.gather_every(len(ranks), rank)
            self._client.run(_put, self._uid, query_id, rank, part, workers=[worker])
        return _Result(self._client, self._uid, query_id, list(ranks), dict(frame.schema))

    def shutdown(self):
        _engines.remove(self)
        self._client.run(_close, self._uid, True)


@dataclass
class HardwareBindingPolicy:
    enabled: bool


@dataclass
class MemoryResourceConfig:
    qualname: str
    options: dict


for _path, _names in {
    "containers": {"DataFrame": DataFrame, "DataType": DataType},
    "engine": {},
    "engine.dask": {"DaskEngine": DaskEngine},
    "engine.hardware_binding": {"HardwareBindingPolicy": HardwareBindingPolicy},
    "engine.rank_local_store": {"require_store": _stores.__getitem__},
    "streaming": {},
    "streaming.rank_aware_source": {"RankAwareSource": RankAwareSource, "SizedChunks": SizedChunks},
    "utils": {},
    "utils.config": {"MemoryResourceConfig": MemoryResourceConfig},
    "utils.cuda_stream": {"get_cuda_stream": object},
}.items():
    _module = sys.modules[f"cudf_polars.{_path}"] = ModuleType(f"cudf_polars.{_path}")
    vars(_module).update(_names)
