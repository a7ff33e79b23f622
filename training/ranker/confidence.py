"""Fit the confidence: the probability that a ranking's best candidate answers the search."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from esrerank.model.manifest import FORMAT, Manifest, Network
from esrerank.ranking.candidates import Floats
from esrerank.ranking.features import CONFIDENCE_FEATURES
from esrerank.ranking.rank import Ranking, evaluate_network
from esrerank.ranking.ranker import load_ranker_weights

from .network import create_binary_groups, fit_network

UNIT_COUNT = 3
WEIGHT_DECAY = 3e-3
# These tell one FAQ from another more than a right answer from a wrong one, and so do not transfer.
EXCLUDED_FEATURES = (
    *("has_answer", "log_passage_count", "log_title_length", "body_score", "centrality"),
    *("brevity", "pieces"),
)
INPUT_NAMES = tuple(name for name in CONFIDENCE_FEATURES if name not in EXCLUDED_FEATURES)


def get_confidence_inputs(ranking: Ranking, names: Sequence[str] = INPUT_NAMES) -> Floats:
    """Return the confidence features `names` of `ranking`, which must have a best candidate."""
    values = ranking.confidence_features or {}
    return np.array([values[name] for name in names])


def fit_confidence(
    inputs: Sequence[Floats], is_correct: Sequence[bool], sample_weights: Sequence[float]
) -> Network:
    """Return a network from `inputs`, by `get_confidence_inputs`, to the odds of `is_correct`."""
    groups = create_binary_groups(np.array(inputs), is_correct, sample_weights)
    return fit_network(INPUT_NAMES, groups, unit_count=UNIT_COUNT, weight_decay=WEIGHT_DECAY)


def recalibrate_confidence(
    manifest: Manifest, rankings: Sequence[Ranking], is_correct: Sequence[bool]
) -> Manifest:
    """Return `manifest`, with its confidence scaled and shifted to suit `rankings`.

    `is_correct` says whether each one's best candidate answers its search. The few validation
    searches of one FAQ can determine no more than these two parameters.
    """
    weights = load_ranker_weights(manifest)
    network = weights.confidence
    indices = [index for index, ranking in enumerate(rankings) if ranking.best is not None]
    if not indices:
        return manifest
    inputs = [get_confidence_inputs(rankings[index], list(network.inputs)) for index in indices]
    logits = evaluate_network(network, np.array(inputs).T)
    labels = [is_correct[index] for index in indices]
    groups = create_binary_groups(logits[:, None], labels, [1.0] * len(labels), offsets=logits)
    change = fit_network(["logit"], groups, unit_count=0, weight_decay=1 / len(labels))
    slope, (shift,) = 1 + change.inputs["logit"][0], change.biases
    recalibrated = Network(
        {name: [slope * linear, *hidden] for name, (linear, *hidden) in network.inputs.items()},
        [slope * network.biases[0] + shift, *network.biases[1:]],
        [slope * output for output in network.outputs],
    )
    return replace(manifest, format=FORMAT, ranker=replace(weights, confidence=recalibrated))
