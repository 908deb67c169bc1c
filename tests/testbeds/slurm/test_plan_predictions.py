"""What `plan` predicts is what starts under dask-jobqueue's own classes, and its errors fail."""

import subprocess
import sys
from pathlib import Path

import dask
import pytest
import yaml
from dask_jobqueue import SLURMCluster
from distributed import Client, LocalCluster

from joinbench.advisor.explain import explain
from tests.advisor.support import jobqueue, script
from tests.advisor.test_guide import PROGRAMS
from tests.support.servers import wait_for
from tests.testbeds.slurm.support import GPU_LIBRARIES, queue, slurm, wait_until_ended

pytestmark = [pytest.mark.clusters, pytest.mark.filterwarnings("ignore::FutureWarning")]

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
ARGS, EXTRA = "worker-extra-args", "job-extra-directives"
ON_GPUS = (
    f"worker-command: dask_cuda.cli; {EXTRA}: [--gres=gpu:2]; job-script-prologue: "
    f"['export DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC=1 PYTHONPATH={GPU_LIBRARIES}']"
)


def plan_of(text, **options):
    Path("file").write_bytes(text.encode())
    return explain(Path("file"), **options)


def as_dask_reads(text):
    return dask.config.set(dask.config.merge(dask.config.config, yaml.safe_load(text)))


def errors(plan):
    return [finding.setting for finding in plan.findings if finding.severity == "error"]


def assert_started(plan, client, jobs):
    client.wait_for_workers(plan.workers, timeout=90)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    expected = (plan.threads_per_worker, plan.memory_per_worker_bytes)
    assert [(w["nthreads"], w["memory_limit"]) for w in workers] == [expected] * plan.workers
    rows = [slurm("squeue", "-h", "-j", job, "-o", "%D %C %m").split() for job in jobs]
    assert sum(int(nodes) for nodes, _, _ in rows) == plan.jobs
    for nodes, cores, memory in rows:
        memory_bytes = float(memory[:-1]) * 2 ** {"M": 20, "G": 30}[memory[-1]]
        assert int(cores) // int(nodes) == plan.cores_per_job
        assert memory_bytes == plan.memory_per_job_bytes


@pytest.mark.parametrize(
    ("lines", "workers"),
    [
        ("cores: 2; memory: 1GB", 3),
        ("cores: 2; processes: 1; memory: 1500MiB", 2),
        ("cores: 1; memory: 700MB; job-extra: [--comment=old]", 3),
        ("cores: 5; processes: 2; memory: 2GB; job-cpu: 1; job-mem: 1G", 1),
        (f"cores: 2; memory: 1GiB; {ARGS}: [--nthreads 3, --memory-limit=400MB]", 2),
        (f"cores: 2; processes: 1; memory: 1GiB; {ON_GPUS}", 1),
    ],
    ids=["rounded up", "threads", "old name", "other request", "overridden", "GPUs"],
)
def test_yaml(bystander, lines, workers):
    text = jobqueue("slurm", f"{lines}; interface: lo")
    plan = plan_of(text, workers=workers)
    assert errors(plan) == []
    with as_dask_reads(text), SLURMCluster(scheduler_options=LOOPBACK) as cluster:
        cluster.scale(workers)
        cluster.sync(cluster._correct_state)
        jobs = queue().keys() - {bystander}
        with Client(cluster) as client:
            assert_started(plan, client, jobs)
    wait_until_ended(*jobs)


def test_batch_script():
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster, Client(cluster) as client:
        worker = f"srun {sys.executable} -m dask worker {cluster.scheduler_address} --interface lo"
        worker += " --nthreads $SLURM_CPUS_PER_TASK --memory-limit 600MB"
        plan = plan_of(script("slurm", "-N 2; --ntasks-per-node=1; -c 2; --mem=1G", worker))
        job = slurm("sbatch", "--parsable", "file")
        assert_started(plan, client, [job])
        slurm("scancel", job)
    wait_until_ended(job)


