"""The features of the engine's BM25 scores, and our own estimate of those scores."""

from typing import NamedTuple

import numpy as np

from ..model.codec import Indices
from .candidates import Candidates, FeatureValues, Flags, Floats
from .query import Query

BM25_K1, BM25_B = 1.2, 0.75  # the engine's defaults
TITLE_BOOST = 2.0  # assumed of the caller's query
COMPLETE_COVERAGE = 0.9999
MIN_SYNONYM_RESIDUAL, MAX_OTHER_RESIDUAL = 0.25, 0.15  # of the top BM25 score
MIN_SYNONYM_HITS = 3  # with fewer, any estimate would fit the others
MIN_SHARE = 1e-6  # of the top BM25 score, for a hit that counts as a match
BM25_FEATURES = (
    *("bm25", "matched", "bm25_explained", "bm25_blind", "bm25_surplus", "top_hit_surplus"),
    *("scarcity", "lead", "unexplained", "elsewhere", "blind", "search_surplus"),
)


class ExpectedScores(NamedTuple):
    """Our estimate of each candidate's BM25 score, up to a factor, from the terms that we see."""

    with_all_terms: Floats
    without_stop_words: Floats  # as an `english` analyzer would give
    without_subject_terms: Floats  # and without stop words


def saturate_counts(counts: Indices, lengths: Indices, mean_length: float) -> Floats:
    """Return BM25's term frequency factor, from 0 to 1."""
    norms = BM25_K1 * (1 - BM25_B) + BM25_K1 * BM25_B / max(1, mean_length) * lengths
    return counts / (counts + norms[:, None])


def estimate_scores(query: Query, title_scores: Floats, body_scores: Floats) -> ExpectedScores:
    """Return the best field's score. The arguments are [candidates, terms of `query`]."""
    terms = query.terms
    every_term = np.ones_like(terms.is_subject)
    is_indexed = ~terms.is_engine_stop_word
    term_sets = np.array([every_term, is_indexed, is_indexed & ~terms.is_subject]).T
    scores = TITLE_BOOST * (title_scores @ term_sets)
    if query.searches_other_fields:
        scores = np.maximum(scores, body_scores @ term_sets)
    return ExpectedScores(*scores.T)


def compute_bm25_features(
    query: Query, candidates: Candidates, coverage: Floats, expected: ExpectedScores
) -> FeatureValues:
    """Return the features of the engine's scores, without the part that subject terms earned."""
    scores = candidates.bm25_scores
    if scores is None or scores.max() <= 0:
        return dict.fromkeys(BM25_FEATURES, 0.0)
    shares = scores / scores.max()
    # A surplus shows that the engine matched a synonym, a private paraphrase or another field. Its
    # analyzer is unknown, so the surplus must hold with stop words and without them.
    surplus = np.minimum(
        _compute_residuals(shares, expected.with_all_terms, scores > 0),
        _compute_residuals(shares, expected.without_stop_words, scores > 0),
    ).clip(0)
    surplus *= coverage < COMPLETE_COVERAGE
    if query.subject:
        kept = (expected.without_subject_terms + 1e-9) / (expected.without_stop_words + 1e-9)
        shares = surplus + (shares - surplus) * kept
        if shares.max() < MIN_SHARE:
            return dict.fromkeys(BM25_FEATURES, 0.0)
        shares /= shares.max()
    top_index, is_match = shares.argmax(), shares >= MIN_SHARE
    has_body = candidates.encodings.headers["has_body"][top_index]
    is_body_unknown = query.searches_other_fields and not has_body
    return {
        "bm25": shares,
        "matched": is_match,
        "bm25_explained": shares * coverage,
        "bm25_blind": shares * is_body_unknown,
        "bm25_surplus": surplus,
        "top_hit_surplus": surplus * (shares == 1),
        "search_surplus": surplus[top_index],
        "scarcity": 1 / np.count_nonzero(is_match),
        "lead": 1 - np.sort(shares)[-2] if len(shares) > 1 else 1.0,
        "unexplained": 1 - coverage[top_index],
        "elsewhere": query.searches_other_fields,
        "blind": is_body_unknown,
    }


def find_synonym_match(
    query: Query, candidates: Candidates, expected: ExpectedScores
) -> Flags | float:
    """Flag BM25's top hit if `expected` predicts every score well, except that hit's.

    The engine then matched that hit by a term that we cannot see, as its synonyms do.
    """
    scores = candidates.bm25_scores
    if scores is None or np.count_nonzero(scores > 0) < MIN_SYNONYM_HITS:
        return 0.0
    top_index = scores.argmax()
    header = candidates.encodings.headers[top_index]
    has_unseen_text = header["has_paraphrases"] or header["has_lost_paraphrases"]
    if has_unseen_text or (query.searches_other_fields and not header["has_body"]):
        return 0.0
    shares, is_top = scores / scores[top_index], np.arange(len(scores)) == top_index
    is_other_match = (scores > 0) & ~is_top
    errors = []
    for expected_scores in (expected.with_all_terms, expected.without_stop_words):
        residuals = _compute_residuals(shares, expected_scores, is_other_match)
        if residuals[top_index] < MIN_SYNONYM_RESIDUAL:
            return 0.0
        errors.append(np.abs(residuals[is_other_match]).max())
    return is_top if min(errors) <= MAX_OTHER_RESIDUAL else 0.0


def _compute_residuals(shares: Floats, expected_scores: Floats, is_fitted: Flags) -> Floats:
    """Return `shares` less `expected_scores`, which are scaled to fit the hits of `is_fitted`."""
    ratios = np.sort(expected_scores[is_fitted] / shares[is_fitted])
    median_ratio = (ratios[len(ratios) // 2] + ratios[(len(ratios) - 1) // 2]) / 2
    return shares - expected_scores / max(median_ratio, 1e-9)
