import dask
import pytest


@pytest.fixture(autouse=True)
def no_site_settings():
    """dask-jobqueue's defaults, whatever the developer's own jobqueue YAML says."""
    import dask_jobqueue  # noqa: F401 (loads them)

    defaults = dask.config.merge(*dask.config.defaults)["jobqueue"]
    with dask.config.set(jobqueue=defaults):
        yield
