"""`rank`, its verdict, its explanation and `compute_scores`, with no engine."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from esrerank.errors import InputError
from esrerank.model.documents import Document, get_passage_text
from esrerank.model.encoder import Model
from esrerank.model.manifest import Network
from esrerank.ranking.distance import Scorer
from esrerank.ranking.features import CONFIDENCE_FEATURES, FEATURE_GROUPS, FEATURES
from esrerank.ranking.rank import compute_scores, find_equivalent_candidates, rank
from esrerank.ranking.ranker import Ranker, load_ranker_weights
from esrerank.ranking.statistics import compute_statistics

from .. import format_2

QUESTIONS = [
    "Can I order without an account?",
    "Where is my order?",
    "How can I delete my account?",
]
FILLER = "The depot has four floors. Visitors sign in at the desk. The canteen serves soup. "
DISTANCES = st.lists(st.floats(0, 50) | st.just(math.nan), max_size=12).map(np.array)


@pytest.fixture(scope="module")
def ranker(model):
    return Ranker(model, Scorer("cpu"))


def rank_documents(ranker, text, documents, bm25_scores=None, *, with_statistics=False):
    documents = [Document(each) if isinstance(each, str) else each for each in documents]
    encodings = ranker.encode_documents(documents)
    dimensions = ranker.model.manifest.dimensions
    statistics = compute_statistics(encodings, dimensions) if with_statistics else None
    query = ranker.encode_query(text, searches_other_fields=False, statistics=statistics)
    scores = None if bm25_scores is None else np.array(bm25_scores, float)
    return rank(query, ranker.create_candidates(encodings, scores))


@pytest.mark.parametrize("bm25_scores", [None, [1.2, 0, 1.0], [0, 0, 0], [1.0, 0, 0]])
def test_paraphrase_is_first_for_any_bm25_scores(ranker, bm25_scores):
    ranking = rank_documents(ranker, "I want to close my account for good", QUESTIONS, bm25_scores)
    assert ranking.order[0] == ranking.best == 2


def test_equal_texts_are_ordered_by_bm25_and_then_by_position(ranker):
    copies = ["Where is my order?"] * 9
    assert rank_documents(ranker, "track my order", copies, [1] * 9).order == list(range(9))
    assert rank_documents(ranker, "track my order", copies[:3], [1, 3, 2]).order == [1, 2, 0]


KEYWORD_TITLES = ["How do I pay?", "Which card is on the poster?", "Can I use a credit card?"]


def test_top_hit_with_every_keyword_in_its_title_stays_first(ranker):
    nearer = rank_documents(ranker, "card", KEYWORD_TITLES, [0, 2, 2]).best
    for top_hit in (1, 2):
        scores = [0, 1.99, 1.99]
        scores[top_hit] = 2
        assert rank_documents(ranker, "card", KEYWORD_TITLES, scores).best == top_hit
        assert rank_documents(ranker, "a card", KEYWORD_TITLES, scores).best == nearer
        assert rank_documents(ranker, "debit card", KEYWORD_TITLES, scores).best == 2


def test_known_duplicate_outranks_a_keyword_match(ranker):
    documents = [Document(KEYWORD_TITLES[0], (), (), ("card",)), KEYWORD_TITLES[1]]
    assert rank_documents(ranker, "card", documents, [1.9, 2]).best == 0


def test_candidate_order_does_not_change_the_distances(ranker):
    forward = rank_documents(ranker, "close account", QUESTIONS, [2, 0, 1])
    backward = rank_documents(ranker, "close account", QUESTIONS[::-1], [1, 0, 2])
    assert backward.adjusted_distances[::-1] == pytest.approx(forward.adjusted_distances, abs=1e-5)


def test_distance_is_scaled_l1(ranker, model):
    query_vector, *title_vectors = model.encode(["close account", *QUESTIONS]).astype(int)
    expected = model.manifest.scale * np.abs(title_vectors - query_vector).sum(axis=1)
    assert rank_documents(ranker, "close account", QUESTIONS).distances == pytest.approx(expected)


def test_candidate_with_no_vector_keeps_its_position(ranker):
    ranking = rank_documents(ranker, "delete my account", ["🙂", *QUESTIONS], [4, 3, 2, 1])
    assert (ranking.order[:2], ranking.best) == ([0, 3], 3)
    assert math.isnan(ranking.adjusted_distances[0])
    assert (ranking.explain(0), ranking.compute_relevance()[0]) == (None, 0)
    assert ranking.confidence > 0.5


@pytest.mark.parametrize(("text", "questions"), [("🙂", QUESTIONS), ("pay", ["🙂"]), ("pay", [])])
def test_order_is_unchanged_if_nothing_has_a_distance(ranker, text, questions):
    ranking = rank_documents(ranker, text, questions, range(len(questions)))
    assert (ranking.order, ranking.best) == (list(range(len(questions))), None)
    assert (ranking.confidence, ranking.get_verdict(0)) == (0, "none")


TEXTS = st.lists(st.sampled_from("pay card the 402 error mp3 🙂 ? . 密码".split()), max_size=8)
TEXTS = TEXTS.map(" ".join)


@given(
    TEXTS,
    st.lists(
        st.builds(Document, TEXTS, st.none() | st.tuples(TEXTS), st.tuples(TEXTS)), max_size=7
    ),
    st.booleans(),
)
def test_any_documents_get_finite_features_and_a_valid_order(ranker, text, documents, flag):
    bm25_scores = [index % 3 for index in range(len(documents))]
    ranking = rank_documents(ranker, text, documents, bm25_scores, with_statistics=flag)
    assert sorted(ranking.order) == list(range(len(documents)))
    assert 0 <= ranking.confidence <= 1
    assert ranking.get_verdict(0) in ("answer", "suggestion", "none")
    assert np.array_equal(np.isnan(ranking.adjusted_distances), np.isnan(ranking.distances))
    assert np.isfinite(list((ranking.confidence_features or {}).values())).all()


def test_feature_names_are_the_ones_that_are_computed(ranker):
    ranking = rank_documents(ranker, "close account", QUESTIONS, [2, 0, 1])
    assert sorted(ranking.features.values) == sorted(FEATURES)
    assert sorted(ranking.confidence_features) == sorted(CONFIDENCE_FEATURES)


def test_best_passage_of_a_long_body_ranks_it_and_is_named(ranker):
    sentence = "Refunds reach your bank account within five days."
    bodies = [(FILLER * 200,), (FILLER * 190 + sentence + " " + FILLER * 10,)]
    documents = [Document("Handbook", body) for body in bodies]
    ranking = rank_documents(ranker, "when do I get my money back", documents)
    assert ranking.best == 1
    assert sentence in get_passage_text(bodies[1], ranking.get_passage_index(1))


def test_explanation_accounts_for_the_difference_between_two_hits(ranker):
    documents = [
        Document("What does error 402 mean?", ("Your card was declined.",)),
        Document("Why can I not open the page?", (FILLER * 3 + "Error 403 means forbidden.",)),
        Document("Where is my order?", ()),
    ]
    ranking = rank_documents(ranker, "what does error 403 mean", documents, [3, 2, 0])
    first, second, third = (ranking.explain(position) for position in range(3))
    assert ranking.best == 1
    assert first.similarity > second.similarity == pytest.approx(math.exp(-second.distance))
    assert (first.passage_index, second.passage_index, third.passage_index) == (0, 1, None)
    assert list(first.contributions) == list(FEATURE_GROUPS)
    gain = sum(second.contributions.values()) - sum(first.contributions.values())
    assert gain == pytest.approx(-np.diff(ranking.adjusted_distances)[0], abs=1e-3)
    assert first.contributions["title"] > second.contributions["title"]
    assert first.contributions["codes"] < second.contributions["codes"]


@pytest.mark.parametrize(
    ("text", "document", "expected"),
    [
        ("How do I export my routes?", "How do I import my routes?", True),
        ("How do I export?", "How do I import?", True),
        ("withdraw money", "How do I deposit money into my wallet?", True),
        ("Hi, how do I export my routes? Thanks", "How do I import my routes?", True),
        ("What time does the depot close today?", "What time does the depot open?", True),
        ("How do I turn off notifications?", "How do I turn on notifications?", True),
        ("How do I turn notifications on?", "How do I turn off notifications?", True),
        ("How do I log out?", "How do I log in?", True),
        ("How do I send money from my bank?", "How do I send money to my bank?", True),
        ("Can I order with an account?", "Can I order without an account?", True),
        ("Why is my account not locked?", "Why is my account locked?", True),
        ("Why can't I log in?", "Why can I not log in?", False),
        ("How to remove a card from my wallet", "How to remove my wallet's card", False),
        ("Hi, how do I import my routes? Thanks", "How do I import my routes?", False),
        ("How do I import my routes?", "How do I import my routes?", False),
        ("import routes", "How do I import my routes?", False),
        ("How do I reset my pasword?", "How do I reset my password?", False),
        ("I was billed two times", "Why was I charged twice?", False),
        ("close my account", Document("Can I delete my account?", (), ("close it",)), False),
        (
            "close my account",
            Document("Can I delete my account?", (), (), ("close account",)),
            False,
        ),
    ],
)
def test_one_word_substitution_is_at_most_a_suggestion(ranker, text, document, expected):
    ranking = rank_documents(ranker, text, [document])
    assert ranking.is_substitution(0) is expected
    assert ranking.get_verdict(0) == ("suggestion" if expected else "answer")


@pytest.mark.parametrize(
    ("text", "title", "expected"),
    [
        ("PayPal", "Which payment methods do you accept?", False),
        ("Norway", "Do you ship to Sweden?", False),
        ("Do you ship to Norway?", "Do you ship to Sweden?", False),
        ("What does error 402 mean?", "What does error 403 mean?", False),
        ("close my account", "How can I delete my account?", False),
        ("I want to delete my account", "How can I delete my account?", True),
        ("I got billed two times", "Why was I charged twice?", True),
    ],
)
def test_equivalent_candidate_asks_the_same_thing(ranker, text, title, expected):
    candidates = ranker.create_candidates(ranker.encode_documents([Document(title)]))
    assert find_equivalent_candidates(ranker.encode_query(text), candidates).tolist() == [expected]


def test_subject_term_does_not_change_the_reported_distance(ranker):
    documents = [
        Document(f"How do I {verb} the pedelec?") for verb in "lock ride sell buy fix".split()
    ]
    ranking = rank_documents(ranker, documents[0].title, documents, with_statistics=True)
    assert ranking.query.subject is not None
    assert (ranking.best, ranking.distances[0], ranking.get_verdict(0.8)) == (0, 0, "answer")


def test_relevance_is_split_by_one_half(ranker):
    texts = [
        "The canteen serves soup at noon.",
        "Purchases can be returned within thirty days, and we repay the full price to the "
        "original card.",
        "Bananas are yellow.",
    ]
    relevance = ranker.rank_texts("can I get my money back", texts).compute_relevance()
    assert (relevance > 0.5).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("text", "relevant", "unrelated"),
    [
        ("Как изменить пароль?", "Изменить пароль можно в настройках.", "Бананы жёлтые."),
        ("12345", "Order 12345", "67890"),
    ],
)
def test_relevance_follows_the_terms_if_the_model_cannot_read_the_query(
    ranker, text, relevant, unrelated
):
    relevance = ranker.rank_texts(text, [unrelated, relevant]).compute_relevance()
    assert (relevance > 0.5).tolist() == [False, True]


@pytest.mark.parametrize(
    "text", ["🙂", "xqzvbk wjfhgp", "zzzzzz", "E48213", "Как изменить пароль?"]
)
def test_query_with_no_known_word_gets_no_dense_retrieval(ranker, text):
    query = ranker.encode_query(text)
    assert max(query.strict_max_distance, query.loose_max_distance) < 0


@pytest.mark.parametrize("text", ["wifi", "instalmets", "error E48213"])
def test_short_or_misspelt_word_gets_dense_retrieval(ranker, text):
    query = ranker.encode_query(text)
    assert 0 < query.strict_max_distance <= query.loose_max_distance


def test_multilingual_model_gets_dense_retrieval_in_any_script():
    model = Model()
    model.manifest = replace(model.manifest, multilingual=True)
    ranker, weights = Ranker(model, Scorer("cpu")), load_ranker_weights(model.manifest)
    query = ranker.encode_query("Как изменить пароль?")
    assert (query.subword_ratio, query.loose_max_distance) == (0, weights.loose_max_distance)
    assert ranker.encode_query("xqzvbk wjfhgp").loose_max_distance < 0


def test_ranker_of_a_format_2_manifest_is_used():
    model = Model(format_2.MODEL)
    stored = json.loads((format_2.MODEL / "manifest.json").read_text())["ranker"]
    ranking = Ranker(model, Scorer("cpu")).rank_texts(QUESTIONS[1], QUESTIONS)
    weights = ranking.query.weights
    assert weights.correction.inputs == stored["correction"]["inputs"]
    assert weights.loose_max_distance == stored["far"]
    assert ranking.best == ranking.compute_relevance().argmax() == 1
    assert ranking.confidence > 0.5


def test_weights_with_unknown_inputs_are_refused():
    model = Model()
    correction = Network({"luck": [1.0]}, [0.0], [])
    weights = replace(load_ranker_weights(model.manifest), correction=correction)
    model.manifest = replace(model.manifest, ranker=weights)
    with pytest.raises(InputError, match=r"unknown inputs \['luck'\]"):
        Ranker(model, Scorer("cpu"))


def test_score_is_the_floor_plus_the_factor_times_the_similarity():
    order, scores = compute_scores(np.array([0.5, 0.2, 0.1]), 3.0, np.array([2.0, 1.0, 0.0]))
    assert order == [0, 1, 2]
    assert scores == pytest.approx([3 + 2 * math.exp(-0.5), 3 + math.exp(-0.2), 3])


@given(DISTANCES)
def test_scores_never_rise_and_never_fall_below_the_floor(distances):
    order, scores = compute_scores(distances, 2.0)
    assert sorted(order) == list(range(len(distances)))
    assert scores == sorted(scores, reverse=True)
    assert min(scores, default=2) >= 2
    unknown_positions = np.flatnonzero(np.isnan(distances)).tolist()
    assert [order[position] for position in unknown_positions] == unknown_positions
