"""What a notebook's user meets."""

import logging
import subprocess
import sys
from dataclasses import asdict
from datetime import timedelta
from io import StringIO
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

import joinbench
from joinbench.analysis.summary import summarise
from joinbench.common.errors import BadInput
from joinbench.launch import in_process
from joinbench.report.notebook import shown
from joinbench.store.database import Database
from tests.report.support import measured, never_started, words
from tests.support.records import NOON


def test_dir_lists_the_public_names_and_no_others():
    assert dir(joinbench) == sorted(joinbench.__all__)
    assert {"run", "history", "accelerate"} <= set(dir(joinbench))


def test_a_run_shows_as_a_table_and_its_repr_is_one_line():
    run = shown(plain := summarise(measured()))
    assert isinstance(run, joinbench.Run) and asdict(run) == asdict(plain)
    assert repr(run).startswith(f"<Run {run.id[:8]} of ") and len(repr(run)) < 100
    assert "engine median spread" in words(f"<main>{run._repr_html_()}</main>")
    run._repr_pretty_(SimpleNamespace(text=(printed := StringIO()).write), False)
    assert "Where the time went" in printed.getvalue()


@pytest.mark.parametrize("is_notebook", [True, False])
def test_prefect_s_lines_stay_out_of_a_notebook_while_a_run_lasts(is_notebook, monkeypatch):
    import prefect.main  # noqa: F401
    from prefect.logging.handlers import PrefectConsoleHandler

    def launch(journal, tell):
        with journal.recording(tell):
            logging.getLogger("prefect").warning("during")

    monkeypatch.setattr(logging.root, "handlers", [PrefectConsoleHandler(lines := StringIO())])
    monkeypatch.setattr(in_process, "launch", launch)
    if is_notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    assert "<table" not in joinbench.run()._repr_html_()
    logging.getLogger("prefect").warning("after")
    assert lines.getvalue().split() == ["during", "after"][is_notebook:]


CELL = """
import asyncio, sys, joinbench

async def cell():
    sys.modules["ipykernel"] = None
    small = {"rows": 1000, "engines": ["dask-tasks"]}
    print(repr(joinbench.run({"cluster": {"workers": 1}, "workload": small, "repeats": 1})))

asyncio.run(cell())
print("The cell has ended.", file=sys.stderr)
"""


@pytest.mark.slow
def test_a_notebook_s_first_run_prints_no_log_and_no_warning(prefect):
    done = subprocess.run([sys.executable, "-c", CELL], capture_output=True, text=True, check=True)
    assert "completed: dask-tasks joined in" in done.stdout
    assert done.stderr.startswith("The cell has ended.")


def test_history_is_the_view_as_a_frame(url, monkeypatch):
    later = measured(
        {"labels": {"commit": "1a"}}, started_at=NOON + timedelta(1), input_bytes=2**60 + 1
    )
    (database := Database(url)).save(later, first := never_started())
    monkeypatch.setenv("JOINBENCH_DB", url)
    frame = joinbench.history()
    assert list(frame) == list(database.query(sa.text("SELECT * FROM run_results"))[0]._fields)
    assert list(frame.run_id) == [first.id, later.id, later.id]
    assert list(frame.median_s.isna()) == list(~frame.passed) == [True, False, False]
    assert (frame.started_at[0], frame.input_bytes[1]) == (NOON, 2**60 + 1)
    assert frame.labels[1] == {"commit": "1a"}


def test_history_makes_no_database(home, tmp_path):
    frame = joinbench.history()
    assert (len(frame), frame.median_s.dtype, list(home.glob("*.db"))) == (0, float, [])
    with pytest.raises(BadInput, match="no joinbench database"):
        joinbench.history(f"sqlite:///{tmp_path}/typo.db")
