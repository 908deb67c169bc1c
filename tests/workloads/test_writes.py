"""What a job writes is its answer."""

import builtins
import sqlite3
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from textwrap import dedent, indent
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from distributed import Client

from joinbench.common.errors import BadInput
from joinbench.engines import as_written
from joinbench.measure import inputs, sample
from joinbench.single_run.preflight import check

JOB = """
import json, os, shutil, sqlite3, subprocess, uuid
import duckdb, polars as pl
import dask, dask.array as da, dask.bag as db, dask.dataframe as dd, fsspec
import numpy as np, pandas as pd, pyarrow as pa, pyarrow.feather, pyarrow.parquet as pq

def each(function, table):
    return [dask.delayed(function)(part, at) for at, part in enumerate(table.to_delayed())]

def raw(part, path, mode="w"):
    with open(path, mode) as file:
        file.write(part.to_csv())

INSERT = "insert into sales values (?)"

def insert(part, out):
    with sqlite3.connect(f"{out}/shop.db") as database:
        database.execute("CREATE TABLE IF NOT EXISTS sales (id)")
        return database.executemany(INSERT, zip(part.id.tolist())).rowcount

def by_polars(part, path):
    '''Insert into no table.'''
    pl.from_pandas(part).write_parquet(path)
    return len(part)

def write_report(table):
    return table.assign(double=table.price * 2)

def build(out, parts, wrong):
    ids = np.arange(60)
    # With other partitions come other last digits, as after a sum.
    prices = ids / 7 * (1 + parts * 2e-16) * (ids != wrong)
    rows = pd.DataFrame({"id": ids, "shop": ids % 3, "price": prices})
    table, array = dd.from_pandas(rows, parts), da.from_array(prices.reshape(6, 10), 6 // parts)
    url = f"sqlite:///{out}/shop.db"
"""
_numbers = count()
# A run has a new client for each sample. This one lives on, and names futures it has cancelled.
pytestmark = pytest.mark.filterwarnings("ignore:Client .* desires key")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    options |= {"local_directory": tmp_path_factory.mktemp("scratch"), "host": "127.0.0.1"}
    options |= {"protocol": "tcp"}
    options |= {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "50GB"}
    with Client(processes=False, set_as_default=False, **options) as client:
        yield client


@contextmanager
def job_of(client, folder, body):
    """Gives a function that executes the job once, and gives its answer."""
    (script := folder / "job.py").write_text(JOB + indent(dedent(body), "    "))
    workload = check({"workload": {"custom": {"entrypoint": f"{script}:build"}}}).workload
    prefix = f"test{next(_numbers)}"

    def job(out="out", parts=2, wrong=0):
        (folder / out).mkdir(exist_ok=True)
        parameters = {"out": str(folder / out), "parts": parts, "wrong": wrong}
        custom = workload.options | {"parameters": parameters}
        settings = workload.settings | {"custom": custom}
        return inputs.Job(prefix, "cpu", replace(workload, settings=settings, prefix=prefix))

    try:
        with client.as_current():
            inputs.generate(client, job())
            yield lambda **parameters: sample.answer_by(client, job(**parameters), "dask")
    finally:
        for name in [name for name in client.cluster.scheduler.worker_plugins if prefix in name]:
            client.unregister_worker_plugin(name)
            client.sync(client.cluster.scheduler.plugins[name].close)
            client.unregister_scheduler_plugin(name)


@pytest.fixture
def job(client, tmp_path, monkeypatch):
    # Before each execution, it would look through all that pytest has imported.
    monkeypatch.setattr(as_written, "gc", SimpleNamespace(collect=lambda: None))
    return partial(job_of, client, tmp_path)


def difference(one, other):
    return one.difference_from(other, 1e-6, "rows")


