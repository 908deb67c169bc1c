"""Which of the flow's settings for an object store reach which workers."""

import os
from types import SimpleNamespace

import fsspec
import pytest

from joinbench.common.credentials import Credentials
from joinbench.single_run.session import Session

OURS = {"AWS_ACCESS_KEY_ID": "ours", "AWS_SESSION_TOKEN": "ours", "AWS_REGION": "ours"}


@pytest.mark.parametrize(
    ("location", "theirs", "expected"),
    [
        ("s3://b/t", {}, OURS),
        ("simplecache::s3://b/t", {"AWS_REGION": "own"}, OURS | {"AWS_REGION": "own"}),
        ("s3://b/t", {"AWS_ACCESS_KEY_ID": "own"}, {"AWS_ACCESS_KEY_ID": "own"}),
        ("s3://b/t", {"AWS_PROFILE": "own"}, {"AWS_PROFILE": "own"}),
        ("/data/t", {}, {}),
        ("memory://t", {}, {}),
    ],
)
def test_a_worker_gets_what_it_needs_and_lacks(monkeypatch, location, theirs, expected):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", OURS | {"OTHER_TOKEN": "ours"})
        plugin = Credentials(location)
        patch.setattr(os, "environ", there := dict(theirs))
        patch.setattr("joinbench.common.credentials.conf", {})
        plugin.setup(None)
    assert there == expected


@pytest.mark.parametrize(
    ("is_ours", "protection", "is_lent"),
    [
        (True, "tls", True),
        (True, "none", False),
        (True, "network-policy", False),
        (False, "tls", False),
    ],
)
def test_only_a_closed_cluster_of_our_own_is_lent_them(monkeypatch, is_ours, protection, is_lent):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True})
    lent = []
    session = SimpleNamespace(
        cluster=SimpleNamespace(
            open=lambda *_: None,
            prefix="run",
            provider=SimpleNamespace(starts_workers=is_ours, protection=protection),
            client=SimpleNamespace(register_plugin=lambda plugin, name: lent.append(plugin)),
        ),
        journal=SimpleNamespace(
            checked=SimpleNamespace(workload=SimpleNamespace(locations=lambda: ["s3://b/t"]))
        ),
    )
    Session.open_cluster(session, None, [])
    assert [plugin.settings for plugin in lent] == [{"anon": True}] * is_lent
