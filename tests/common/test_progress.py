"""The lines that long work writes."""

import logging

import pytest

from joinbench.common import progress
from joinbench.common.progress import Progress, line
from tests.support.servers import wait_for


@pytest.mark.parametrize(
    ("spent_s", "share", "words"),
    [
        (20, None, "20 s so far"),
        (20, 0.25, "25% in 20 s, about 60 s left"),
        (600, 0.05, "5% in 10 min, about 3.2 h left"),
        (200, 1.0, "3 min so far"),
    ],
)
def test_the_time_left_follows_from_the_share(spent_s, share, words):
    assert line("read", spent_s, share) == f"read: {words}"


def test_the_innermost_work_speaks_though_it_is_stuck(monkeypatch, caplog):
    monkeypatch.setattr(progress, "PERIOD_S", 0.01)
    monkeypatch.setattr(progress.log, "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, progress.log.name)
    with Progress("outer") as outer:
        with Progress("inner", 4) as inner:
            inner.done = 1
            wait_for(lambda: "inner: 25%" in caplog.text, "a line")
            caplog.clear()
            wait_for(lambda: len(caplog.messages) > 5, "more lines")
            assert "outer" not in caplog.text
        outer.share = lambda: 1 / 0
        wait_for(lambda: "outer: " in caplog.text, "the outer work's line")