WRITERS = {
    "parquet": "return table.to_parquet(out, compute=False)",
    "partition_on": "return table.to_parquet(out, partition_on='shop', compute=False)",
    "csv": "return table.to_csv(f'{out}/*.csv.gz', compression='gzip', compute=False)",
    "one csv": "return table.to_csv(f'{out}/all.csv', single_file=True, compute=False)",
    "object store": "return table.to_csv(f'memory://{out}/all', single_file=True, compute=False)",
    "json": "return table.to_json(out, compute=False)",
    "orc": "return table.to_orc(out, compute=False)",
    "sql": "return table.to_sql('sales', url, if_exists='replace', compute=False)",
    "store": "return array.store(np.zeros((6, 10)), lock=False, compute=False)",
    "text": """
        lines = db.from_sequence(rows.to_dict("records"), npartitions=parts).map(json.dumps)
        return lines.to_textfiles(f"{out}/*.json", compute=False)
    """,
    "delayed": "return each(lambda part, at: part.to_parquet(f'{out}/{at}.parquet'), table)",
    "map_partitions": """
        def save(part):
            pq.write_table(pa.table(part), path := f"{out}/{uuid.uuid4().hex}.tmp")
            os.replace(path, final := f"{out}/from-{part.index[0]}.parquet")
            return final
        return table.map_partitions(save, meta=("path", object))
    """,
    "eager, then moved": """
        table.to_parquet(f"{out}/new")
        shutil.rmtree(f"{out}/sales", ignore_errors=True)
        shutil.move(f"{out}/new", f"{out}/sales")
    """,
    "eager paths": "return table.to_csv(out)",
    "eager pandas": "table.compute().to_feather(f'{out}/all.feather')",
    "emptied, then appended to": """
        shutil.rmtree(out)
        table.partitions[:1].to_parquet(out, append=True)
        return table.partitions[1:].to_parquet(out, append=True, compute=False)
    """,
    "with a log and a scratch file": """
        print("started", file=open(f"{out}/log", "a"))
        rows.sample(9).to_csv(f"{out}/scratch.csv")
        os.remove(f"{out}/scratch.csv")
        return table.to_parquet(f"{out}/sales", compute=False)
    """,
}


QUICK = ("parquet", "one csv", "store", "map_partitions", "eager paths")


@pytest.mark.parametrize(
    "writer",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in WRITERS],
)
def test_what_is_written_is_the_answer_wherever_and_in_however_many_parts(job, writer):
    with job(WRITERS[writer]) as execute:
        first, wrong, other = execute(), execute(wrong=41), execute(out="other", parts=3)
    assert first.rows == 60
    assert "floats" in difference(wrong, first)
    assert (difference(other, first), first.unchecked) == (None, None)


@pytest.mark.slow
# xdist's main process would import a warning's class, and it has neither library.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("library", "body"),
    [
        ("numpy", "da.to_npy_stack(out, array)"),
        ("tables", "return table.to_hdf(f'{out}/all.h5', 'sales', compute=False)"),
        ("zarr", "return array.to_zarr(out, mode='w', compute=False)"),
    ],
)
def test_arrays_and_hdf_are_checked_too(job, library, body, monkeypatch):
    monkeypatch.syspath_prepend(Path(sys.prefix, "writers"))
    pytest.importorskip(library, reason=f"needs {library}, which make test-slow installs")
    with job(body) as execute:
        first, again, wrong = execute(), execute(), execute(wrong=41)
    assert first.rows == 60
    assert (difference(again, first), first.unchecked) == (None, None)
    assert difference(wrong, first)


@pytest.mark.slow
def test_each_of_several_outputs_counts_in_its_place(job):
    body = """
        low, high = table[table.id < 30], table[table.id >= 30]
        first, second = (high, low) if wrong == -1 else (low, high)
        a, b = (high, low) if wrong == -2 else (low, high)
        written = a.to_parquet(f"{out}/a", compute=False), b.to_csv(f"{out}/b", compute=False)
        returned = [first, da.ones(1), second, array.sum()]
        return {"returned": returned, "written": written, "plain": wrong == -3}
    """
    with job(body) as execute:
        first, other = execute(), execute(out="other", parts=3)
        assert (first.rows, difference(other, first), first.unchecked) == (123, None, None)
        assert all(difference(execute(wrong=wrong), first) for wrong in (-1, -2, -3))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", ["columns=['id', 'shop']", "float_format='%.1f'", "name_function=lambda at: 'x'"]
)
def test_what_a_writer_drops_is_missed(job, options):
    body = f"return table.to_csv(out, compute=False, **(dict({options}) if wrong else {{}}))"
    with job(body) as execute:
        assert difference(execute(out="other", wrong=-1), execute())


