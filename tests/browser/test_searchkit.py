"""The example UI, built from npm and pointed at the proxy."""

import json
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from ..support.files import ROOT
from ..support.http import make_error_response
from ..support.running import run_app_server, wait_until

TEXT = "do you deliver to other countries"


@pytest.fixture
def proxy(recording_proxy, sample):
    with run_app_server(recording_proxy.url, sample, log_queries=True) as http:
        yield http


@pytest.fixture
def site(browser, proxy, sample, tmp_path):
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    ignored = shutil.ignore_patterns("node_modules", "dist")
    directory = shutil.copytree(ROOT / "examples/searchkit", tmp_path / "site", ignore=ignored)
    app = (directory / "app.js").read_text()
    (directory / "app.js").write_text(
        app.replace("http://127.0.0.1:8000", proxy.url).replace('"faq"', f'"{sample}"')
    )
    for command in (["install", "--no-audit", "--no-fund"], ["run", "build"]):
        subprocess.run(["npm", *command], cwd=directory, check=True)
    files = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_typing_paging_reload_click_and_facet(site, page, capfd):
    def is_search(response):  # a click's report holds the text too, and its response may come late
        return "_msearch" in response.url and TEXT in (response.request.post_data or "")

    def capture_hits(action):
        """Run `action`, assert that the page shows the re-ranked hits, and return them."""
        with page.expect_response(is_search) as caught:
            action()
        assert caught.value.headers["x-esrerank"].startswith("reranked")
        hits = caught.value.json()["responses"][0]["hits"]["hits"]
        expect(page.locator("#hits summary")).to_have_text([h["_source"]["question"] for h in hits])
        return hits

    page.goto(site)
    expect(page.locator("#hits li")).to_have_count(5)
    first = capture_hits(lambda: page.get_by_role("searchbox").press_sequentially(TEXT))
    assert first[0]["_id"] == "ship-abroad"
    expect(page.locator("#hits mark").first).to_be_visible()

    second = capture_hits(page.get_by_label("Page 2", exact=True).click)
    scores = [hit["_score"] for hit in first + second]
    assert (len({hit["_id"] for hit in first + second}), scores) == (10, sorted(scores)[::-1])
    selected = page.locator(".ais-Pagination-item--selected a")
    expect(selected).to_have_text("2")
    expect(selected).to_have_css("background-color", "rgb(11, 92, 213)")

    expect(page).to_have_url(re.compile("page%5D=2"))
    assert capture_hits(page.reload) == second
    expect(page.get_by_role("searchbox")).to_have_value(TEXT)
    expect(selected).to_have_text("2")

    with page.expect_event("request", lambda request: request.url.endswith("/click")):
        page.locator("#hits summary").first.click()
    click = json.loads(wait_until(lambda: re.search('.*"click".*', capfd.readouterr().err))[0])
    assert (click["query"], click["id"], bool(click["session"])) == (TEXT, second[0]["_id"], True)

    shipping = capture_hits(page.get_by_role("checkbox", name="shipping").click)
    assert shipping[0]["_id"] == "ship-abroad"
    assert all(hit["_id"].startswith("ship-") for hit in shipping)


def test_engine_outage_shows_an_error_and_then_hits(site, page, recording_proxy):
    page.goto(site)
    expect(page.locator("#hits li")).to_have_count(5)
    recording_proxy.handle = lambda call: make_error_response(503)
    page.get_by_role("searchbox").fill(TEXT)
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.locator("#hits")).to_be_hidden()
    recording_proxy.handle = lambda call: call.forward()
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("#hits summary").first).to_contain_text("ship")
