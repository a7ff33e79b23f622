"""The proxy is an ordinary Flask app with a few routes of its own."""

import json
import re
import subprocess
import sys

import flask

from esrerank import create_app
from esrerank.local.processes import find_free_port, run_child_process, wait_for_http

from ..support.http import Http, build_match_body
from ..support.running import run_app_server

CUSTOM_APP = """
import flask, esrerank
app = esrerank.create_app({index!r}, url={url!r})

@app.post("/echo")
def echo():
    return flask.request.get_json()
"""


def test_hooks_and_error_handlers_see_every_request(engine, sample):
    app, bodies = create_app(sample, url=engine.url), []

    @app.before_request
    def require_login():
        bodies.append(flask.request.get_json(silent=True))
        if "X-User" not in flask.request.headers:
            flask.abort(401)

    app.register_error_handler(401, lambda _: ("Sign in", 401))
    client, search = app.test_client(), f"/{sample}/_search"
    for target in (search, "/", "/_esrerank/answer?q=refund", "/_esrerank/metrics", "/_cat"):
        assert client.get(target).text == "Sign in"
    response = client.post(search, json=build_match_body("refund"), headers={"X-User": "a"})
    assert (response.headers["X-Esrerank"], bodies[-1]) == ("reranked", build_match_body("refund"))


def test_an_added_route_reads_its_body_under_gunicorns_gevent_worker(engine, sample, tmp_path):
    (tmp_path / "own.py").write_text(CUSTOM_APP.format(index=sample, url=engine.url))
    http = Http(f"http://127.0.0.1:{find_free_port()}")
    options = ["--worker-class=gevent", "--no-control-socket", f"--pythonpath={tmp_path}"]
    with run_child_process(
        [sys.executable, "-m", "gunicorn", *options, "-b", http.url[7:], "own:app"]
    ) as process:
        assert wait_for_http(process, f"{http.url}/_esrerank/health", 60)
        assert http("POST", "/echo", {"a": 1}).json() == {"a": 1}
        assert http.ids(sample, build_match_body("refund"))


def test_importing_patches_nothing():
    script = "import sys, esrerank.proxy.server, esrerank.proxy.app, socket; print(socket.socket)"
    assert b"gevent" not in subprocess.check_output([sys.executable, "-c", script])


def test_the_page_keeps_its_parameters_without_the_slash(proxy):
    redirect = proxy("GET", "/_esrerank?q=a+b&index=faq", redirect=False)
    assert (redirect.status, redirect.headers["Location"]) == (308, "_esrerank/?q=a+b&index=faq")


def test_a_beacon_is_logged_and_never_reaches_the_engine(recording_proxy, capfd):
    beacon = json.dumps({"query": " lost\n card ", "id": 7, "session": "s1"}).encode()
    with run_app_server(recording_proxy.url, "faq", log_queries=True) as http:
        assert (
            http("POST", "/_esrerank/click", beacon, {"Content-Type": "text/plain"}).status == 204
        )
        for status, body in [
            (400, {"query": "a"}),
            (400, {"query": "a" * 2001, "id": "1"}),
            (400, {"query": "a", "id": "1", "sesion": "s"}),
            (403, {"query": "a", "id": "1", "index": "other"}),
        ]:
            assert http("POST", "/_esrerank/click", body).status == status
    (click,) = (
        line for line in map(json.loads, capfd.readouterr().err.splitlines()) if "query" in line
    )
    expected = {
        "message": "click",
        "index": "faq",
        "query": "lost card",
        "id": "7",
        "session": "s1",
    }
    assert (click.items() >= expected.items(), recording_proxy.calls) == (True, [])


def test_without_log_queries_a_click_is_rejected(proxy, faq, capfd):
    assert (
        proxy("POST", "/_esrerank/click", {"query": "zebra", "id": "1", "index": faq}).status == 403
    )
    assert "zebra" not in capfd.readouterr().err


def test_searches_with_no_hits_or_no_good_answer_are_counted(proxy, sample):
    def get_counts():
        metrics = proxy("GET", "/_esrerank/metrics").data.decode()
        values = dict(re.findall(r'unanswered_total{reason="(.*)"} (\d+)', metrics))
        return [int(values.get(reason, 0)) for reason in ("no-hits", "no-good-answer")]

    no_hit_count, no_answer_count = get_counts()
    for text in (
        "xqzv",
        "how do I bake bread",
        "how do I bake a cake",
        "How can I delete my account?",
    ):
        proxy.search(sample, build_match_body(text))
    assert get_counts() == [no_hit_count + 1, no_answer_count + 2]
