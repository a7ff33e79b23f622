"""`?esrerank=explain`: the passage and the contributions."""

import math

import pytest

from ..support.files import write_csv
from ..support.http import build_match_body
from ..support.running import run_app_server

ANSWER = "Lockers near the entrance hold luggage for two euros."
QUESTION_BODY = "We are travelling with a wheelchair and need a ramp."


def fetch_explanations(http, index, body):
    hits = http.search(index, body, "?esrerank=explain")["hits"]["hits"]
    return {hit["_id"]: hit["_esrerank"] for hit in hits}


def test_passage_is_correct_or_null_if_source_omits_a_body_field(engine, index, name, tmp_path):
    rows = [("both", "Museum visit", ANSWER, QUESTION_BODY), ("body", "Zoo visit", "", ANSWER)]
    index(write_csv(tmp_path / "faq.csv", "id,question,answer,question_body", rows))

    def fetch_passage(entry_id, text, *source):
        body = build_match_body(f"visit {text}", _source=source)
        return fetch_explanations(http, name, body)[entry_id]["passage"]

    with run_app_server(engine.url, name) as http:
        assert fetch_passage("both", "luggage lockers", "question_body") is None
        assert fetch_passage("both", "luggage lockers", "answer") == ANSWER
        assert fetch_passage("both", "wheelchair ramp", "answer") is None
        assert fetch_passage("both", "wheelchair ramp", "answer", "question_body") == QUESTION_BODY
        assert fetch_passage("body", "luggage lockers", "question_body") == ANSWER


@pytest.mark.parametrize("factor", [1000, 0])
def test_site_factor_is_a_contribution_and_totals_follow_the_order(engine, load, factor):
    subjects = ("password", "PIN", "router", "settings")
    name = load([{"question": f"How do I reset my {subject}?"} for subject in subjects])
    body = build_match_body("how do I reset my password")
    other_id, boosted_id = "0", "1"
    functions = [{"filter": {"ids": {"values": [boosted_id]}}, "weight": factor}]
    boosted_body = {"query": {"function_score": {"query": body["query"], "functions": functions}}}
    with run_app_server(engine.url, name) as http:
        plain = fetch_explanations(http, name, body)
        explanations = fetch_explanations(http, name, boosted_body)
    assert not any("boost" in each["contributions"] for each in plain.values())
    totals = [sum(each["contributions"].values()) for each in explanations.values()]
    assert totals == pytest.approx(sorted(totals, reverse=True), abs=1e-3)
    boosts = {entry_id: each["contributions"]["boost"] for entry_id, each in explanations.items()}
    if factor:
        assert next(iter(explanations)) == boosted_id
        assert boosts[boosted_id] - boosts[other_id] == pytest.approx(math.log(factor), abs=1e-3)
        assert sum(boosts.values()) == pytest.approx(0, abs=1e-2)
    else:
        assert boosts[boosted_id] < boosts[other_id] == 0
