"""`esrerank train --index`, on the real engine."""

import pytest

from esrerank.engine.connection import Connection
from esrerank.settings import Settings
from esrerank.training import train
from esrerank.training.data.live_index import iter_index_rows

from ..support.files import write_csv
from ..support.running import run_command

DOCUMENTS = [
    {
        "title": f"How do I replace part {number}?",
        "body": f"<p>Part {number} is under the cover.</p><p>Lift it up with tool {number}.</p>",
        "notes": f"This internal note is about ticket {number}.",
    }
    for number in range(30)
]


class TrainingDataCaptured(Exception):
    pass


@pytest.fixture
def read_training_data(monkeypatch, tmp_path):
    """Run `esrerank train` until it has read its inputs, and return what it would train on."""
    read_faq = train._read_faq

    def raise_training_data(*arguments):
        raise TrainingDataCaptured(read_faq(*arguments))

    def run_until_read(*options):
        with pytest.raises(TrainingDataCaptured) as captured:
            run_command("train", *options, "--out", tmp_path / "model")
        return captured.value.args[0]

    monkeypatch.setattr(train, "_read_faq", raise_training_data)
    return run_until_read


def test_index_gives_same_training_data_as_file(engine, load, read_training_data, tmp_path):
    rows = [(number, each["title"], each["body"]) for number, each in enumerate(DOCUMENTS)]
    faq_path = write_csv(tmp_path / "faq.csv", "id,question,answer", rows)
    duplicates = write_csv(tmp_path / "duplicates.csv", "question,id", [("it is broken", "7")])
    index_options = ["--url", engine.url, "--index", load(DOCUMENTS), "--field", "title"]
    data = read_training_data(*index_options, "--duplicates", duplicates)
    assert data == read_training_data("--faq", faq_path, "--duplicates", duplicates)
    assert (len(data.questions), len(data.sentences)) == (30, 60)
    assert data.paraphrases == [("it is broken", 7)]


def test_answer_field_selects_body(engine, load, read_training_data):
    options = ["--url", engine.url, "--index", load(DOCUMENTS), "--field", "title"]
    sentences = read_training_data(*options, "--answer-field", "notes").sentences
    assert {text for text, _ in sentences} == {each["notes"] for each in DOCUMENTS}
    assert read_training_data(*options, "--answer-field", "").sentences == []


def test_index_variable_does_not_replace_faq(read_training_data, tmp_path, monkeypatch):
    monkeypatch.setenv("ESRERANK_INDEX", "served")
    faq_path = write_csv(tmp_path / "faq.csv", "question,answer", [("Why?", "Because.")])
    assert read_training_data("--faq", faq_path).questions == ["Why?"]


def test_large_index_is_sampled_across_shards(engine, load):
    body = {"settings": {"number_of_shards": 3, "max_result_window": 4}}
    settings = Settings((load([*DOCUMENTS, {"body": "no title"}], body),), ("title",))
    connection = Connection.from_url(engine.url, None)

    def read_ids(max_count, seed=0):
        return [row.id for row in iter_index_rows(connection, settings, max_count, seed)]

    assert sorted(map(int, read_ids(None))) == list(range(30))
    assert len(set(read_ids(10))) in (9, 10)  # the document without a title may be drawn
    assert read_ids(10) == read_ids(10) != read_ids(10, seed=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--field", "titel"], ["--field", "'titel'"]),
        (["--field", "title", "--answer-field", "bdy"], ["--answer-field", "'bdy'"]),
        (["--index", "no-such-index"], ["--index", "no-such-index"]),
    ],
)
def test_missing_index_or_field_is_named(engine, load, tmp_path, options, words):
    index_options = ["--url", engine.url, "--index", load(DOCUMENTS)]
    result = run_command("train", *index_options, *options, "--out", tmp_path / "model")
    result.assert_failure(3, *words)
    assert not (tmp_path / "model").exists()
