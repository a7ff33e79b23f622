"""Dense candidates are added to a search, and the rest of the response agrees with them."""

import itertools
import json
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ..support.http import build_match_body, encode_ndjson, make_error_response
from ..support.running import run_app_server

NO_SHARED_TERM = "terminate membership"
FACET = {"aggs": {"kinds": {"terms": {"field": "category"}}}}
TEXTS = [
    "forgot my email passcode",
    "forgot my laptop passcode",
    "router",
    "let someone else know my pin",
]


def build_and_body(text, **rest):
    return build_match_body({"query": text, "operator": "and"}, **rest)


def add_filter(search, clause):
    return search | {"query": {"bool": {"must": search["query"], "filter": clause}}}


def count_facets(result):
    return {each["key"]: each["doc_count"] for each in result["aggregations"]["kinds"]["buckets"]}


@pytest.fixture(scope="module")
def proxy_pair(engine, faq):
    """Two proxies with a window that the FAQ overflows."""
    with (
        run_app_server(engine.url, faq, window=7) as first,
        run_app_server(engine.url, faq, window=7) as second,
    ):
        yield first, second


def test_entry_with_no_shared_term_is_found(engine, proxy, sample):
    assert engine.ids(sample, build_match_body(NO_SHARED_TERM)) == []
    best = proxy.search(sample, build_match_body(NO_SHARED_TERM), "?esrerank=explain")["hits"][
        "hits"
    ][0]
    assert best["_id"] == "account-delete"
    assert (best["_esrerank"]["bm25_rank"], best["_esrerank"]["bm25_score"]) == (None, None)
    assert (
        "account-delete" in proxy("GET", f"/{sample}/_search?q=terminate+membership").data.decode()
    )


def test_candidates_bm25_adds_nothing(engine, sample):
    with run_app_server(engine.url, sample, candidates="bm25") as http:
        assert http.ids(sample, build_match_body(NO_SHARED_TERM)) == []


@pytest.mark.parametrize(
    "search",
    [
        build_match_body("xqzv bnrtk"),
        build_match_body("asdfghjkl"),
        build_match_body(f'"{NO_SHARED_TERM}"'),
        {"query": {"match_phrase": {"question": NO_SHARED_TERM}}},
        {"query": {"simple_query_string": {"query": f'"{NO_SHARED_TERM}"'}}},
        {"query": {"query_string": {"query": "terminate AND membership"}}},
        build_match_body(NO_SHARED_TERM, min_score=0),
    ],
    ids=str,
)
def test_nonsense_and_exact_searches_get_no_dense_candidates(proxy, sample, search):
    assert proxy.search(sample, search)["hits"]["total"]["value"] == 0


