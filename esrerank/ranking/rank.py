"""The one ranking function: for searches, `answer`, `/rerank`, the Python API and evaluation.

    adjusted distance = scale * L1 + a learned correction

docs/ranking.md explains the correction, the confidence and the verdict.
"""

from dataclasses import dataclass
from functools import cached_property
from math import exp, isnan
from typing import Literal, NamedTuple

import numpy as np

from ..model.manifest import Network
from ..model.terms import STOP_WORDS
from .candidates import Candidates, Flags, Floats
from .features import (
    FEATURE_GROUPS,
    Features,
    extract_confidence_features,
    extract_features,
    stack_features,
)
from .query import Query
from .substitution import is_substitution

CODE_CONFLICT_MARGIN = 0.25  # how far an entry about another code stays behind one about this code
CODE_CONFLICT_FACTOR = 0.2  # multiplies the confidence in an entry about another code
ENGINE_MATCH_MARGIN = 0.05  # how far a hit that a synonym or keywords found stays ahead
MAX_KEYWORDS = 3
MIN_TIED_SCORE_SHARE = 0.997  # of the top BM25 score, which an additive boost rounds
SUGGESTION_THRESHOLD = 0.15  # of the confidence
MAX_SUGGESTION_DISTANCE = 1.0  # one off-topic search in ten has an entry this near
MAX_EQUIVALENT_DISTANCE = 0.75
EXPLANATION_DECIMALS = 4

Verdict = Literal["answer", "suggestion", "none"]


class HitExplanation(NamedTuple):
    distance: float
    similarity: float
    passage_index: int | None
    # By feature group, the distance by which it moved the hit ahead of the average candidate.
    contributions: dict[str, float]


@dataclass(frozen=True)
class Ranking:
    """Both arrays are by candidate, with NaN where the model can read no text on either side."""

    adjusted_distances: Floats  # lower is better
    distances: Floats  # scale * L1, to the nearest of the title and its paraphrases
    query: Query
    candidates: Candidates
    features: Features | None = None  # None if no candidate has a distance

    @cached_property
    def order(self) -> list[int]:
        """The candidates' positions, best first."""
        return _sort_positions(self.adjusted_distances)

    @cached_property
    def best(self) -> int | None:
        """The position of the best candidate that has a distance."""
        if self.features is None:
            return None
        return int(np.fmin(self.adjusted_distances, np.inf).argmin())

    @cached_property
    def confidence_features(self) -> dict[str, float] | None:
        """The inputs of the confidence network, by name."""
        if self.features is None or self.best is None:
            return None
        distances = self.adjusted_distances
        return extract_confidence_features(self.query, self.features, distances, self.best)

    @cached_property
    def confidence(self) -> float:
        """The probability that the best candidate answers the query."""
        query, values = self.query, self.confidence_features
        if self.features is None or values is None:
            return 0.0
        network = query.weights.confidence
        inputs = np.array([[values[name]] for name in network.inputs])
        probability = _compute_sigmoid(evaluate_network(network, inputs)).item()
        nearest_distance = min(values["distance"], values["answer_distance"])
        is_near = nearest_distance <= min(MAX_SUGGESTION_DISTANCE, query.loose_max_distance)
        if is_near or values["synonym_match"]:  # it is plausible even with no term in common
            probability = max(probability, SUGGESTION_THRESHOLD)
        if query.terms.code_columns and _find_code_conflicts(query, self.features)[self.best]:
            probability *= CODE_CONFLICT_FACTOR
        if not query.is_readable and not values["synonym_match"]:
            probability *= values["in_entry"] ** 4  # only the terms can tell
        return probability

    def get_verdict(self, threshold: float, title: str = "") -> Verdict:
        """Return how to offer the best candidate. An answer needs a confidence of `threshold`.

        `title` is that candidate's title, if its text is known.
        """
        if self.best is None:
            return "none"
        if self.confidence >= threshold:
            return "suggestion" if self.is_substitution(self.best, title) else "answer"
        return "suggestion" if self.confidence >= SUGGESTION_THRESHOLD else "none"

    def is_substitution(self, position: int, title: str = "") -> bool:
        """Return whether the query is the `title` at `position` with one word replaced."""
        features = self.features
        return features is not None and is_substitution(self.query, features, position, title)

    def get_nearest_distances(self) -> Floats:
        """Return each candidate's distance to its nearest title, paraphrase or passage."""
        if self.features is None:
            return self.distances
        has_passages = self.candidates.encodings.headers["passage_count"] > 0
        nearest = np.minimum(self.distances, self.features.values["answer_distance"])
        return np.where(has_passages, nearest, self.distances)

    def get_passage_index(self, position: int) -> int | None:
        """Return the index of the best passage of the candidate at `position`, if it has any."""
        if self.features is None or not self.candidates.encodings.headers["has_body"][position]:
            return None
        start, end = self.features.passage_starts[position : position + 2]
        return int(self.features.passage_costs[start:end].argmin()) if end > start else None

    def explain(self, position: int) -> HitExplanation | None:
        """Return why the candidate at `position` has its rank, or None if it has no distance."""
        if isnan(distance := float(self.distances[position])):
            return None
        contributions = {
            group: round(float(values[position]), EXPLANATION_DECIMALS) + 0.0  # never -0.0
            for group, values in self._contributions.items()
        }
        passage_index = self.get_passage_index(position)
        return HitExplanation(distance, exp(-distance), passage_index, contributions)

    def compute_relevance(self) -> Floats:
        """Return each candidate's probability of being relevant. None exceeds a better one's."""
        relevance, network = np.zeros(self.candidates.size), self.query.weights.relevance
        if self.features is not None and network is not None:
            inputs = stack_features(self.features.values, list(network.inputs), len(relevance))
            probabilities = _compute_sigmoid(evaluate_network(network, inputs))
            if not self.query.is_readable:
                probabilities *= np.sqrt(self.features.values["in_entry"])
            order = [position for position in self.order if not isnan(self.distances[position])]
            relevance[order] = np.minimum.accumulate(probabilities[order])
        return relevance

    @cached_property
    def _contributions(self) -> dict[str, Floats]:
        assert self.features is not None
        network, has_distance = self.query.weights.correction, ~np.isnan(self.distances)
        inputs = stack_features(self.features.values, list(network.inputs), len(has_distance))
        by_input = _attribute_output(network, inputs, inputs[:, has_distance].mean(axis=1))
        costs = {
            group: by_input[[name in names for name in network.inputs]].sum(axis=0)
            for group, names in FEATURE_GROUPS.items()
        }
        costs["title"] += self.features.values["distance"]
        corrected = evaluate_network(network, inputs) + np.asarray(self.features.values["distance"])
        costs["bm25"] += _compute_engine_bonuses(
            self.query, self.candidates, self.features, corrected
        )
        # What remains is the penalty for a conflicting code, and a constant.
        costs["codes"] += self.adjusted_distances - sum(costs.values())
        return {group: cost[has_distance].mean() - cost for group, cost in costs.items()}


