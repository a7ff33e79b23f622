"""The proxy changes nothing in a response but the order and the scores of its hits.

Under `--candidates bm25` and a ranking that keeps BM25's order, the response equals the engine's.
Under the default, dense candidates change which hits are on a page, so each hit must equal one of
the engine's. The texts here match every entry, which keeps totals and aggregations the same.
"""

import dataclasses
import gzip
import json
from typing import NamedTuple
from urllib.parse import parse_qsl

import numpy as np
import pytest

from esrerank.dsl.batch import Batch
from esrerank.dsl.request import Request
from esrerank.model.codec import FIELD
from esrerank.proxy import executor
from esrerank.proxy.retrieval import Retriever
from esrerank.ranking.rank import rank

from ..support.files import SHARED, needs_shared
from ..support.http import (
    Http,
    build_match_body,
    encode_ndjson,
    forward_as_elasticsearch,
    run_recording_proxy,
)
from ..support.running import run_app_server

RERANKED = "reranked"
RECORDED = {
    "haystack-search": "skipped:past-window",
    "py7-product-check": None,
    "searchkit-empty": "skipped:no-text",
    "searchkit-page2-facet": "reranked,skipped:size-0",
    "searchkit-sorted": "skipped:sort",
    "searchui-autocomplete-results": "skipped:autocomplete",
    "searchui-autocomplete-suggest": "skipped:size-0",
    "searchui-empty": "skipped:no-text",
    "searchui-sorted": "skipped:sort",
}
QUERY = build_match_body("how do I reset my password")


class Endpoints(NamedTuple):
    engine: Http
    proxy: Http
    unpaged_engine: Http | None  # returns all hits; None if the proxy keeps the engine's order


def rank_equally(query, candidates):
    ranking = rank(query, candidates)
    return dataclasses.replace(ranking, adjusted_distances=np.ones_like(ranking.adjusted_distances))


def forward_unpaged(request):
    """Forward `request` so that each of its searches returns every hit."""
    if "_search" in request.target or "_msearch" in request.target:
        path, _, query = request.target.partition("?")
        params = {"content-encoding": request.headers.pop("content-encoding", "identity")}
        batch = Batch.from_request(
            Request(
                "POST", path, dict(parse_qsl(query, True)), request.headers | params, request.body
            )
        )
        unpaged = batch.build_request(
            {n: search.body | {"from": 0, "size": 100} for n, search in enumerate(batch.searches)}
        )
        request.method, request.target = unpaged.method, unpaged.target
        request.headers, request.body = dict(unpaged.headers), unpaged.body
    return forward_as_elasticsearch(request)


@pytest.fixture(
    scope="module",
    params=["bm25", "bm25 large-hits", "hybrid", "hybrid large-hits", "hybrid newer-hits"],
)
def endpoints(engine, faq, request):
    """The engine with Elasticsearch's headers, and a proxy in front of that."""
    candidates, *conditions = request.param.split()
    with (
        run_recording_proxy(engine.url) as shim,
        run_recording_proxy(engine.url) as unpaged,
        run_app_server(shim.url, faq, candidates=candidates) as http,
        pytest.MonkeyPatch.context() as patch,
    ):
        shim.handle, unpaged.handle = forward_as_elasticsearch, forward_unpaged
        if candidates == "bm25":
            patch.setattr(executor, "rank", rank_equally)
        if "large-hits" in conditions:
            patch.setattr(http.proxy.searches, "has_large_hits", lambda _: True)
        if "newer-hits" in conditions:
            patch.setattr(Retriever, "get_encodings", lambda _, window: [None] * window.size)
        yield Endpoints(Http(shim.url), http, Http(unpaged.url) if candidates == "hybrid" else None)


def mask_scores(value):
    if isinstance(value, dict):
        masked_keys = ("took", "_score", "max_score")
        return {
            key: "*" if key in masked_keys else mask_scores(item) for key, item in value.items()
        }
    return [mask_scores(item) for item in value] if isinstance(value, list) else value


def list_hits(document):
    """Return the list of hits of each search in `document`."""
    results = document.get("responses", [document])
    return [result.get("hits", {}).get("hits", []) for result in results]


