"""The bar in Prefect's UI, and the alerts' words, without a server."""

import pytest

from joinbench.orchestration.progress import ProgressBar
from joinbench.store.outbox import Alert, PendingAlert
from joinbench.tasks.alerting import _message
from tests.support.records import run


@pytest.fixture
def drawn(monkeypatch):
    seen = []
    monkeypatch.setattr(ProgressBar, "draw", lambda _, *shown: seen.append(shown))
    return seen


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("cancelled", "cancelled in measure"),
        ("failed", "failed in measure"),
        ("completed", "teardown"),
    ],
)
def test_the_bar_ends_however_the_run_does_and_though_teardown_fails(drawn, status, words):
    bar, record = ProgressBar(), run({"workload": {"kind": "tpch"}}, status="running", stage="join")
    bar(record, "join", "q1")
    record.status = status
    bar(record, "teardown", "")
    assert drawn == [(pytest.approx(0.385), "measure: q1"), (1, words)]


def test_the_bar_of_a_sweep_that_is_stopped_ends(drawn):
    with pytest.raises(KeyboardInterrupt), (bar := ProgressBar(6)).around_runs():
        bar(run(status="cancelled"), "teardown", "")
        raise KeyboardInterrupt
    assert drawn[-1] == (1, "stopped, with 1 of 6 runs begun")


@pytest.mark.parametrize(
    ("subjects", "subject", "body"),
    [
        (["n failed"], "n failed", "Why 0."),
        (["n missed"] * 2, "n missed", "Why 0.\n\nWhy 1."),
        (["n slowed", "n missed"], "n slowed, and 1 other alert", "Why 0.\n\nn missed. Why 1."),
    ],
)
def test_an_alert_says_its_subject_once(subjects, subject, body):
    alerts = [Alert("n", str(at), text, f"Why {at}.") for at, text in enumerate(subjects)]
    owed = [PendingAlert(alert=alert, link=None) for alert in alerts]
    assert _message(owed, []) == (f"joinbench: {subject}", body)