def rank(query: Query, candidates: Candidates) -> Ranking:
    """Return the ranking of `candidates` for `query`."""
    if not len(query.vectors) or not candidates.encodings.vectors.any():
        unknown = np.full(candidates.size, np.nan)
        return Ranking(unknown, unknown, query, candidates)
    return rank_features(query, candidates, extract_features(query, candidates))


def rank_features(query: Query, candidates: Candidates, features: Features) -> Ranking:
    """Return the ranking from `features`. Only this part of `rank` depends on the weights."""
    network, distances = query.weights.correction, features.semantic.distances
    inputs = stack_features(features.values, list(network.inputs), candidates.size)
    adjusted = evaluate_network(network, inputs) + np.asarray(features.values["distance"])
    adjusted[np.isnan(distances)] = np.nan
    adjusted += _compute_engine_bonuses(query, candidates, features, adjusted)
    adjusted += _compute_code_penalties(query, features, adjusted)
    # Only differences were learned, so the lowest is set to the least distance. Rounding keeps
    # equal entries equal, whichever lanes of a matrix product they fell in.
    adjusted += np.fmin.reduce(distances) - np.fmin.reduce(adjusted)
    return Ranking(adjusted.round(6), distances, query, candidates, features)


def find_equivalent_candidates(query: Query, candidates: Candidates) -> Flags:
    """Return which of `candidates`, each judged alone, ask the same thing as `query`."""
    ranking = rank(query, candidates)
    is_equivalent = ranking.distances <= MAX_EQUIVALENT_DISTANCE
    if ranking.features is not None:
        is_equivalent &= ~_find_code_conflicts(query, ranking.features)
    for position in np.flatnonzero(is_equivalent).tolist():
        is_equivalent[position] = not ranking.is_substitution(position)
    return is_equivalent


def compute_scores(
    adjusted_distances: Floats, floor: float, factors: Floats | None = None
) -> tuple[list[int], list[float]]:
    """Return the positions, best first, and their scores: floor + factor * exp(-distance).

    The scores never rise along the list, so a candidate with no distance gets an adjacent score.
    """
    if factors is not None:
        with np.errstate(divide="ignore"):
            adjusted_distances = adjusted_distances - np.log(factors.clip(0))
    order = _sort_positions(adjusted_distances)
    sorted_distances = adjusted_distances[order].tolist()
    last_known = next((distance for distance in sorted_distances if not isnan(distance)), 0.0)
    scores = []
    for distance in sorted_distances:
        if not isnan(distance):
            last_known = distance
        scores.append(floor + exp(-last_known))
    return order, scores


