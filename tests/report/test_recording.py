"""A recording, and a benchmark's steps, wherever they are shown."""

import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from joinbench.analysis.summary import summarise
from joinbench.cli import app
from joinbench.report.html.artifact import verdict_markdown
from joinbench.report.html.from_store import page_by_id
from joinbench.report.notebook import shown
from joinbench.report.steps import step_rows_of
from joinbench.report.verdict import outcome
from joinbench.store.database import Database
from tests.report.support import HOSTILE, html_of, measured, words
from tests.support.recordings import in_turn, recording, step, with_findings


def in_terminal(record):
    return CliRunner().invoke(app, ["show", record.id], env={"COLUMNS": "200"}).stdout


def on_its_page(record):
    return html_of(page_by_id(Database(), record.id)[2])


def in_prefect(record):
    text = re.sub(r"\n!\[.*", "", verdict_markdown(record, summarise(record)))
    return f"<main>{MarkdownIt().enable('table').render(text)}</main>"


def in_notebook(record):
    return f"<main>{shown(summarise(record))._repr_html_()}</main>"


def text_of(view, record):
    Database().save(record)
    return " ".join(view(record).split()) if view is in_terminal else words(view(record))


VIEWS = [in_terminal, on_its_page, in_prefect, in_notebook]


@pytest.mark.parametrize("view", VIEWS)
def test_a_recording_shows_its_findings_its_steps_and_its_what_if(view):
    text = text_of(view, with_findings())
    assert "The job took 10.0 s, and a change at etl.py:7 would save about 4 s" in text
    assert re.search(
        r"recomputed ?:? etl.py:7: Persist it. That would save about 4 s. client", text
    )
    assert "map_partitions(Persist it.) etl.py:7 6.000 s 67% 8 3x" in text
    assert "1, as recorded 10 s 0.0028 2 6 s 5.12 to 7.04 s 0.0033" in text
    assert not re.search("unverified|sample|repeat|None", text.partition("About this run")[0])


@pytest.mark.parametrize("view", VIEWS[1:])
def test_a_script_s_text_stays_text(view):
    Database().save(record := with_findings(HOSTILE))
    assert "<img" not in view(record) and HOSTILE in words(view(record))


@pytest.mark.parametrize("view", VIEWS)
def test_a_benchmark_shows_each_engine_s_longest_steps(view):
    record = measured()
    steps = [step(f"step{at}", None, 9 - at) for at in range(9)]
    record.samples = [replace(each, steps=steps) for each in record.samples]
    text = text_of(view, record)
    assert "engine step thread time share tasks" in text
    assert "6 other steps 21.0 s 47% 48 radix step0 9.000 s 20% 8" in text


def test_a_page_has_each_step_s_line_of_code():
    assert "etl.py:6 1.000 s 11% 8 1x sales = dd.read_parquet(" in text_of(
        on_its_page, with_findings()
    )


@pytest.mark.parametrize(
    ("changes", "tone", "headline"),
    [
        ({}, "good", "The job took 1.000 s, and nothing stands out"),
        ({"steps": []}, "warn", "The job took 1.000 s, and no task of it was seen"),
        ({"status": "failed", "error": "KeyError"}, "bad", "The job failed"),
        ({"status": "crashed", "samples": [], "traces": []}, "bad", "The job crashed"),
    ],
)
def test_a_recording_says_how_it_ended(changes, tone, headline):
    record = recording(in_turn([1]), **{"steps": [step("sum", 6, 1)]} | changes)
    assert outcome(summarise(record))[::2] == (tone, headline)
    assert all(headline in text_of(view, record) for view in VIEWS)


def test_a_job_of_many_steps_has_a_short_table_that_adds_up():
    rows = step_rows_of(summarise(recording(steps=[step(str(at), 6, 1) for at in range(100)])))
    assert [row["share"] for row in rows] == ["1%"] * 7 + ["93%"]


def test_steps_that_took_next_to_nothing_share_a_row():
    steps = [step("sum", 6, 9), step("len", 7, 0.01), step("max", 8, 0.01)]
    rows = step_rows_of(summarise(recording(steps=steps)))
    assert [row["step"] for row in rows] == ["sum", "2 other steps"]
