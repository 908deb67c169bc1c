"""The size of a card, as the planner sees it on real workers."""

import pytest
from dask.utils import parse_bytes
from distributed import Client

from joinbench.engines.on_dask import table_of
from joinbench.workloads.answer import SIDES
from joinbench.workloads.join import generated
from joinbench.workloads.join.tables import choose_partitions
from joinbench_accelerator.dask.api import join_tables, plan_of
from joinbench_accelerator.dask.cluster_view import cluster_of
from joinbench_accelerator.frames.gpu.cupy_frames import CupyFrames
from tests.gpu.cluster import cupy_alone, standin_cluster
from tests.support.engines import placed

pytestmark = pytest.mark.kernels
CARD_BYTES = parse_bytes("80 GB")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Of one worker."""
    libraries = cupy_alone(tmp_path_factory.mktemp("libraries"))
    cluster = standin_cluster(libraries, STANDIN_CARD_BYTES=str(CARD_BYTES))
    with cluster as address, Client(address) as client:
        client.retire_workers(sorted(client.nthreads())[:1], close_workers=False)
        yield client


def test_two_hundred_million_rows_on_one_card_of_80_gb_do_not_go_by_p2p(client, gpu, monkeypatch):
    whole, model = generated("merge", rows=200_000_000), generated("merge", rows=2000)
    partitions = choose_partitions(whole, "left", 1, gpu)
    made = placed(client, model, partitions, gpu)
    tables = [table_of(parts, model.meta(side)) for side, parts in zip(SIDES, made, strict=True)]
    # Small tables stand in for the large ones, whose sizes the scheduler is made to report.
    each_bytes = 16 * whole.rows // partitions
    monkeypatch.setattr(client, "nbytes", lambda keys, summary: dict.fromkeys(keys, each_bytes))
    assert len(client.nthreads()) == 1
    assert plan_of(join_tables(CupyFrames(), tables, ["key"], "inner")) == "radix shuffle"


def test_the_planner_has_the_cards_size_with_and_without_nvml(client):
    assert cluster_of(client, "gpu").memory_bytes == CARD_BYTES

    async def forget(dask_worker):
        # As when Dask's diagnostics are turned off.
        dask_worker.monitor.gpu_name = None
        del dask_worker.monitor.quantities["gpu-memory-total"]
        await dask_worker.heartbeat()

    client.run(forget)
    (worker,) = client.scheduler_info()["workers"].values()
    assert "gpu-memory-total" not in worker["metrics"]
    assert cluster_of(client, "gpu").memory_bytes == CARD_BYTES
