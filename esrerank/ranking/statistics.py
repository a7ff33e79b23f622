"""What ranking knows about an index as a whole, computed from a sample of its encodings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..model import codec
from ..model.terms import HASH_COUNT

MAX_SAMPLE_SIZE = 2000  # documents
MAX_SAMPLE_BYTES = 2_000_000  # of encodings, which bounds the time for long documents
COMPONENT_COUNT = 16  # principal directions that the whitened distance shrinks
WHITENING_RIDGE = 6.0  # in units of the mean variance; a larger one shrinks them less
PRIOR_DOCUMENT_COUNT = 20  # the covariance of fewer documents counts less than half

Floats32 = NDArray[np.float32]


class IndexStatistics(NamedTuple):
    document_count: int  # in the sample
    document_frequencies: NDArray[np.uint16]  # by term hash
    title_frequencies: NDArray[np.uint16]
    mean_title_length: float  # in tokens
    mean_body_length: float
    mean_title_vector: Floats32  # of unit vectors
    # The whitened inner product of a and b is a·b - (a @ components)·(b @ components).
    components: Floats32


def compute_statistics(encodings: Sequence[bytes], dimensions: int) -> IndexStatistics:
    """Return the statistics of a prefix of `encodings`, each of which must be current."""
    sizes = np.cumsum([len(encoding) for encoding in encodings[:MAX_SAMPLE_SIZE]])
    sample = encodings[: min(MAX_SAMPLE_SIZE, 1 + int(sizes.searchsorted(MAX_SAMPLE_BYTES)))]
    batch = codec.unpack_encodings(sample, dimensions)
    divisor = max(1, len(sample))

    owners, is_body = np.divmod(batch.get_term_groups(), 2)
    postings = owners * HASH_COUNT + batch.terms
    is_term = batch.terms != codec.SEPARATOR
    is_title_term = is_term & (is_body == 0)
    title_term_count = np.count_nonzero(is_title_term)

    groups = batch.get_vector_groups()
    vectors = batch.vectors.astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1)
    title_vectors = vectors[groups % 2 == 0]
    return IndexStatistics(
        len(sample),
        _count_documents(postings[is_term]),
        _count_documents(postings[is_title_term]),
        title_term_count / divisor,
        (np.count_nonzero(is_term) - title_term_count) / divisor,
        title_vectors.sum(axis=0) / max(1, len(title_vectors)),
        _compute_components(vectors, groups, len(sample)),
    )


def compute_idf(frequencies: NDArray[np.uint16], document_count: int) -> NDArray[np.float64]:
    """Return BM25's inverse document frequency for each of `frequencies`."""
    return np.log((document_count + 1) / (frequencies + 0.5))


def _count_documents(postings: NDArray[np.int64]) -> NDArray[np.uint16]:
    postings = np.sort(postings)
    distinct = postings[np.diff(postings, prepend=-1) > 0]
    return np.bincount(distinct % HASH_COUNT, minlength=HASH_COUNT).astype(np.uint16)


def _compute_components(
    vectors: Floats32, groups: NDArray[np.int64], document_count: int
) -> Floats32:
    """Directions that many entries share tell them apart least. Each title or body weighs 1."""
    weights = 1 / np.bincount(groups)[groups]
    scaled = vectors * np.sqrt(weights / (weights.sum() or 1)).astype(np.float32)[:, None]
    variances, directions = np.linalg.eigh(scaled.T @ scaled)
    variances = variances[-COMPONENT_COUNT:].clip(0)
    variances *= document_count / (document_count + PRIOR_DOCUMENT_COUNT)
    ridge = WHITENING_RIDGE / vectors.shape[1]
    return directions[:, -COMPONENT_COUNT:] * np.sqrt(variances / (variances + ridge))
