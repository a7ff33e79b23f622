"""`GET /_esrerank/answer`."""

import itertools
import json
import re
import threading
from collections import Counter
from urllib.parse import urlencode

import pytest

from esrerank.vector_index import sync

from ..support.files import SAMPLE, write_csv
from ..support.http import build_match_body, forward_as_elasticsearch, make_error_response
from ..support.running import run_app_server, wait_until

NO_SHARED_WORD = "terminate membership profile"


def fetch_answer(http, text, headers=None, **params):
    response = http("GET", f"/_esrerank/answer?{urlencode({'q': text, **params})}", None, headers)
    assert response.status == 200, response.data
    return response.json()


def test_paraphrase_gets_its_entry_and_runners_up(proxy, sample):
    response = fetch_answer(proxy, "how can I reset a forgotten password", index=sample, size=2)
    assert response["answer"]["id"] == "password-reset"
    assert response["answer"]["source"].keys() == {"question", "answer", "category"}
    assert 0.5 < response["confidence"] <= 1
    assert len(response["runners_up"]) == 2
    assert all(e["similarity"] < response["answer"]["similarity"] for e in response["runners_up"])


@pytest.mark.parametrize("text", ["capital of Peru", "how do I bake bread", "🙂"])
def test_unrelated_question_has_no_answer(proxy, faq, text):
    response = fetch_answer(proxy, text, index=faq)
    assert (response["verdict"], response["answer"], response["passage"]) == ("none", None, None)
    assert response["confidence"] < 0.2


def test_entry_that_bm25_misses_is_found(engine, proxy, sample):
    assert engine.ids(sample, build_match_body(NO_SHARED_WORD)) == []
    response = fetch_answer(proxy, NO_SHARED_WORD, index=sample, threshold=0)
    assert (response["answer"]["id"], response["scanned"]) == ("account-delete", True)


@pytest.mark.parametrize(
    ("text", "expected_id"),
    [
        ("How many days until my order is delivered?", "ship-time"),
        ("the package came broken", "ship-damaged"),
    ],
)
def test_demo_question_gets_an_answer_or_a_suggestion(proxy, sample, text, expected_id):
    response = fetch_answer(proxy, text, index=sample)
    assert response["verdict"] in ("answer", "suggestion")
    best = response["answer"] or response["runners_up"][0]
    assert (best["id"], response["passage"]) == (expected_id, best["source"]["answer"])


def test_threshold_governs_only_the_answer(proxy, sample):
    text = "how can I reset a forgotten password"
    answered = fetch_answer(proxy, text, index=sample, size=0)
    suggested = fetch_answer(proxy, text, index=sample, size=0, threshold=1)
    assert (answered["verdict"], answered["runners_up"]) == ("answer", [])
    assert (suggested["verdict"], suggested["answer"]) == ("suggestion", None)
    assert suggested["runners_up"] == [answered["answer"]]
    assert suggested["passage"] == answered["passage"] == answered["answer"]["source"]["answer"]


def test_substitution_is_never_an_answer(proxy, sample):
    response = fetch_answer(proxy, "How do I reset my router?", index=sample, threshold=0)
    assert (response["verdict"], response["answer"]) == ("suggestion", None)


def test_verdicts_are_counted_and_logged(engine, sample, capfd):
    def get_counts():
        metrics = http("GET", "/_esrerank/metrics").data.decode()
        counts = re.findall(r'verdicts_total{verdict="(.*)"} (\d+)', metrics)
        return Counter({verdict: int(count) for verdict, count in counts})

    with run_app_server(engine.url, sample, log_queries=True) as http:
        initial_counts = get_counts()
        http.search(sample, build_match_body("How do I get a refund?"))
        fetch_answer(http, "how can I get a refund", threshold=1)
        fetch_answer(http, "capital of Peru")
        assert get_counts() - initial_counts == Counter(["answer", "suggestion", "none"])
    verdicts = re.findall(r'"verdict":"(\w+)"', capfd.readouterr().err)
    assert verdicts == ["answer", "suggestion", "none"]


@pytest.mark.parametrize(
    ("body_field", "options"), [("body", {}), ("details", {"answer_field": ("details",)})]
)
def test_body_of_an_external_index_gives_the_passage(engine, load, body_field, options):
    filler = "The museum opens at nine and closes at five on weekdays. " * 40
    sentence = "Lockers near the entrance hold luggage for two euros."
    name = load([{"title": "Your visit", body_field: filler + sentence}, {"title": "Tickets"}])
    with run_app_server(engine.url, name, **options) as http:
        response = fetch_answer(http, "lockers for luggage", threshold=0)
    assert response["answer"]["id"] == "0"
    assert response["fields"] == {"title": ["title"], "body": [body_field]}
    assert response["passage"] == sentence


