"""What is submitted, and what is refused before that. None of it needs Java or skein."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joinbench.clusters.base import Leftover
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.single_run.preflight import check
from joinbench.spec.reading import read_file
from tests.clusters.yarn.support import KINDS, RUN, application, provider, scripts_of


def shapes(shown):
    return {
        name: (service["instances"], *service["resources"].values())
        for name, service in shown["services"].items()
    }


def test_the_application_bears_the_runs_id_and_the_specs_keys():
    yarn = {"queue": "gpu", "node_label": "t4", "file_systems": "hdfs://a, hdfs://b"}
    shown = application(yarn=yarn | {"principal": "me@REALM", "keytab": "/me.keytab"})
    assert (shown["name"], shown["tags"]) == (f"joinbench-{RUN}", ["joinbench", f"joinbench-{RUN}"])
    assert (shown["queue"], shown["node_label"]) == ("gpu", "t4")
    assert shown["file_systems"] == ["hdfs://a", "hdfs://b"]


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        ({}, {"scheduler": (1, 2048, 1, 0), "worker": (2, 2304, 1, 0)}),
        (
            {"workers": 3, "threads_per_worker": 4, "yarn": {"scheduler_vcores": 2, "gpus": 0}},
            {"scheduler": (1, 2048, 2, 0), "worker": (3, 2304, 4, 0)},
        ),
        (
            {"workers": 6, "memory_limit": "1GiB", "yarn": {"gpus": 2, "vcores": 8}},
            {"scheduler": (1, 4608, 9, 2), "worker": (2, 2560, 8, 2)},
        ),
        ({"workers": 1, "device": "gpu"}, {"scheduler": (1, 18688, 2, 1)}),
    ],
)
def test_containers_have_room_for_their_processes(cluster, expected):
    assert shapes(application(**cluster)) == expected


@settings(derandomize=True, max_examples=10, deadline=None)
@given(gpus=st.integers(1, 8), containers=st.integers(1, 50))
def test_there_is_a_gpu_for_each_worker_and_no_more(gpus, containers):
    shown = shapes(application(workers=gpus * containers, yarn={"gpus": gpus}))
    assert sum(count * each for count, _, _, each in shown.values()) == gpus * containers


def test_ucx_leaves_a_tcp_port_for_the_client_and_needs_no_ucx_here():
    scripts = scripts_of(**KINDS["ucx"])
    assert "--protocol tcp,ucx --port 0,0" in scripts["scheduler"]
    for word in ("dask_cuda.cli", "--protocol ucx", "--enable-nvlink", "distributed_ucxx"):
        assert word in scripts["worker"]
    assert "TLS" not in scripts["worker"]
    assert "ucx" not in " ".join(provider(**KINDS["ucx"]).machine_faults())


def test_the_python_is_packed_or_named_or_this_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    worker = application(yarn={"environment": "env.tar.gz"})["services"]["worker"]
    assert worker["files"]["environment"] == str(tmp_path / "env.tar.gz")
    assert "python=environment/bin/python\n" in worker["script"]
    assert application(**KINDS["gpu"])["master"]["files"]["environment"] == "hdfs:///a.tar.gz"
    assert "python='/opt/my env/py'\n" in scripts_of(yarn={"python": "/opt/my env/py"})["worker"]
    assert sys.executable in scripts_of()["worker"]


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.text(alphabet="a $`'\"\\\n;(){}#é", max_size=12))
def test_a_variable_reaches_the_container_as_it_was_written(text):
    script = scripts_of(yarn={"variables": {"TEXT": text}})["worker"]
    prologue = script[: script.rindex("\npython=")]
    assert (
        subprocess.check_output(["bash", "-c", f'{prologue}\nprintf %s "$TEXT"']) == text.encode()
    )


def test_the_example_is_sound():
    path = Path(__file__).parents[3] / "deployments/yarn.yaml"
    cluster = check(read_file(path), dry_run=True).spec.cluster
    assert provider(**cluster.model_dump(exclude={"provider"})).device == "gpu"


def refusal(dry_run=True, **cluster):
    with pytest.raises(BadInput) as caught:
        check({"cluster": {"provider": "yarn"} | cluster}, dry_run=dry_run)
    return str(caught.value)


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        ({"device": "cpu", "yarn": {"gpus": 1}}, "gpus: these workers use no GPU"),
        ({"device": "gpu", "yarn": {"gpus": 0}}, "gpus: GPU workers need at least 1"),
        ({"workers": 3, "yarn": {"gpus": 2}}, "3 do not fill containers of 2"),
        ({"device": "gpu", "protocol": "ucx", "ucx": {"nvlink": True}}, "Raise cluster.yarn.gpus"),
        ({"protocol": "ucx", "yarn": {"security": True}}, "security: UCX has no TLS"),
        ({"interface": "ib0,eth0"}, "cluster.interface: give the name of one"),
        ({"yarn": {"environment": "/opt/env"}}, "on the nodes, set cluster.yarn.python"),
        ({"yarn": {"environment": "a#b.zip"}}, "cannot read a path that holds"),
        ({"yarn": {"environment": "a.zip", "python": "python"}}, "python: give either this"),
        ({"yarn": {"principal": "me"}}, "cluster.yarn.keytab: missing"),
        ({"yarn": {"keytab": "/k"}}, "cluster.yarn.principal: missing"),
        ({"yarn": {"variables": {"A B": "1"}}}, "'A B' is no variable's name"),
        ({"yarn": {"variables": {"A": "\0"}}}, "A holds a null character"),
        (
            {"provider": "slurm", "yarn": {"queue": "a"}},
            "cluster.yarn: this is for yarn, not slurm",
        ),
    ],
)
def test_settings_that_cannot_work_are_refused(cluster, expected):
    assert expected in refusal(**cluster)


@pytest.mark.parametrize(
    "yarn",
    [
        {"variables": {"HF_TOKEN": "hunter2"}},
        {"variables": {"URL": "https://me:hunter2@host"}},
        {"environment": "s3a://me:hunter2@bucket/env.zip"},
    ],
)
def test_a_secret_is_refused_without_being_repeated(yarn):
    message = refusal(yarn=yarn)
    assert "cluster.yarn." in message
    assert "hunter2" not in message


def test_what_this_machine_lacks_is_listed_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    yarn = {"environment": "/no/env.zip", "principal": "me", "keytab": "/no/keytab"}
    message = refusal(dry_run=False, yarn=yarn)
    assert "this machine has no yarn, java. Run joinbench on an edge node" in message
    assert "cluster.yarn.environment: cannot read the file /no/env.zip" in message
    assert "cluster.yarn.keytab: cannot read the file /no/keytab" in message


def test_cleanup_does_not_ask_another_hadoop_cluster(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("HADOOP_CONF_DIR", "/hadoop/one")
    place = provider().place
    monkeypatch.setenv("HADOOP_CONF_DIR", "/hadoop/two")
    later = provider()
    later.place = place
    with pytest.raises(JoinbenchError, match="Set HADOOP_CONF_DIR to /hadoop/one"):
        later.leftovers()


def test_a_second_try_at_teardown_still_ends_the_application(tmp_path, monkeypatch):
    driver, submission = Mock(), Mock(has_ended=False)
    driver.ask.return_value = submission.failed.return_value = []
    submission.end.side_effect = JoinbenchError("no answer")
    monkeypatch.setattr("joinbench.clusters.yarn.provider.Driver", lambda *_: driver)
    monkeypatch.setattr("joinbench.clusters.yarn.provider.Submission", lambda *_: submission)
    made, kill, deadline = provider(security=False), Mock(), Deadline("", 60)
    made.leftovers = lambda: [Leftover("the application", kill)]
    made.start(deadline, tmp_path, [])

    with pytest.raises(JoinbenchError, match="no answer"):
        made.stop(deadline)
    assert (driver.close.call_count, kill.call_count) == (1, 0)
    made.stop(deadline)
    made.stop(deadline)
    assert (driver.close.call_count, kill.call_count) == (1, 1)
