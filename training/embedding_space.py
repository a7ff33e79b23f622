"""The embedding space: unit vectors in int8, whose L1 distance follows their angle."""

import math

import numpy as np
from numpy.typing import NDArray

from .batches import FloatArray

INT8_RANGE_SIGMAS = 4  # standard deviations of a component that fit into int8
UNRELATED_DISTANCE = 1.39


def create_random_rotation(dimensions: int, seed: int) -> NDArray[np.float64]:
    """Return an orthogonal matrix of size `dimensions`, drawn with `seed`.

    It spreads a vector evenly over its components, which makes them approximately Gaussian.
    """
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(dimensions, dimensions))).Q


def compute_unit_vector_scales(dimensions: int) -> tuple[float, float]:
    """Return the gain that fills int8, and the factor from L1 to L2, for vectors of `dimensions`.

    For Gaussian components, L1 = L2 * sqrt(2 * dimensions / pi). The scaled distance is therefore
    0 for identical texts, and about 1.4 for unrelated ones.
    """
    gain = 127 * math.sqrt(dimensions) / INT8_RANGE_SIGMAS
    return gain, 1 / math.sqrt(2 * dimensions / math.pi)


def normalize_rows(vectors: NDArray[np.floating]) -> FloatArray:
    """Return `vectors` scaled to unit length. A zero row stays zero."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.maximum(norms, 1e-12)).astype(np.float32, copy=False)
