"""Stored verdicts, the views over them, and the dashboard over those."""

import csv
import json
import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

from joinbench.analysis import flat
from joinbench.common.errors import BadInput
from joinbench.sharing.exporting import export
from joinbench.single_run.preflight import check
from joinbench.store.database import Database
from joinbench.store.series import all_series, decide
from tests.report.support import never_started, nights
from tests.support.records import NOON, A, B, load, run, sample

ROOT = Path(__file__).parents[2]
LABEL = "1a'; \"--\u00e9"


def rows(database, query):
    return [row._asdict() for row in database.query(sa.text(query))]


def accepted(limit="1GiB/s"):
    spec = {"labels": {"commit": LABEL}, "limits": {"min_throughput": limit, "transport": "tcp"}}
    slow = {A: load(compute_s=0.3), B: load(compute_s=0.9)}
    samples = [sample(seconds) for seconds in (1, 2, 3)] + [sample(1, engine="radix", loads=slow)]
    spec["cluster"] = {"price": {"worker_hour": 1800}}
    return run(spec, engines=["dask-tasks", "radix"], samples=samples)


def test_each_run_and_engine_has_a_flat_row(url):
    (database := Database(url)).save(good := accepted(), bad := accepted("9TB/s"))
    database.save(early := never_started(), run(status="running"))
    found = rows(
        database,
        "SELECT run_id, engine, median_s, verified, passed, missed_limits, bottleneck_node, money, "
        "dask_version, labels ->> 'commit' AS label FROM run_results",
    )
    assert {tuple(row.values()) for row in found} == {
        (good.id, "dask-tasks", 2, True, True, None, None, 2, "2026.7.1", LABEL),
        (good.id, "radix", 1, True, True, None, "n1", 1, "2026.7.1", LABEL),
        (bad.id, "dask-tasks", 2, True, False, "min_throughput", None, 2, "2026.7.1", LABEL),
        (bad.id, "radix", 1, True, False, "min_throughput", "n1", 1, "2026.7.1", LABEL),
        (early.id, None, None, False, False, None, None, None, None, None),
    }
    (missed,) = rows(database, "SELECT * FROM run_limits WHERE NOT passed")
    assert [missed[name] for name in ("run_id", "required", "measured")] == [
        bad.id,
        9e12,
        3 * 2**30,
    ]


def test_a_run_that_is_found_dead_gets_its_row(url):
    (database := Database(url)).save(record := run(status="running"))
    database.mark_crashed(record.id, "killed", NOON)
    query = "SELECT run_status, passed FROM run_results"
    assert rows(database, query) == [{"run_status": "crashed", "passed": False}]


def test_a_run_that_cannot_be_summarised_is_still_stored():
    (record := run()).spec["cluster"].pop("provider")
    Database().save(record)
    assert Database().find(record.id).samples == record.samples


def test_stored_verdicts_are_those_of_check_in_whatever_order_nights_come(url):
    def stored():
        return rows(database, "SELECT verdict, baseline_s FROM series_nights ORDER BY started_at")

    def judged():
        (series,) = all_series(database)
        return [
            {"verdict": n.verdict.status, "baseline_s": n.verdict.baseline_s} for n in series.timed
        ]

    runs, database = nights([1.0] * 8 + [None, 1.5, 1.5]), Database(url)
    database.save(*runs[5:])
    database.save(*runs[:5])
    assert stored() == judged() and stored()[-1] == {"verdict": "regression", "baseline_s": 1}
    decide(database, accept=[all_series(database)[0].id])
    assert stored() == judged() and stored()[-1]["verdict"] != "regression"


def test_the_csv_has_the_columns_of_the_view_and_the_docs_name_them(tmp_path):
    Database().save(record := accepted("9TB/s"))
    export(Database(), [record.id], str(path := tmp_path / "a.csv"), "csv")
    (first, *_), (row, _) = (
        csv.DictReader(path.open()),
        rows(Database(), "SELECT * FROM run_results"),
    )
    assert list(row) == list(flat.COLUMNS) and row.keys() <= first.keys()
    assert [first[name] for name in ("seconds", "median_s", "passed")] == ["1.0", "2.0", "False"]
    assert json.loads(first["labels"]) == {"commit": LABEL}
    manual = (ROOT / "docs/reference/database.md").read_text()
    assert [name for name in row if f"`{name}`" not in manual] == []


def test_every_query_of_the_dashboard_gives_rows(postgres_url):
    now = (history := nights([1.0] * 3))[-1].started_at
    (database := Database(postgres_url)).save(*history, replace(accepted("9TB/s"), started_at=now))
    board = json.loads((ROOT / "infra/grafana/joinbench.json").read_text())
    names = [row["name"] for row in rows(database, board["templating"]["list"][1]["query"])]
    span = f"BETWEEN '{now - timedelta(days=90)}' AND '{now}'"
    for panel in board["panels"]:
        # As Grafana fills them in.
        query = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 {span}", panel["targets"][0]["rawSql"])
        found = rows(database, query.replace("${name:sqlstring}", repr(names)[1:-1]))
        assert found and any(found[0].values()), panel["title"]
        assert panel["type"] != "timeseries" or list(found[0])[:2] == ["time", "metric"]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"a b": "c"}, "a label's name"),
        ({1: "c"}, "a label's name"),
        ({"a": ["b"]}, "write text"),
        ({"a": "b" * 201}, "200"),
        ({"api_token": "abc123"}, "looks like a secret"),
        ({f"a{n}": "b" for n in range(33)}, "at most 32"),
        ("commit", "keys and values"),
    ],
)
def test_a_label_that_cannot_be_stored_is_refused(labels, words):
    with pytest.raises(BadInput, match=f"labels.*{words}") as refusal:
        check({"labels": labels})
    assert "abc123" not in str(refusal.value)


def test_a_label_may_be_a_number_or_empty():
    assert check({"labels": {"build": 12, "tag": None}}).spec.labels == {"build": "12"}
