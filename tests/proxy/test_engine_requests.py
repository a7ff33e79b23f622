"""A search sends as few engine requests as it can, and every way gives the same response."""

import json
from contextlib import contextmanager

import pytest

from esrerank.dsl.boost import ScoreBoost
from esrerank.model.codec import FIELD
from esrerank.ranking.query import DENSE_TOP_K
from esrerank.settings import Settings

from ..support.files import write_csv
from ..support.http import build_match_body, encode_ndjson, make_error_response
from ..support.running import run_app_server

PLAIN = build_match_body("forgot my router password")
HIGHLIGHTED = PLAIN | {"highlight": {"fields": {"question": {}}}, "from": 5}
TITLES = ["router password", "forgotten password"]
SINGLE_PHASE = "?filter_path=hits"  # which rules out a two-phase fetch
WINDOW_SIZES = {"bm25": Settings.window, "hybrid": Settings.window + DENSE_TOP_K}


@pytest.fixture(params=WINDOW_SIZES)
def candidates(request):
    return request.param


@pytest.fixture
def window(candidates):
    return WINDOW_SIZES[candidates]


@contextmanager
def run_with_large_hits(url, *indices, candidates):
    with run_app_server(url, *indices, candidates=candidates) as http:
        http.proxy.searches.has_large_hits = lambda _: True
        yield http


def is_callers_search(request):
    is_background = request.headers.get("x-opaque-id") == "esrerank-vector-index"
    return "search" in request.target and not is_background


def is_page_request(request):
    return is_callers_search(request) and b'"query":{"bool":{"filter"' in request.body


def pop_search_bodies(recording_proxy):
    """Return the body of each engine request for a caller's search since the last call."""
    requests, recording_proxy.calls = recording_proxy.calls, []
    return [request.body for request in requests if is_callers_search(request)]


def pop_sizes(recording_proxy):
    """Return, for each of those requests, the `size` of each search in it."""
    return [
        [search["size"] for search in map(json.loads, body.splitlines()) if "size" in search]
        for body in pop_search_bodies(recording_proxy)
    ]


def test_default_search_is_one_request_with_an_additive_boost(recording_proxy, faq):
    with run_app_server(recording_proxy.url, faq) as http:
        assert http.ids(faq, PLAIN)
    (body,) = pop_search_bodies(recording_proxy)
    _, boosted, *_ = json.loads(body)["query"]["bool"]["should"]
    assert boosted["constant_score"]["boost"] == ScoreBoost.ADDEND
    assert b"function_score" not in body
    assert FIELD.encode() not in body


@pytest.mark.parametrize("body", [PLAIN, HIGHLIGHTED], ids=str)
def test_explain_sends_the_same_requests(recording_proxy, faq, candidates, body):
    with run_app_server(recording_proxy.url, faq, candidates=candidates) as http:
        http.search(faq, body)
        recording_proxy.calls.clear()
        ids, bodies = http.ids(faq, body), pop_search_bodies(recording_proxy)
        assert http.ids(faq, body, "?esrerank=explain") == ids
    assert pop_search_bodies(recording_proxy) == bodies != []


@pytest.mark.parametrize("boost", [1e-6, 1e7])
def test_extreme_scores_are_fetched_again_with_a_multiplicative_boost(recording_proxy, faq, boost):
    with run_app_server(recording_proxy.url, faq) as http:
        assert http.ids(faq, build_match_body({"query": "router password", "boost": boost}))
    bodies = pop_search_bodies(recording_proxy)
    assert [b"function_score" in body for body in bodies] == [False, True]


@pytest.mark.parametrize("mode", ["", "&esrerank=explain"])
def test_only_the_page_is_fetched_with_documents(recording_proxy, faq, candidates, window, mode):
    with run_with_large_hits(recording_proxy.url, faq, candidates=candidates) as http:
        expected = http.search(faq, HIGHLIGHTED, SINGLE_PHASE + mode)["hits"]
        assert pop_sizes(recording_proxy) == [[window]]
        assert http.search(faq, HIGHLIGHTED, f"?{mode}")["hits"] == expected
        assert pop_sizes(recording_proxy) == [[window], [10]]


