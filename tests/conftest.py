"""One Prefect server for the whole session, and a new home for every test."""

import gc
import os
import tempfile

# Before anything imports Prefect, which would read the developer's own profile.
_prefect_home = tempfile.TemporaryDirectory(prefix="joinbench-tests-")
for _name in [name for name in os.environ if name.startswith(("PREFECT_", "JOINBENCH_"))]:
    del os.environ[_name]
os.environ.update(PREFECT_HOME=_prefect_home.name, DO_NOT_TRACK="1")
# Or a tenth of the time goes in looking for garbage among the imports.
gc.set_threshold(50_000)

import pytest  # noqa: E402

from tests.support import servers  # noqa: E402


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("JOINBENCH_HOME", str(path))
    return path


@pytest.fixture(scope="session")
def prefect_url(tmp_path_factory):
    with servers.prefect_server(tmp_path_factory.mktemp("prefect")) as url:
        yield url


@pytest.fixture
def prefect(prefect_url, monkeypatch):
    """Use the shared server, here and in commands. Gives a client of it."""
    from prefect import get_client
    from prefect.settings import temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    with temporary_settings({"api.url": prefect_url}), get_client(sync_client=True) as client:
        yield client


@pytest.fixture(scope="session")
def postgres():
    if not servers.Postgres.programs():
        pytest.skip("PostgreSQL's server programs (initdb, pg_ctl) are not installed")
    with servers.Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    """Of an empty database of each kind."""
    is_sqlite = request.param == "sqlite"
    return f"sqlite:///{tmp_path}/runs.db" if is_sqlite else request.getfixturevalue("postgres_url")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Among several processes, a file stays in one, and so do all that need the Prefect server."""
    served = {item.path for item in items if "prefect_url" in item.fixturenames}
    for item in items:
        group = "prefect" if item.path in served else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
