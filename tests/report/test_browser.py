"""Each kind of report in headless Chromium, with no network."""

import re
import threading
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

import pytest

from joinbench.spec.model import Limits
from joinbench.store.database import Database
from tests.report import support
from tests.report.support import HOSTILE, imported, measured, nights, report, swept
from tests.support import acceptances, browser
from tests.support.recordings import SCRIPT, recording, step, with_findings
from tests.support.records import NOON, sample, worker

pytestmark = pytest.mark.slow
MARKS = ".barlayer .point path, .scatterlayer .point, .js-fill, .hm image, .iciclelayer .slice"


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as started:
        yield started


@contextmanager
def opened(chromium, url, **options):
    with browser.visit(chromium, url, **options) as tab:
        drawn(tab.page)
        yield tab.page
        assert (tab.errors, tab.blocked) == ([], [])


def drawn(page):
    page.wait_for_selector("body[data-ready]")
    assert page.locator(".plot").filter(has_not=page.locator(MARKS)).count() == 0
    assert page.locator("img, .plot svg a").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return page.locator(".plot").count()


def file_of(what, tmp_path):
    return Path(report(what, "-o", tmp_path)["path"]).as_uri()


def test_a_run_is_drawn_and_its_html_is_text(chromium, tmp_path):
    Database().save(record := measured(text=HOSTILE))
    with opened(chromium, file_of(record.id, tmp_path)) as page:
        assert drawn(page) == 11
        assert page.inner_text("h1") == HOSTILE
        assert page.locator("#samples .ytick text").first.text_content().startswith("<img src=x")
        for target in ("#stream .trace:nth-child(4) .point path", "#links .hm image"):
            mark = page.locator(target).first
            box = mark.bounding_box()
            mark.hover(position={"x": 0.75 * box["width"], "y": 0.25 * box["height"]}, force=True)
            assert re.match("<img src=x.*ript>%{y}", page.text_content(".hovertext"))
            page.mouse.move(0, 0)
            page.locator(".hovertext").first.wait_for(state="detached")


def test_a_large_run_fits_a_phone(chromium, tmp_path):
    Database().save(record := measured(workers=40, tasks=400, times_s={"radix": 5.0}))
    phone = {"viewport": browser.PHONE, "has_touch": True, "color_scheme": "dark"}
    with opened(chromium, file_of(record.id, tmp_path), **phone) as page:
        assert page.locator("#stream .hm image").count() == 1


@pytest.mark.parametrize("viewport", [browser.LAPTOP, browser.PHONE], ids=["laptop", "phone"])
def test_a_recording_opens_on_the_line_to_change(chromium, tmp_path, viewport):
    Database().save(record := with_findings(HOSTILE))
    with opened(chromium, file_of(record.id, tmp_path), viewport=viewport) as page:
        first = page.locator("#verdict li span").nth(1)
        assert first.inner_text().startswith(f"etl.py:7: {HOSTILE}")
        assert first.bounding_box()["y"] < viewport["height"] / 2
        assert page.locator("#steps .point").count() == 3
        assert page.locator("#what_if .errorbar").count() == 2
        assert page.locator("#steps .code").first.inner_text().endswith(HOSTILE)


def test_history_shows_the_step_and_the_edit_that_made_a_night_slow(chromium, tmp_path):
    def night(days_ago, seconds, script):
        tracked = {"spec": {"track": True}, "started_at": datetime.now(UTC) - timedelta(days_ago)}
        return recording([], seconds, [step("clean", 7, seconds)], script, **tracked)

    edited = SCRIPT.replace("dropna()", f"dropna()  # {HOSTILE}")
    Database().save(*(night(ago, 4, SCRIPT) for ago in range(1, 9)), night(0, 8, edited))
    with opened(chromium, file_of("history", tmp_path), viewport=browser.PHONE) as page:
        cells = page.locator(".series td").all_inner_texts()
        assert cells == ["clean", "etl.py:7", "4.000 s", "8.000 s", "+4 s"]
        assert page.inner_text(".edits .good") == f"+     return rows.dropna()  # {HOSTILE}"