def test_msearch_fetches_all_pages_in_one_request(recording_proxy, faq, candidates, window):
    searches = [
        HIGHLIGHTED,
        PLAIN,
        HIGHLIGHTED | build_match_body('"zebra"'),
        HIGHLIGHTED | {"size": 3},
    ]
    with run_with_large_hits(recording_proxy.url, faq, candidates=candidates) as http:
        body = encode_ndjson(*(line for search in searches for line in ({}, search)))
        results = http("POST", f"/{faq}/_msearch", body).json()["responses"]
        window_sizes = [window, window, Settings.window, window]
        assert pop_sizes(recording_proxy) == [window_sizes, [10, 10, 3]]
        expected = [
            {"hits": []} | http.search(faq, search, SINGLE_PHASE)["hits"] for search in searches
        ]
    assert [result["hits"] for result in results] == expected


def test_two_indices_may_share_ids(recording_proxy, faq, index, name, tmp_path, candidates, window):
    rows = [(f"q{number}", f"Is router password {number} lost?") for number in range(9)]
    index(write_csv(tmp_path / "faq.csv", "id,question", rows))
    both, search = f"{faq},{name}", HIGHLIGHTED | {"from": 0, "size": 19}
    with run_with_large_hits(recording_proxy.url, faq, name, candidates=candidates) as http:
        assert http.search(both, search)["hits"] == http.search(both, search, SINGLE_PHASE)["hits"]
    assert pop_sizes(recording_proxy) == [[window], [19], [window]]


def test_large_hits_select_a_two_phase_fetch(recording_proxy, index, name, tmp_path):
    window = WINDOW_SIZES["hybrid"]
    rows = [(f"{TITLES[number % 2]} {number}", "words " * 500) for number in range(40)]
    index(write_csv(tmp_path / "faq.csv", "question,answer", rows))
    with run_app_server(recording_proxy.url, name) as http:
        assert http.search(name, PLAIN)["hits"] == http.search(name, PLAIN)["hits"]
    assert pop_sizes(recording_proxy) == [[window], [window], [10]]


def test_small_hits_are_fetched_in_one_phase(
    recording_proxy, index, name, tmp_path, candidates, window
):
    rows = [
        (f"{TITLES[number % 2]} {number}", f"Open page {number}. " * 60) for number in range(40)
    ]
    index(write_csv(tmp_path / "faq.csv", "question,answer", rows))
    with run_app_server(recording_proxy.url, name, candidates=candidates) as http:
        assert http.ids(name, PLAIN) == http.ids(name, PLAIN)
    assert pop_sizes(recording_proxy) == [[window], [window]]


def test_text_is_fetched_only_for_a_hit_that_is_newer_than_the_vector_index(
    engine, recording_proxy, load
):
    name = load([{"question": "router"}, {"question": "lost the password of the router"}])
    with run_app_server(recording_proxy.url, name) as http:
        assert http.ids(name, PLAIN) == ["1", "0"]
        assert [b'"fields"' in body for body in pop_search_bodies(recording_proxy)] == [False]
        recording_proxy.handle = lambda request: (
            make_error_response(503) if "x-opaque-id" in request.headers else request.forward()
        )
        engine("PUT", f"/{name}/_doc/0?refresh", {"question": "I forgot my router password"})
        assert http.ids(name, PLAIN) == ["0", "1"]
        assert [b'"fields"' in body for body in pop_search_bodies(recording_proxy)] == [False, True]


