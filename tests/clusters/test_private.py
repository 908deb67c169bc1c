"""Nothing that a run starts or stores is open to the machine's other users."""

import os
import socket
import stat
import sys
from unittest.mock import MagicMock, patch

import psutil
import pytest

from joinbench.clusters.connection import Connection
from joinbench.clusters.local import LocalProvider
from joinbench.common import home as homes
from joinbench.common.deadline import Deadline
from joinbench.spec import ClusterSpec
from joinbench.store.database import Database
from tests.support import strangers
from tests.support.records import run


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_home_and_a_new_database_are_their_owners_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("JOINBENCH_HOME", str(home := tmp_path / "state/home"))
    Database().save(run())
    Database(f"sqlite:///{tmp_path}/elsewhere.db").save(run())
    logs = homes.folder("logs", "7f3a7f3a")
    assert {mode_of(path) for path in (home, logs.parent, logs)} == {0o700}
    assert {mode_of(path) for path in (home / "joinbench.db", tmp_path / "elsewhere.db")} == {0o600}


@pytest.mark.parametrize("is_chosen", [True, False])
def test_an_earlier_home_is_closed_but_for_what_the_user_made(tmp_path, monkeypatch, is_chosen):
    (home := tmp_path / "joinbench").mkdir()
    monkeypatch.setenv("JOINBENCH_HOME", str(home) if is_chosen else "")
    monkeypatch.setattr(homes, "user_data_path", lambda *_, **__: home)
    ours = [home / name for name in ("live", "outbox", "prefect", "kept", "logs/7f3a7f3a")]
    theirs = [home / "logs/nginx", home / "notes", tmp_path / "linked"]
    for path in ours + theirs:
        path.mkdir(parents=True)
    (home / "serve").symlink_to(tmp_path / "linked")
    for name in ("joinbench.db", "joinbench.db-wal", "joinbench.db-shm"):
        ours.append(home / name)
        ours[-1].touch()
    homes.folder()
    assert {mode_of(path) & 0o077 for path in ours} == {0}
    assert {mode_of(path) for path in theirs} == {0o755}
    assert mode_of(home) == (0o755 if is_chosen else 0o700)


def test_a_users_folder_that_is_named_like_ours_keeps_its_mode(home):
    (home / "prefect").mkdir()
    Database().save(run())
    homes.folder("live")
    homes.folder()
    assert mode_of(home / "prefect") == 0o755


def test_a_caller_that_has_hung_up_is_nobodys():
    from joinbench.common.peers import is_admitted, peer_uid

    with socket.create_server(("127.0.0.1", 0)) as listener:
        caller = socket.create_connection(listener.getsockname())
        with caller, listener.accept()[0] as connection:
            assert (peer_uid(connection), is_admitted(connection)) == (os.geteuid(), True)
            caller.close()
            assert (peer_uid(connection), is_admitted(connection)) == (None, False)


@pytest.mark.parametrize(
    ("can_tell", "security", "expected"),
    [
        (True, None, ("tcp", "loopback")),
        (False, None, ("tls", "tls")),
        (False, False, ("tcp", "none")),
    ],
)
def test_where_callers_cannot_be_told_apart_it_takes_tls(monkeypatch, can_tell, security, expected):
    monkeypatch.setattr("joinbench.clusters.local.can_tell_peers", lambda: can_tell)
    provider = LocalProvider(ClusterSpec(security=security, device="cpu"))
    assert (provider.protocol, provider.protection) == expected


@strangers.needs_root
def test_a_port_forward_is_its_owners_alone(monkeypatch):
    # Its clients are an extra, and no call gets as far as them.
    with patch.dict(sys.modules, kubernetes=MagicMock(), websocket=MagicMock()):
        from joinbench.clusters.kubernetes.forward import PortForward

    monkeypatch.setattr(PortForward, "finish_request", lambda _, call, __: call.sendall(b"a pod"))
    forward = PortForward(None, "scheduler", 8786)
    try:
        ports = [forward.server_address[1]]
        assert strangers.answers(ports) == {}
        assert list(strangers.answers(ports, os.geteuid()).values()) == ["a pod"]
    finally:
        forward.close()


@pytest.mark.slow
@strangers.needs_root
def test_a_gpu_cluster_admits_only_its_owner_even_to_a_restarted_worker(tmp_path, monkeypatch):
    provider = LocalProvider(ClusterSpec(workers=1, device="cpu"))
    options = provider.options() | {"CUDA_VISIBLE_DEVICES": ["0"]}
    monkeypatch.setattr(provider, "options", lambda: options)
    monkeypatch.setattr(
        provider, "cluster_class", lambda: "joinbench.clusters.gpu_cluster:GpuCluster"
    )
    before, cluster = set(psutil.Process().children()), Connection(provider, tmp_path)
    try:
        cluster.open(Deadline("", 120), [])
        cluster.client.restart_workers(list(cluster.workers()))
        (child,) = set(psutil.Process().children()) - before
        ports = strangers.ports_of(strangers.family(child.pid))
        assert strangers.answers(ports) == {}
        assert list(strangers.answers(ports, os.geteuid())) == ports
    finally:
        cluster.close(Deadline("", 30))
