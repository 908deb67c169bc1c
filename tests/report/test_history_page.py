"""What the history says of each night."""

import time

import pytest

from joinbench.report.html.history_page import history_page
from joinbench.report.html.run_page import run_page
from joinbench.report.series import findings_by_run
from joinbench.store.database import Database
from joinbench.store.series import all_series
from tests.report import support
from tests.report.support import html_of, named, words


def test_history_puts_regressions_first_and_marks_their_nights():
    database = Database()
    database.save(*support.nights([1.0] * 8, "calm"))
    database.save(*support.nights([1.0] * 8 + [None, 1.5, 1.5], "slowed"))
    page = history_page(all_series(database))
    assert "1 of 2 series to look at: 1 regression" in words(html_of(page))
    slowed, calm = (each.chart for each in page.values["shown"])
    marked, (band,) = named(slowed, "regression"), slowed.figure["layout"]["shapes"]
    assert (marked["y"], marked["x"]) == ([1.5, 1.5], [band["x0"], band["x1"]])
    assert named(slowed, "median")["y"] == [1.0] * 8 + [1.5, 1.5]
    assert len(named(slowed, "failed")["x"]) == 1
    assert calm.figure["layout"]["shapes"] == []


def test_a_night_on_a_smaller_cluster_is_not_green():
    *earlier, last = support.nights([1.0] * 9)
    last.workers.pop()
    (database := Database()).save(*earlier, last)
    found = all_series(database)
    assert "1 worker, and had 2" in words(html_of(history_page(found)))
    verdict = run_page(last, findings_by_run(found)[last.id]).values["verdict"]
    assert (verdict.tone, verdict.headline[:20]) == ("bad", "On a smaller cluster")


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Pacific/Kiritimati"])
def test_a_night_has_one_date_in_any_zone(zone):
    for night in (runs := support.nights([1.0] * 8 + [1.5, 1.5])):
        night.started_at = night.started_at.replace(hour=3 if "America" in zone else 21)
    Database().save(*runs)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            (shown,) = history_page(all_series(Database())).values["shown"]
            message = shown.series.message
    finally:
        time.tzset()
    assert f"since {named(shown.chart, 'regression')['x'][0][:10]} UTC" in message
