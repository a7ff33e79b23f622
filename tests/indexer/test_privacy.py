"""The index holds no names, numbers or term order of a paraphrase from `--duplicates`."""

import json
import operator

import pytest

from esrerank import read_rows
from esrerank.indexer.mapping import PARAPHRASE_KEYS_FIELD, PRIVATE_KEYS_FIELD
from esrerank.indexer.readers.ids import compute_paraphrase_key
from esrerank.indexer.redaction import iter_words, load_common_words, redact_text
from esrerank.model.codec import FIELD

from ..support.files import SAMPLE, write_csv
from ..support.http import build_match_body
from ..support.running import run_app_server

PARAPHRASE = (
    "I am Mark Baker of 12 Rose Lane, and someone stole my Zorblax card 4111 1111 1111 1234"
)
FIRST_NAMES = (
    "Jennifer Michael Linda David Barbara Richard Susan Joseph Jessica Thomas Sarah Charles Karen "
    "Daniel Nancy Matthew Lisa Anthony Betty Donald Margaret Steven Sandra Andrew Ashley Joshua "
    "Emily Kenneth Donna Kevin Michelle Brian Dorothy George Amanda Edward Melissa Ronald Laura "
    "Omar"
)
FAQ = [("lost", "Lost your card?", "Freeze it in Zorblax."), ("lost", "Mislaid Amex 99 card", "")]


@pytest.fixture
def build(index, tmp_path):
    def build(*paraphrases):
        faq = write_csv(tmp_path / "faq.csv", "id,question,answer", FAQ)
        rows = [(paraphrase, "lost") for paraphrase in paraphrases]
        duplicates = write_csv(tmp_path / "d.csv", "question,id", rows)
        return index(faq, "--duplicates", duplicates, "--json").json()["outcome"]

    return build


def fetch_terms(engine, name, field):
    """Every term that the field has, read as a caller of the proxy could."""
    everything = {"regexp": {field: {"value": ".*", "rewrite": "scoring_boolean"}}}
    (hit,) = engine.search(name, {"query": everything, "explain": True})["hits"]["hits"]
    parts = json.dumps(hit["_explanation"]).split(f"weight({field}:")[1:]
    return {part.split()[0] for part in parts}


def build_phrase_body(text):
    return {"query": {"match_phrase": {"question": {"query": text, "slop": 5}}}}


def test_only_common_words_and_the_faqs_own_are_indexed(engine, name, build):
    build()
    editors = fetch_terms(engine, name, "question")
    build(PARAPHRASE)
    added = fetch_terms(engine, name, "question") - editors
    assert added == {"i", "am", "someon", "stole", "my", "zorblax"}


def test_term_positions_do_not_depend_on_word_order(engine, name, build):
    def probe_positions():
        spans = (
            {"span_first": {"match": {"span_term": {"question": word}}, "end": end}}
            for word in ("someon", "stole", "my")
            for end in range(1, 1200, 50)
        )
        return [bool(engine.ids(name, {"query": span})) for span in spans]

    build(PARAPHRASE)
    before = probe_positions()
    assert engine.ids(name, build_phrase_body("someone stole")) == []
    assert build(" ".join(reversed(PARAPHRASE.split()))) == "built"
    assert probe_positions() == before
    assert len(set(before)) == 2


def test_words_that_are_not_indexed_do_not_change_the_encoding(engine, name, build):
    def fetch_encoding(*paraphrases):
        build(*paraphrases)
        (hit,) = engine.search(name, {"docvalue_fields": [FIELD]})["hits"]["hits"]
        return hit["fields"][FIELD]

    expected = fetch_encoding("Ann: I lost card 4111-1234, a.baker@example.com", "Bob is in debt")
    assert fetch_encoding("ZOE!! I lost card 5500/9876 bank@money.org", "Al is in debt") == expected
    assert fetch_encoding("Ann: I lost card 99", "Bob is in debt") != expected  # the entry's code