def compare_responses(endpoints, *request):
    """Assert that the proxy is transparent for `request`, and return its X-Esrerank header."""
    direct, proxied = endpoints.engine(*request), endpoints.proxy(*request)
    assert direct.status == proxied.status == 200, proxied.data
    expected, actual = mask_scores(direct.json()), mask_scores(proxied.json())
    if endpoints.unpaged_engine:
        unpaged = list_hits(mask_scores(endpoints.unpaged_engine(*request).json()))
        for hits, all_hits in zip(list_hits(actual), unpaged, strict=False):
            assert [hit for hit in hits if hit not in all_hits] == []
        for hits in (*list_hits(actual), *list_hits(expected)):
            hits[:] = ["*"] * len(hits)
    assert actual == expected
    for header in ("Content-Type", "X-Elastic-Product"):
        assert proxied.headers[header] == direct.headers[header]
    return proxied.headers.get("X-Esrerank")


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("requests/*.json")), ids=lambda path: path.stem)
def test_recorded_request_is_transparent(endpoints, faq, path):
    recorded = json.loads(path.read_text())
    body = recorded.get("raw_body") or (json.dumps(recorded["body"]) if recorded["body"] else "")
    body = body.replace('"faq"', f'"{faq}"').encode()
    headers = {name.title(): value for name, value in recorded["headers"].items()}
    for framing in ("Host", "Content-Length", "Connection", "Transfer-Encoding"):
        headers.pop(framing, None)
    if headers.get("Content-Encoding") == "gzip":
        body = gzip.compress(body)
    target = recorded["target"].replace("/faq/", f"/{faq}/")
    outcome = compare_responses(endpoints, recorded["method"], target, body or None, headers)
    expected = RECORDED.get(path.stem, RERANKED)
    if path.stem.endswith("page2-facet") and not endpoints.unpaged_engine:  # `from` is 20
        expected = expected.replace(RERANKED, "skipped:past-window")
    assert outcome == expected


@pytest.mark.parametrize(
    "extra",
    [
        {"from": 15, "size": 20},
        {"size": 1000},
        {"_source": False},
        {"_source": ["answer"], "version": True, "seq_no_primary_term": True},
        {"_source": {"excludes": ["question"]}, "fields": ["category"]},
        {"fields": ["quest*"]},
        {"fields": [{"field": "question"}, {"field": "updated", "format": "yyyy"}]},
        {"docvalue_fields": ["category"], "_source": False},
        {"stored_fields": "_none_"},
        {"stored_fields": []},
        {"stored_fields": ["category"]},
        {"script_fields": {"one": {"script": "1"}}},
        {"highlight": {"fields": {"*": {}}}, "track_total_hits": False},
        {"post_filter": {"term": {"category": "billing"}}, "min_score": 0.1},
        {"post_filter": {"term": {"category": "none"}}},
        {"post_filter": {"term": {"category": {"value": "billing", "_name": "paid"}}}},
        {
            "query": {"match": {"question": {"query": "reset password", "_name": "named"}}},
            "sort": "_score",
        },
        {"terminate_after": 7, "timeout": "10s"},
        {"aggs": {"best": {"top_hits": {"size": 2}}}},
        {"suggest": {"s": {"prefix": "how do", "completion": {"field": "question_completion"}}}},
    ],
    ids=str,
)
def test_body_option_is_transparent(endpoints, faq, extra):
    assert compare_responses(endpoints, "POST", f"/{faq}/_search", QUERY | extra) == RERANKED


FILTERS = [
    "hits.hits._id",
    "hits.total",
    "took,hits.hits._score,hits.max_score",
    "hits.hits.fields",
    "**._id",
    "hits.*._source.question",
    "hits,-hits.hits._source",
    "-took,-hits.hits._index",
    "nothing",
    "hits.hits",
    "hits",
]


