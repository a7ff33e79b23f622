"""`POST /rerank`."""

import json
import re

import cohere
import pytest

from esrerank.local.processes import find_free_port
from esrerank.proxy.cohere import MAX_RANK_FIELDS

from ..support.running import run_app_server, run_server

QUERY = "I want to close my account"
TEXTS = ["Where is my order?", "How can I delete my account?", "🙂"]
PATHS = ["/rerank", "/_esrerank/rerank", "/v1/rerank", "/v2/rerank"]


@pytest.fixture(scope="module")
def server():
    """`serve` without an index or an engine."""
    with run_server("--workers", 1, "--url", f"http://127.0.0.1:{find_free_port()}") as http:
        yield http


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coheres_client_reranks_without_an_engine(server):
    with cohere.ClientV2("unused", base_url=server.url) as client:
        results = client.rerank(model="any", query=QUERY, documents=TEXTS).results
        with pytest.raises(cohere.BadRequestError, match="documents"):
            client.rerank(model="any", query=QUERY, documents=["a"] * 1001)
    assert [result.index for result in results] == [1, 0, 2]
    first, second, third = (result.relevance_score for result in results)
    assert 1 >= first > second > third == 0

    with cohere.Client("unused", base_url=server.url) as client:
        documents = [{"text": text} for text in TEXTS]
        response = client.rerank(query=QUERY, documents=documents, top_n=1, return_documents=True)
    assert [result.document.text for result in response.results] == [TEXTS[1]]
    assert server("GET", "/_esrerank/health").status == 200
    assert server("GET", "/faq/_search").status == 404


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"documents": []}, "query"),
        ({"query": "a" * 2001, "documents": []}, "2000"),
        ({"query": "a", "documents": [{"title": "b"}]}, "documents[0] has no text"),
        ({"query": "a", "documents": [{"a": "b" * 10**5}], "rank_fields": ["a"] * 15_000}, "<= 32"),
        ({"query": "a", "documents": [{"a": "b"}] * 1000, "rank_fields": ["a"] * 10**5}, "<= 32"),
        ({"query": "a", "documents": [{"a": "b"}], "rank_fields": ["a" * 257]}, "rank_fields"),
        ({"query": "a", "documents": ["b" * 20_000] * 101}, "at most 2,000,000 characters"),
        (b"nonsense", "cannot read"),
    ],
    ids=range(8),
)
def test_an_invalid_request_gets_a_400_that_names_the_cause(server, body, cause):
    response = server("POST", "/rerank", body)
    assert response.status == 400
    assert cause in response.json()["message"]


def test_a_repeated_field_is_read_once(server):
    body = {"query": QUERY, "documents": [{"a": text} for text in TEXTS]}
    once, repeated = (
        server("POST", "/rerank", body | {"rank_fields": ["a"] * count}).json()["results"]
        for count in (1, MAX_RANK_FIELDS)
    )
    assert repeated == once


def test_scores_are_short_enough_for_opensearchs_connector(server):
    texts = [f"How do I {verb} my order?" for verb in "cancel track change repeat pay".split()]
    data = server("POST", "/v2/rerank", {"query": QUERY, "documents": texts + TEXTS}).data
    scores = re.findall(rb'"relevance_score":([^,}]+)', data)
    assert len(scores) == 8
    assert max(map(len, scores)) <= 12
    assert {type(json.loads(score)) for score in scores} == {float}


@pytest.mark.parametrize("path", PATHS)
def test_beside_an_index_every_path_needs_rerank_api(engine, server, proxy, sample, path):
    body = {"query": QUERY, "documents": TEXTS}
    assert server("POST", path, body).json()["results"][0]["index"] == 1
    assert proxy("POST", path, body).status == 403
    with run_app_server(engine.url, sample, rerank_api=True) as http:
        assert http("POST", path, body).json()["results"][0]["index"] == 1
        assert http("POST", path, body | {"documents": []}).json()["results"] == []
