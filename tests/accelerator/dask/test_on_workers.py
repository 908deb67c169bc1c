"""On real worker processes: placement, repeats, a lost worker, and too little memory."""

import asyncio
import os
import re
import signal
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.utils import key_split
from distributed import Client, WorkerPlugin, futures_of, get_task_stream, wait

from joinbench import accelerate, join
from joinbench.common.errors import JoinbenchError
from joinbench.devices import get_device
from joinbench.engines.on_dask import table_of
from joinbench.workloads.answer import answer_in_shares
from joinbench.workloads.join import generated
from joinbench_accelerator.dask.api import plan_of
from tests.accelerator.support import HOWS, OnCpu, assert_joins_as_pandas, partitioned, steps_of
from tests.accelerator.uses import PAYLOADS, check_drawn_use, overwritten
from tests.support.clusters import dask_cluster, on_workers, python_with_only
from tests.support.engines import answer_given, engine_for, persisted

CPU = get_device("cpu")


def assert_right(client, dataset, joined, how="inner"):
    given = answer_given(client, joined, dataset.columns())
    assert given == answer_in_shares(client, dataset.known_answer, how, CPU)


@pytest.mark.parametrize(
    ("name", "options", "plan"),
    [
        ("merge", {"key_type": "string", "payload_columns": 2}, "radix shuffle"),
        ("merge", {"key_type": "sparse", "skew": 0.5}, "radix shuffle, hot keys spread"),
        ("blog", {}, "radix broadcast"),
    ],
)
def test_datasets_get_their_known_answers(client, name, options, plan):
    dataset = generated(name, rows=60_000, **options)
    for how in ("inner", "outer"):
        with engine_for(client, "radix", dataset, how, partitions=5) as engine:
            engine.run()
            assert engine.answer() == answer_in_shares(client, dataset.known_answer, how, CPU)
            assert engine.plan() == plan


def test_the_engine_readies_every_worker_and_reuses_no_result(client):
    with engine_for(client, "radix", generated("merge", rows=10)) as engine:
        loaded = client.run(
            lambda: "joinbench_accelerator.kernels.cpu.match_kernels" in sys.modules
        )
        first = engine.build()
        engine.load()
        second = engine.build()
    assert list(loaded.values()) == [True, True]
    assert not set(first.__dask_keys__()) & set(second.__dask_keys__())


def test_join_computes_nothing_and_takes_many_held_partitions_to_a_task(client):
    dataset = generated("merge", rows=10_000)
    tables = persisted(client, dataset, 64)
    with get_task_stream(client) as building:
        joined = join(*tables, "key")
    assert not [task for task in building.data if key_split(task["key"]).startswith("radix")]
    assert sum(key_split(key) == "radix-split" for key in joined.dask) == 2
    del tables
    assert_right(client, dataset, joined)
    assert joined["payload_x"].count().compute() == 3000


@pytest.mark.parametrize("small_is_left", [True, False])
def test_a_broadcast_that_known_sizes_show_needs_no_survey(client, small_is_left):
    large = pd.DataFrame({"k": np.arange(3000) % 60, "a": range(3000)})
    small = pd.DataFrame({"k": range(40, 80), "b": range(40)})
    held = client.scatter([large[:1500], large[1500:]], hash=False)
    order = slice(None, None, -1 if small_is_left else 1)
    for how in (*HOWS, "left_anti", "right_anti"):
        joined = join(*(table_of(held, large[:0]), small)[order], "k", how)
        assert not steps_of(joined) & {"radix-survey", "radix-split", "radix-blockwise"}
        assert plan_of(joined) == "radix broadcast"
        assert_joins_as_pandas(joined, *(large, small)[order], "k", how)


