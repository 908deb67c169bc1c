import dask
import pytest

from tests.accelerator.queries import as_if_large
from tests.accelerator.query.tables import Tables


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    return Tables(tmp_path_factory.mktemp("tables"))


@pytest.fixture
def large(local):
    """Small tables are taken, and Dask's shuffle is one that keeps an order."""
    with as_if_large(1), dask.config.set({"dataframe.shuffle.method": "tasks"}):
        yield
