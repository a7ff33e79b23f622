"""Headers, credentials and TLS on the way to the engine, and faults on the way back."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import urllib3

from esrerank.local.processes import find_free_port
from esrerank.ranking import cuda as gpu

from ..support.http import (
    JSON,
    RecordedRequest,
    build_match_body,
    encode_ndjson,
    make_error_response,
)
from ..support.running import run_app_server, run_server, wait_until

SEARCH = build_match_body("reset password")

bm25_server = partial(run_app_server, candidates="bm25")  # it makes no requests of its own


def get_searches(recording_proxy):
    return [request for request in recording_proxy.calls if "_field_caps" not in request.target]


def test_the_callers_credentials_go_upstream_and_the_proxys_never(recording_proxy, faq, capfd):
    with bm25_server(recording_proxy.url.replace("//", "//own:hunter2@"), faq) as http:
        http("POST", f"/{faq}/_search", SEARCH)
        http("GET", f"/{faq}/_doc/q1")
        http(
            "POST",
            f"/{faq}/_search",
            SEARCH,
            {"Authorization": "ApiKey theirs", "X-Opaque-Id": "7"},
        )
        health = http("GET", "/_esrerank/health")
    credentials = [request.headers.get("authorization") for request in recording_proxy.calls]
    # Each caller's first search is preceded by a request for the field types.
    assert credentials == [*[None] * 4, *["ApiKey theirs"] * 2, "Basic b3duOmh1bnRlcjI="]
    assert recording_proxy.calls[5].headers["x-opaque-id"] == "7"
    output = capfd.readouterr().err + health.data.decode()
    assert not any(secret in output for secret in ("hunter2", "b3du", "theirs", "reset"))


def test_a_401_is_relayed_and_not_retried(recording_proxy, faq):
    recording_proxy.handle = lambda request: (401, {"WWW-Authenticate": "Basic"}, b"{}")
    with bm25_server(recording_proxy.url, faq) as http:
        response = http("POST", f"/{faq}/_search", SEARCH)
        assert (
            response.status,
            response.headers["WWW-Authenticate"],
            len(recording_proxy.calls),
        ) == (
            401,
            "Basic",
            1,
        )
        assert http("GET", "/_esrerank/health").status == 200


def test_a_search_that_is_relayed_keeps_its_bytes(recording_proxy, faq):
    body = b'{ "query" : {"match":{"question":"a"}}, "min_score":0.10, "sort":"updated" }'
    with bm25_server(recording_proxy.url, faq) as http:
        http("GET", f"/{faq}/_search?routing=a,b&pretty=true", body)
    (request,) = get_searches(recording_proxy)
    assert (request.method, request.target, request.body) == (
        "GET",
        f"/{faq}/_search?routing=a,b&pretty=true",
        body,
    )


def test_cors_is_the_engines_and_exposes_our_header(recording_proxy, faq):
    def add_cors_headers(request):
        status, headers, body = (200, {}, b"") if request.method == "OPTIONS" else request.forward()
        return status, headers | {"Access-Control-Allow-Origin": request.headers["origin"]}, body

    recording_proxy.handle, origin = add_cors_headers, {"Origin": "https://ui.example"}
    with bm25_server(recording_proxy.url, faq) as http:
        preflight = http("OPTIONS", f"/{faq}/_search", None, origin)
        response = http("POST", f"/{faq}/_search", SEARCH, origin)
    for headers in (preflight.headers, response.headers):
        assert headers["Access-Control-Allow-Origin"] == "https://ui.example"
    assert response.headers["Access-Control-Expose-Headers"] == "X-Esrerank, X-Esrerank-Candidates"


def test_a_page_on_the_proxys_own_origin_needs_no_cors(recording_proxy, faq):
    with bm25_server(recording_proxy.url, faq) as http:
        http(
            "POST",
            f"/{faq}/_search",
            SEARCH,
            {"Host": "help.example", "Origin": "https://help.example"},
        )
    assert "origin" not in recording_proxy.calls[0].headers


def test_tls_needs_a_trusted_ca(secure, faq):
    with run_app_server(secure.url, faq, ca_cert=secure.ca) as http:
        assert http("POST", f"/{faq}/_search", SEARCH).headers["X-Esrerank"] == "reranked"
    with run_app_server(secure.url, faq) as http:
        assert http("POST", f"/{faq}/_search", SEARCH).status == 502
        assert "certificate" in http("GET", "/_esrerank/health").json()["reason"]


def test_an_engine_below_a_path(recording_proxy, faq):
    def remove_prefix(request):
        request.target = request.target.split("/es", 1)[1]
        return request.forward()

    recording_proxy.handle = remove_prefix
    with bm25_server(f"{recording_proxy.url}/es/", faq) as http:
        assert http.ids(faq, SEARCH)


def test_if_reranking_fails_the_caller_gets_bm25(engine, faq, capfd):
    with run_app_server(engine.url, faq) as http:
        http.proxy.ranker.scorer = None
        response = http("POST", f"/{faq}/_search", SEARCH)
    assert (response.status, response.headers["X-Esrerank"]) == (200, "skipped:error")
    assert response.json()["hits"] == engine.search(faq, SEARCH)["hits"]
    assert '"error":"AttributeError"' in capfd.readouterr().err


def test_only_the_search_that_the_rewrite_breaks_falls_back(engine, faq, load):
    small = load([{"question": "reset"}], {"settings": {"max_result_window": 15}})
    with run_app_server(engine.url, faq, small) as http:
        single = http("POST", f"/{small}/_search", SEARCH)
        multi = http(
            "POST", "/_msearch", encode_ndjson({"index": small}, SEARCH, {"index": faq}, SEARCH)
        )
    assert (single.status, single.headers["X-Esrerank"]) == (200, "skipped:engine-error")
    assert multi.headers["X-Esrerank"] == "skipped:engine-error,reranked"
    assert [len(result["hits"]["hits"]) for result in multi.json()["responses"]] == [1, 10]


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (lambda request: None, 502),
        (lambda request: time.sleep(1.5), 504),
        (lambda request: make_error_response(429), 429),
    ],
)
def test_a_fault_gets_json_and_recovery_needs_no_restart(recording_proxy, faq, fault, status):
    with bm25_server(recording_proxy.url, faq, timeout=1) as http:
        recording_proxy.handle = fault
        response = http("POST", f"/{faq}/_search", SEARCH)
        assert (response.status, response.json()["status"], len(recording_proxy.calls)) == (
            status,
            status,
            1,
        )
        recording_proxy.handle = RecordedRequest.forward
        assert http.ids(faq, SEARCH)


def test_an_item_of_an_msearch_that_gets_a_429_is_not_retried(recording_proxy, faq):
    recording_proxy.handle = lambda request: (
        200,
        JSON,
        b'{"responses": [{"error": {}, "status": 429}]}',
    )
    with bm25_server(recording_proxy.url, faq) as http:
        response = http("POST", f"/{faq}/_msearch", encode_ndjson({}, SEARCH))
    assert (response.json()["responses"][0]["status"], len(get_searches(recording_proxy))) == (
        429,
        1,
    )


def test_health_fails_while_the_engine_is_down_or_the_index_is_missing(engine, proxy, name):
    assert proxy("GET", "/_esrerank/health").json()["status"] == "ok"
    for url, cause in [
        (f"http://127.0.0.1:{find_free_port()}", "refused"),
        (engine.url, "no index"),
    ]:
        with run_app_server(url, name) as http:
            health = http("GET", "/_esrerank/health")
        assert health.status == 503
        assert cause in health.json()["reason"]


def test_the_log_has_the_text_only_with_log_queries(engine, faq, capfd):
    with run_app_server(engine.url, faq, log_queries=True) as http:
        hits = http.search(faq, SEARCH)["hits"]
    (line,) = (
        json.loads(text) for text in capfd.readouterr().err.splitlines() if text.startswith("{")
    )
    (search,) = line["searches"]
    assert (line["outcomes"], line["status"]) == (["reranked"], 200)
    assert 0 < search.pop("confidence") < 1
    assert search.pop("verdict") in ("answer", "suggestion")
    assert search == {
        "index": faq,
        "text": "reset password",
        "ids": [hit["_id"] for hit in hits["hits"]],
        "total": hits["total"]["value"],
        "from": 0,
        "reranked": True,
    }
    assert line["ms"].keys() == {"encode", "nominate", "engine", "rank", "total"}


def test_a_gpu_fault_is_counted_and_the_search_is_still_reranked(engine, faq, monkeypatch):
    monkeypatch.setattr(gpu, "find_gpu_problem", lambda: None)
    monkeypatch.setattr(gpu, "upload_vectors", lambda _: 1 / 0)
    with run_app_server(engine.url, faq, device="gpu") as http:
        assert http("POST", f"/{faq}/_search", SEARCH).headers["X-Esrerank"] == "reranked"
        assert b"esrerank_gpu_faults_total 1.0" in http("GET", "/_esrerank/metrics").data


def test_tls_blocks_no_other_request_under_the_real_server(secure, faq):
    barrier = threading.Barrier(4, timeout=30)

    def wait_for_barrier(request):
        barrier.wait()
        return request.forward()

    options = ["--ca-cert", secure.ca, "--workers", 1, "--candidates", "bm25"]
    with (
        run_server("--index", faq, "--url", secure.url, *options) as http,
        ThreadPoolExecutor(4) as pool,
    ):
        secure.handle = wait_for_barrier
        assert all(pool.map(lambda _: http.ids(faq, SEARCH), range(4)))


def test_clients_that_do_not_read_use_bounded_memory(recording_proxy, faq):
    def make_large_response(request):
        megabytes = int(request.headers.get("x-megabytes", 0))
        return (200, JSON, b" " * (megabytes << 20)) if megabytes else request.forward()

    def start_request(megabytes):
        headers = {"X-Megabytes": str(megabytes)}
        return pool.request(
            "GET", f"{http.url}/{faq}/_mapping", headers=headers, preload_content=False
        )

    recording_proxy.handle = make_large_response
    with (
        run_server("--index", faq, "--url", recording_proxy.url, "--workers", 1) as http,
        urllib3.PoolManager(maxsize=20, retries=False) as pool,
    ):
        assert "64 MiB" in start_request(96).json()["error"]["reason"]
        unread = [start_request(20) for _ in range(8)]
        assert [response.status for response in unread] == [200] * 6 + [429] * 2
        assert http.ids(faq, SEARCH)
        for response in unread:
            response.close()
        assert wait_until(lambda: len(start_request(60).data) == 60 << 20)


def test_a_browser_can_read_that_the_engine_is_down(faq):
    origin = {"Origin": "https://ui.example"}
    preflight_headers = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "a",
    }
    with run_app_server(f"http://127.0.0.1:{find_free_port()}", faq) as http:
        preflight = http("OPTIONS", "/_msearch", None, origin | preflight_headers)
        response = http("POST", "/_msearch", encode_ndjson({"index": faq}, SEARCH), origin)
        write = http("OPTIONS", "/_bulk", None, origin | preflight_headers)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "a")
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (
        502,
        origin["Origin"],
    )
    assert write.status == 502