def test_passage_comes_only_from_what_the_engine_returned(recording_proxy, sample):
    def hide_answers(call):
        if call.headers.get("authorization") == "ApiKey guest" and "_search" in call.target:
            body = json.loads(call.body) | {"_source": {"excludes": ["answer"]}, "fields": []}
            call.body = json.dumps(body).encode()
        return call.forward()

    recording_proxy.handle = hide_answers
    with run_app_server(recording_proxy.url, sample) as http:
        staff, guest = (
            fetch_answer(http, "How do I get a refund?", {"Authorization": f"ApiKey {role}"})
            for role in ("staff", "guest")
        )
    assert "within 30 days" in staff["passage"]
    assert (guest["answer"]["id"], guest["passage"]) == ("refund", None)
    assert "within 30 days" not in json.dumps(guest)


def test_dense_retrieval_follows_the_alias(engine, index, name, tmp_path):
    def index_and_answer(text):
        index(write_csv(tmp_path / "f.csv", "id,question,answer", [(text, text, "A")]))
        return wait_until(lambda: fetch_answer(http, "puppy", threshold=0)["answer"])["id"]

    with run_app_server(engine.url, name) as http:
        assert [index_and_answer("dog"), index_and_answer("young dog")] == ["dog", "young dog"]


def test_index_without_embeddings_gets_dense_retrieval(engine, load):
    name = load([{"title": "dog"}, {"title": "tax return"}, {"other": "x"}])
    with run_app_server(engine.url, name, field=("title",)) as http:
        assert fetch_answer(http, "puppy", threshold=0)["answer"]["source"] == {"title": "dog"}


def test_index_that_changes_in_place_is_followed(engine, load):
    name = load([{"question": "tax return"}])
    with run_app_server(engine.url, name) as http:
        assert fetch_answer(http, "tax return")["answer"]["id"] == "0"
        engine("PUT", f"/{name}/_doc/new?refresh", {"question": "dog"})
        assert wait_until(lambda: fetch_answer(http, "puppy", threshold=0)["answer"])["id"] == "new"


def test_bm25_alone_is_used_past_the_size_limit(engine, sample, monkeypatch):
    monkeypatch.setattr(sync, "MAX_DOCUMENTS", 39)
    with run_app_server(engine.url, sample) as http:
        response = fetch_answer(http, NO_SHARED_WORD, threshold=0)
    assert not response["scanned"]
    assert "account-delete" not in json.dumps(response)


def test_caller_gets_only_what_its_credentials_allow(recording_proxy, index, name):
    def apply_document_security(call):
        authorization = call.headers.get("authorization")
        if authorization == "ApiKey guest" and call.body:
            hidden = {"bool": {"must_not": {"term": {"category": "account"}}}}
            call.body = json.dumps(json.loads(call.body) | {"post_filter": hidden}).encode()
        return call.forward() if authorization else make_error_response(401)

    index(SAMPLE)
    recording_proxy.handle = apply_document_security
    with run_app_server(recording_proxy.url.replace("//", "//own:secret@"), name) as http:
        staff = fetch_answer(http, NO_SHARED_WORD, {"Authorization": "ApiKey staff"}, threshold=0)
        guest = fetch_answer(http, NO_SHARED_WORD, {"Authorization": "ApiKey guest"}, threshold=0)
        assert http("GET", "/_esrerank/answer?q=account").status == 401
    assert staff["answer"]["id"] == "account-delete"
    assert "account" not in json.dumps(guest)
    assert guest["confidence"] < staff["confidence"]


@pytest.mark.parametrize(
    "query",
    ["", "q=+", f"q={'a' * 2001}", "q=a&size=x", "q=a&size=51", "q=a&threshold=nan"],
    ids=len,
)
def test_invalid_parameters_are_rejected(proxy, faq, query):
    assert proxy("GET", f"/_esrerank/answer?index={faq}&{query}").status == 400


def test_index_is_required_with_several_indices(proxy):
    assert "index parameter" in proxy("GET", "/_esrerank/answer?q=a").json()["error"]["reason"]


@pytest.mark.parametrize("query", ["q=a&filter=category:billing", "q=a&treshold=1"])
def test_unknown_parameter_is_named_in_the_error(proxy, faq, query):
    response = proxy("GET", f"/_esrerank/answer?index={faq}&{query}")
    assert (response.status, query[4:10] in response.json()["error"]["reason"]) == (400, True)