def test_integers_that_gain_nulls_agree_in_any_partitions(job):
    body = """
        few = pd.DataFrame({"id": ids[5:], "stock": ids[5:], "sold": ids[5:] % 2 == 0})
        return table.merge(few, how="left", on="id").to_csv(out, compute=False)
    """
    with job(body) as execute:
        assert difference(execute(parts=1), execute(out="other", parts=3)) is None


@pytest.mark.parametrize("index", ["'id'", "pd.date_range('2031', periods=60)"])
def test_rows_read_back_are_those_that_another_writer_was_given(job, index):
    body = f"""
        index = {index}
        odd = rows.assign(large=pd.array([None, *ids[1:] + 2**60], "Int64"), name=ids.astype(str))
        odd["lists"] = pd.array([[at] for at in ids], pd.ArrowDtype(pa.list_(pa.int8())))
        table = dd.from_pandas(odd.set_index(index), parts)
        return (table.to_csv if wrong == -1 else table.to_parquet)(out, compute=False)
    """
    with job(body) as execute:
        assert difference(execute(), execute(out="other", wrong=-1)) is None


def test_output_past_its_share_of_memory_is_still_checked(job, monkeypatch, client):
    with job(WRITERS["partition_on"]) as execute:
        held = execute()
        monkeypatch.setattr("joinbench.workloads.custom.recorder._MEMORY_SHARE", 0)
        assert difference(execute(), held) is None
    scratch = [Path(worker.local_directory) for worker in client.cluster.workers.values()]
    assert not any(list(folder.glob("written-*")) for folder in scratch)


def rows_in(folder):
    if (database := folder / "shop.db").exists():
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute("SELECT COUNT(*) FROM sales").fetchone()[0]
    if texts := list(folder.glob("*.csv")):
        return sum("id" not in line for text in texts for line in text.read_text().splitlines())
    return len(pd.read_parquet(folder))


@pytest.mark.parametrize(
    "body",
    [
        "return table.to_parquet(out, append=True, ignore_divisions=True, compute=False)",
        "table.to_parquet(out, append=True, ignore_divisions=True, partition_on='shop')",
        "return table.to_csv(f'{out}/all.csv', single_file=True, mode='a', compute=False)",
        "return table.to_sql('sales', url, if_exists='append', compute=False)",
        "return each(lambda part, at: part.to_csv(f'{out}/{at}.csv', mode='a'), table)",
        "return each(lambda part, at: part.to_parquet(out, partition_cols=['shop']), table)",
        "return each(lambda part, at: part.to_parquet(f'{out}/{uuid.uuid4()}.parquet'), table)",
        "return each(lambda part, at: raw(part, f'{out}/{at}.csv', 'a'), table)",
    ],
)
def test_a_job_that_appends_is_refused_before_its_rows_multiply(job, tmp_path, body):
    with job(body) as execute, pytest.raises(BadInput, match="must not append") as refusal:
        execute(), execute()
    assert str(tmp_path / "out") in str(refusal.value)
    assert rows_in(tmp_path / "out") == 60


@pytest.mark.parametrize(
    "body",
    [
        "return dask.delayed(insert)(table, out)",
        "insert(rows, out); return table",
        "return each(lambda part, at: by_polars(part, f'{out}/{uuid.uuid4()}.parquet'), table)",
        "return each(lambda part, at: raw(part, f'{out}/{uuid.uuid4()}.csv'), table)",
    ],
)
def test_an_append_that_only_the_source_shows_is_refused_after_one_execution(job, tmp_path, body):
    with job(body) as execute, pytest.raises(BadInput, match=r"appends in: job\.py, line \d+"):
        execute()
    assert rows_in(tmp_path / "out") == 60


def test_looking_at_a_table_does_not_keep_the_job_s_rows_from_being_committed(job, tmp_path):
    body = """
        with __import__("sqlalchemy").create_engine(url).connect() as connection:
            rows.to_sql("sales", connection, if_exists="append")
    """
    with job(body) as execute:
        assert execute().rows == rows_in(tmp_path / "out") == 60


