"""The named inputs of the ranker's networks. The names are stored in a model's manifest."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np

from .candidates import Candidates, FeatureValues, Floats
from .lexical_features import LexicalMatch, match_terms
from .query import Query
from .semantic_features import UNRELATED_DISTANCE, SemanticMatch, match_vectors

TEMPERATURE = 0.08  # an adjusted distance that is lower by this is e times as likely to be right
PASSAGE_COVERAGE_WEIGHT = 0.3  # in units of distance, for choosing the best passage

# A gap is a distance less the least one among the candidates. An explanation sums by group.
FEATURE_GROUPS = {
    "title": (
        "distance",  # to the title, or to its nearest paraphrase
        "behind",  # the gap of `distance`
        "behind_squared",
        "euclidean",  # what L2 adds to `distance`, in tenths; L1 estimates a cosine with noise
        "spread",  # how much further a long query's segments are on average than its nearest
        "whitened_title_gap",
        "centrality",  # the title's cosine to the index's mean title
        "log_title_length",
        "has_duplicates",  # it has paraphrase vectors
        "unread_duplicates",  # BM25 knows its paraphrases, but another model encoded them
    ),
    "passages": (
        "answer_distance",  # to the nearest passage, or to the title if there is none
        "answer_behind",  # the gap of `answer_distance`
        "answer_nearer",  # by how much the nearest passage is nearer than the title, if it is
        "whitened_passage_gap",
        "nearest_vector_gap",  # of the title or a passage
        "best_passage_gap",  # of the passage that is best by distance and coverage together
        "body_gap",  # of the mean of all passages
        "has_answer",
        "log_passage_count",
    ),
    "terms": (
        "in_question",  # the title's coverage, with IDF from the candidates
        "in_entry",  # the same for the title, the paraphrases and the body together
        "all_in_question",
        "all_in_entry",
        "title_coverage",  # with IDF from the index
        "entry_coverage",
        "passage_coverage",  # the highest of any passage, with its title's terms
        "passage_coverage_gap",
        "title_phrase_coverage",  # the title's share of the query's bigrams
        "phrase_coverage",  # the highest of the title and any passage
        "of_question",  # the share of the title's content terms that the query has
        "matched_title_share",  # the same, weighted by IDF
        "body_score",  # BM25 of the body, from 0 to 1
        "body_score_share",  # as a share of the highest
    ),
    "codes": ("codes",),  # the share of the query's numbers and codes that the entry has
    "bm25": (
        "bm25",  # the engine's score, as a share of the highest
        "matched",  # whether the engine's query matched the entry
        "bm25_explained",  # `bm25` times `in_entry`, since even the top hit may be a weak match
        "bm25_blind",  # `bm25` times `blind`
        "bm25_surplus",  # the part of `bm25` that the entry's terms do not explain
        "top_hit_surplus",  # the same for BM25's top hit, and 0 for the others
        "synonym_match",  # it is the top hit, and the only one with a clear surplus
    ),
}
QUERY_FEATURES = (  # these are the same for every candidate
    "brevity",  # 1 / tokens
    "pieces",  # the subword ratio
    "coded",  # the share of the content terms that are numbers or codes
    "scarcity",  # 1 / the number of candidates that matched, or 0 if none did
    "lead",  # of BM25's top hit over its second, as a share of its score
    "unexplained",  # 1 - `in_entry` of BM25's top hit
    "search_surplus",  # `bm25_surplus` of BM25's top hit
    "elsewhere",  # the engine searched other fields than the title
    "blind",  # it did, and the body was not read
)
FEATURES = (*(name for names in FEATURE_GROUPS.values() for name in names), *QUERY_FEATURES)
CONFIDENCE_FEATURES = (
    *FEATURES,  # of the best candidate
    "margin",  # of its adjusted distance over all the others' together
    "stands_out",  # how much nearer it is than the tenth nearest
    "absent",  # the share of the query's content terms that no candidate has
    "codes_absent",  # the share of the query's codes that the best candidate lacks
)


class Features(NamedTuple):
    values: FeatureValues
    semantic: SemanticMatch
    lexical: LexicalMatch
    passage_costs: Floats  # for each passage of each candidate; the best has the lowest
    passage_starts: list[int]  # each candidate's first index in `passage_costs`, and then the end


def extract_features(query: Query, candidates: Candidates) -> Features:
    """Return the features of `candidates`. `query` and one candidate must have a vector."""
    semantic, lexical = match_vectors(query, candidates), match_terms(query, candidates)
    values = semantic.features | lexical.features
    passage_counts = candidates.encodings.headers["passage_count"]
    passage_costs = semantic.passage_distances - PASSAGE_COVERAGE_WEIGHT * lexical.passage_coverages
    best_costs = np.subtract(values["distance"], PASSAGE_COVERAGE_WEIGHT * values["title_coverage"])
    np.minimum.at(best_costs, np.arange(candidates.size).repeat(passage_counts), passage_costs)
    values["best_passage_gap"] = best_costs - best_costs.min()
    passage_starts = [0, *passage_counts.cumsum().tolist()]
    return Features(values, semantic, lexical, passage_costs, passage_starts)


def stack_features(values: FeatureValues, names: Sequence[str], size: int) -> Floats:
    """Return a matrix with a row for each of `names`, and `size` columns: the candidates."""
    matrix = np.empty((len(names), size))
    for row, name in enumerate(names):
        matrix[row] = values[name]
    return matrix


def extract_confidence_features(
    query: Query, features: Features, adjusted_distances: Floats, best: int
) -> dict[str, float]:
    """Return the value of each of CONFIDENCE_FEATURES for the candidate at `best`."""
    values = {
        name: float(value[best] if isinstance(value, np.ndarray) else value)
        for name, value in features.values.items()
    }
    odds = np.exp((adjusted_distances[best] - adjusted_distances) / TEMPERATURE)
    odds[best] = 0
    distances = np.asarray(features.values["distance"])
    tenth_distance = np.partition(distances, 9)[9] if len(distances) > 9 else UNRELATED_DISTANCE
    is_absent = ~np.logical_or.reduce(features.lexical.in_entry)[query.terms.is_content]
    return values | {
        "margin": -TEMPERATURE * log(np.fmax(odds, 0).sum() + 0.01),  # finite for a single hit
        "stands_out": float(tenth_distance - distances[best]),
        "absent": np.count_nonzero(is_absent) / max(1, len(is_absent)),
        "codes_absent": 1 - values["codes"] if query.terms.code_columns else 0.0,
    }
