"""The order that callers get, and that it is the same however they page through it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ..support.files import SAMPLE
from ..support.http import build_match_body, encode_ndjson
from ..support.running import make_other_model, run_app_server

REWORDED = "Do you deliver to other countries?"


@pytest.fixture(scope="module")
def small_window_proxy(engine, faq):
    with run_app_server(engine.url, faq, window=10, candidates="bm25") as http:
        yield http


def fetch_pages(http, index, text, sizes):
    hits, totals, start = [], set(), 0
    for size in sizes:
        page = http.search(index, build_match_body(text, size=size, **{"from": start}))["hits"]
        hits += page["hits"]
        totals.add(page["total"]["value"])
        start += size
    return hits, totals


def test_a_reworded_question_finds_what_bm25_misses(engine, proxy, sample):
    assert engine.ids(sample, build_match_body(REWORDED))[0] != "ship-abroad"
    assert proxy.ids(sample, build_match_body(REWORDED))[0] == "ship-abroad"


@given(
    text=st.sampled_from(["router", "forgot my email password", "admin", "reset phone"]),
    sizes=st.lists(st.integers(1, 13), min_size=1, max_size=6),
)
def test_pages_of_any_size_join_into_one_list(engine, small_window_proxy, faq, text, sizes):
    hits, totals = fetch_pages(small_window_proxy, faq, text, sizes)
    assert (hits, totals) == fetch_pages(small_window_proxy, faq, text, [sum(sizes)])
    scores = [hit["_score"] for hit in hits]
    assert scores == sorted(scores, reverse=True)
    direct, direct_totals = fetch_pages(engine, faq, text, [max(10, sum(sizes))])
    ids = [hit["_id"] for hit in hits]
    assert len(set(ids)) == len(ids) == len(direct[: sum(sizes)])
    assert set(ids[:10]) <= {hit["_id"] for hit in direct[:10]}
    assert (hits[10:], totals) == (direct[10:], direct_totals)


def test_25_matches_from_every_offset(engine, load):
    name = load({"question": f"password {'x ' * (n % 5)}number {n}"} for n in range(25))
    with run_app_server(engine.url, name, window=10, candidates="bm25") as http:
        all_hits = http.search(name, build_match_body("password 7", size=25))["hits"]
        for start in range(26):
            page = http.search(name, build_match_body("password 7", size=4, **{"from": start}))[
                "hits"
            ]
            assert page["hits"] == all_hits["hits"][start : start + 4]
            assert page["total"]["value"] == 25
    assert all_hits["max_score"] == all_hits["hits"][0]["_score"]


def test_an_msearch_gives_what_its_searches_give(proxy, faq, sample):
    searches = [
        (faq, build_match_body("lost phone password")),
        (sample, build_match_body(REWORDED)),
    ]
    body = encode_ndjson(
        *(line for index, search in searches for line in ({"index": index}, search))
    )
    results = proxy("POST", "/_msearch", body).json()["responses"]
    assert [r["hits"] for r in results] == [proxy.search(*search)["hits"] for search in searches]


def test_off_returns_the_engine_response_and_explain_its_ranks(engine, proxy, sample):
    direct = engine.search(sample, build_match_body(REWORDED))["hits"]
    assert proxy.search(sample, build_match_body(REWORDED), "?esrerank=off")["hits"] == direct
    best = proxy.search(sample, build_match_body(REWORDED), "?esrerank=explain")["hits"]["hits"][0]
    engine_hit = direct["hits"][best["_esrerank"]["bm25_rank"] - 1]
    assert engine_hit["_id"] == best["_id"]
    assert best["_esrerank"]["bm25_score"] == pytest.approx(engine_hit["_score"], abs=5e-4)
    assert proxy("GET", f"/{sample}/_search?esrerank=maybe").status == 400


def test_a_stored_question_finds_itself_with_similarity_1(proxy, faq):
    search = build_match_body("How do I store my phone password?")
    best = proxy.search(faq, search, "?esrerank=explain")["hits"]["hits"][0]
    assert best["_source"]["question"] == "How do I store my phone password?"
    assert best["_esrerank"]["similarity"] > 0.97


def test_category_filter_is_not_a_text(engine, proxy, faq):
    search = {"query": {"bool": {"must": [{"match_all": {}}, {"match": {"category": "billing"}}]}}}
    response = proxy("POST", f"/{faq}/_search", search)
    assert response.headers["X-Esrerank"] == "skipped:no-text"
    assert response.json()["hits"] == engine.search(faq, search)["hits"]


def test_the_header_of_a_long_msearch_is_a_tally(proxy, faq):
    body = encode_ndjson({}, build_match_body("reset")) + encode_ndjson({}, {"size": 0}) * 300
    outcomes = proxy("POST", f"/{faq}/_msearch", body).headers["X-Esrerank"]
    assert outcomes == "reranked*1,skipped:size-0*300"


def test_another_sort_is_kept_and_the_header_says_why(engine, proxy, faq):
    search = build_match_body("password", sort=[{"updated": "desc"}])
    response = proxy("POST", f"/{faq}/_search", search)
    assert response.headers["X-Esrerank"] == "skipped:sort"
    assert response.json()["hits"] == engine.search(faq, search)["hits"]


@pytest.mark.parametrize(
    ("text", "outcome"),
    [("", "skipped:no-text"), ("???", "reranked"), ("🙂", "skipped:unknown-words")],
)
def test_texts_with_no_words_get_valid_json(proxy, faq, text, outcome):
    response = proxy("POST", f"/{faq}/_search", build_match_body(text))
    assert (response.headers["X-Esrerank"], response.json()["hits"]["hits"]) == (outcome, [])


def get_similarities(http, index, field="question"):
    """By question. The order of the later hits may differ, since only our index has the answers."""
    hits = http.search(index, build_match_body(REWORDED, field), "?esrerank=explain")["hits"][
        "hits"
    ]
    return {hit["_source"][field]: hit["_esrerank"]["similarity"] for hit in hits}


def assert_same_similarities(actual, expected):
    assert next(iter(actual)) == next(iter(expected))
    assert all(actual[question] == expected[question] for question in list(expected)[:3])


def test_index_without_encodings_has_the_same_similarities(engine, proxy, sample, load):
    entries = [hit["_source"] for hit in engine.search(sample, {"size": 99})["hits"]["hits"]]
    mapping = {"mappings": {"properties": {"title": {"type": "text", "analyzer": "english"}}}}
    posts = load(({"title": entry["question"]} for entry in entries), mapping)
    with run_app_server(engine.url, posts, sample, field=("title",)) as http:
        hits = http.search(posts, build_match_body(REWORDED, "title", size=3))["hits"]["hits"]
        ids_without_source = http.ids(
            posts, build_match_body(REWORDED, "title", size=3, _source=False)
        )
        assert_same_similarities(
            get_similarities(http, posts, "title"), get_similarities(http, sample)
        )
    assert ids_without_source == [hit["_id"] for hit in hits]
    assert "fields" not in json.dumps(hits)


def test_index_of_another_model_is_encoded_again(engine, proxy, sample, index, name, tmp_path):
    assert index(SAMPLE, "--model", make_other_model(tmp_path / "other")).status == 0
    with run_app_server(engine.url, name) as http:
        assert_same_similarities(get_similarities(http, name), get_similarities(proxy, sample))


def test_hit_without_text_keeps_its_position_and_is_counted(engine, load):
    def count_missing():
        metrics = http("GET", "/_esrerank/metrics").data.decode().splitlines()
        return sum(float(m.split()[1]) for m in metrics if 'hits_total{vectors="missing"}' in m)

    name = load(
        [
            {"question": "What is the weather?", "notes": "card card card"},
            {"notes": "card card other"},
            {"question": "I lost my card", "notes": "card other other"},
        ]
    )
    with run_app_server(engine.url, name) as http:
        before = count_missing()
        assert http.ids(name, build_match_body("I think that I have lost my card", "notes")) == [
            "2",
            "1",
            "0",
        ]
        assert count_missing() == before + 1


def test_window_without_text_keeps_the_engine_order(engine, load):
    name = load([{"heading": "lost card"}, {"heading": "card"}])
    with run_app_server(engine.url, name) as http:
        response = http("POST", f"/{name}/_search", build_match_body("card", "heading"))
    assert response.headers["X-Esrerank"] == "skipped:no-document-text"
    assert (
        response.json()["hits"] == engine.search(name, build_match_body("card", "heading"))["hits"]
    )