def test_pretty_indents_the_same_response(proxy, faq):
    plain, pretty = (proxy("GET", f"/_esrerank/answer?index={faq}&q=a{p}") for p in ("", "&pretty"))
    assert (b"\n" in plain.data, b"\n" in pretty.data, pretty.json()) == (False, True, plain.json())


def test_filter_limits_the_entries_and_is_guarded(proxy, faq):
    def post_filter(clause):
        question = {"q": "reset my router password", "index": faq, "threshold": 0, "size": 9}
        return proxy("POST", "/_esrerank/answer", question | {"filter": clause})

    for category in ("account", "billing"):
        response = post_filter({"term": {"category": category}}).json()
        entries = [response["answer"], *response["runners_up"]]
        assert [entry["source"]["category"] for entry in entries] == [category] * 10
    assert (
        post_filter({"terms": {"category": {"index": "secret", "id": "1", "path": "a"}}}).status
        == 403
    )
    assert post_filter({"novel": {}}).status == 400


def test_order_equals_that_of_a_search(proxy, sample):
    for text in ("track my package", "close account", "money back"):
        search = {"query": {"multi_match": {"query": text, "fields": ["question^2", "answer"]}}}
        response = fetch_answer(proxy, text, index=sample, threshold=1, size=4)
        ids = [entry["id"] for entry in response["runners_up"]]
        assert ids == proxy.ids(sample, search | {"size": 4})


def test_official_client_gets_the_product_header(recording_proxy, sample):
    recording_proxy.handle = forward_as_elasticsearch
    accept = {"Accept": "application/vnd.elasticsearch+json; compatible-with=9,text/plain"}
    with run_app_server(recording_proxy.url, sample) as http:
        response = http("GET", "/_esrerank/answer?q=refund", None, accept)
    assert (response.status, response.headers["X-Elastic-Product"]) == (200, "Elasticsearch")


def test_entries_come_from_one_index_during_an_alias_swap(engine, recording_proxy, name):
    for side in "ab":
        for n, text in enumerate(["dog food", "puppy", "young dog"]):
            engine("PUT", f"/{name}-{side}/_doc/{n}?refresh", {"question": text, "side": side})
    sides, swap_lock = itertools.cycle("ab"), threading.Lock()

    def swap_alias(call):
        actions = [{"remove": {"index": f"{name}-*", "alias": name}}]
        actions.append({"add": {"index": f"{name}-{next(sides)}", "alias": name}})
        with swap_lock:  # two moves at once can leave the alias on both indices
            engine("POST", "/_aliases", {"actions": actions})
        return call.forward()

    recording_proxy.handle = swap_alias
    with run_app_server(recording_proxy.url, name) as http:
        for _ in range(4):
            response = fetch_answer(http, "dog", threshold=0)
            assert (
                len({e["source"]["side"] for e in (response["answer"], *response["runners_up"])})
                == 1
            )


def test_bm25_hits_are_the_runners_up_if_the_model_knows_no_word(engine, load):
    questions = ["如何取消订阅", "如何修改密码", "如何修改邮箱"]
    name = load([{"question": question} for question in questions])
    with run_app_server(engine.url, name) as http:
        response = fetch_answer(http, "如何修改密码", size=2, threshold=0)
    assert (response["verdict"], response["answer"], response["passage"]) == ("none", None, None)
    assert response["runners_up"] == [
        {"id": str(number), "similarity": None, "source": {"question": questions[number]}}
        for number in (1, 2)
    ]


@pytest.mark.parametrize(
    ("answer_start", "options", "expected_verdict"),
    [
        ("The carrier", ["--duplicates"], "suggestion"),
        ("If the courier rang and nobody opened, the carrier", ["--duplicates"], "answer"),
        ("The carrier", [], "answer"),
    ],
    ids=["redacted", "words in the entry", "row of the FAQ"],
)
def test_fixes_in_the_manual_give_the_documented_verdict(
    engine, index, name, tmp_path, answer_start, options, expected_verdict
):
    text, faq_file = "the courier never rang", tmp_path / "faq.csv"
    content = SAMPLE.read_text("utf-8").replace("The carrier leaves", f"{answer_start} leaves")
    faq_file.write_text(content, "utf-8")
    fixes_file = write_csv(tmp_path / "fixes.csv", "question,id", [(text, "ship-missed")])
    assert index(faq_file, *options, fixes_file).status == 0
    with run_app_server(engine.url, name) as http:
        response = fetch_answer(http, text)
    best = response["answer"] or response["runners_up"][0]
    assert (response["verdict"], best["id"]) == (expected_verdict, "ship-missed")
