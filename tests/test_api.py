"""The Python API."""

import copy

import numpy as np
import pytest

from esrerank import EsrerankError, Reranker, create_app, read_rows
from esrerank.engine.connection import Connection
from esrerank.indexer import index_rows
from esrerank.indexer.client import open_client

from .support.files import SAMPLE
from .support.http import build_match_body
from .support.running import run_app_server

TEXT = "I want to close my account for good"


@pytest.fixture(scope="module")
def reranker():
    return Reranker()


def test_texts_are_reranked_and_one_with_no_meaning_comes_last(reranker):
    ranked = reranker.rerank(TEXT, ["🙂", "Where is my order?", "How can I delete my account?"])
    assert [one.position for one in ranked] == [2, 1, 0]
    assert [one.similarity for one in ranked] == [reranker.similarity(TEXT, r.text) for r in ranked]
    assert reranker.rerank(TEXT, []) == []


def test_similarity_runs_from_1_to_0(reranker):
    assert (reranker.similarity(TEXT, TEXT), reranker.similarity("🙂", "🙂")) == (1, 0)


def test_one_text_is_not_taken_for_a_list_of_letters(reranker):
    assert reranker.encode(iter(["a", "cut \ud83d"])).shape == (2, 256)
    with pytest.raises(EsrerankError, match="list of texts"):
        reranker.encode(TEXT)


def test_client_response_gets_the_order_of_the_proxy_and_is_not_changed(reranker, engine, sample):
    body = build_match_body(TEXT, size=50)
    with open_client(Connection.from_url(engine.url)) as client:
        response = client.search(index=sample, **body)
    original = copy.deepcopy(response.body)
    direct = reranker.rerank_reply(TEXT, response, elsewhere=False)["hits"]
    with run_app_server(engine.url, sample, window=50) as proxy:
        proxied = proxy.search(sample, body)["hits"]
    assert direct["hits"][0]["_id"] == proxied["hits"][0]["_id"] == "account-delete"
    assert direct["max_score"] == pytest.approx(proxied["max_score"], abs=0.01)
    assert response.body == original


def test_response_is_ranked_by_the_body_in_answer_field(reranker):
    bodies = ["The canteen serves soup at noon.", "To close your account, open Settings."]
    hits = [{"_score": 1.0, "_source": {"title": "Handbook", "text": body}} for body in bodies]
    reranked = reranker.rerank_reply(TEXT, {"hits": {"hits": hits}}, "title", answer_field="text")
    assert [hit["_source"]["text"] for hit in reranked["hits"]["hits"]] == bodies[::-1]


@pytest.mark.parametrize(
    ("extra", "cause"), [({"_source": False}, "no hit has"), ({"sort": "category"}, "sorted")]
)
def test_a_reply_that_cannot_be_reranked(reranker, engine, sample, extra, cause):
    with pytest.raises(EsrerankError, match=cause):
        reranker.rerank_reply(TEXT, engine.search(sample, build_match_body(TEXT, **extra)))


def test_dicts_are_indexed_as_a_files_rows_are(engine, name):
    rows = [{"id": 1, "question": "Lost card?", "answer": "Call us.", "tags": ["cards"]}]
    duplicates = [{"question": "stolen wallet", "id": 1}]
    summary = index_rows(iter(rows), name, duplicates=duplicates, url=engine.url)
    assert (summary.outcome, summary.entries, summary.duplicates) == ("built", 1, 1)
    (hit,) = engine.search(name, build_match_body("wallet"))["hits"]["hits"]
    assert {"id": int(hit["_id"]), **hit["_source"]} == rows[0]
    for bad, cause in [
        ([], "no entries"),
        ([{"answer": "a"}], "item 1: no question"),
        ("x", "dict"),
    ]:
        with pytest.raises(EsrerankError, match=cause):
            index_rows(bad, name, url=engine.url)


def test_a_data_frames_gaps_and_numbers(engine, name):
    rows = [
        {"id": np.nan, "question": text, "answer": np.nan, "votes": np.int64(3)} for text in "AB"
    ]
    assert index_rows(rows, name, url=engine.url).entries == 2
    assert engine.search(name, {})["hits"]["hits"][0]["_source"] == {
        "question": "A",
        "answer": "",
        "votes": 3,
    }
    with pytest.raises(EsrerankError, match="unknown field `properties`"):
        index_rows(rows, name, url=engine.url, mapping={"properties": {}})


def test_the_command_and_the_api_build_the_same_index(engine, index, name):
    index(SAMPLE)
    assert index_rows(read_rows(str(SAMPLE)), name, url=engine.url).outcome == "unchanged"


def test_the_app_serves_and_checks_its_settings(engine, sample):
    client = create_app(sample, url=engine.url, window=20, field="title").test_client()
    assert (
        client.post(f"/{sample}/_search", json=build_match_body(TEXT)).headers["X-Esrerank"]
        == "reranked"
    )
    for bad in ({"window": 0}, {"window": 2.0}, {"device": "tpu"}, {"passthrough": "false"}):
        with pytest.raises(EsrerankError, match=next(iter(bad))):
            create_app(sample, **bad)