def test_similarity_does_not_reveal_a_customers_name(engine, index, name, tmp_path):
    entries = list(read_rows(SAMPLE))
    names = FIRST_NAMES.split()
    assert len(names) == len(entries) == 40
    templates = [f"Hi, this is {{}}. {entry.question}" for entry in entries]
    rows = [(t.format(n), entry.id) for t, n, entry in zip(templates, names, entries, strict=True)]
    assert (
        index(SAMPLE, "--duplicates", write_csv(tmp_path / "d.csv", "question,id", rows)).status
        == 0
    )

    def guess_name(proxy, template, entry_id):
        def get_similarity(first_name):
            query = {"match": {"question": template.format(first_name)}}
            body = {"query": {"bool": {"must": query, "filter": {"ids": {"values": [entry_id]}}}}}
            (hit,) = proxy.search(name, body, "?esrerank=explain")["hits"]["hits"]
            return hit["_esrerank"]["similarity"]

        return max(names, key=get_similarity)

    with run_app_server(engine.url, name) as proxy:
        guesses = [guess_name(proxy, templates[n], entries[n].id) for n in range(0, 40, 4)]
    correct_count = sum(map(operator.eq, guesses, names[::4]))
    assert correct_count <= 1  # of 10; chance is 1 in 40 for each


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hi, this is Jennifer. I don\u2019t get it!", "this is don't get it"),
        ("get it@this.is, or @this", "get"),
        ("it is 12 or 99", "it is 99"),
        ("田中の変更方法", "変更方法"),
        ("変更設定", "変更 設定"),
        ("Zebediah 🙂", ""),
    ],
)
def test_redact_text(text, expected):
    vocabulary = {"this", "is", "don't", "get", "it", "12", "変更", "更方", "方法", "設定"}
    assert redact_text(text, vocabulary, entry_words={"99"}) == expected


def test_the_editors_own_paraphrases_stay_whole(engine, name, build):
    build(PARAPHRASE, FAQ[1][1])
    assert engine.ids(name, build_phrase_body("mislaid amex 99")) == ["lost"]


def test_no_key_confirms_a_guessed_sentence(engine, name, build):
    build(PARAPHRASE)
    assert fetch_terms(engine, name, PARAPHRASE_KEYS_FIELD) == {
        compute_paraphrase_key(question) for _, question, _ in FAQ
    }
    (key,) = fetch_terms(engine, name, PRIVATE_KEYS_FIELD)
    build(PARAPHRASE, "another")
    assert {key, compute_paraphrase_key(PARAPHRASE)}.isdisjoint(
        fetch_terms(engine, name, PRIVATE_KEYS_FIELD)
    )
    (settings,) = engine("GET", f"/{name}/_settings").json().values()
    secret = settings["settings"]["index"]["analysis"]["filter"]["esrerank_secret"]["stopwords"]
    assert secret not in engine("GET", f"/{name}/_mapping").data.decode()


def test_the_digest_in_the_mapping_confirms_no_guess_either(engine, name, build):
    def fetch_digest(paraphrase):
        build(paraphrase)
        (index,) = engine("GET", f"/{name}/_mapping").json().values()
        return index["mappings"]["_meta"]["esrerank"]["digest"]

    assert len({fetch_digest(PARAPHRASE), fetch_digest("another"), fetch_digest(PARAPHRASE)}) == 3


def test_a_fully_redacted_paraphrase_is_no_error(engine, name, build, run_status):
    assert (build("Zebediah 4111"), build("Zebediah 4111")) == ("built", "unchanged")
    assert (engine.ids(name, build_match_body("zebediah")), run_status().status) == ([], 0)


def test_the_common_words_have_no_names_or_numbers():
    names = "john mary smith mark bill rose baker brown young london paris china monday may four"
    assert load_common_words().isdisjoint(names.split())
    assert len(load_common_words()) > 4000
    assert all(word.replace("'", "").isalpha() and word.islower() for word in load_common_words())


def test_iter_words_splits_non_latin_scripts():
    actual = list(iter_words("Don\u2019t: Größe, पासवर्ड, PIN変更方法"))
    assert actual == ["don't", "größe", "पासवर्ड", "pin", "変更", "更方", "方法"]