def evaluate_network(network: Network, inputs: Floats) -> Floats:
    """Return the output of `network` for each column of `inputs`, whose rows are its inputs."""
    input_weights, biases, output_weights = network.arrays
    sums = input_weights @ inputs + biases
    return sums[0] + output_weights @ np.tanh(sums[1:].astype(np.float32))  # float32 is faster


def _attribute_output(network: Network, inputs: Floats, baseline: Floats) -> Floats:
    """Return each input's part of the output's change from `baseline`: its integrated gradient."""
    input_weights, biases, output_weights = network.arrays
    differences = inputs - baseline[:, None]
    starts = (input_weights @ baseline[:, None] + biases)[1:]
    changes = input_weights[1:] @ differences
    changes[np.abs(changes) < 1e-9] = 1e-9
    mean_slopes = (np.tanh(starts + changes) - np.tanh(starts)) / changes
    hidden_gradients = input_weights[1:].T @ (output_weights[:, None] * mean_slopes)
    return differences * (input_weights[0][:, None] + hidden_gradients)


def _compute_engine_bonuses(
    query: Query, candidates: Candidates, features: Features, adjusted: Floats
) -> Floats | float:
    """Return the changes to `adjusted` that keep BM25's top hit first where it knows better."""
    is_match = np.logical_or(
        features.values["synonym_match"], _find_keyword_matches(query, candidates, features)
    )
    if not is_match.any():
        return 0.0
    best_match = np.fmin.reduce(np.where(is_match, adjusted, np.nan))
    best_other = np.fmin.reduce(np.where(is_match, np.nan, adjusted))
    return is_match * np.fmin(0, best_other - ENGINE_MATCH_MARGIN - best_match)


def _find_keyword_matches(query: Query, candidates: Candidates, features: Features) -> Flags | bool:
    """Flag the hits with BM25's top score whose titles have every word of a keyword search.

    Among titles that all have the words, an embedding of so few cannot choose better. A paraphrase
    can, since it records what users mean by them.
    """
    terms, scores, semantic = query.terms, candidates.bm25_scores, features.semantic
    if terms.token_count > MAX_KEYWORDS or scores is None or not STOP_WORDS.isdisjoint(terms.texts):
        return False
    if semantic.paraphrase_gains[np.fmin(semantic.distances, np.inf).argmin()] > 0:
        return False
    has_every_term = features.lexical.in_title[:, terms.is_content | terms.is_subject].all(axis=1)
    return has_every_term & (scores >= MIN_TIED_SCORE_SHARE * scores.max()) & (scores > 0)


def _compute_code_penalties(query: Query, features: Features, adjusted: Floats) -> Floats | float:
    """Return the changes to `adjusted` that keep an entry about another code behind.

    To the encoder, "error 402" and "error 403" are almost the same text.
    """
    if not query.terms.code_columns:
        return 0.0
    conflicts = _find_code_conflicts(query, features)
    agrees = features.lexical.in_entry[:, query.terms.code_columns].any(axis=1) & ~conflicts
    best_agreeing = np.fmin.reduce(adjusted[agrees], initial=np.nan)
    best_conflicting = np.fmin.reduce(adjusted[conflicts], initial=np.nan)
    return conflicts * np.fmax(0, best_agreeing - best_conflicting + CODE_CONFLICT_MARGIN)


def _find_code_conflicts(query: Query, features: Features) -> Flags:
    """Return which titles have a code of the same kind as one of the query's that they lack."""
    terms, lexical = query.terms, features.lexical
    has_kind = lexical.in_paraphrases[:, terms.kind_columns]  # kinds share the paraphrases' list
    return np.logical_or.reduce(has_kind & ~lexical.in_entry[:, terms.code_columns], axis=1)


def _compute_sigmoid(logits: Floats) -> Floats:
    return (1 + np.tanh(logits / 2)) / 2  # this form cannot overflow


def _sort_positions(distances: Floats) -> list[int]:
    """Ties keep their order, and a NaN keeps its position."""
    order = distances.argsort(kind="stable")  # this puts any NaN last
    if len(distances) and isnan(distances[order[-1]]):
        known_positions = np.flatnonzero(~np.isnan(distances))
        sorted_known = order[: len(known_positions)]
        order = np.arange(len(distances))
        order[known_positions] = sorted_known
    return order.tolist()