def test_accelerated_merges_on_a_cluster(client):
    side = pd.DataFrame({"k": np.arange(400) // 2})
    with accelerate() as acceleration:
        tables = [partitioned(side, count) for count in (4, 20)]
        wait(held := tables[1].persist())
        merges = [table.merge(table) for table in (*tables, held)]
        merges.append(merges[0].merge(side))
    assert [len(merge.compute()) for merge in merges] == [800, 800, 800, 1600]
    assert [(merge.engine, merge.reason) for merge in acceleration.merges] == [
        ("radix", "Dask would shuffle"),
        ("radix", "Dask would shuffle"),
        ("radix", "Dask would shuffle"),
        ("radix", "Dask would broadcast"),
    ]


@pytest.mark.parametrize("is_p2p", [False, True])
def test_later_uses_of_a_merge_of_persisted_tables_get_dasks_answer(request, client, is_p2p):
    def held(table):
        wait(table := table.persist())
        return table

    if is_p2p:
        request.getfixturevalue("p2p")
    uses = ("write in a task", "write afterwards", "function", "columns apart", "persist")
    assert all(check_drawn_use(seed + 5 * is_p2p, use, held) for seed, use in enumerate(uses))


@pytest.mark.parametrize("is_accelerated", [True, False])
def test_writing_to_a_lookup_leaves_the_persisted_table_as_it_was(client, is_accelerated):
    numbers = pd.Series(np.arange(4000))
    frame = pd.DataFrame({name: make(numbers) for name, make in PAYLOADS.items()})
    wait(table := partitioned(frame.assign(k=numbers % 4), 8).persist())
    names = partitioned(pd.DataFrame({"k": range(4), "name": list("abcd")}), 1)
    with accelerate():
        joined = (dd.merge if is_accelerated else join)(table, names, on="k", how="left")
    with on_workers(client, lambda patch: OnCpu().tune(patch, shared_rows=0)):
        written = joined.map_partitions(overwritten, meta=joined).compute()
        assert written["count"].nunique() == joined.npartitions
        assert overwritten(joined.partitions[0].compute())["count"].nunique() == 1
    pd.testing.assert_frame_equal(table.compute().drop(columns="k"), frame)


@pytest.mark.slow
def test_merges_stay_with_dask_on_a_cluster_that_lacks_the_accelerator(tmp_path):
    bare = python_with_only(tmp_path / "packages", "distributed", "dask[dataframe]")
    side = pd.DataFrame({"k": range(8)})
    package = "joinbench_accelerator"
    lacks = rf"the scheduler lacks {package} and \d workers? lacks? {package} and numba"
    with (
        dask_cluster(tmp_path, **bare) as client,
        client.as_current(),
        accelerate() as acceleration,
    ):
        with pytest.warns(UserWarning, match=f"leaves merges to Dask, as {lacks}") as warned:
            joined = dd.from_pandas(side, 2).merge(dd.from_pandas(side, 2), shuffle_method="tasks")
            joined.merge(side)
        assert len(client.compute(joined).result()) == 8
        with pytest.raises(JoinbenchError, match=f"cannot run, as {lacks}"):
            join(side, side)
    assert len(warned) == 1
    assert re.fullmatch(lacks, acceleration.merges[0].reason)


def test_a_client_that_is_awaited(cluster):
    async def rows():
        async with Client(cluster.scheduler_address, asynchronous=True) as client:
            side = client.persist(dd.from_pandas(pd.DataFrame({"k": range(8)}), 2))
            with accelerate() as acceleration:
                joins = [side.merge(side), join(side, side)]
            found = await client.gather(client.compute(joins))
        return acceleration.merges[0].engine, list(map(len, found))

    assert asyncio.run(rows()) == ("radix", [8, 8])


def test_a_refusal_reaches_the_client(client):
    side = partitioned(pd.DataFrame({"k": np.repeat([1, 2], 10**5)}))
    with pytest.raises(JoinbenchError, match="20,000,000,000 rows"):
        join(side, side, "k").compute()


class KillOnce(WorkerPlugin):
    """Kills the first worker that finishes a task of this step."""

    def __init__(self, step, flag):
        self.step, self.flag = step, flag

    def transition(self, key, start, finish, **_):
        if (start, finish) == ("executing", "memory") and key_split(key) == self.step:
            try:
                self.flag.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.slow
def test_a_worker_killed_at_any_step(start_cluster, tmp_path):
    client = start_cluster(n_workers=2, threads_per_worker=1)
    dataset = generated("merge", rows=400_000, key_type="string", skew=0.3)
    for step in ("survey", "piece", "match", "partition"):
        client.wait_for_workers(2)
        tables, flag = persisted(client, dataset, 4), tmp_path / step
        client.register_plugin(KillOnce(f"radix-{step}", flag), name="kill")
        assert_right(client, dataset, join(*tables, "key", "outer"), "outer")
        assert flag.exists()


@pytest.mark.slow
def test_every_thread_of_a_worker_takes_a_share(start_cluster):
    client = start_cluster(n_workers=1, threads_per_worker=4)
    dataset = generated("merge", rows=2 * 10**6, key_type="string")
    tables = persisted(client, dataset, 4)
    with get_task_stream(client) as stream:
        result = client.persist(join(*tables, "key"))
        wait(futures_of(result))
    assert len({task["thread"] for task in stream.data}) == 4
    assert sum(key_split(task["key"]) == "radix-match" for task in stream.data) == 4
    assert_right(client, dataset, result)
