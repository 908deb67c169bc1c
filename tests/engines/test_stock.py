"""The engine `dask` on joins: the plan that a user gets, and the columns that it cannot move."""

import dask
import dask.dataframe as dd
import pytest
from distributed import Client, LocalCluster, futures_of, wait

from joinbench.analysis.choices import choose_engines
from joinbench.common.errors import BadInput
from joinbench.engines import get_engine
from joinbench.internals.dask import merge_method
from joinbench.single_run.preflight import check
from joinbench.workloads.join import generated
from joinbench.workloads.join.dask_merge import optimised_merge, sides_through_p2p
from joinbench.workloads.join.dataset import Join
from joinbench.workloads.join.files.oracle import known_answer
from joinbench.workloads.join.files.survey import survey
from joinbench.workloads.join.tables import place_partitions
from tests.support.engines import CPU, engine_for, workload
from tests.support.records import worker
from tests.workloads.files.support import pair

FLAT = {"k": range(40)}
NESTED = FLAT | {"tags": [[1]] * 40}


@pytest.fixture(scope="module")
def client():
    """Not the default one, as a stage's is not."""
    loopback = "127.0.0.1:0"
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            dashboard_address=loopback,
            worker_dashboard_address=loopback,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("counts", "how", "method"),
    [
        ((4, 4), "inner", "p2p shuffle"),
        ((4, 1), "left", "blockwise"),
        ((17, 2), "inner", "broadcast"),
        ((17, 2), "left", "broadcast"),
        ((17, 2), "outer", "p2p shuffle"),
    ],
)
def test_the_plan_is_that_of_a_plain_merge_beside_an_ordinary_client(client, counts, how, method):
    def steps(merged):
        return [type(step).__name__ for step in merged.expr.walk()]

    left, right = (dd.from_dict({"k": range(68)}, npartitions=count) for count in counts)
    ours = optimised_merge([left, right], ["k"], how)
    with Client(client.scheduler.address):
        theirs = left.merge(right, on="k", how=how).optimize(fuse=False)
    assert (merge_method(ours), steps(ours)) == (method, steps(theirs))


@pytest.mark.parametrize(("method", "plan"), [(None, "p2p shuffle"), ("tasks", "task shuffle")])
def test_dask_s_own_configuration_is_obeyed(client, method, plan):
    dataset = generated("merge", rows=100)
    with (
        dask.config.set({"dataframe.shuffle.method": method}),
        client.as_current(),
        engine_for(client, "dask", dataset) as engine,
    ):
        engine.run()
        assert (engine.plan(), engine.answer()) == (plan, dataset.known_answer("inner", 0, 1, CPU))


@pytest.mark.parametrize(
    ("counts", "how", "left", "right", "fails"),
    [
        ((2, 2), "inner", NESTED, FLAT, True),
        ((1, 1), "outer", NESTED, NESTED, False),
        ((17, 2), "inner", NESTED, NESTED, False),
        ((17, 2), "left", NESTED, FLAT, False),
        ((17, 2), "left", FLAT, NESTED, True),
        ((2, 17), "right", FLAT, NESTED, False),
    ],
)
def test_a_failure_on_lists_is_foreseen_exactly(client, tmp_path, counts, how, left, right, fails):
    files = survey(*pair(tmp_path, left, right), ["k"])
    assert files.nested_columns(sides_through_p2p(counts, how)) == ("tags",) * fails
    with client.as_current():
        wait(futures_of(made := place_partitions(client, files, counts, CPU)))
        engine = get_engine("dask")(client, Join(files, how, CPU, made))
        engine.load()
        if fails:
            with pytest.raises(RuntimeError, match="P2P"):
                engine.run()
        else:
            engine.run()
            assert engine.answer() == known_answer(files, how)
        engine.release()


def test_for_lists_it_is_left_out_by_default_and_refused_when_asked_for(tmp_path):
    left, right = pair(tmp_path, NESTED, FLAT)
    workers = [worker(versions={"numba": "1"})]

    def checked(**keys):
        files = {"left": left, "right": right, "keys": "k"}
        return check({"workload": {"files": files, **keys}}).workload

    why = "would take Dask's P2P shuffle, which cannot move lists, structs or maps, such as tags."
    assert choose_engines(checked(), "cpu", workers) == (
        ["dask-tasks", "radix"],
        [f"dask was left out: it {why}"],
    )
    assert choose_engines(checked(engines="dask", partitions=1), "cpu", workers) == (["dask"], [])
    undecided = checked(engines="dask")
    with pytest.raises(BadInput, match=why):
        choose_engines(undecided, "cpu", workers)
    with pytest.raises(BadInput) as refusal:
        checked(engines="dask,dask-p2p", partitions=2)
    assert refusal.value.args == (
        f"workload.engines: dask {why}",
        "workload.engines: dask-p2p cannot move lists, structs or maps, such as tags.",
    )


def test_on_gpus_it_needs_cudf_for_joins_and_not_for_arrays():
    workers = [worker(versions={"cupy": "1"})]
    assert choose_engines(workload(kind="array"), "gpu", workers) == (["dask"], [])
    with pytest.raises(BadInput, match="dask needs cudf and dask-cudf"):
        choose_engines(workload(engines=["dask"]), "gpu", workers)
