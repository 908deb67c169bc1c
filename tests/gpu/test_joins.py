"""Every engine on two GPU workers. Runs on hardware, and on the stand-in."""

from datetime import time
from decimal import Decimal
from importlib.util import find_spec

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from joinbench.common.errors import BadInput
from joinbench.devices import get_device
from joinbench.measure.gpu import describe_gpu, gpu_fault
from joinbench.measure.links import measure_links
from joinbench.measure.readers import radix_total
from joinbench.workloads.answer import answer_in_shares
from joinbench.workloads.join import generated
from tests.support.clusters import on_workers
from tests.support.engines import engine_for, start_meter, stop_meter

pytestmark = pytest.mark.gpu
CPU = get_device("cpu")
PLANS = {
    "radix": "radix shuffle",
    "dask": "p2p shuffle",
    "dask-tasks": "task shuffle",
    "dask-p2p": "p2p shuffle",
    "dask-broadcast": "broadcast",
    "cudf-polars": "rapidsmpf",
}


@pytest.fixture(params=PLANS)
def name(request):
    needed = {"radix": "cupy", "cudf-polars": "cudf_polars"}.get(request.param, "dask_cudf")
    if not find_spec(needed):
        pytest.skip(f"{needed} is not installed")
    return request.param


def assert_right_answer(client, gpu, dataset, name, how, expected=None):
    with engine_for(client, name, dataset, how, gpu) as engine:
        engine.run()
        assert engine.answer() == (expected or dataset.known_answer(how, 0, 1, CPU))
        return engine.plan()


def files(folder, **columns):
    """A dataset of two Parquet files that both have these columns, and DuckDB's answer."""
    pytest.importorskip("duckdb")
    from joinbench.workloads.join.files import oracle
    from joinbench.workloads.join.files.survey import survey

    for side, keys in (("left", [1, 2, 3]), ("right", [2, 3, 4])):
        pq.write_table(pa.table({"k": keys, **columns}), folder / f"{side}.parquet")
    dataset = survey(str(folder / "left.parquet"), str(folder / "right.parquet"), ["k"])
    return dataset, oracle.known_answer(dataset, "outer")


def test_each_worker_has_a_working_gpu(gpu_client):
    assert set(gpu_client.run(gpu_fault).values()) == {None}
    for gpu in gpu_client.run(describe_gpu).values():
        assert set(gpu) == {"gpu_model", "gpu_uuid", "gpu_driver", "gpu_memory_bytes"}
        assert gpu["gpu_memory_bytes"] > 2**30


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
def test_every_engine_gives_the_cpus_answer(gpu_client, gpu, name, how):
    plan = assert_right_answer(gpu_client, gpu, generated("merge", rows=9000, how=how), name, how)
    if how == "inner":
        assert plan == PLANS[name]


@pytest.mark.parametrize(
    "dataset",
    [
        generated("merge", rows=9000, key_type="string", skew=0.4, how="left"),
        generated("blog", rows=9000),
    ],
    ids=["string", "blog"],
)
def test_text_and_repeated_keys_give_the_cpus_answer(gpu_client, gpu, name, dataset):
    assert_right_answer(gpu_client, gpu, dataset, name, "left")


@pytest.mark.usefixtures("cudf")
@pytest.mark.parametrize("name", ["radix", "dask-tasks", "dask-broadcast"])
def test_files_with_decimals_lists_and_structs(gpu_client, gpu, name, tmp_path):
    dataset, expected = files(
        tmp_path,
        price=[Decimal("1.50"), None, Decimal("-7.25")],
        tags=[[1], [], None],
        place=[{"x": 1.5}, None, {"x": None}],
    )
    assert_right_answer(gpu_client, gpu, dataset, name, "outer", expected)


def test_radix_takes_columns_that_cudf_cannot_hold(gpu_client, gpu, tmp_path):
    dataset, expected = files(tmp_path, photo=[b"\xff", None, b""], opens=[time(9), None, time(0)])
    assert_right_answer(gpu_client, gpu, dataset, "radix", "outer", expected)
    if find_spec("dask_cudf"):
        with pytest.raises(BadInput, match=r"(?s)'photo'.*'opens'.*the engine radix") as refusal:
            assert_right_answer(gpu_client, gpu, dataset, "dask-tasks", "outer")
        assert len(refusal.value.args) == 2


def test_workers_find_the_known_answer_on_their_gpus(gpu_client, gpu):
    dataset = generated("merge", rows=2000)
    found = answer_in_shares(gpu_client, dataset.known_answer, "outer", gpu)
    assert found == dataset.known_answer("outer", 0, 1, CPU)


def test_links_are_timed_with_buffers_on_the_device(gpu_client):
    links, transfers = measure_links(gpu_client, "gpu", thorough=False)
    assert [link.bytes_per_s > 0 for link in links] == [True, True]
    assert {each.memory for each in transfers} == {"device"}


@pytest.mark.parametrize("name", ["radix", "dask-tasks"], indirect=True)
def test_the_peak_counts_the_inputs_and_what_the_join_adds(gpu_client, gpu, name):
    dataset = generated("merge", rows=100_000, match_fraction=1.0)
    input_bytes, result_bytes = 2 * 16 * dataset.rows, 24 * dataset.rows

    def peak_bytes(work):
        gpu_client.run(start_meter)
        work()
        return sum(each["peak_device_bytes"] for each in gpu_client.run(stop_meter).values())

    with engine_for(gpu_client, name, dataset, device=gpu) as engine:
        assert peak_bytes(list) == pytest.approx(input_bytes, rel=0.1)
        assert peak_bytes(engine.run) >= input_bytes + result_bytes


def test_p2p_spills_to_the_host(gpu_client, gpu, monkeypatch, tmp_path):
    def hold_nothing(patch):
        patch.setattr("joinbench_accelerator.exchange.p2p.exchange.Exchange._share_bytes", 1)

    def spilled(dask_worker):
        return [radix_total(dask_worker, label, "bytes") for label in ("device-spill", "spill")]

    monkeypatch.setattr("joinbench_accelerator.plan.route._p2p_reason", lambda *_: "a test says so")
    dataset = generated("merge", rows=5000, key_type="string", skew=0.3, how="outer")
    with on_workers(gpu_client, hold_nothing):
        plan = assert_right_answer(gpu_client, gpu, dataset, "radix", "outer")
        if find_spec("cudf") and find_spec("duckdb"):
            lists, answer = files(tmp_path, tags=[[1], None, [2, 3]])
            assert_right_answer(gpu_client, gpu, lists, "radix", "outer", answer)
    to_host, to_disk = map(sum, zip(*gpu_client.run(spilled).values(), strict=True))
    assert (plan, to_disk) == ("radix p2p shuffle", 0)
    # Every row of both sides, with its text and its payload. Offsets are packed on their way.
    assert to_host > 2 * 16 * dataset.rows
