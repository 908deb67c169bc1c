"""Our source, uploaded to a cluster that has a part of it already."""

import shutil
from pathlib import Path

import pytest

import joinbench_accelerator
from joinbench.clusters import upload
from tests.support.clusters import dask_cluster, python_with_only


@pytest.mark.slow
@pytest.mark.parametrize("is_same", [True, False])
def test_an_installed_accelerator_is_used_only_if_it_is_the_clients(tmp_path, is_same):
    packages = tmp_path / "packages"
    bare = python_with_only(packages, "dask[dataframe]", "distributed")
    installed = packages / "joinbench_accelerator"
    shutil.copytree(Path(joinbench_accelerator.__file__).parent, installed)
    if not is_same:
        with (installed / "errors.py").open("a") as errors:
            errors.write("# Another release\n")

    def has_installed():
        import joinbench_accelerator

        return Path(joinbench_accelerator.__file__).parent == installed

    def has_one_accelerator():
        import joinbench_accelerator
        from joinbench.common.errors import BadInput

        return BadInput is joinbench_accelerator.BadInput

    def everywhere(ask):
        return {client.run_on_scheduler(ask), *client.run(ask).values()}

    with dask_cluster(tmp_path, workers=1, **bare) as client:
        assert everywhere(has_installed) == {True}
        upload.upload_source(client, "joinbench-7f3a")
        assert everywhere(has_installed) == {is_same}
        assert everywhere(has_one_accelerator) == {True}
        client.run_on_scheduler(upload.remove_source, "joinbench-7f3a")
        assert everywhere(has_installed) == {True}
    assert not list(tmp_path.rglob("joinbench-source-*"))