def test_the_guides_mpi_program():
    report = """
client = Client()
client.wait_for_workers(2, timeout=60)
print(sorted(client.nthreads().values()))
"""
    Path("ranks.py").write_text(PROGRAMS["ranks.py"] + report)
    plan = plan_of(script("slurm", "-N 2; -n 4; -o out", f"mpirun -np 4 {sys.executable} ranks.py"))
    wait_until_ended(slurm("sbatch", "--parsable", "-e", "errors", "file"))
    started = str([plan.threads_per_worker] * plan.workers)
    assert Path("out").read_text().splitlines() == ["6", started], Path("errors").read_text()


def test_dask_mpi_on_one_rank_does_fail():
    command = f"mpirun -np 1 {Path(sys.executable).with_name('dask-mpi')}"
    assert errors(plan_of(script("slurm", "-n 1; -o out", command))) == ["mpirun"]
    assert_fails("file")
    assert "Not enough MPI ranks" in Path("out").read_text()


def test_python_runs_as_often_as_the_warning_says():
    plan = plan_of(script("slurm", "-n 3; -o out", f"srun {sys.executable} -c 'print(7)'"))
    wait_until_ended(slurm("sbatch", "--parsable", "file"))
    assert any("3 times" in finding.message for finding in plan.findings)
    assert Path("out").read_text().split() == ["7"] * 3


def test_unquoted_walltime_is_as_long_as_the_warning_says():
    plan = plan_of(jobqueue("slurm", "cores: 1; memory: 1GB; walltime: 1:00:00"))
    Path("job").write_text(plan.job_script)
    job = slurm("sbatch", "--parsable", "--hold", "job")
    limit = slurm("squeue", "-h", "-j", job, "-o", "%l")
    slurm("scancel", job)
    wait_until_ended(job)
    assert (limit, plan.walltime_s) == ("2-12:00:00", 60 * 3600)


@pytest.mark.parametrize(
    "lines",
    [
        "cores: 3",
        "memory: 8GB",
        "queue: absent",
        "walltime: 2h",
        "job-mem: 1GiB",
        "shebang: #!/bin/bash",
        f"{EXTRA}: [--mem-per-cpu=1G]",
        f"{EXTRA}: [--gres=gpu:3]",
        f"{EXTRA}: [--partiton=main]",
        f"{EXTRA}: --exclusive",
        f"{ARGS}: [--nprocs, 2]",
        f"{ARGS}: [--lifetime, '0:55:00']",
        "worker-command: dask-worker",
        "cores: '2'",
        "cores: null",
        "interface: ib0",
    ],
)
def test_an_error_in_yaml_does_fail(bystander, lines):
    key = lines.partition(":")[0]
    base = {"cores": "1", "memory": "1GB", "interface": "lo"}
    text = jobqueue("slurm", ";".join([lines, *(f"{k}: {v}" for k, v in base.items() if k != key)]))
    assert errors(plan_of(text))[0] == key
    options = {"dashboard_address": "127.0.0.1:0"}
    with as_dask_reads(text):
        try:
            cluster = SLURMCluster(scheduler_options=options)
        except (TypeError, ValueError, RuntimeError):
            assert key in ("cores", "interface")
            return
        with cluster:
            Path("job").write_text(cluster.job_script())
            assert_fails("job")


@pytest.mark.parametrize(
    "directives",
    ["-N 3", "--mem=1.5G", "--mem = 1G", "--mem 1 G", "--mem=$M", "-n 0", "--ntask=1", "-t 5\r"],
)
def test_an_error_in_a_script_does_fail(directives):
    assert errors(plan_of(f"#!/bin/bash\n#SBATCH {directives}\ntrue\n"))
    assert_fails("file")


def assert_fails(path):
    """It is refused, can never start, or ends with an error."""
    submitted = subprocess.run(["sbatch", "--parsable", path], capture_output=True, text=True)
    if submitted.returncode:
        return
    job = submitted.stdout.strip()

    def has_failed():
        state = slurm("squeue", "-h", "-t", "all", "-j", job, "-o", "%T %r")
        return state.startswith(("FAILED", "PENDING Partition"))

    try:
        wait_for(has_failed, "the job to fail", timeout_s=60)
    finally:
        slurm("scancel", job)
    wait_until_ended(job)
