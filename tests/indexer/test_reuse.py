"""A run encodes only the entries that changed, and gives the same index as a first run."""

import pytest

from esrerank import read_rows
from esrerank.indexer import index_rows
from esrerank.model.codec import FIELD
from esrerank.model.encoder import Model

from .. import format_2
from ..support.running import make_other_model

ROWS = [
    {"id": "card", "question": "Lost your card?", "answer": "Freeze it."},
    {"id": "app", "question": "Is there an app?", "answer": "Install Zorblax."},
    {"id": "hours", "question": "When do you open?", "answer": "At nine."},
]
DUPLICATES = [{"id": "card", "question": "someone stole my Zorblax card"}]


@pytest.fixture
def build(engine, name, monkeypatch):
    """A function that indexes rows, and returns the texts that the model encoded."""
    encoded_texts, encode = [], Model.encode

    def record_texts(self, texts, **options):
        encoded_texts.extend(texts)
        return encode(self, texts, **options)

    def build_index(rows, index=name, duplicates=DUPLICATES, **options):
        encoded_texts.clear()
        summary = index_rows(rows, index, duplicates=duplicates, url=engine.url, **options)
        assert summary.outcome == "built"
        return set(encoded_texts)

    monkeypatch.setattr(Model, "encode", record_texts)
    return build_index


def fetch_encodings(engine, index):
    hits = engine.search(index, {"docvalue_fields": [FIELD]})["hits"]["hits"]
    assert hits
    return {hit["_id"]: hit["fields"][FIELD] for hit in hits}


def test_only_a_changed_entry_is_encoded(build):
    build(ROWS)
    changed_rows = [*ROWS[:2], ROWS[2] | {"answer": "At ten."}]
    assert build(changed_rows) == {"When do you open?", "At ten."}
    assert build([row | {"category": "new"} for row in changed_rows]) == set()


def test_encodings_are_reused_under_a_small_max_result_window(build):
    mapping = {"settings": {"max_result_window": 2}}
    build(ROWS, mapping=mapping)
    changed_rows = [*ROWS[:2], ROWS[2] | {"answer": "At ten."}]
    assert build(changed_rows, mapping=mapping) == {"When do you open?", "At ten."}


@pytest.mark.parametrize(
    ("changed_rows", "duplicates"),
    [
        ([ROWS[0] | {"question": "Stolen card?"}, *ROWS[1:]], DUPLICATES),
        ([ROWS[0] | {"question_body": "It was on the bus."}, *ROWS[1:]], DUPLICATES),
        ([*ROWS, {"id": "card", "question": "Mislaid card"}], DUPLICATES),
        (ROWS, [{"id": "card", "question": "my card is gone"}]),
        ([ROWS[0], ROWS[2]], DUPLICATES),
        ([ROWS[0], ROWS[1] | {"id": "hours"}, ROWS[2] | {"id": "app"}], DUPLICATES),
    ],
    ids=["question", "body", "paraphrase", "duplicate", "word no longer permitted", "swapped ids"],
)
def test_the_encodings_equal_those_of_a_first_run(engine, name, build, changed_rows, duplicates):
    build(ROWS)
    old_encodings = fetch_encodings(engine, name)
    build(changed_rows, duplicates=duplicates)
    build(changed_rows, f"{name}-first", duplicates)
    assert fetch_encodings(engine, name) == fetch_encodings(engine, f"{name}-first")
    assert not fetch_encodings(engine, name).items() <= old_encodings.items()


def test_nothing_is_reused_from_another_model(build, tmp_path):
    all_texts = build(ROWS)
    assert build(ROWS, model=make_other_model(tmp_path / "other")) >= all_texts


def test_nothing_is_reused_from_an_edited_index(engine, name, build):
    all_texts = build(ROWS)
    engine("POST", f"/{name}/_update/app?refresh", {"doc": {"answer": "Edited."}})
    assert build(ROWS) == all_texts


def test_nothing_is_reused_from_format_2(engine, name, build):
    format_2.make_index(engine, name)
    rows = list(read_rows(format_2.FAQ))
    assert build(rows, model=format_2.MODEL, force=True) >= {row.question for row in rows}
