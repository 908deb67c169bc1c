import os
from contextlib import ExitStack

import pytest

from tests.support import servers
from tests.support.command import assert_no_process_left
from tests.testbeds.slurm.support import ADDRESS, connection, queue, sbatch, seconds, slurm


@pytest.fixture(scope="session")
def bystander():
    """Someone else's job, named as one of another run would be."""
    # Anywhere else, sbatch would submit to whichever real cluster is configured.
    if "TESTBED_SLURM_LOGS" not in os.environ:
        pytest.skip("make test-batch runs this, on the SLURM testbed")
    job = sbatch("--hold", "--job-name", f"joinbench-{'b' * 32}", command="true")
    yield job
    slurm("scancel", job)


@pytest.fixture(scope="session")
def server_url(bystander, tmp_path_factory):
    with servers.prefect_server(tmp_path_factory.mktemp("prefect"), ADDRESS) as url:
        yield url


@pytest.fixture
def server(server_url, monkeypatch):
    """A Prefect server that the nodes can reach."""
    monkeypatch.setenv("PREFECT_API_URL", server_url)


@pytest.fixture(autouse=True)
def nothing_is_left(bystander, home, tmp_path, monkeypatch):
    """After every test, the bystander's job is the only one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "dask"))
    yield
    left = queue()
    if others := left.keys() - {bystander}:
        slurm("scancel", *others)
    assert left == {bystander: "PENDING"}
    assert list(home.glob("clusters/*")) == []
    assert_no_process_left(home)


@pytest.fixture
def connect(nothing_is_left, tmp_path):
    with ExitStack() as stack:

        def make(**cluster):
            made = connection(tmp_path, **cluster)
            stack.callback(lambda: made.close(seconds(120)))
            return made

        yield make