@pytest.mark.parametrize(
    "condition",
    [
        {"filter": {"term": {"category": "shipping"}}},
        {"must_not": {"match": {"question": "delete charged"}}},
        {"should": {"term": {"category": "shipping"}}, "minimum_should_match": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("text", "sort", "expected"),
    [
        (NO_SHARED_TERM, "_score", "account-delete"),
        ("I got billed two times", "category", "pay-twice"),
    ],
)
def test_dense_candidate_must_match_the_rest_of_the_query(
    engine, proxy, sample, condition, text, sort, expected
):
    plain = build_and_body(text, sort=sort, size=40)
    assert engine.ids(sample, plain) == []
    assert expected in proxy.ids(sample, plain)
    narrowed = plain | {"query": {"bool": {"must": plain["query"], **condition}}}
    assert expected not in proxy.ids(sample, narrowed)


@pytest.mark.parametrize("extra", [{}, FACET], ids=str)
def test_no_bm25_score_changes(engine, proxy, faq, extra):
    search = extra | {
        "query": {"multi_match": {"query": TEXTS[0], "fields": ["question^2", "text"]}}
    }
    direct = engine.search(faq, search | {"size": 100})["hits"]["hits"]
    proxied = proxy.search(faq, search | {"size": 30}, "?esrerank=explain")["hits"]["hits"]
    scores = {hit["_id"]: hit["_esrerank"]["bm25_score"] for hit in proxied}
    assert len(scores) == 30
    expected = {hit["_id"]: hit["_score"] for hit in direct if hit["_id"] in scores}
    assert scores == pytest.approx(expected, abs=5e-4)  # the additive boost's rounding


@pytest.mark.parametrize("boost", [1e-6, 1, 1e4])
@pytest.mark.parametrize("text", TEXTS)
def test_additive_boost_gives_the_order_of_the_exact_boost(
    proxy_pair, faq, text, boost, monkeypatch
):
    search = build_match_body({"query": text, "boost": boost}, size=40)
    additive = proxy_pair[0].search(faq, search)["hits"]
    monkeypatch.setattr("esrerank.dsl.strategy._supports_additive_boost", lambda _: False)
    exact = proxy_pair[0].search(faq, search)["hits"]
    assert [hit["_id"] for hit in additive["hits"]] == [hit["_id"] for hit in exact["hits"]] != []
    assert additive["max_score"] == pytest.approx(exact["max_score"], abs=1e-3)


def test_dense_candidate_that_matches_only_a_filter_has_a_positive_score(proxy, sample):
    optional = add_filter(
        build_match_body("reset my password"), {"term": {"category": "shipping"}}
    )["query"]
    search = {"query": {"bool": {"filter": {"match_all": {}}, "should": optional}}, "size": 100}
    scores = [hit["_score"] for hit in proxy.search(sample, search)["hits"]["hits"]]
    assert min(scores[: proxy.proxy.settings.window]) > 0
    assert 0 <= min(scores) <= max(scores) < 100


def test_highlights_and_names_are_those_of_the_callers_query(engine, proxy, faq):
    named = {
        "bool": {
            "should": [build_match_body("router")["query"], {"term": {"category": "x"}}],
            "_name": "a",
        }
    }
    search = {"query": named, "highlight": {"fields": {"question": {}}}, "size": 100}

    def get_marks(http):
        hits = http.search(faq, search)["hits"]["hits"]
        found = {hit["_id"]: (hit.get("highlight"), hit.get("matched_queries")) for hit in hits}
        return {name: marks for name, marks in found.items() if any(marks)}

    assert get_marks(proxy) == get_marks(engine) != {}


def test_score_boost_is_not_visible_in_aggregations(proxy, faq):
    plain = build_match_body(TEXTS[0], size=100)
    response = proxy.search(faq, plain | {"aggs": {"best": {"top_hits": {"size": 1}}}})
    assert response["aggregations"]["best"]["hits"]["max_score"] < 100
    assert response["hits"] == proxy.search(faq, plain)["hits"]


@pytest.mark.parametrize(
    "extra",
    [
        build_match_body("forgot my email password", **{"from": 80}),
        {"sort": ["_score", {"_script": {"type": "number", "script": "_score"}}]},
        {"indices_boost": [{"FAQ": 0.01}]},
        {"query": {"bool": {"must": build_and_body(TEXTS[0])["query"], "boost": 0.01}}},
    ],
    ids=str,
)
def test_score_boost_is_not_visible_in_hits(proxy, faq, extra):
    search = json.loads(json.dumps(build_match_body(TEXTS[0]) | extra).replace("FAQ", faq))
    hits = proxy.search(faq, search)["hits"]
    scores = [x for hit in hits["hits"] for x in (hit["_score"], *hit.get("sort", ()))]
    assert 0 < max(hits["max_score"] or 0, *scores) < 100


def test_a_prefix_on_a_keyword_stays_a_filter(engine, load):
    name = load({"question": text} for text in ["Why is my card late?", "Where is my card?"])
    conditions = [build_match_body("card")["query"], {"prefix": {"question.keyword": "Why"}}]
    with run_app_server(engine.url, name) as http:
        assert http.ids(name, {"query": {"bool": {"must": conditions}}}) == ["0"]


def test_index_with_a_small_max_result_window_has_dense_candidates(engine, load):
    name = load(
        [{"question": "How can I delete my account?"}], {"settings": {"max_result_window": 100}}
    )
    with run_app_server(engine.url, name) as http:
        assert http.ids(name, build_match_body(NO_SHARED_TERM)) == ["0"]


@settings(max_examples=25)
@given(
    text=st.sampled_from(TEXTS),
    build_body=st.sampled_from([build_match_body, build_and_body]),
    category=st.sampled_from([None, "billing", "account"]),
    sizes=st.lists(st.integers(1, 19), min_size=1, max_size=5),
)
def test_pages_facets_counts_and_sorted_views_agree(
    engine, proxy_pair, faq, text, build_body, category, sizes
):
    search, (first, second) = build_body(text), proxy_pair
    unfiltered_counts = count_facets(first.search(faq, search | FACET | {"size": 0}))
    if category:
        search = add_filter(search, {"term": {"category": category}})
    result = first.search(faq, search | FACET | {"size": 100})
    hits, total = result["hits"]["hits"], result["hits"]["total"]["value"]
    ids, categories = [hit["_id"] for hit in hits], [hit["_source"]["category"] for hit in hits]

    assert (
        len(set(ids))
        == len(ids)
        == total
        == second("POST", f"/{faq}/_count", search).json()["count"]
    )
    assert count_facets(result) == {kind: categories.count(kind) for kind in categories}
    assert total == (
        unfiltered_counts.get(category, 0) if category else sum(unfiltered_counts.values())
    )
    by_date = search | {"size": 100, "sort": "updated"}
    assert set(engine.ids(faq, by_date)) <= set(second.ids(faq, by_date)) <= set(ids)
    assert hits == sorted(hits, key=lambda hit: -hit["_score"]) != []
    starts = itertools.accumulate(sizes, initial=0)
    pages = [
        http.search(faq, search | {"from": start, "size": size})["hits"]["hits"]
        for http, start, size in zip(itertools.cycle(proxy_pair), starts, sizes, strict=False)
    ]
    assert list(itertools.chain(*pages)) == hits[: sum(sizes)]


def test_searches_of_an_msearch_have_the_same_dense_candidates(engine, proxy, faq):
    search = build_and_body(TEXTS[0])
    refined = add_filter(search, {"term": {"category": "billing"}}) | {"size": 100}
    body = encode_ndjson({}, refined, {}, search | FACET | {"size": 0})
    page, counts = proxy("POST", f"/{faq}/_msearch", body).json()["responses"]
    assert engine.ids(faq, search) == []
    assert len(page["hits"]["hits"]) == count_facets(counts)["billing"] > 0


def test_delete_by_query_gets_no_dense_candidates(engine, load):
    name = load([{"question": "How can I delete my account?"}])
    with run_app_server(engine.url, name, passthrough=True) as http:
        assert http.ids(name, build_match_body(NO_SHARED_TERM)) == ["0"]
        assert (
            http("POST", f"/{name}/_delete_by_query", build_match_body(NO_SHARED_TERM)).json()[
                "deleted"
            ]
            == 0
        )


@pytest.mark.parametrize("build_body", [build_and_body, build_match_body])
def test_narrow_filter_still_gets_dense_candidates(engine, load, build_body):
    """The other tenants' entries are nearer, and this tenant's others fill BM25's window."""

    def list_entries(tenant):
        question = "Can I erase my profile?" if tenant == 42 else "How do I close my account?"
        others = [f"How do I print the page {n} of my manual?" for n in range(59)]
        return [{"question": text, "tenant": tenant} for text in (question, *others)]

    name = load(entry for tenant in range(100) for entry in list_entries(tenant))
    search = add_filter(build_body("how do close the account"), {"term": {"tenant": 42}})
    assert str(42 * 60) not in engine.ids(name, search | {"size": 50})
    with run_app_server(engine.url, name) as http:
        hits = http.search(name, search)["hits"]["hits"]
    assert hits[0]["_source"] == {"question": "Can I erase my profile?", "tenant": 42}
    assert {hit["_source"]["tenant"] for hit in hits} == {42}


def test_document_level_security_applies_to_dense_candidates(recording_proxy, sample):
    def restrict_guest(request):
        if request.headers.get("authorization") == "ApiKey guest" and request.body:
            body = add_filter(json.loads(request.body), {"term": {"category": "shipping"}})
            request.body = json.dumps(body).encode()
        return request.forward()

    recording_proxy.handle = restrict_guest
    with run_app_server(recording_proxy.url.replace("//", "//question:secret@"), sample) as http:
        staff, guest = (
            http(
                "POST",
                f"/{sample}/_search",
                build_match_body(NO_SHARED_TERM, **FACET),
                {"Authorization": key},
            ).data
            for key in ("ApiKey staff", "ApiKey guest")
        )
    assert (b"account" in staff, b"account" in guest) == (True, False)
    assert "hits" in json.loads(guest)


def test_dense_candidate_id_is_selected_only_in_its_own_index(engine, name):
    for part, question in [("a", "How can I delete my account?"), ("b", "Is the soup hot?")]:
        engine("PUT", f"/{name}-{part}/_doc/1?refresh", {"question": question})
    with run_app_server(engine.url, f"{name}-*") as http:
        for target in (f"{name}-*", f"{name}-a,{name}-b", f"{name}-a*"):
            hits = http.search(target, build_match_body(NO_SHARED_TERM))["hits"]["hits"]
            assert [hit["_index"] for hit in hits] == [f"{name}-a"]
        assert http.ids(f"{name}-b", build_match_body(NO_SHARED_TERM)) == []


def read_metric(http, series):
    metrics = http("GET", "/_esrerank/metrics").data.decode()
    match = re.search(rf"{re.escape(series)} (\d+)", metrics)
    return int(match[1]) if match else 0


def test_search_without_the_vector_index_is_reranked_and_counted(recording_proxy, sample):
    recording_proxy.handle = lambda request: (
        request.forward() if "authorization" in request.headers else make_error_response(401)
    )
    with run_app_server(recording_proxy.url, sample) as http:
        before = read_metric(http, 'scans_total{vectors="unavailable"}')
        response = http(
            "POST", f"/{sample}/_search", build_match_body("refund"), {"Authorization": "ApiKey a"}
        )
        assert (
            response.headers["X-Esrerank"],
            read_metric(http, 'scans_total{vectors="unavailable"}'),
        ) == ("reranked", before + 1)
    assert response.headers["X-Esrerank-Candidates"] == "bm25:unauthorized"


def test_more_like_this_and_long_texts_get_dense_candidates(engine, proxy, sample):
    like = {"more_like_this": {"like": NO_SHARED_TERM, "fields": ["question"], "min_term_freq": 1}}
    long_text = f"{NO_SHARED_TERM}. " * 150
    for body in ({"query": like}, build_match_body(long_text)):
        response = proxy("POST", f"/{sample}/_search", body)
        assert engine.ids(sample, body) == []
        assert response.headers["X-Esrerank"] == "reranked"
        assert response.json()["hits"]["hits"][0]["_id"] == "account-delete"


def test_text_in_a_body_clause_is_ranked_with_the_title(proxy, sample):
    title = {"match": {"question": "quick question"}}
    body = {"match": {"answer": "I would like to terminate my membership for good."}}
    assert proxy.ids(sample, {"query": title})[:1] != ["account-delete"]
    assert proxy.ids(sample, {"query": {"bool": {"should": [title, body]}}})[0] == "account-delete"


@pytest.mark.parametrize(
    ("body", "mode", "expected"),
    [
        (build_match_body(NO_SHARED_TERM), "", "hybrid"),
        (build_match_body(NO_SHARED_TERM, size=0), "", "hybrid"),
        (build_match_body(NO_SHARED_TERM), "?esrerank=off", "bm25:off"),
        (build_match_body(f'"{NO_SHARED_TERM}"'), "", "bm25:exact-query"),
        (build_match_body(NO_SHARED_TERM, "answer"), "", "bm25:other-fields"),
        ({"query": {"query_string": {"query": "refund"}}}, "", "bm25:ambiguous-query"),
        ({}, "", "bm25:no-text"),
    ],
    ids=str,
)
def test_candidates_header_gives_the_reason(proxy, sample, body, mode, expected):
    response = proxy("POST", f"/{sample}/_search{mode}", body)
    assert response.headers["X-Esrerank-Candidates"] == expected


def test_dropped_dense_candidates_are_reported_and_counted(engine, proxy, faq):
    """The rewritten query repeats the exclusions, and so exceeds the engine's limit on clauses."""
    exclusions = [{"term": {"category": f"none-{number}"}} for number in range(600)]
    words = [build_match_body(word)["query"] for word in ("router", "password")]
    body = {"query": {"bool": {"must": words, "must_not": exclusions}}, "size": 100}
    series = 'engine_retries_total{reason="engine-error"}'
    retry_count = read_metric(proxy, series)
    response = proxy("POST", f"/{faq}/_search", body)
    assert response.headers["X-Esrerank"] == "reranked"
    assert response.headers["X-Esrerank-Candidates"] == "bm25:engine-error"
    assert {hit["_id"] for hit in response.json()["hits"]["hits"]} == set(engine.ids(faq, body))
    assert read_metric(proxy, series) == retry_count + 2


@settings(max_examples=60)
@given(
    text=st.sampled_from(TEXTS),
    boost=st.sampled_from([1e6, 3e6, 1e9, 1e12]),
    weight=st.sampled_from([1, 1e3, 1e7]),
    pinned=st.sampled_from([{"term": {"category": "billing"}}, {"term": {"topic": "t3"}}]),
    text_boost=st.sampled_from([1, 1e6]),
)
def test_score_never_rises_under_large_site_boosts(
    proxy_pair, faq, text, boost, weight, pinned, text_boost
):
    text_clause = build_match_body({"query": text, "boost": text_boost})["query"]
    query = {
        "bool": {"should": [text_clause, {"constant_score": {"filter": pinned, "boost": boost}}]}
    }
    if weight > 1:
        functions = [{"filter": {"term": {"category": "account"}}, "weight": weight}]
        query = {"function_score": {"query": query, "functions": functions}}
    hits = proxy_pair[0].search(faq, {"query": query, "size": 60})["hits"]["hits"]
    scores = [hit["_score"] for hit in hits]
    assert scores == sorted(scores, reverse=True) != []


def test_explanation_has_the_passage_and_the_contributions(proxy, sample):
    body = build_match_body("how long does a refund take")
    hit = proxy.search(sample, body, "?esrerank=explain")["hits"]["hits"][0]
    explanation = hit["_esrerank"]
    assert explanation["similarity"] == pytest.approx(math.exp(-explanation["distance"]), abs=1e-3)
    assert explanation["passage"][:20] in hit["_source"]["answer"]
    assert any(explanation["contributions"].values())
    without_body = proxy.search(sample, body | {"_source": ["question"]}, "?esrerank=explain")
    assert without_body["hits"]["hits"][0]["_esrerank"] == explanation | {"passage": None}