@pytest.mark.parametrize(
    "query",
    [
        "q=reset",
        "q=reset+password&seq_no_primary_term=true",
        "q=reset+password&_source=question,answer",
        "q=reset&_source=question,answer",
        "q=reset&_source=",
        "q=reset&_source=false",
        "q=reset+password&df=question&from=3&size=2&sort=_score:desc",
        "q=reset&rest_total_hits_as_int=true&typed_keys&pretty",
        "q=reset&docvalue_fields=category&stored_fields=_none_",
        *(f"q=password&filter_path={paths}" for paths in FILTERS),
        *(f"q=password&df=question&filter_path={paths}" for paths in FILTERS),
        *(f"q=router&from=19&filter_path={paths}" for paths in FILTERS),
        *(f"q=zebra&filter_path={paths}" for paths in FILTERS),
    ],
)
def test_url_option_is_transparent(endpoints, faq, query):
    assert compare_responses(endpoints, "GET", f"/{faq}/_search?{query}") == RERANKED


@pytest.mark.parametrize("paths", ["", "responses.hits.hits._id", "responses.aggregations", "took"])
def test_an_msearch_with_all_kinds_of_items(endpoints, faq, paths):
    count = {"size": 0, "aggs": {"kinds": {"terms": {"field": "category"}}}}
    body = encode_ndjson({}, QUERY, {"index": [faq]}, count, {}, QUERY | {"from": 60})
    body += b"\n" + encode_ndjson(build_match_body("line\u2028break password")).replace(
        b"\\u2028", "\u2028".encode()
    )
    outcome = compare_responses(endpoints, "POST", f"/{faq}/_msearch?filter_path={paths}", body)
    assert outcome == "reranked,skipped:size-0,skipped:past-window,reranked"


def test_a_body_with_comments_and_a_get_with_a_body(endpoints, faq):
    body = b'{ // the text\n "query": /* " */ {"match": {"question": "router // password"}}}'
    assert compare_responses(endpoints, "GET", f"/{faq}/_search", body) == RERANKED


def test_filter_path_that_excludes_scores_is_skipped(endpoints, faq):
    target = f"/{faq}/_search?filter_path=-**._score"
    assert compare_responses(endpoints, "POST", target, QUERY) == "skipped:filter-path"


@pytest.mark.parametrize("others", ["", ",text/plain"])  # the Node client accepts both
def test_a_search_in_the_url_gets_a_body_in_the_callers_version(endpoints, faq, others):
    accept = {"Accept": f"application/vnd.elasticsearch+json; compatible-with=8{others}"}
    assert compare_responses(endpoints, "GET", f"/{faq}/_search?q=reset", None, accept) == RERANKED


def test_engine_error_is_relayed(endpoints, faq):
    direct, proxied = (
        http("POST", f"/{faq}/_search", QUERY | {"aggs": {"a": {}}}) for http in endpoints[:2]
    )
    assert (proxied.status, proxied.json()) == (400, direct.json())
    assert proxied.headers["X-Esrerank"] == "skipped:engine-error"


def test_numbers_and_escapes_are_returned_verbatim(engine, load):
    values = (
        rb'[1.10,1e400,-0,123456789012345678901234567890,0.1234567890123456789012,"\ud83d\ude00"]'
    )
    mapping = {"mappings": {"dynamic": False, "properties": {"question": {"type": "text"}}}}
    name = load([b'{"question":"reset password","odd":%b}' % values], mapping)
    with run_app_server(engine.url, name) as proxied:
        response = proxied("POST", f"/{name}/_search", QUERY)
    assert response.headers["X-Esrerank"] == RERANKED
    assert values in response.data


def test_pretty_and_gzip(proxy, faq):
    response = proxy("POST", f"/{faq}/_search?pretty", QUERY, {"Accept-Encoding": "gzip"})
    assert response.headers["Content-Encoding"] == "gzip"
    assert response.data.startswith(b'{\n  "took"')


@pytest.mark.parametrize("mode", ["", "?esrerank=off", "?esrerank=explain"])
@pytest.mark.parametrize(
    "extra",
    [
        {"fields": ["*"], "stored_fields": ["*"], "_source": ["*"]},
        {"docvalue_fields": [FIELD]},
        {"docvalue_fields": ["esrerank_e*"], "sort": "updated"},
        {"aggs": {"best": {"top_hits": {"docvalue_fields": ["*coding"]}}}},
    ],
    ids=str,
)
def test_no_response_has_the_encoding(proxy, faq, extra, mode):
    response = proxy.search(faq, QUERY | extra, mode)
    assert response["hits"]["hits"]
    assert "esrerank_" not in json.dumps(response)
