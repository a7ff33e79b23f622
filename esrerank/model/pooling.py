"""Combine several embeddings into fewer: the sentences of a passage, and paraphrases."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .codec import Vectors
from .passages import Passage

MAX_PARAPHRASE_VECTORS = 16
K_MEANS_ITERATIONS = 12
TITLE_WEIGHT = 0.5  # of the title in a passage's vector, where its sentences' mean has 1


def pool_passages(
    passages: Sequence[Passage], sentence_vectors: Vectors, title_vectors: Vectors
) -> Vectors:
    """Return a vector for each of `passages`: the mean of its sentences, moved toward the title.

    A sentence weighs as much as it is long. Only the first of `title_vectors` counts. A passage of
    which the model can read nothing gets zeros.
    """
    if not passages:
        return sentence_vectors
    starts = np.cumsum([0, *(len(passage.sentences) for passage in passages[:-1])])
    lengths = [len(sentence) for passage in passages for sentence in passage.sentences]
    sums = np.add.reduceat(sentence_vectors * np.array(lengths, np.int32)[:, None], starts)
    norms = np.maximum.reduceat(_compute_norms(sentence_vectors), starts)
    means = _scale_to_norms(sums, norms)
    directions = means + TITLE_WEIGHT * title_vectors[:1].sum(axis=0)
    return _quantize_vectors(_scale_to_norms(directions, norms))


def pool_paraphrases(vectors: Vectors) -> Vectors:
    """Return the first of `vectors`, which is the title's, and centroids that cover the others.

    Each centroid is moved halfway to the mean of `vectors`, so that an outlier does less harm.
    """
    if len(vectors) <= 1:
        return vectors
    norm = _compute_norms(vectors).mean()
    mean = _quantize_vectors(_scale_to_norms(vectors.sum(axis=0, keepdims=True), norm))
    centroids = compute_centroids(vectors[1:], MAX_PARAPHRASE_VECTORS).astype(int)
    return np.concatenate([vectors[:1], _quantize_vectors(_scale_to_norms(centroids + mean, norm))])


def compute_centroids(vectors: Vectors, count: int) -> Vectors:
    """Return at most `count` centroids of `vectors` by spherical k-means, with a fixed seed."""
    vectors = np.unique(vectors, axis=0)
    if len(vectors) <= count:
        return vectors
    points = vectors.astype(np.float32)
    norm = _compute_norms(points).mean()
    generator = np.random.default_rng(0)
    # k-means++: each initial centroid is drawn from the points that are far from the earlier ones.
    centroids = points[[generator.integers(len(points))]]
    squared_distances = np.full(len(points), np.inf)
    for _ in range(count - 1):
        to_latest = np.square(points - centroids[-1]).sum(axis=1)
        squared_distances = np.minimum(squared_distances, to_latest)
        probabilities = squared_distances / squared_distances.sum()
        centroids = np.vstack([centroids, generator.choice(points, p=probabilities)])
    for _ in range(K_MEANS_ITERATIONS):
        labels = (points @ centroids.T).argmax(axis=1)
        centroids = np.array([points[labels == label].sum(axis=0) for label in np.unique(labels)])
        centroids *= norm / _compute_norms(centroids)
    return _quantize_vectors(centroids)


def _compute_norms(vectors: NDArray[np.number]) -> NDArray[np.floating]:
    return np.linalg.norm(vectors, axis=1, keepdims=True)


def _scale_to_norms(
    directions: NDArray[np.number], norms: NDArray[np.floating] | float
) -> NDArray[np.floating]:
    return directions * (norms / _compute_norms(directions).clip(1))


def _quantize_vectors(vectors: NDArray[np.floating]) -> Vectors:
    return vectors.round().clip(-127, 127).astype(np.int8)
