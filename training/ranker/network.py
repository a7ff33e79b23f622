"""Fit a `Network` so that, in each group of choices, a correct one gets the highest output."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from esrerank.model.manifest import Network

STEP_COUNT = 1000
BATCH_SIZE = 128
LEARNING_RATE = 0.02
ENSEMBLE_SIZE = 4  # networks from different seeds, whose mean varies less than any one of them
MIN_INPUT_DEVIATION = 0.1

Array = NDArray[np.float32]


class ChoiceGroups(NamedTuple):
    inputs: Array  # [groups, choices, inputs]; a last choice that is left out has no output
    offsets: Array  # [groups, choices], added to the outputs; minus infinity marks padding
    is_correct: NDArray[np.bool_]  # [groups, choices]
    sample_weights: NDArray[np.float64]  # groups are drawn in proportion to these


def create_binary_groups(
    inputs: NDArray[np.floating],
    labels: Sequence[bool] | NDArray[np.bool_],
    sample_weights: Sequence[float] | NDArray[np.float64],
    offsets: NDArray[np.floating] | float = 0.0,
) -> ChoiceGroups:
    """Return groups whose softmax is the sigmoid of `offsets` plus the output for each row."""
    is_positive = np.array(labels, bool)
    logits = np.zeros((len(is_positive), 2), np.float32)
    logits[:, 0] = offsets
    is_correct = np.stack([is_positive, ~is_positive], axis=1)
    return ChoiceGroups(
        inputs[:, None].astype(np.float32), logits, is_correct, np.array(sample_weights)
    )


def fit_network(
    names: Sequence[str],
    groups: ChoiceGroups,
    *,
    unit_count: int,
    weight_decay: float,
    noise_exponent: float = 0.0,
    output_scale: float = 1.0,
) -> Network:
    """Return the mean of an ensemble, fitted to `groups` by the softmax's cross-entropy.

    `names` names the inputs, and each member has `unit_count` hidden units. A group's gradient is
    multiplied by its probability to the power `noise_exponent`, so that wrong labels do less harm.
    The outputs are multiplied by `output_scale` at the end.
    """
    unpadded = groups.inputs[np.isfinite(groups.offsets[:, : groups.inputs.shape[1]])]
    means = unpadded.mean(axis=0)
    deviations = np.maximum(unpadded.std(axis=0), MIN_INPUT_DEVIATION)
    groups = groups._replace(inputs=(groups.inputs - means) / deviations)
    members = [
        _fit_member(groups, unit_count, weight_decay, noise_exponent, seed)
        for seed in range(ENSEMBLE_SIZE)
    ]
    linear_weights = output_scale * np.mean([matrix[:, :1] for matrix, _ in members], axis=0)
    matrix = np.hstack([linear_weights, *(matrix[:, 1:] for matrix, _ in members)]).astype(float)
    output_weights = np.concatenate([outputs for _, outputs in members], dtype=float)
    output_weights *= output_scale / ENSEMBLE_SIZE
    matrix[:-1] /= deviations[:, None]
    matrix[-1] -= means @ matrix[:-1]
    *rows, biases = matrix.round(4).tolist()
    return Network(dict(zip(names, rows, strict=True)), biases, output_weights.round(4).tolist())


def _fit_member(
    groups: ChoiceGroups, unit_count: int, weight_decay: float, noise_exponent: float, seed: int
) -> list[Array]:
    """Run Adam. The matrix's last row is the biases, and its first column is the linear part."""
    generator = np.random.default_rng(seed)
    _, choice_count, input_count = groups.inputs.shape
    deviation = min(0.3, 1.6 / input_count**0.5)
    matrix = generator.normal(0, deviation, (input_count + 1, 1 + unit_count)).astype(np.float32)
    matrix[:, 0] = 0
    output_weights = generator.normal(0, 0.1, unit_count).astype(np.float32)
    parameters = [matrix, output_weights]
    moments = [np.zeros((2, *parameter.shape), np.float32) for parameter in parameters]
    shares = groups.sample_weights / groups.sample_weights.sum()
    batches = generator.choice(len(shares), (STEP_COUNT, BATCH_SIZE), p=shares)
    for step, batch in enumerate(batches, 1):
        inputs, is_correct = groups.inputs[batch].reshape(-1, input_count), groups.is_correct[batch]
        sums = inputs @ matrix[:-1] + matrix[-1]
        hidden = np.tanh(sums[:, 1:])
        logits = groups.offsets[batch]
        logits[:, :choice_count] += (sums[:, 0] + hidden @ output_weights).reshape(BATCH_SIZE, -1)
        probabilities = _compute_softmax(logits)

        logit_gradients = probabilities - _compute_softmax(np.where(is_correct, logits, -np.inf))
        correct_probabilities = (probabilities * is_correct).sum(axis=1, keepdims=True)
        logit_gradients *= correct_probabilities**noise_exponent / BATCH_SIZE
        output_gradients = logit_gradients[:, :choice_count].reshape(-1, 1)
        hidden_gradients = output_gradients * output_weights * (1 - hidden**2)
        sum_gradients = np.hstack([output_gradients, hidden_gradients])
        matrix_gradient = np.vstack([inputs.T @ sum_gradients, sum_gradients.sum(axis=0)])
        gradients = [matrix_gradient, hidden.T @ output_gradients[:, 0]]

        learning_rate = LEARNING_RATE * (1 - step / STEP_COUNT)
        for parameter, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            gradient += weight_decay * parameter
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            parameter -= learning_rate * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    return parameters


def _compute_softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
