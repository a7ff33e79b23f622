"""The shapes that JSON and YAML files give their questions."""

import json

import pytest
import yaml

from .helpers import get_pairs

FAQ = [("How do I pay?", "By card."), ("Is it far?", "No")]
RECORDS = [{"question": q, "answer": a} for q, a in FAQ]
ARTICLES = [{"title": q, "body": a} for q, a in FAQ]


@pytest.fixture(params=["json", "yml"])
def read_data(request, read):
    dump = json.dumps if request.param == "json" else lambda data: yaml.dump(data, sort_keys=False)
    return lambda data, **options: read(f"faq.{request.param}", dump(data), **options)


@pytest.mark.parametrize(
    "data",
    [
        RECORDS,
        {"data": {"our_faq": {"items": RECORDS}}, "links": [{"title": "Next"}]},
        {"title": "FAQ", "text": "Welcome.", "items": ARTICLES},
        {"one": RECORDS[0], "two": RECORDS[1]},
        {"questions": {"one": RECORDS[0], "two": RECORDS[1]}},
        {"hits": {"hits": [{"_index": "faq", "_source": record} for record in RECORDS]}},
        [article | {"category": {"title": "Bikes", "description": "All."}} for article in ARTICLES],
        [{"question": {"en": q, "de": "?"}, "answer": {"en": a, "de": "!"}} for q, a in FAQ],
        [{"intent": a, "text": [q], "responses": [a]} for q, a in FAQ],
        dict(FAQ),
        {"faq": dict(FAQ)},
        [{q: a} for q, a in FAQ],
        {q: {"answer": a} for q, a in FAQ},
        {"categories": ["bikes"], "conversations": [list(pair) for pair in FAQ]},
        {"title": "FAQ", "q1": FAQ[0][0], "a1": FAQ[0][1], "q2": FAQ[1][0], "a2": FAQ[1][1]},
        {"FAQ_Title": "Help"}
        | {f"FAQ_Question{number}": q for number, (q, _) in enumerate(FAQ)}
        | {f"FAQ_Answer{number}": a for number, (_, a) in enumerate(FAQ)},
        {"title": "FAQ", "description": "Common questions."}
        | {f"title-{number}": q for number, (q, _) in enumerate(FAQ)}
        | {f"text-{number}": a for number, (_, a) in enumerate(FAQ)},
        {"questions": [q for q, _ in FAQ], "answers": [a for _, a in FAQ]},
        [{"title": {"rendered": q}, "content": {"rendered": a}} for q, a in FAQ],
        [{"question": q, "answers": {"text": [a], "answer_start": [3]}} for q, a in FAQ],
        {"mainEntity": [{"name": q, "acceptedAnswer": {"text": a}} for q, a in FAQ]},
    ],
)
def test_records_are_found_wherever_they_are(read_data, warnings, data):
    rows = read_data(data)
    assert get_pairs(rows) == FAQ
    assert not warnings and not any("section" in row.extra for row in rows)


@pytest.mark.parametrize(
    "data",
    [
        {"Paying": RECORDS[:1], "Riding": RECORDS[1:]},
        {"Paying": dict(FAQ[:1]), "Riding": dict(FAQ[1:])},
        [{"title": "Paying", "items": ARTICLES[:1]}, {"title": "Riding", "items": ARTICLES[1:]}],
        [
            {"title": "Paying", "description": "All about money.", "items": ARTICLES[:1]},
            {"title": "Riding", "description": "All about bikes.", "items": ARTICLES[1:]},
        ],
        {
            "sections": [
                {"name": "Paying", "questions": [RECORDS[0] | {"id": 1}]},
                {"name": "Riding", "questions": [RECORDS[1] | {"id": 1}]},
            ]
        },
    ],
)
def test_categories_become_sections(read_data, data):
    rows = read_data(data)
    assert get_pairs(rows) == FAQ
    assert [(row.id, row.extra["section"]) for row in rows] == [("", "Paying"), ("", "Riding")]


def test_an_intent_is_an_entry_with_its_patterns_as_paraphrases(read_data, warnings):
    intents = [
        {"tag": "pay", "patterns": ["Card?", "Cash?"], "responses": ["Both.", "Either."]},
        {"tag": "fallback", "patterns": [], "responses": ["Pardon?"]},
    ]
    rows = read_data({"intents": intents})
    assert [(row.id, *pair) for row, pair in zip(rows, get_pairs(rows), strict=True)] == [
        ("pay", "Card?", "Both."),
        ("pay", "Cash?", "Both."),
    ]
    assert rows[0].extra == {"other_answers": ["Either."]}
    assert "skipped 1 intents with no patterns" in warnings[0]


def test_intents_that_share_a_name_are_not_merged(read_data):
    rows = read_data([{"tag": "a", "patterns": [q, "Eh?"], "responses": [a]} for q, a in FAQ])
    assert len({row.id for row in rows}) == 2


def test_the_items_of_one_answer_are_its_paragraphs(read_data):
    assert read_data([{"q": "Why?", "a": ["So.", "And so."]}])[0].answer == "So.\n\nAnd so."


def test_the_remedy_to_name_a_key_works_for_nested_records(read, read_error):
    text = json.dumps({"a": {"b": [{"kysy": q, "vastaa": a} for q, a in FAQ]}})
    assert "among 'kysy', 'vastaa': name it with --question" in read_error("faq.json", text)
    assert get_pairs(read("faq.json", text, question="kysy", answer="vastaa")) == FAQ


def test_yaml_keeps_answers_as_they_were_typed(read):
    text = "---\n- question: >\n    <b>Is it\n    far?</b>\n  answer: No\n"
    text += "- question: When?\n  answer: 09:30\n---\n"
    assert get_pairs(read("faq.yaml", text)) == [("Is it far?", "No"), ("When?", "09:30")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- question: Why?\n  answer: So: thus\n", "line 2: not valid YAML"),
        ("- question: \x07\n", "not valid YAML"),
        ("[" * 100_000, "nest"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "nested too deeply",
        ),
    ],
    ids=range(4),
)
def test_bad_yaml_is_refused(read_error, text, cause):
    assert cause in read_error("faq.yml", text)


@pytest.mark.parametrize(
    "line",
    [
        '{{"messages": [{{"role": "system", "content": "Be brief."}},'
        ' {{"role": "user", "content": "{}"}}, {{"role": "assistant", "content": "{}"}}]}}',
        '{{"turns": [{{"from": "human", "value": "{}"}}, {{"from": "gpt", "value": "{}"}}]}}',
        '{{"instruction": "{}", "input": "", "output": "{}"}}',
        '{{"page": 1, "faqs": [{{"question": "{}", "answer": [{{"content": "{}"}}]}}]}}',
    ],
)
def test_json_lines_may_hold_chats_and_nested_records(read, line):
    faq = [("Why?", "So."), ("How?", "Thus.")]
    assert get_pairs(read("bot.jsonl", "\n".join(line.format(*pair) for pair in faq))) == faq


def test_topics_replace_questions_with_a_warning(read, warnings):
    topics = {"hours": "We open at nine.", "price": "Ten a day.", "age": "Sixteen or older."}
    assert get_pairs(read("bot.json", json.dumps({"faq": topics}))) == list(topics.items())
    assert "each key" in warnings.pop()
