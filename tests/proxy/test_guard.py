"""A rejected request never reaches the engine."""

import base64
import gzip
import json
from urllib.parse import quote

import pytest

from esrerank.model.codec import FIELD

from ..support.http import build_match_body, encode_ndjson, run_recording_proxy
from ..support.running import run_app_server

LOOKUP = {"terms": {"category": {"index": "secret", "id": "1", "path": "value"}}}


@pytest.fixture(scope="module")
def guarded_proxy(engine):
    with run_recording_proxy(engine.url) as recorder, run_app_server(recorder.url, "faq") as http:
        http.calls = recorder.calls
        yield http


def get_rejection_status(guarded_proxy, *request, **options):
    response = guarded_proxy(*request, **options)
    assert guarded_proxy.calls == []
    error = response.json()
    assert error["status"] == response.status
    assert error["error"]["root_cause"][0]["reason"] == error["error"]["reason"]
    return response.status


@pytest.mark.parametrize(
    "line",
    [
        "DELETE /faq",
        "PUT /faq/_doc/1",
        "POST /faq/_doc/_search",
        "POST /_bulk",
        "POST /faq/_delete_by_query",
        "PUT /faq/_mapping",
        "DELETE /faq/_search",
        "PATCH /faq",
        "GET /_cat/indices",
        "GET /_nodes/_all/http",
        "GET /_search",
        "GET /_count",
        "GET /_all/_search",
        "GET /*/_search",
        "GET /fa*/_search",
        "GET /secret/_search",
        "GET /faq,secret/_search",
        "GET /faq%2Csecret/_search",
        "GET /remote:faq/_search",
        "GET /secret/_doc/1",
        "GET /faq/_search?index=secret",
        "GET /faq/_doc/..%2F..%2Fsecret%2F_search",
        "GET /faq/_search?scroll=1m",
        "GET /faq/_search?size=1&scr%6Fll=1m",
        "GET /faq/_doc/_search",
        f"GET /faq/_search?sort={FIELD}",
        "POST /_search/scroll",
        "POST /faq/_pit",
        "POST /faq/_search/point_in_time",
        "POST /faq/_search/template",
        "GET /faq/_termvectors/1",
        "GET /_esrerank/answer?q=x&index=secret",
        f"GET /faq/_search?source_content_type=application/json&source={quote(json.dumps(LOOKUP))}",
    ],
)
def test_a_url_is_forbidden(guarded_proxy, line):
    assert get_rejection_status(guarded_proxy, *line.split()) == 403


@pytest.mark.parametrize(
    "body",
    [
        {"query": LOOKUP},
        {"aggs": {"a": {"filter": {"bool": {"filter": [LOOKUP]}}}}},
        {"query": {"wrapper": {"query": base64.b64encode(json.dumps(LOOKUP).encode()).decode()}}},
        {"query": {"more_like_this": {"like": [{"_index": "secret", "_id": "1"}]}}},
        {"query": {"percolate": {"field": "q", "index": "secret", "id": "1"}}},
        {"query": {"geo_shape": {"place": {"indexed_shape": {"id": "1"}}}}},
        {"runtime_mappings": {"x": {"type": "lookup", "target_index": "secret"}}},
        {"indices_boost": [{"secret": 2}]},
        {"search_pipeline": {"response_processors": []}},
        {"collapse": {"inner_hits": {"script_fields": {"a": {"script": {"source": FIELD}}}}}},
        {"sort": [{FIELD: "asc"}]},
        {"pit": {"id": "abc"}},
        {"aggs": {"a": {"terms": {"field": FIELD}}}},
        {"aggs": {"a": {"scripted_metric": {"map_script": f"state.a = doc['{FIELD}']"}}}},
        {"script_fields": {"a": {"script": f"doc['{FIELD}'].value"}}},
        {"script_fields": {"a": {"script": {"source": "doc[params.f]", "params": {"f": FIELD}}}}},
        {"script_fields": {"a": {"script": "doc['esrerank' + '_encoding'].value"}}},
        {"script_fields": {"a": {"script": "def all = doc; all['esrerank' + '_encoding']"}}},
        {"script_fields": {"a": {"script": "params['doc'].get('esrerank' + '_encoding')"}}},
        {"script_fields": {"a": {"script": "params.get /**/ ('d' + 'oc')"}}},
        {"sort": {"_script": {"script": {"inline": "$('esrerank' + '_encoding', null)"}}}},
        {"query": {"terms_set": {"a": {"minimum_should_match_script": {"source": "doc[x]"}}}}},
    ],
    ids=str,
)
def test_a_body_that_reads_something_else_is_forbidden(guarded_proxy, body):
    assert get_rejection_status(guarded_proxy, "POST", "/faq/_search?esrerank=off", body) == 403
    assert get_rejection_status(guarded_proxy, "POST", "/faq/_count", body) == 403
    assert (
        get_rejection_status(
            guarded_proxy,
            "POST",
            "/faq/_msearch",
            encode_ndjson({}, build_match_body("a"), {}, body),
        )
        == 403
    )
    compressed = gzip.compress(b"/* hidden */" + json.dumps(body).encode())
    assert (
        get_rejection_status(
            guarded_proxy, "POST", "/faq/_search", compressed, {"Content-Encoding": "gzip"}
        )
        == 403
    )


