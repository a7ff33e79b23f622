"""Fit a model's `Weights` to observed searches."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from esrerank.errors import InputError
from esrerank.model.manifest import Network, Weights
from esrerank.ranking.features import FEATURES

from .confidence import fit_confidence, get_confidence_inputs
from .network import ChoiceGroups, create_binary_groups, fit_network
from .observations import TEXTS, TITLES_ONLY, Observation
from .tasks import KINDS_BEYOND_TITLE

# The weight of each kind of search within one index. The synthetic ones preserve what the engine
# already does well.
CORRECTION_KIND_WEIGHTS = {
    "real": 6.0,
    "terse": 0.3,
    "long": 0.3,
    "keywords": 0.5,
    "half-typed": 0.4,
    "synonym": 0.15,
    "answer words": 0.6,
    "code": 0.15,
    "other field": 0.2,
}
CONFIDENCE_KIND_WEIGHTS = {
    "real": 6.0,
    "terse": 0.3,
    "long": 0.3,
    "keywords": 0.3,
    "half-typed": 0.2,
    "synonym": 0.1,
    "code": 0.1,
    "off-topic": 0.6,
    "off-topic word": 0.2,
    "nonsense": 0.2,
}
MISSING_ENTRY_WEIGHT = 0.5  # of a search repeated without its entry, as if the FAQ lacked it
UNKNOWN_LANGUAGE_WEIGHT = 0.3
DUPLICATES_WEIGHT = 2.0  # of an index that has known duplicates, since few tasks have any
UNKNOWN_BODY_WEIGHT = 4.0  # of a search that only the engine can judge, since we have just titles
MAX_CHOICES = 30
# The fit starts from this fixed blend, and weight decay pulls it back there.
INITIAL_TEMPERATURE, INITIAL_BM25_WEIGHT = 0.06, 0.1
# None of these depends on the other texts of a request, except through the IDF.
RELEVANCE_FEATURES = (
    *("distance", "answer_distance", "has_answer", "log_passage_count", "log_title_length"),
    *("passage_coverage", "phrase_coverage", "brevity", "pieces"),
)
# The share of off-topic searches that get a neighbor within each maximum distance.
STRICT_QUANTILE, LOOSE_QUANTILE, SINGLE_WORD_QUANTILE, SUBWORD_QUANTILE = 0.03, 0.35, 0.3, 0.1
DISTANCE_ROW, BM25_ROW = FEATURES.index("distance"), FEATURES.index("bm25")


def fit_weights(observations: Sequence[Observation]) -> Weights:
    """Return the weights that fit `observations`."""
    text_observations = [each for each in observations if each.view == TEXTS]
    searches = [each for each in observations if each.view != TEXTS]
    weights = replace(searches[0].query.weights, correction=_fit_correction(observations))
    weights = replace(weights, confidence=_fit_confidence(searches, weights))
    if text_observations:
        weights = replace(weights, relevance=_fit_relevance(text_observations))
    return _fit_max_distances(searches, weights)


def _fit_correction(observations: Sequence[Observation]) -> Network:
    observations = [each for each in observations if each.search.relevant_ids]
    inputs = np.zeros((len(observations), MAX_CHOICES, len(FEATURES)), np.float32)
    offsets = np.full(inputs.shape[:2], -np.inf, np.float32)
    is_correct = np.zeros(inputs.shape[:2], bool)
    for index, observation in enumerate(observations):
        matrix = observation.snapshot.matrix[:, :MAX_CHOICES]
        count = matrix.shape[1]
        inputs[index, :count] = matrix.T
        is_correct[index, :count] = observation.is_relevant[:count]
        blend = matrix[DISTANCE_ROW] - INITIAL_BM25_WEIGHT * matrix[BM25_ROW]
        offsets[index, :count] = -blend / INITIAL_TEMPERATURE
    sample_weights = _compute_sample_weights(observations, CORRECTION_KIND_WEIGHTS)
    sample_weights *= is_correct.any(axis=1)
    if not sample_weights.any():
        raise InputError("no search found its entry, so there is nothing to fit")
    network = fit_network(
        FEATURES,
        ChoiceGroups(inputs, offsets, is_correct, sample_weights),
        unit_count=6,
        weight_decay=1.5e-3,
        noise_exponent=0.3,
        output_scale=-INITIAL_TEMPERATURE,
    )
    linear, *hidden = network.inputs["bm25"]
    bm25_weights = [round(linear - INITIAL_BM25_WEIGHT, 4), *hidden]
    return Network(network.inputs | {"bm25": bm25_weights}, network.biases, network.outputs)


def _fit_confidence(observations: Sequence[Observation], weights: Weights) -> Network:
    inputs, is_correct, sample_weights = [], [], []
    kind_weights = _compute_sample_weights(observations, CONFIDENCE_KIND_WEIGHTS)
    for observation, weight in zip(observations, kind_weights, strict=True):
        if not weight:
            continue
        ranking = observation.snapshot.rank(observation.query, weights)
        inputs.append(get_confidence_inputs(ranking))
        is_correct.append(bool(observation.is_relevant[ranking.best]))
        sample_weights.append(weight)
        if observation.without_relevant is not None:
            ranking = observation.without_relevant.rank(observation.query, weights)
            inputs.append(get_confidence_inputs(ranking))
            is_correct.append(False)
            sample_weights.append(MISSING_ENTRY_WEIGHT * weight)
    return fit_confidence(inputs, is_correct, sample_weights)


def _fit_relevance(observations: Sequence[Observation]) -> Network:
    """The relevant text of a request weighs as much as its other texts together."""
    rows = [FEATURES.index(name) for name in RELEVANCE_FEATURES]
    inputs = np.hstack([each.snapshot.matrix[rows] for each in observations]).T
    labels = np.concatenate([each.is_relevant for each in observations])
    sample_weights = np.concatenate(
        [np.where(each.is_relevant, 1, 1 / (len(each.is_relevant) - 1)) for each in observations]
    )
    groups = create_binary_groups(inputs, labels, sample_weights)
    return fit_network(RELEVANCE_FEATURES, groups, unit_count=2, weight_decay=3e-3)


def _fit_max_distances(observations: Sequence[Observation], weights: Weights) -> Weights:
    """The limits come from how near the searches come that have nothing to do with the FAQ."""

    def compute_quantile(kind: str, quantile: float, default: float) -> float:
        distances = [
            each.nearest_distance
            for each in observations
            if each.search.kind == kind
            and each.is_known_language
            and each.query.loose_max_distance > 0
        ]
        return round(float(np.quantile(distances, quantile)), 2) if distances else default

    loose = compute_quantile("off-topic", LOOSE_QUANTILE, weights.loose_max_distance)
    single_word = weights.single_word_max_distance or loose
    subword = compute_quantile("nonsense", SUBWORD_QUANTILE, weights.subword_max_distance)
    return replace(
        weights,
        strict_max_distance=compute_quantile(
            "off-topic", STRICT_QUANTILE, weights.strict_max_distance
        ),
        loose_max_distance=loose,
        single_word_max_distance=compute_quantile(
            "off-topic word", SINGLE_WORD_QUANTILE, single_word
        ),
        subword_max_distance=min(loose, subword),
    )


def _compute_sample_weights(
    observations: Sequence[Observation], kind_weights: Mapping[str, float]
) -> NDArray[np.float64]:
    """The weight of an index does not depend on how many searches it has."""
    counts = Counter((each.task, each.has_duplicates, each.search.kind) for each in observations)
    weights = []
    for observation in observations:
        kind = observation.search.kind
        weight = (
            kind_weights.get(kind, 0) / counts[observation.task, observation.has_duplicates, kind]
        )
        if not observation.is_known_language:
            weight *= UNKNOWN_LANGUAGE_WEIGHT
        if observation.has_duplicates:
            weight *= DUPLICATES_WEIGHT
        if observation.view == TITLES_ONLY and kind in KINDS_BEYOND_TITLE:
            weight *= UNKNOWN_BODY_WEIGHT
        weights.append(weight)
    return np.array(weights)
