"""A local cluster with packages of its own."""

import os
from importlib.metadata import version

import pytest

from joinbench.analysis.choices import check_packages
from joinbench.common.errors import BadInput
from joinbench.single_run.preflight import check
from joinbench.spec import ClusterSpec
from tests.support import command, records


def test_a_comma_may_be_within_a_requirement_or_between_two():
    given = "dask[array,dataframe]>=2026.7,<2027, pandas"
    assert ClusterSpec(packages=given).packages == ("dask[array,dataframe]>=2026.7,<2027", "pandas")


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        ({"packages": ["--index-url=elsewhere"]}, "as pip takes it"),
        ({"packages": ["dask=2026.7.1"]}, "as pip takes it"),
        ({"packages": ["dask @ https://me:hunter2@example.org/dask.zip"]}, "looks like a secret"),
        ({"packages": ["dask"], "address": "tcp://127.0.0.1:1"}, "for a local cluster"),
    ],
)
def test_a_mistake_is_refused(cluster, words):
    with pytest.raises(BadInput, match=words):
        check({"cluster": cluster})


def test_workers_that_have_another_version_are_refused():
    check_packages(["Dask>=2026"], [records.worker()])
    with pytest.raises(BadInput, match=r"the workers have 2026\.7\.1"):
        check_packages(["dask==2026.11.0"], [records.worker()])


@pytest.mark.slow
def test_one_sweep_compares_two_releases_of_dask(prefect, home, tmp_path):
    ours, env = version("dask"), os.environ | {"TMPDIR": str(tmp_path)}
    vary = "cluster.packages=dask==2026.7.1,dask==2026.11.0"
    swept = command.joinbench(
        "sweep", "--vary", vary, *command.SMALL, "--workers", 1, "--rounds", 1, "--json", env=env
    )
    assert swept.code == 0, swept.err
    assert [point["verified"] for point in swept.json["points"]] == [True, True]
    assert swept.json["differences"] == [
        {"what": name, "before": "2026.7.1", "after": "2026.11.0"}
        for name in ("dask", "distributed")
    ]
    assert version("dask") == ours
    assert not list(tmp_path.glob("joinbench-*"))
    command.assert_no_process_left(home)


@pytest.mark.slow
def test_a_release_that_does_not_exist_is_bad_input(prefect):
    ended = command.joinbench("run", "--set", "cluster.packages=dask==1999.1")
    assert ended.code == 2
    assert "pip could not install them" in ended.out and "dask==1999.1" in ended.out