@pytest.mark.parametrize(
    "header",
    [
        {"index": "secret"},
        {"index": ["faq", "secret"]},
        {"index": "faq", "indices": "secret"},
        {"index": []},
        {"index": ""},
    ],
    ids=str,
)
def test_an_msearch_header_cannot_name_another_index(guarded_proxy, header):
    assert (
        get_rejection_status(guarded_proxy, "POST", "/faq/_msearch", encode_ndjson(header, {}))
        == 403
    )
    assert (
        get_rejection_status(
            guarded_proxy, "POST", "/faq/_msearch", b"\n" + encode_ndjson(header, {})
        )
        == 403
    )


def test_other_ways_to_name_another_index(guarded_proxy):
    assert get_rejection_status(guarded_proxy, "POST", "/_msearch", encode_ndjson({}, {})) == 403
    docs = {"docs": [{"_index": "secret", "_id": "1"}]}
    for target in ("/_mget", "/faq/_mget", "/faq/_doc/_mget"):
        assert get_rejection_status(guarded_proxy, "GET", target, docs) == 403


@pytest.mark.parametrize(
    ("status", "body", "headers"),
    [
        (400, b"{nonsense", {}),
        (400, b"[]", {}),
        (400, b'{"size": 1, "size": 2}', {}),
        (400, b'{"a":' * 200 + b"1" + b"}" * 200, {}),
        (400, b"[" * 100_000, {}),
        (400, b"not gzip", {"Content-Encoding": "gzip"}),
        (400, gzip.compress(b"{}")[:-9], {"Content-Encoding": "gzip"}),
        (406, b"query: {}", {"Content-Type": "application/yaml"}),
        (413, gzip.compress(b" " * 200_000_000, 1), {"Content-Encoding": "gzip"}),
        (413, b" " * (10 * 2**20 + 1), {}),
    ],
    ids=range(10),
)
def test_a_body_that_cannot_be_checked_is_refused(guarded_proxy, status, body, headers):
    assert get_rejection_status(guarded_proxy, "POST", "/faq/_search", body, headers) == status


def test_limits_hold_for_chunked_bodies_and_msearch(guarded_proxy):
    chunks = iter([b" " * 2**20] * 10 + [b"{}"])
    assert get_rejection_status(guarded_proxy, "POST", "/faq/_search", chunks, chunked=True) == 413
    assert get_rejection_status(guarded_proxy, "POST", "/faq/_msearch", b"{}\n{}\n" * 1001) == 400
    assert get_rejection_status(guarded_proxy, "POST", "/faq/_msearch", b"{}\n{}") == 400


@pytest.mark.parametrize(
    "query", ["=scroll=1m", "pretty&==scroll=1m", "q=a;scroll=1m", "q=%zz%26scroll=1m"]
)
def test_the_engine_sees_only_the_parameters_that_were_checked(proxy, faq, query):
    assert "_scroll_id" not in proxy("GET", f"/{faq}/_search?{query}").json()


def test_names_that_only_look_like_references_are_relayed(proxy, faq):
    facet = {"terms": {"field": "category"}}
    script = {"script": {"source": "params.index", "params": {"index": 0, "id": "x"}}}
    body = {"aggs": {"index": facet, "path": facet}, "script_fields": {"a": script}}
    assert proxy.search(faq, body | {"_source": {"excludes": [FIELD]}})["hits"]["hits"]


@pytest.mark.parametrize(
    "source",
    [
        "doc['category'].value.length() * params.factor / 2",
        "doc.containsKey(\"updated\") ? doc.category.value : params['factor']",
        "params._source.category",
    ],
)
def test_a_script_with_literal_field_names_is_relayed(engine, proxy, faq, source):
    script = {"script": {"source": source, "params": {"factor": 2}}}
    body = {"script_fields": {"a": script}, "query": {"ids": {"values": ["q1"]}}}
    assert proxy.search(faq, body)["hits"] == engine.search(faq, body)["hits"]


def test_the_embedding_is_not_returned_in_another_format(proxy, faq):
    assert proxy("POST", f"/{faq}/_search?format=yaml", build_match_body("reset")).status == 200
    assert proxy("POST", f"/{faq}/_search?format=yaml", {"docvalue_fields": [FIELD]}).status == 406