@pytest.mark.parametrize("fault", ["rejected", "deleted"])
def test_failed_page_request_falls_back_to_one_phase(
    recording_proxy, faq, candidates, window, fault
):
    def inject_fault(request):
        if is_page_request(request):
            if fault == "rejected":
                return make_error_response(400)
            request.body = request.body.replace(b'"values":["', b'"values":["deleted-')
        return request.forward()

    with run_with_large_hits(recording_proxy.url, faq, candidates=candidates) as http:
        expected, recording_proxy.handle = http.search(faq, HIGHLIGHTED)["hits"], inject_fault
        response = http("POST", f"/{faq}/_search", HIGHLIGHTED)
    assert (response.headers["X-Esrerank"], response.json()["hits"]) == ("reranked", expected)
    assert pop_sizes(recording_proxy) == [[window], [10], [window], [10], [window]]


def test_document_that_leaves_the_filter_between_the_phases_is_not_returned(
    engine, recording_proxy, load
):
    name = load([{"question": "router password", "public": True}] * 2)

    def unpublish_before_page(request):
        if is_page_request(request):
            engine("PUT", f"/{name}/_doc/0?refresh", {"question": "secret", "public": False})
        return request.forward()

    recording_proxy.handle = unpublish_before_page
    query = {"bool": {"must": PLAIN["query"], "filter": {"term": {"public": True}}}}
    with run_with_large_hits(recording_proxy.url, name, candidates="hybrid") as http:
        assert http.ids(name, {"query": query}) == ["1"]


def test_unknown_names_under_a_pattern_load_no_vector_index(recording_proxy, load):
    name = load([{"question": "router password"}])
    with run_app_server(recording_proxy.url, f"{name}*") as http:
        response = http("POST", f"/{name},{name}-absent/_search?ignore_unavailable=true", PLAIN)
    assert response.headers["X-Esrerank-Candidates"] == "hybrid"
    background = [each.target for each in recording_proxy.calls if "x-opaque-id" in each.headers]
    assert background
    assert [target for target in background if "absent" in target] == []


def test_429_on_the_page_request_is_relayed_without_a_retry(
    recording_proxy, faq, candidates, window
):
    recording_proxy.handle = lambda request: (
        make_error_response(429) if is_page_request(request) else request.forward()
    )
    with run_with_large_hits(recording_proxy.url, faq, candidates=candidates) as http:
        assert http("POST", f"/{faq}/_search", HIGHLIGHTED).status == 429
    assert pop_sizes(recording_proxy) == [[window], [10]]


def test_failing_engine_gets_a_bounded_number_of_requests(recording_proxy, faq):
    body = PLAIN | {"highlight": {"fields": {"answer": {}}}}
    recording_proxy.handle = lambda request: (
        make_error_response(500) if is_callers_search(request) else request.forward()
    )
    with run_with_large_hits(recording_proxy.url, faq, candidates="hybrid") as http:
        assert http("POST", f"/{faq}/_search", body).status == 500
    *rewritten, last = pop_search_bodies(recording_proxy)
    assert (len(rewritten), json.loads(last)) == (4, body)


def test_two_shards_may_hold_one_id(engine, name, candidates):
    engine("PUT", f"/{name}", {"settings": {"number_of_shards": 4}})
    for routing, question in enumerate(["router " * 9, "I lost the router password", "a router"]):
        engine("PUT", f"/{name}/_doc/1?routing={routing}&refresh", {"question": question})
    with run_with_large_hits(engine.url, name, candidates=candidates) as http:
        for start in range(3):
            search = HIGHLIGHTED | {"from": start, "size": 1}
            expected = {"hits": []} | http.search(name, search, SINGLE_PHASE)["hits"]
            assert http.search(name, search)["hits"] == expected


@pytest.mark.parametrize(("field", "request_count"), [("question", 1), ("answer", 2)])
def test_highlights_cost_a_second_request_only_beyond_the_title(
    recording_proxy, load, field, request_count
):
    index = load([{"question": title, "answer": title} for title in TITLES])
    highlight = {"fields": {field: {}}, "require_field_match": False}
    with run_app_server(recording_proxy.url, index) as http:
        hits = http.search(index, PLAIN | {"highlight": highlight})["hits"]["hits"]
    assert "<em>" in hits[0]["highlight"][field][0]
    assert len(pop_search_bodies(recording_proxy)) == request_count
