"""Subject terms, and the statistics and word frequencies that they are found by."""

import pytest

from esrerank.model.documents import Document, encode_documents
from esrerank.model.terms import hash_term, split_terms
from esrerank.ranking.distance import Scorer
from esrerank.ranking.rank import rank
from esrerank.ranking.ranker import Ranker
from esrerank.ranking.statistics import compute_statistics
from esrerank.ranking.subject import find_subject_terms
from esrerank.training.ranker.common_terms import find_common_terms

DOCUMENTS = [
    Document("What is a samovar?", ("A samovar heats water for tea. Ours is the Kirova.",)),
    Document("How much does the Kirova cost?", ("The samovar is 90 euros, with a teapot.",)),
    Document("How do I clean the Kirova?", ("Rinse the samovar with water and vinegar.",)),
    Document("How big is the Kirova?", ("The samovar holds four litres of water.",)),
    Document("Is the Kirova safe for children?", ("Keep the hot samovar and its water away.",)),
    Document("Can the Kirova be repaired?", ("Drain the water, and send us the samovar.",)),
]


@pytest.fixture(scope="module")
def encodings(model):
    return encode_documents(model, DOCUMENTS)


@pytest.fixture(scope="module")
def statistics(model, encodings):
    return compute_statistics(encodings, model.manifest.dimensions)


def test_statistics_count_each_document_once(statistics):
    samovar = hash_term(*split_terms("samovar"))
    assert statistics.document_count == statistics.document_frequencies[samovar] == 6
    assert statistics.title_frequencies[samovar] == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("samovar price", "price"),
        ("is the Kirova samovar-safe?", "is the -safe?"),
        ("what is a samovar", None),  # nothing else is left
        ("water price", None),  # a general word, though five of six entries have it
        ("teapot price", None),  # a rare word, which only one entry has
    ],
)
def test_subject_term_is_frequent_in_the_index_and_rare_elsewhere(statistics, text, expected):
    subject = find_subject_terms(text, split_terms(text), statistics)
    assert (subject and subject.remaining_text) == expected


@pytest.mark.parametrize(
    ("text", "expected"), [("samovar price", 1), ("samovar size", 3), ("what is a samovar", 0)]
)
def test_subject_term_does_not_decide_the_order(model, encodings, statistics, text, expected):
    ranker = Ranker(model, Scorer("cpu"))
    query = ranker.encode_query(text, statistics=statistics)
    assert rank(query, ranker.create_candidates(encodings)).best == expected


def test_common_terms_are_sorted_by_frequency():
    texts = ["the cats", "the cat and the dog", "the dogs", "the cat"] * 2000 + ["samovar"]
    assert find_common_terms(texts) == ["the", "cat", "dog", "and"]
