"""The scheduler's page, in headless Chromium."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import TOKEN
from operating import Api
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = """<img src=x onerror="document.title='run'"><script>document.title='run'</script>"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "These tests need Chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET, timeout=180_000)


@pytest.fixture
def page(browser, cluster):
    """Fails the test if a script fails, the content security policy is broken, or another site is asked for anything."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        context.on("request", lambda asked: asked.url.startswith(cluster.http) or faults.append(asked.url))
        page = context.new_page()
        page.goto(cluster.http)
        yield page
    assert not faults


def sign_in(page, token=TOKEN):
    page.get_by_label("The cluster's token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_nothing_shows_without_the_token(page, cluster):
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("The cluster refused that token.")
    expect(page.locator("main")).to_be_empty()
    sign_in(page)
    page.get_by_role("link", name="Executors").click()
    expect(page.locator("tbody .badge")).to_have_text(["active", "active"])

    other_tab = page.context.new_page()
    other_tab.goto(cluster.http)
    expect(other_tab.get_by_role("heading", name="Jobs")).to_be_visible()
    assert not page.context.cookies()
    page.get_by_role("button", name="Sign out").click()
    expect(other_tab.locator("main")).to_be_empty()


def test_a_running_job_is_followed_and_killed_and_its_name_stays_text(page, cluster):
    api = Api(cluster.http)
    job = api.start_endless(partitions=2, name=MARKUP)
    try:
        sign_in(page)
        page.get_by_role("link", name=MARKUP).click()
        expect(page.locator("main h1")).to_have_text(MARKUP)
        expect(page.locator(".stage .badge")).to_have_text(["running", "waiting"])
        expect(page.locator(".task.running")).to_have_count(2)
        expect(page.locator(".findings")).to_contain_text("of its work is in")
        rows = page.locator("#stage-1 dl div", has_text="rows in")
        expect(rows).not_to_have_text(rows.text_content())

        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Kill").click()
        expect(page.locator(".title .badge")).to_have_text("killed")
        assert api.wait(job)["state"] == "killed"
        assert page.locator("main img, main script").count() == 0
        assert page.title() == f"{MARKUP} · Headrace"
    finally:
        api.kill(job)


def test_a_flows_stages_appear_under_their_own_names(page, cluster, tmp_path):
    (tmp_path / "in").mkdir()
    for start in range(0, 1000, 50):
        rows = {"id": range(start, start + 50), "key": [n % 10 for n in range(50)]}
        pq.write_table(pa.table(rows), tmp_path / "in" / f"{start}.parquet")
    stages = [
        {"id": "recent", "filter": "id > 5"},
        {"id": "gaps", "sql": "SELECT id, id - lag(id) OVER (PARTITION BY key ORDER BY id) AS gap FROM __THIS__"},
        {"id": "<b>sums</b>", "sql": "SELECT id % 7 AS slot, sum(gap) AS gaps FROM __THIS__ GROUP BY 1"},
    ]
    flow = {"name": "named", "input": {"kind": "parquet", "value": "in"}, "tasks": [{"stages": stages}]}
    api = Api(cluster.http)
    job = api.submit(flow=json.dumps(flow), partitions=2, output="out", working_dir=str(tmp_path))
    assert api.wait(job)["state"] == "succeeded"
    sign_in(page)
    page.goto(f"{cluster.http}/#/jobs/{job}")
    titles = ["the input → recent → gaps", "gaps → <b>sums</b>", "<b>sums</b>"]
    expect(page.locator(".stage strong")).to_have_text(titles)
    page.locator("#stage-2").click()
    expect(page.locator("tr", has_text="FinishExec: window")).to_contain_text("994")
    expect(page.locator("tr", has_text="FinishExec: window").locator(".tag")).to_have_text("gaps")
    expect(page.locator("pre")).to_contain_text("Wrote 7 rows")


def test_an_error_is_shown_as_text(page, cluster):
    api = Api(cluster.http)
    job = api.submit("SELECT raise_error(concat(:text, id)) FROM range(1)", params={"text": MARKUP})
    sign_in(page)
    page.goto(f"{cluster.http}/#/jobs/{job}")
    expect(page.locator(".error")).to_contain_text(MARKUP)
    assert page.locator("main img, main script").count() == 0
    page.goto(f"{cluster.http}/#/jobs/nope")
    expect(page.get_by_role("alert")).to_contain_text("no job `nope`")
