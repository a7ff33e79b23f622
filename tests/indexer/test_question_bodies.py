"""A question's body is searched with the answer, and shown apart from it."""

import json

import pytest

from esrerank.errors import InputError
from esrerank.indexer import index_rows
from esrerank.indexer.readers import Row

from ..support.running import run_app_server

BODY = "The label printer stops with error PX-771 after every second page."
ROWS = [
    Row("row 1", "Printer stops", "Update the printer firmware.", "printer", question_body=BODY),
    Row("row 2", "It halts", "", "copy", "printer", question_body="The spooler says LOCK 12."),
    Row("row 3", "Lost badge", "Ask at the front desk.", "badge"),
]


def build_search(text, **options):
    query = {"multi_match": {"query": text, "fields": ["question^2", "answer"]}}
    return {"query": query, **options}


def test_an_unchanged_query_finds_a_body_and_a_folded_duplicates_body(engine, name, run_status):
    index_rows(ROWS, name, url=engine.url)
    assert engine.ids(name, build_search("PX-771")) == ["printer"]
    assert engine.ids(name, build_search("LOCK 12")) == ["printer"]
    assert run_status().status == 0
    assert index_rows(ROWS, name, url=engine.url).outcome == "unchanged"


def test_the_body_is_not_shown_as_part_of_the_answer(engine, name):
    index_rows(ROWS, name, url=engine.url)
    search = build_search("printer PX-771", fields=["answer"], highlight={"fields": {"answer": {}}})
    (hit,) = engine.search(name, search)["hits"]["hits"]
    assert hit["_source"] == {
        "question": "Printer stops",
        "answer": "Update the printer firmware.",
        "question_body": BODY,
    }
    assert hit["fields"] == {"answer": ["Update the printer firmware."]}
    assert hit["highlight"] == {"answer": ["Update the <em>printer</em> firmware."]}


def test_a_column_named_question_body_is_the_body(engine, name):
    record = {"id": "printer", "question": "Printer stops", "answer": "", "question_body": BODY}
    index_rows([record], name, url=engine.url)
    assert engine.ids(name, build_search("PX-771")) == ["printer"]
    record["question_body"] = "Now it says PX-900."
    assert index_rows([record], name, url=engine.url).outcome == "built"


def test_a_body_from_duplicates_is_not_indexed(engine, name):
    ticket = Row("row 1", "no card", id="badge", question_body="Zebediah lost it at the station.")
    index_rows(ROWS, name, duplicates=[ticket], url=engine.url)
    assert engine.ids(name, build_search("card")) == ["badge"]
    assert engine.ids(name, build_search("Zebediah station")) == []
    assert "Zebediah" not in json.dumps(engine.search(name, {}))


def test_a_mapping_that_would_mix_bodies_into_the_answer_is_refused(engine, name):
    mapping = {"mappings": {"properties": {"answer": {"store": True}}}}
    with pytest.raises(InputError, match="answer would show question bodies"):
        index_rows(ROWS, name, mapping=mapping, url=engine.url)


def test_a_body_is_found_by_meaning(engine, name):
    body = "My wallet was stolen on the train."
    rows = [*ROWS, Row("row 4", "Help needed", "Call us.", "theft", question_body=body)]
    index_rows(rows, name, url=engine.url)
    search = build_search("thief took purse")
    assert engine.ids(name, search) == []
    with run_app_server(engine.url, name) as proxy:
        assert proxy.ids(name, search)[:1] == ["theft"]
