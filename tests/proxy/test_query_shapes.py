"""The shapes that real apps give their searches are re-ranked, and keep their meaning."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esrerank.dsl.boost import ScoreBoost
from esrerank.dsl.keys import DocumentKey
from esrerank.dsl.outcome import Outcome
from esrerank.dsl.page import move_pinned_hits_first
from esrerank.dsl.strategy import FetchStrategy
from esrerank.dsl.values import decode_shallow
from esrerank.dsl.window import parse_window

from ..dsl.helpers import plan_body
from ..support.http import build_match_body
from ..support.running import run_app_server

TEXT = "Do you deliver to other countries"
TIE_BREAKERS = ["_score", {"updated": "desc"}, "_doc"]


@pytest.fixture(scope="module", params=["hybrid", "bm25", "large hits"])
def small_window_proxy(engine, faq, request):
    candidates = request.param.replace("large hits", "hybrid")
    with run_app_server(engine.url, faq, window=7, candidates=candidates) as http:
        if request.param == "large hits":
            http.proxy.searches.has_large_hits = lambda _: True
        yield http


def add_functions(search, *functions):
    return search | {
        "query": {"function_score": {"query": search["query"], "functions": functions}}
    }


@pytest.mark.parametrize(
    "search",
    [
        build_match_body(TEXT, sort=["_score", {"category": "asc"}]),
        build_match_body(TEXT, collapse={"field": "category"}),
        {"query": {"bool": {"must": [build_match_body(word)["query"] for word in TEXT.split()]}}},
        {"query": {"query_string": {"query": f"{TEXT}*", "default_field": "question"}}},
        {"query": {"simple_query_string": {"query": TEXT.replace(" ", "* ") + "*"}}},
        add_functions(
            build_match_body(TEXT), {"filter": {"term": {"category": "account"}}, "weight": 1.05}
        ),
    ],
    ids=str,
)
def test_query_shape_is_reranked(engine, proxy, sample, search):
    response = proxy("POST", f"/{sample}/_search", search)
    assert response.headers["X-Esrerank"] == "reranked"
    assert response.json()["hits"]["hits"][0]["_id"] == "ship-abroad"


@settings(max_examples=8)
@given(
    text=st.sampled_from(["forgot my email password", "forgot my laptop passcode", "admin"]),
    size=st.integers(3, 30),
    weight=st.sampled_from([None, 0, 3]),
)
def test_search_after_returns_the_next_page(small_window_proxy, faq, text, size, weight):
    search = build_match_body(text, sort=TIE_BREAKERS)
    if weight is not None:
        search = add_functions(
            search, {"filter": {"term": {"category": "billing"}}, "weight": weight}
        )
    all_hits = small_window_proxy.search(faq, search | {"size": 100})["hits"]["hits"]
    hits, cursor = [], {}
    while page := small_window_proxy.search(faq, search | cursor | {"size": size})["hits"]["hits"]:
        hits += page
        score, *rest = page[-1]["sort"]
        cursor = {"search_after": [float(str(np.float32(score))), *rest]}  # as Java would send it
        assert len(hits) <= len(all_hits)
    assert hits == all_hits != []
    assert all(hit["sort"][0] == hit["_score"] for hit in hits)


def test_a_cursor_skips_nothing_where_a_decay_leaves_no_score(engine, load):
    name = load({"question": f"I lost my card {n}", "age": n, "kind": 1.0} for n in range(90))
    search = build_match_body("my card is missing", sort=["_score", {"kind": "asc"}, "age"], size=7)
    search = add_functions(search, {"gauss": {"age": {"origin": 0, "scale": 8}}})
    ids, cursor = [], {}
    with run_app_server(engine.url, name) as http:
        while page := http.search(name, search | cursor)["hits"]["hits"]:
            ids += [hit["_id"] for hit in page]
            score, kind, age = page[-1]["sort"]
            cursor = {"search_after": [score, int(kind), age]}  # as JavaScript would send it
    assert sorted(ids, key=int) == list(map(str, range(90)))


@pytest.mark.parametrize("text", ["forgot my email passcode", "let a friend use my bank login"])
def test_collapse_returns_the_best_ranked_hit_of_each_group(small_window_proxy, faq, text):
    search = build_match_body(text, collapse={"field": "topic"}, size=100)
    top_hits = small_window_proxy.search(faq, search)["hits"]["hits"]
    assert len({hit["fields"]["topic"][0] for hit in top_hits}) == len(top_hits)
    pages = [
        small_window_proxy.ids(faq, search | {"from": start, "size": 9})
        for start in range(0, 36, 9)
    ]
    assert [name for page in pages for name in page] == [hit["_id"] for hit in top_hits]
    if small_window_proxy.proxy.settings.candidates == "hybrid":
        assert small_window_proxy.ids(faq, build_match_body(text))[0] in [
            hit["_id"] for hit in top_hits
        ]


def test_a_tie_breaker_orders_entries_that_are_alike(engine, load):
    name = load({"question": "I lost my card", "votes": n * 7 % 5} for n in range(5))
    with run_app_server(engine.url, name) as http:
        for order in ("asc", "desc"):
            search = build_match_body("my card is missing", sort=["_score", {"votes": order}])
            assert http.ids(name, search) == engine.ids(name, search)


def test_collapse_with_inner_hits_is_reranked(proxy, sample):
    search = build_match_body(TEXT, collapse={"field": "category", "inner_hits": {"name": "rest"}})
    hits = proxy.search(sample, search)["hits"]["hits"]
    categories = [hit["fields"]["category"][0] for hit in hits]
    assert (categories[0], len(set(categories))) == ("shipping", len(categories))
    assert max(hit["inner_hits"]["rest"]["hits"]["max_score"] for hit in hits) < 100


@pytest.mark.parametrize("query", ["", "?filter_path=hits.hits._score,hits.hits._source"])
def test_function_score_factor_multiplies_the_score(engine, load, query):
    name = load({"question": "I lost my card", "votes": votes} for votes in (1, 4, 2))
    search = add_functions(
        build_match_body("my card is missing"), {"field_value_factor": {"field": "votes"}}
    )
    floor = engine.search(name, search)["hits"]["hits"][-1]["_score"]
    with run_app_server(engine.url, name) as http:
        hits = http.search(name, search, query)["hits"]["hits"]
    normalized_scores = [(hit["_score"] - floor) / hit["_source"]["votes"] for hit in hits]
    assert [hit["_source"]["votes"] for hit in hits] == [4, 2, 1]
    assert normalized_scores == pytest.approx([normalized_scores[0]] * 3, rel=1e-4)
    assert normalized_scores[0] > 0.1


def test_additive_function_score_needs_rerank_boosted(engine, proxy, sample):
    search = add_functions(build_match_body(TEXT), {"weight": 1})
    search["query"]["function_score"]["boost_mode"] = "sum"
    assert (
        proxy("POST", f"/{sample}/_search", search).headers["X-Esrerank"] == "skipped:own-ranking"
    )
    with run_app_server(engine.url, sample, rerank_boosted=True) as http:
        assert http.ids(sample, search)[0] == "ship-abroad"


def test_a_hit_that_a_huge_boost_pins_stays_first(proxy, sample):
    pin = {"constant_score": {"filter": {"ids": {"values": ["password-reset"]}}, "boost": 1e12}}
    search = {"query": {"bool": {"should": [build_match_body(TEXT)["query"], pin]}}}
    assert proxy.ids(sample, search)[:2] == ["password-reset", "ship-abroad"]


def test_elasticsearch_pinned_hits_keep_their_order_and_scores():
    """OpenSearch has no `pinned` query, so these are the scores that Elasticsearch gives."""
    scores = [1.7014124e38, 1.7014122e38, 2.0**71, 1.0]
    hits = [{"_index": "faq", "_id": str(n), "_score": score} for n, score in enumerate(scores)]
    result = decode_shallow(json.dumps({"hits": {"hits": hits}}).encode())
    boost = ScoreBoost((DocumentKey("faq", "0"), DocumentKey("faq", "2")))
    strategy = FetchStrategy(Outcome.RERANKED, 50, boost.keys, boost)
    window = parse_window(result, plan_body(build_match_body(TEXT)), strategy)
    assert window.scores == [*scores[:2], 2.0, 1.0]
    bm25_scores = window.compute_bm25_scores(None)
    reordered = move_pinned_hits_first(window, bm25_scores, [3, 2, 1, 0], [1.9, 1.8, 1.7, 1.6])
    assert reordered == ([0, 1, 3, 2], [*scores[:2], 1.9, 1.8])


@pytest.mark.parametrize("target", ["wp-1,secret", "*", "w*", "wp-x:secret", "wp-*,-wp-1", "_all"])
def test_a_pattern_covers_only_the_names_that_it_matches(recording_proxy, target):
    with run_app_server(recording_proxy.url, "wp-*") as http:
        assert http("GET", f"/{target}/_search").status == 403
    assert recording_proxy.calls == []


def test_title_in_a_nested_object_is_ranked(recording_proxy, load):
    def nest_fields_as_elasticsearch(request):
        status, headers, body = request.forward()
        response = json.loads(body)
        for hit in response.get("hits", {}).get("hits", []):
            if texts := hit.get("fields", {}).pop("qa.q", None):
                hit["fields"]["qa"] = [{"q": [text]} for text in texts]
        return status, headers, json.dumps(response).encode()

    questions = [
        "Do you deliver to other rooms or do you not?",
        "Is delivery abroad possible to countries?",
    ]
    mapping = {"mappings": {"properties": {"qa": {"type": "nested"}}}}
    name = load(({"qa": [{"q": "Hello"}, {"q": text}]} for text in questions), mapping)
    search = {"query": {"nested": {"path": "qa", "query": build_match_body(TEXT, "qa.q")["query"]}}}
    recording_proxy.handle = nest_fields_as_elasticsearch
    with run_app_server(recording_proxy.url, name, field=("qa.q",)) as http:
        response = http("POST", f"/{name}/_search?esrerank=explain", search)
    hits = response.json()["hits"]["hits"]
    assert response.headers["X-Esrerank"] == "reranked"
    assert [("fields" in hit, hit["_esrerank"]["similarity"] > 0.3) for hit in hits] == [
        (False, True)
    ] * 2
