"""Settings that cannot work are refused before anything is submitted."""

import pytest

from joinbench.common.errors import BadInput
from joinbench.single_run.preflight import check


def refusal(dry_run=True, **cluster):
    with pytest.raises(BadInput) as caught:
        check({"cluster": {"provider": "slurm", "device": "cpu"} | cluster}, dry_run=dry_run)
    return str(caught.value)


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        ({"jobqueue": {"qeue": "a"}}, "no such key for slurm. Did you mean queue?"),
        ({"provider": "pbs", "jobqueue": {"job_mem": "1G"}}, "job_mem: dask-jobqueue has no such"),
        ({"jobqueue": {"n_workers": 2}}, "set cluster.workers instead"),
        ({"jobqueue": {"queue": "a\nreboot"}}, "queue: use one line of text"),
        ({"jobqueue": {"account": "a --exclusive"}}, "account: use one word"),
        ({"jobqueue": {"job_extra_directives": ["-C a\nls"]}}, "directives: use one line"),
        ({"jobqueue": {"cores": 0}}, "cores: it must be greater"),
        ({"jobqueue": {"cores": 2, "processes": 4}}, "4 workers to a job need a core each"),
        ({"threads_per_worker": 4, "jobqueue": {"cores": 2}}, "need 4 cores, not 2"),
        ({"memory_limit": "1GB", "jobqueue": {"memory": "2GB"}}, "give either this"),
        ({"jobqueue": {"shebang": "#!/bin/tcsh"}}, "needs a Bourne shell"),
        ({"workers": 1001}, "1,001 jobs, and the limit is 1,000"),
        ({"provider": "lsf", "jobqueue": {"walltime": "03:00:00"}}, "Write '03:00'"),
        ({"protocol": "ucx", "jobqueue": {"security": True}}, "UCX has no TLS"),
        ({"gpu": {"rmm_pool_size": "1GB"}}, "these workers use no GPU"),
        ({"jobqueue": {"worker_command": "dask_cuda.cli"}}, "worker_command starts GPU workers"),
        (
            {"device": "gpu", "jobqueue": {"processes": 1, "job_extra_directives": ["-G 4"]}},
            "a job asks for 4 GPUs, and each gets a worker",
        ),
        ({"provider": "local", "jobqueue": {"queue": "a"}}, "jobqueue: this is for slurm, pbs"),
        ({"mpi": {"launcher": "srun"}}, "cluster.mpi: this is for mpi, not slurm"),
        ({"provider": "mpi", "mpi": {"launcher": "mpirun 'a"}}, "No closing quotation"),
    ],
)
def test_a_fault_names_its_key_and_remedy(cluster, expected):
    assert expected in refusal(**cluster)


def test_every_fault_is_given_at_once():
    faults = refusal(jobqueue={"cores": "many", "memory": "lots", "walltme": 1}).splitlines()
    assert {fault.split(":")[0].removeprefix("cluster.jobqueue.") for fault in faults} == {
        *("cores", "memory", "walltme")
    }


@pytest.mark.parametrize("provider", ["local", "slurm", "mpi"])
def test_empty_sections_suit_any_provider(provider):
    cluster = {"provider": provider, "device": "cpu", "jobqueue": None, "mpi": {}}
    assert check({"cluster": cluster}, dry_run=True).spec.cluster.jobqueue == {}


@pytest.mark.parametrize(
    "jobqueue",
    [
        {"job_script_prologue": ["module load x", "export AWS_SECRET_ACCESS_KEY=hunter2"]},
        {"job_script_prologue": "export HF_TOKEN='hunter2'"},
        {"job_script_prologue": ["export PGPASSWORD=hunter2"]},
        {"job_script_prologue": ["pip install -i https://me:hunter2@index.example/simple x"]},
        {"job_extra_directives": ["--export=ALL,PREFECT_API_KEY=hunter2"]},
        {"worker_extra_args": ["--password", "hunter2"]},
    ],
)
def test_a_secret_is_refused_and_not_repeated(jobqueue):
    message = refusal(jobqueue=jobqueue)
    assert "looks like a secret" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "line",
    [
        "export HF_TOKEN=$(cat ~/.token)",
        'export HF_TOKEN="$OTHER"',
        "export GOOGLE_APPLICATION_CREDENTIALS=/home/me/key.json",
        "export TOKENIZERS_PARALLELISM=false",
        "source ~/secrets.sh",
    ],
)
def test_saying_where_a_secret_is_kept_is_fine(line):
    cluster = {"provider": "slurm", "jobqueue": {"job_script_prologue": [line]}}
    assert check({"cluster": cluster}, dry_run=True).spec.cluster.jobqueue == cluster["jobqueue"]


def test_a_machine_that_cannot_submit_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    message = refusal(dry_run=False, interface="ib99")
    assert "no sbatch, squeue, scancel on its PATH" in message
    assert "cluster.interface: the scheduler runs on this machine, which has no ib99" in message
    own_host = {"scheduler_options": {"host": "127.0.0.1"}}
    assert "ib99" not in refusal(dry_run=False, interface="ib99", jobqueue=own_host)


def test_mpi_is_not_run_under_mpirun(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    message = refusal(dry_run=False, provider="mpi")
    assert "Run joinbench once, without mpirun" in message
    assert "there is no mpirun on PATH" in message
