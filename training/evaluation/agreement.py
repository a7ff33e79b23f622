"""Measure how well predicted similarities agree with the labels of text pairs."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating]


def compute_accuracy(similarities: FloatArray, labels: FloatArray, threshold: float) -> float:
    """Return the share of pairs where `similarities >= threshold` equals `labels > 0.5`."""
    return float(np.mean((similarities >= threshold) == (labels > 0.5)))


def find_best_threshold(similarities: FloatArray, labels: FloatArray) -> float:
    """Return the threshold on `similarities` that predicts `labels` most accurately."""
    values, value_indices = np.unique(similarities, return_inverse=True)
    net_positives = np.bincount(value_indices, np.where(labels > 0.5, 1, -1))
    # For each value, the correct predictions lost by classifying every pair below it as negative.
    losses = np.concatenate([[0], net_positives.cumsum()])
    return float(np.append(values, np.inf)[losses.argmin()])


def compute_pearson(similarities: FloatArray, labels: FloatArray) -> float:
    """Return the correlation of `similarities` and `labels`, or 0 if either is constant."""
    if not (np.ptp(similarities) and np.ptp(labels)):
        return 0.0
    return float(np.corrcoef(similarities, labels)[0, 1])
