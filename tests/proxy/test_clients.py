"""Real clients, through the real server."""

import elasticsearch
import elasticsearch8
import opensearchpy
import pytest
from elasticsearch import dsl

from ..support.http import build_match_body, forward_as_elasticsearch, run_recording_proxy
from ..support.running import run_server

TEXT = "Do you deliver to other countries?"


@pytest.fixture(scope="module")
def url(engine, sample):
    with run_recording_proxy(engine.url) as shim:
        shim.handle = forward_as_elasticsearch
        with run_server("--index", sample, "--url", shim.url, "--workers", 1) as http:
            yield http.url


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    "client_class",
    [elasticsearch.Elasticsearch, elasticsearch8.Elasticsearch, opensearchpy.OpenSearch],
)
def test_a_client_searches(url, sample, client_class, compress):
    client = client_class(url, http_compress=compress)
    assert client.ping()
    assert client.info()["version"]["number"]
    single = client.search(index=sample, body=build_match_body(TEXT))
    multi = client.msearch(body=[{"index": sample}, build_match_body(TEXT)])["responses"][0]
    in_url = client.search(index=sample, q=TEXT.rstrip("?"), df="question")
    assert [response["hits"]["hits"][0]["_id"] for response in (single, multi, in_url)] == [
        "ship-abroad"
    ] * 3
    assert client.get(index=sample, id="ship-abroad")["found"]
    with pytest.raises(Exception, match="403"):
        client.delete(index=sample, id="ship-abroad")
    client.close()


def test_the_dsl_searches_pages_and_counts(url, sample):
    with elasticsearch.Elasticsearch(url) as client:
        search = dsl.Search(using=client, index=sample).query("match", question=TEXT)
        search.aggs.bucket("kinds", "terms", field="category")
        response = search.highlight("question")[:2].execute()
        assert [hit.meta.id for hit in response][:1] == ["ship-abroad"]
        assert sum(kind.doc_count for kind in response.aggregations.kinds) == search.count()
        assert search[1:2].execute()[0].meta.id == response[1].meta.id
