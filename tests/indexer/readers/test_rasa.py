import json

import pytest

from esrerank.indexer.readers import read_rows

NLU = """\
version: "3.1"
nlu:
- intent: faq/pay
  examples: |
    - Can I pay by [card](method)?
    - Is [cash]{"entity": "method"} fine?
- synonym: card
  examples: |
    - visa
- intent: hours
  examples:
  - text: When are you open?
"""
MARKDOWN = """\
## intent:faq/pay
- Can I pay by [card](method)?
- Is cash fine?

## synonym:card
- visa

## intent: hours
- When are you open?
"""
DOMAIN = "responses:\n  utter_faq/pay:\n  - text: Either.\n  utter_times:\n  - text: At nine.\n"
RULES = "rules:\n- rule: a\n  steps:\n  - intent: hours\n  - action: utter_times\n"
ROWS = [
    ("faq/pay", "Can I pay by card?", "Either."),
    ("faq/pay", "Is cash fine?", "Either."),
    ("hours", "When are you open?", "At nine."),
]
JSON = {"rasa_nlu_data": {"common_examples": [{"intent": i, "text": q} for i, q, _ in ROWS]}}


def get_triples(rows):
    return [(row.id, row.question, row.answer) for row in rows]


@pytest.mark.parametrize(
    ("name", "text"), [("nlu.yml", NLU), ("nlu.md", MARKDOWN), ("nlu.json", json.dumps(JSON))]
)
def test_intents_get_their_answers_from_the_domain_and_the_rules(read, write, name, text):
    write("domain.yml", DOMAIN)
    write("data/rules.yml", RULES)
    assert get_triples(read(f"data/{name}", text)) == ROWS


def test_an_assistants_directory_is_read_as_its_nlu_files(write, tmp_path):
    for name, text in {"domain.yml": DOMAIN, "data/nlu.yml": NLU + RULES, "README.md": "A"}.items():
        write(name, text)
    assert get_triples(read_rows(tmp_path)) == ROWS


def test_responses_may_be_in_markdown(read, write):
    write("data/responses.md", "## pay\n* faq/pay\n  - Either\n    will do.\n")
    assert read("data/nlu.md", MARKDOWN)[0].answer == "Either will do."


def test_missing_responses_are_reported(read, warnings):
    assert len(read("nlu.yml", NLU)) == 3
    assert "found no responses" in warnings[0]


def test_a_domain_alone_is_refused(read_error):
    assert "name only the NLU file" in read_error("domain.yml", DOMAIN)
