import json

import pytest

from .helpers import get_pairs

ENTRIES = [{"id": 1, "Question": " Why? ", "answer": "a\r\nb"}, {"id": 2.0, "Question": "How?"}]
LINES = "\n\n".join(map(json.dumps, ENTRIES))


@pytest.mark.parametrize("name", ["faq.json", "faq"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ENTRIES),
        json.dumps(ENTRIES, indent=2),
        json.dumps({"title": "FAQ", "owners": [{"team": "Sales"}], "questions": ENTRIES}),
        LINES,
    ],
)
def test_an_array_a_wrapped_array_and_lines_are_the_same(read, name, text):
    rows = read(name, text)
    assert get_pairs(rows) == [("Why?", "a\nb"), ("How?", "")]
    assert [row.id for row in rows] == ["1", "2"]


def test_other_values_stay_as_they_are(read):
    kept = {"votes": 0, "featured": False, "tags": ["a"], "owner": {"team": "Sales"}}
    (row,) = read("faq.json", json.dumps({"question": "Why?", "answer": "So.", "x": None} | kept))
    assert row.extra == kept


def test_a_key_may_first_appear_on_any_line(read):
    rows = read("faq.jsonl", '{"question": "Why?", "team": "a"}\n{"question": "How?", "answer": 4}')
    assert get_pairs(rows) == [("Why?", ""), ("How?", "4")]


def test_an_array_of_questions_gives_paraphrases_of_one_entry(read):
    first, second = read("faq.json", '[{"questions": ["Why?", "How come?"], "answer": "So."}]')
    assert first.id == second.id != ""


@pytest.mark.parametrize("text", [" \n", "[]", "{}", '{"title": "FAQ", "entries": []}'])
def test_a_file_without_entries_yields_nothing(read, text):
    assert read("faq.json", text) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[\n{"question": "Why?"},\n{question}\n]', "line 3: not valid JSON"),
        (LINES + '\n{"Question": "Wh', "line 4: not valid JSON"),
        ('[{"question": "\\ud800"}]', "line 1: not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('[{"q": "Why?", "a": "So.", "x": ' + "[" * 30 + "]" * 30 + "}]", "more than 20 deep"),
        ('[{"question": "Why?"}, "How?"]', "item 2: expected an object"),
        ('[{"question": "Why?"}, {"answer": "So."}]', "item 2: no question"),
        ('[{"question": "Why?", "answer": {"short": "So."}}]', "item 1: 'answer' holds an array"),
        ('{"x": [{"Wieso": "Warum?"}]}', "no question column among 'Wieso'"),
        ("7", "expected an array"),
    ],
)
def test_bad_json_is_reported_with_its_location(read_error, text, cause):
    assert cause in read_error("faq.json", text)