def test_nothing_is_added_to_output_from_before_the_run(job, tmp_path):
    (tmp_path / "out").mkdir()
    pd.DataFrame({"id": [1]}).to_parquet(tmp_path / "out" / "part.0.parquet")
    body = "return table[['id']].to_parquet(out, append=True, write_index=False, compute=False)"
    with job(body) as execute, pytest.raises(BadInput, match="must not append"):
        execute()
    assert rows_in(tmp_path / "out") == 1


@pytest.mark.parametrize(
    "body",
    [
        "return each(lambda part, at: raw(part, f'{out}/{at}.csv'), table)",
        "return each(lambda part, at: raw(part, f'{out}/{at}.csv') or len(part), table)",
        "return table.map_partitions(lambda part: out, meta=('path', object))",
        "return table.map_partitions(lambda part: part[:0])",
        "return dask.delayed(lambda all: pa.feather.write_feather(all, f'{out}/a') or 'ok')(table)",
        "return table.to_csv(out, compute=False), table.map_partitions(print, meta=(None, object))",
        "raw(pd.concat([rows] * 9), f'{out}/all.csv'); return table",
        "return each(lambda part, at: by_polars(part, f'{out}/{at}'), table)",
        "return table.map_partitions(by_polars, f'{out}/a', meta=(None, int)).sum()",
        "by_polars(rows, f'{out}/a')",
        "def write_ipc(): pl.from_pandas(rows).write_ipc(f'{out}/a')\nwrite_ipc(); return table",
        "return table.to_csv(out, compute=False), dask.delayed(by_polars)(table, f'{out}/a')",
        """duckdb.connect().sql(f"COPY rows TO '{out}/a.csv'"); return table""",
        "return dask.delayed(subprocess.call)(['touch', f'{out}/a'])",
        "return dask.delayed(os.system)(f'touch {out}/a')",
        "shutil.rmtree(out); os.mkdir(out); return dask.delayed(insert)(table, out)",
    ],
)
def test_what_cannot_be_seen_is_said_to_be_unchecked(job, body):
    with job(body) as execute:
        assert "was not checked" in execute().unchecked


@pytest.mark.parametrize(
    "body",
    [
        "return each(lambda part, at: int((part.price > 0).sum()), table)",
        "return dask.delayed(pl.from_pandas)(table), table.id.count()",
        "return table.to_csv(out, compute=False) if out else dask.delayed(insert)(table, out)",
        """
        for part, mode in ((rows[:9], "replace"), (rows[9:], "append")):
            part.to_sql("sales", sqlite3.connect(f"{out}/shop.db"), if_exists=mode)
        return table.id.count()
        """,
        "return write_report(table)",
        "print('Copy rows to the table, then'); print('insert into the list'); return table",
        "print('Copy of the rows'); return dask.delayed(pl.from_pandas)(table)",
        "pq.write_table(pa.table(rows), f'{out}/a'); return table.id.count()",
    ],
    ids=[
        *("counts", "a table from Polars", "a writer that is not chosen", "pandas with a driver"),
        *("its own write_", "prose with no driver", "prose with Polars", "Arrow's writer"),
    ],
)
def test_code_that_writes_nothing_unseen_is_checked(job, body):
    with job(body) as execute:
        first, again, wrong = execute(), execute(), execute(wrong=41)
    assert (first.unchecked, difference(again, first)) == (None, None)
    assert difference(wrong, first)


def test_another_client_s_writes_are_left_alone_and_all_is_put_back(job, client, tmp_path):
    originals = builtins.open, np.save, pd.DataFrame.to_csv
    (theirs := tmp_path / "theirs.csv").write_text("1\n")
    body = f"""
        from distributed import Client
        with Client({client.scheduler.address!r}, set_as_default=False) as other:
            other.submit(rows.to_csv, {str(theirs)!r}, mode="a", header=False).result()
        return table.to_parquet(out, compute=False)
    """
    with job(body) as execute:
        assert execute().rows == 60
    assert len(theirs.read_text().splitlines()) == 61
    assert (builtins.open, np.save, pd.DataFrame.to_csv) == originals