def test_the_reads_that_clients_need_are_relayed(engine, proxy, faq):
    own_lookup = {"query": {"terms": {"category": {"index": faq, "id": "q1", "path": "category"}}}}
    for request in [
        ("GET", "/"),
        ("HEAD", "/"),
        ("HEAD", f"/{faq}"),
        ("GET", f"/{faq}/_mapping"),
        ("GET", f"/{faq}/_doc/q1"),
        ("GET", f"/{faq}/_doc/a%2Fb"),
        ("GET", f"/{faq}/_source/q1"),
        ("POST", f"/{faq}/_count", own_lookup),
        ("POST", "/_mget", {"docs": [{"_index": faq, "_id": "q1"}]}),
    ]:
        direct, proxied = engine(*request), proxy(*request)
        assert (proxied.status, proxied.data) == (direct.status, direct.data)


def test_passthrough_relays_everything_and_still_reranks(engine, name, sample):
    with run_app_server(engine.url, name, passthrough=True) as http:
        lines = gzip.compress(encode_ndjson({"index": {"_id": "1"}}, {"question": "lost card"}))
        assert (
            http("POST", f"/{name}/_bulk?refresh", lines, {"Content-Encoding": "gzip"}).status
            == 200
        )
        for target, body, headers, outcome in [
            (f"/{name}/_search", build_match_body("card"), {}, "reranked"),
            (f"/{name}/_search?scroll=1s", build_match_body("card"), {}, "skipped:cursor"),
            (f"/{sample}/_search", build_match_body("card"), {}, "skipped:other-index"),
            (
                f"/{name}/_search",
                b"size: 1",
                {"Content-Type": "application/yaml"},
                "skipped:unreadable",
            ),
        ]:
            response = http("POST", target, body, headers)
            assert (response.status, response.headers["X-Esrerank"]) == (200, outcome)
        assert http("DELETE", f"/{name}").status == 200
    assert engine("HEAD", f"/{name}").status == 404


def test_a_small_body_with_a_million_values_is_refused_unparsed(guarded_proxy):
    compressed = gzip.compress(b'{"a":[' + b"[[[[]]]]," * 1_000_000 + b"1]}")
    assert (
        get_rejection_status(
            guarded_proxy, "POST", "/faq/_search", compressed, {"Content-Encoding": "gzip"}
        )
        == 413
    )


@pytest.fixture
def alias_proxy(engine, load):
    """A proxy for an alias that hides the document 1."""
    name = load([{"question": "a", "tags": "mine"}, {"question": "a", "tags": "a"}])
    engine("PUT", f"/{name}/_alias/{name}-mine", {"filter": {"term": {"tags": "mine"}}})
    with run_app_server(engine.url, f"{name}-mine") as http:
        yield http, f"{name}-mine"


def test_a_document_that_an_alias_hides_is_not_found(engine, alias_proxy):
    http, alias = alias_proxy

    def iter_requests(name):
        lookup = {"terms": {"question": {"index": alias, "id": name, "path": "tags"}}}
        yield from (
            (method, f"/{alias}/{api}/{name}")
            for method in ("GET", "HEAD")
            for api in ("_doc", "_source")
        )
        yield "POST", f"/{alias}/_mget", {"ids": ["0", int(name)]}
        yield "POST", "/_mget", {"docs": [{"_index": alias, "_id": name}]}
        yield "POST", f"/{alias}/_count", {"query": lookup}

    for hidden, missing in zip(iter_requests("1"), iter_requests("777"), strict=True):
        actual, expected = http(*hidden), engine(*missing)
        assert engine(*hidden).status == 200
        assert actual.status == expected.status
        assert actual.data.replace(b'"1"', b"X").replace(b"/[1]", b"X") == expected.data.replace(
            b'"777"', b"X"
        ).replace(b"/[777]", b"X")
    assert http("GET", f"/{alias}/_doc/0").json()["found"]


def test_a_document_that_is_not_searchable_yet_is_found_where_there_is_no_filter(engine, load):
    name = load([{"question": "a"}], {"settings": {"refresh_interval": -1}})
    engine("PUT", f"/{name}/_doc/a%2Fb", {"question": "b"})
    engine("PUT", f"/{name}/_alias/{name}-all")
    names = [name, f"{name}-all", f"{name}-gone"]
    with run_app_server(engine.url, *names) as http:
        assert http("GET", f"/{name}/_doc/a%2Fb").json()["found"]
        response = http(
            "POST", "/_mget", {"docs": [{"_index": each, "_id": "a/b"} for each in names]}
        )
    assert [document.get("found") for document in response.json()["docs"]] == [True, True, None]


def test_a_read_by_id_sends_only_requests_that_name_the_configured_index(recording_proxy, faq):
    """OpenSearch's security plugin checks any other request against every index."""
    with run_app_server(recording_proxy.url, faq, candidates="bm25") as http:
        assert http("GET", f"/{faq}/_doc/missing").status == 404
    assert {request.target.split("/")[1] for request in recording_proxy.calls} == {faq}
    assert f"/{faq}/_alias/{faq}" in [request.target for request in recording_proxy.calls]
