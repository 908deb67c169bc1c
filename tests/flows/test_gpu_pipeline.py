"""The whole pipeline on stand-in GPUs. The machine that runs the flow has no cuDF."""

import pytest
from distributed import Client

import joinbench
from joinbench.common.errors import BadInput
from joinbench.single_run.preflight import check
from joinbench.store.database import Database
from tests.gpu.cluster import ROOT, STANDIN, cupy_alone, environment, standin_cluster
from tests.support import command

pytestmark = pytest.mark.usefixtures("prefect")
DASK_CUDA = ROOT / ".venv/dask-cuda"
HEALTH = {
    "clock_mhz": 1200,
    "max_clock_mhz": 1980,
    "throttling": ["power cap"],
    "ecc": "on",
    "corrected_errors": 3,
    "uncorrected_errors": None,
}


def synchronizations():
    import cupy

    return cupy.cuda.Device.synchronizations


@pytest.mark.slow
def test_with_cupy_alone_radix_is_verified_and_the_run_is_not_called_a_gpus(tmp_path):
    spec = {"workload": {"rows": 10_000, "how": "outer"}, "repeats": 2}
    with (
        standin_cluster(cupy_alone(tmp_path)) as address,
        Client(address, set_as_default=False) as client,
    ):
        spec["cluster"] = {"address": address}
        run = joinbench.run(spec)
        waits = client.run(synchronizations)
        with pytest.raises(BadInput) as refusal:
            joinbench.run(spec | {"workload": {"engines": ["dask-p2p"]}})
    assert (run.status, run.device, len(run.links)) == ("completed", "emulated", 2), run.error
    (result,) = run.results
    assert (result.engine, result.verified, result.rows_out) == ("radix", True, 17_000)
    assert result.breakdown.peak_device_bytes > result.input_bytes / 2
    assert {(each.memory, each.size_bytes) for each in run.transfers} >= {
        ("host", 2**24),
        ("device", 2**26),
    }
    record = Database().find(run.id)
    assert [load.gpu_health for load in record.samples[0].loads.values()] == [HEALTH] * 2
    # Once to probe the device, and before and after each of the three joins.
    assert list(waits.values()) == [7, 7]

    assert len({worker.gpu_uuid for worker in run.workers}) == 2

    lacks = "needs cudf and dask-cudf on every worker, from joinbench's extra gpu-cu12 or gpu-cu13"
    assert f"dask-tasks was left out: it {lacks}." in run.notes
    assert f"dask was left out: it {lacks}." in run.notes
    assert f"dask-p2p {lacks}" in str(refusal.value)

    assert (record.device, run.cost.gpu_hours or 0) == ("emulated", 0)
    assert {worker.gpu_model for worker in record.workers} == {"a CPU that emulates a GPU"}
    shown = command.joinbench("show", run.id).out
    assert "2 EMULATED workers" in shown
    assert "No figure of this run is a GPU's" in shown
    assert "peak GPU" not in shown


@pytest.mark.slow
def test_a_local_run_needs_no_gpu_library_but_cupy(home, tmp_path):
    env = environment(cupy_alone(tmp_path))
    flags = "--device", "gpu", "--rows", "2e4", "--repeats", "1", "--json"
    run = command.joinbench("run", *flags, env=env).json
    assert [(result["engine"], result["verified"]) for result in run["results"]] == [
        ("radix", True)
    ]
    assert len({worker["gpu_uuid"] for worker in run["workers"]}) == len(run["workers"]) == 2

    # Each worker's share of the tables takes 3.4 MB.
    wide = "--set=workload.payload_columns=20", "--set=warmup.enabled=false"
    full = command.joinbench("run", *flags, *wide, env=env | {"STANDIN_MEMORY": "7000000"}).json
    assert "The work does not fit on the GPU" in full["error"]
    assert "cluster.gpu.device_memory_limit" in full["error"]
    assert command.processes_of(home) == []


@pytest.fixture(scope="module")
def with_rapids():
    with standin_cluster() as address:
        yield address


@pytest.mark.slow
def test_cudf_polars_is_timed_and_checked_and_nothing_is_claimed_of_its_tasks(with_rapids):
    workload = {"rows": 10_000, "engines": ["cudf-polars", "radix"]}
    cluster = {"address": with_rapids, "security": False}
    run = joinbench.run({"cluster": cluster, "workload": workload, "repeats": 2})
    assert [result.verified for result in run.results] == [True, True], run.error
    assert (run.results[0].breakdown, run.results[0].bottleneck) == (None, None)
    assert command.joinbench("show", run.id).code == 0


def test_an_engine_with_open_ports_of_its_own_needs_the_users_consent():
    with pytest.raises(BadInput, match=r"cudf-polars makes each worker listen.*security to false"):
        check(
            {
                "cluster": {"address": "tcp://scheduler:8786"},
                "workload": {"engines": "cudf-polars"},
            },
            dry_run=True,
        )


@pytest.mark.slow
@pytest.mark.skipif(not DASK_CUDA.exists(), reason="make test-slow installs dask-cuda")
def test_a_local_cuda_cluster_has_a_worker_for_each_gpu(home):
    env = environment(DASK_CUDA, STANDIN)
    finished = command.joinbench("run", "--rows", "1e4", "--repeats", "1", "--json", env=env)
    run = finished.json
    assert (finished.code, run["device"], run["runner"]) == (0, "emulated", "cluster"), run["error"]
    assert len({worker["gpu_uuid"] for worker in run["workers"]}) == len(run["workers"]) == 2
    assert [result["verified"] for result in run["results"]] == [True, True, True]
    assert run["results"][0]["breakdown"]["device_spilled_bytes"] == 0
    assert command.processes_of(home) == []


@pytest.mark.slow
def test_cudf_polars_runs_a_query_of_tpch_and_duckdb_a_join_of_tables_from_the_gpus(with_rapids):
    queries = {"tpch": {"scale": 0.01, "queries": [3]}, "engines": ["cudf-polars"]}
    rest = {"repeats": 1, "warmup": {"enabled": False}}
    runs = [
        joinbench.run({"cluster": {"address": with_rapids, **cluster}, "workload": work, **rest})
        for cluster, work in (
            ({"security": False}, queries),
            ({}, {"rows": 1000, "key_type": "string", "engines": ["duckdb"]}),
        )
    ]
    assert [(run.error, run.results[0].verified) for run in runs] == [(None, True)] * 2


@pytest.mark.slow
def test_a_gpu_that_takes_one_process_is_named_before_any_timing(tmp_path):
    """The scheduler shares the first worker's GPU."""
    with standin_cluster(STANDIN_EXCLUSIVE=str(tmp_path)) as address:
        spec = {"cluster": {"address": address}, "workload": {"rows": 10_000}}
        with pytest.raises(BadInput, match=r"the scheduler\. .*EXCLUSIVE_PROCESS.*-c DEFAULT"):
            joinbench.run(spec)
    (run,) = Database().newest(1)
    assert (run.stage, run.samples) == ("inspect", [])