def test_a_sweep_is_drawn(chromium, tmp_path):
    runs = swept("cluster.workers", {1: 8, 2: 5, 4: 4}, name=HOSTILE)
    Database().save(*runs)
    with opened(chromium, file_of(runs[0].sweep_id, tmp_path)) as page:
        assert (drawn(page), page.inner_text("h1")) == (3, HOSTILE)
        assert page.locator("#ratios .errorbar").count() == 2


def test_history_is_drawn(chromium, tmp_path):
    Database().save(*nights([1.0] * 8 + [None, 1.5, 1.5], HOSTILE), *nights([None, None], "never"))
    with opened(chromium, file_of("history", tmp_path)) as page:
        assert drawn(page) == 2
        assert HOSTILE in page.locator(".series h2").first.inner_text()
        legend = page.locator(".series").first.locator(".legendtext").all_text_contents()
        assert legend == ["median", "usual", "regression", "failed"]


@contextmanager
def web_server(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_the_site_filters_and_leads_to_its_pages(chromium, tmp_path):
    on_gpus = [worker(support.address(n), gpu_model="H100", protocol="ucx") for n in range(2)]
    runs = [
        measured(name="big", site="lab", device="gpu", workers=2, links=[], input_bytes=2**40),
        support.never_started(name=HOSTILE, site=HOSTILE),
        imported("array"),
        *nights([1.0] * 55),
    ]
    runs[0].workers = on_gpus
    Database().save(*runs)
    index = Path(report("site", "-o", tmp_path / "results")["path"])

    with web_server(tmp_path) as url, opened(chromium, f"{url}/results/") as page:
        names = page.locator("#runs tbody a")
        assert names.count() == 25
        page.click("#runs .more")
        assert names.count() == 58
        page.get_by_role("button", name="throughput").click()
        assert names.first.inner_text() == "big"
        for key, value, name in [
            ("site", HOSTILE, HOSTILE),
            ("hardware", "H100", "big"),
            ("transport", "ucx", "big"),
        ]:
            page.select_option(f"[name={key}]", value)
            assert names.all_inner_texts() == [name]
            assert page.locator("#series tbody tr").count() == 0
            page.select_option(f"[name={key}]", "")
        page.click("#series tbody a")
        page.wait_for_url("**/series/*")
        assert drawn(page) == 1

    with opened(chromium, f"{index.as_uri()}#site=ncar", viewport=browser.PHONE) as page:
        assert page.locator("#runs tbody .pill").all_inner_texts() == ["unverified"]
        page.click("#runs tbody a")
        page.wait_for_url("**/runs/*")
        assert (drawn(page), page.inner_text("#verdict h2 .pill")) == (1, "unverified")


@pytest.fixture
def site(tmp_path):
    def publish(*runs):
        Database().save(*runs)
        return Path(report("site", "-o", tmp_path / "site")["path"]).as_uri()

    return publish


def test_the_site_searches_what_it_shows_and_sorts_by_value(chromium, site):
    cpu = "Intel(R) Xeon(R) Platinum 8375C CPU @ 2.90GHz"
    runs = [
        measured(name="a", times_s={"dask-p2p": 20, "radix": 10.9}, left_rows=200_000),
        measured(
            {"workload": {"skew": 0.1}},
            name="b",
            times_s={"radix": 9.4},
            left_rows=2_000_000,
            input_bytes=2_000_009,
        ),
        measured(name="c", times_s={"dask-broadcast": 99.2}, site="national-supercomputing-centre"),
        imported(),
        support.tpch(name="d", site="Zürich, Tromsø"),
    ]
    runs[2].workers = [replace(worker, cpu_model=cpu) for worker in runs[2].workers]
    with opened(chromium, site(*runs)) as page:
        names, searches = page.locator("#runs tbody a"), page.locator("[name=search]")
        for word, found in {
            "verified": "abcd",
            "dask-p2p": "a",
            "200000": "a",
            "200,000 RADIX": "a",
            runs[1].id[:8]: "b",
            "tpch": "d",
            "TPC-H completed": "d",
            "completed": "abcdtheirs",
            "imported": "theirs",
            "zurich": "d",
            "ZÜRICH tromso": "d",
            "skew": "b",
            "nothing": "",
        }.items():
            searches.fill(word)
            assert "".join(sorted(names.all_inner_texts())) == found, word
        assert "No runs match" in page.inner_text("#runs")
        searches.fill("")
        for order in (["d", "theirs", "b", "a", "c"], ["c", "a", "b", "theirs", "d"]):
            page.locator("#runs").get_by_role("button", name="result").click()
            page.reload()
            drawn(page)
            assert names.all_inner_texts() == order
        assert all(run.id[:8] in page.inner_text("#runs") for run in runs)
        assert page.eval_on_selector("#runs .scroll", "own => own.scrollWidth <= own.clientWidth")


def test_a_slow_night_of_any_age_opens_and_leads_back(chromium, site, tmp_path):
    runs = nights([1.0] * 8 + [3.0] + [1.0] * 30)
    with opened(chromium, site(*runs)) as page:
        page.get_by_role("button", name="Show more").press("Enter")
        assert page.evaluate("document.activeElement.href") == page.locator("#runs tbody a").nth(
            25
        ).evaluate("own => own.href")
        series = page.eval_on_selector("#series tbody a", "own => own.href")
        (last := page.locator("#runs tbody a").nth(38)).scroll_into_view_if_needed()
        place = page.evaluate("scrollY")
        last.click()
        page.wait_for_url("**/runs/*")
        page.go_back()
        drawn(page)
        assert page.locator("#runs tbody a").count() == 39 and place > 0
        page.wait_for_function("place => Math.abs(scrollY - place) < 2", arg=place)

    for url in (series, file_of("history", tmp_path)):
        with opened(chromium, url) as page:
            for choose in (
                lambda element: element.press("Enter"),
                lambda element: element.click(force=True),
            ):
                choose(page.get_by_role("link", name="regression: "))
                page.wait_for_url(f"**/*{runs[8].id}*")
                drawn(page)
                assert "Slower than usual" in page.locator(".verdict:visible").last.inner_text()
                page.get_by_role("link", name="nightly, dask-tasks").last.click()
                page.wait_for_url(lambda now, url=url: now.startswith(url) and "#run-" not in now)
                drawn(page)


def test_runs_that_are_minutes_apart_can_be_told_apart_and_each_opens(chromium, tmp_path):
    even = nights([1.0] * 8, "a", timedelta(minutes=2))
    burst = [*nights([1.0] * 4, "b")[:-1], *nights([1.0] * 6, "b", timedelta(seconds=20))]
    Database().save(*even, *burst)
    with opened(chromium, file_of("history", tmp_path), viewport=browser.PHONE) as page:
        for at, runs in enumerate((even, burst)):
            assert len(numbers_on(page, f".series >> nth={at} >> .x")) >= 2
            points = page.locator(".series").nth(at).locator(".scatterlayer .point").all()
            places = [point.bounding_box()["x"] for point in points]
            assert min(right - left for left, right in pairwise(places)) > 20
            links = page.locator(".series").nth(at).get_by_role("link", name="median: ").all()
            for link, run in zip(links, runs, strict=True):
                link.press("Enter")
                page.locator(f"#run-{run.id}").wait_for()
            # Plotly would take a second click, so soon, for half of a double one.
            points[-2].click(force=True)
            page.locator(f"#run-{runs[-2].id}").wait_for()


def numbers_on(page, axis):
    """Those that a reader sees, for Plotly hides one that the edge would cut. None may touch."""
    ticks = page.locator(f"{axis}tick text").filter(visible=True).all()
    boxes = [tick.bounding_box() for tick in ticks]
    start, length = ("x", "width") if axis.endswith("x") else ("y", "height")
    spans = sorted((box[start], box[start] + box[length]) for box in boxes)
    assert all(one[1] <= following[0] for one, following in pairwise(spans))
    return [tick.text_content() for tick in ticks]


@pytest.mark.parametrize("viewport", [browser.LAPTOP, browser.PHONE], ids=["laptop", "phone"])
def test_axes_can_be_read(chromium, tmp_path, viewport):
    runs = swept("cluster.workers", {1: 4.5, 2: 2.6})
    runs[-1].samples = [sample(9.0)]
    # A lone night's axis ends on a tick if it began on the hour, and beyond one otherwise.
    alone = [
        replace(*nights([1.0], f"after {minutes}"), started_at=NOON + timedelta(minutes=minutes))
        for minutes in (0, 30, 400, 715)
    ]
    Database().save(*runs, *alone)
    with opened(chromium, file_of(runs[0].sweep_id, tmp_path), viewport=viewport) as page:
        assert len(numbers_on(page, "#scaling figure:first-child .y")) >= 4
        assert "1x" in (ratios := numbers_on(page, "#ratios .x")) and len(ratios) >= 4
    with opened(chromium, file_of("history", tmp_path), viewport=viewport) as page:
        for at in range(len(alone)):
            times = str(numbers_on(page, f".series >> nth={at} >> .x"))
            assert "Dec 1, 2026" in times and not re.search(r"\d\d:\d\d:\d\d", times)


def test_hints_are_for_a_mouse_and_plots_follow_the_theme(chromium, tmp_path):
    Database().save(record := measured(times_s={"radix": 1.0}))
    with opened(chromium, url := file_of(record.id, tmp_path), has_touch=True) as page:
        assert "Drag to zoom" not in page.inner_text("main")
    with opened(chromium, url) as page:
        assert "Drag to zoom" in page.inner_text("main")
        page.emulate_media(color_scheme="dark")
        page.wait_for_function(
            """() => [...document.querySelectorAll(".xtick text")].every(own =>
            own.style.fill === getComputedStyle(document.querySelector(".note")).color)"""
        )
        assert page.eval_on_selector(".xtick text", "own => own.style.fill") == "rgb(155, 165, 181)"


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_an_acceptance_report_prints_on_one_page_though_every_limit_is_missed(
    chromium, tmp_path, paper
):
    Database().save(record := support.unacceptable())
    with opened(chromium, file_of(record.id, tmp_path)) as page:
        if paper == "A4":
            page.set_viewport_size(browser.PHONE)
            verdicts = [pill.bounding_box() for pill in page.locator("#limits .pill").all()]
            assert max(box["x"] + box["width"] for box in verdicts) <= browser.PHONE["width"]
            fits = "table => table.scrollWidth <= table.clientWidth"
            assert page.eval_on_selector("#limits .scroll", fits)
        assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper))) == 1
        page.emulate_media(media="print")
        text = page.inner_text("main")
        assert all(f"limits.{name} is" in text for name in Limits.model_fields.keys() - {"units"})
        assert "on node3, and Debian 12 on the rest" in text
        assert re.search(r"network card\s+mlx5_core, 100 Gbit/s, MTU 9000", text)


def test_the_suspects_among_256_workers_print_on_one_page(chromium, tmp_path):
    cluster = acceptances.workers(256, name=HOSTILE, memory_limit_bytes=2**32)
    record = acceptances.acceptance(cluster, change=acceptances.only(7, share=0.2), noise=0.05)
    Database().save(record)
    with opened(chromium, file_of(record.id, tmp_path), viewport=browser.PHONE) as page:
        assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) == 1
        page.emulate_media(media="print")
        text = page.inner_text("main")
    assert "Not accepted: 2 suspects, on 2 hosts" in text
    assert "node255,node7" in text
    assert re.search(r"rack7-slot7\s+node7\s+disk\s+slow", text)
    assert HOSTILE in text
