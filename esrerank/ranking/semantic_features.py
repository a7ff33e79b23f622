"""The features that compare the query's vectors with those of titles and passages."""

from math import pi, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..model.codec import Indices
from .candidates import Candidates, FeatureValues, Floats
from .query import Query
from .statistics import Floats32, IndexStatistics
from .subject import SubjectDirection

UNRELATED_DISTANCE = 1.4
MAX_DISTANCE = 2 * UNRELATED_DISTANCE  # stands for a candidate that has no vector


class SemanticMatch(NamedTuple):
    features: FeatureValues
    distances: Floats  # scale * L1 to the nearest title vector, or else passage; NaN if neither
    passage_distances: Floats  # for each passage of each candidate
    paraphrase_gains: Floats  # how much nearer the nearest title vector is than the first


class _UnitVectors(NamedTuple):
    """The rows of `raw`, shrunk along `subject` and multiplied by `scales`.

    The product is never computed, since a window of long articles has thousands of rows.
    """

    raw: Floats32
    scales: Floats32  # NaN for a row of zeros, which `np.fmin` then ignores
    subject: SubjectDirection | None = None

    @classmethod
    def from_vectors(cls, vectors: NDArray[np.int8] | Floats32) -> "_UnitVectors":
        raw = vectors.astype(np.float32, copy=False)
        norms = np.sqrt(np.vecdot(raw, raw))
        norms[norms == 0] = np.nan
        return cls(raw, 1 / norms)

    def select_rows(self, rows: Indices) -> "_UnitVectors":
        return self._replace(raw=self.raw[rows], scales=self.scales[rows])

    def shrink(self, subject: SubjectDirection) -> "_UnitVectors":
        squared_norms = self.scales**-2 - subject.compute_squared_norm_losses(self.raw)
        return _UnitVectors(self.raw, 1 / np.sqrt(squared_norms), subject)

    def project(self, directions: Floats32) -> Floats32:
        """Return the dot product of each of `directions` (rows) with each vector (columns)."""
        if self.subject:
            directions = self.subject.shrink(directions)
        return (self.raw @ directions.T).T * self.scales


def match_vectors(query: Query, candidates: Candidates) -> SemanticMatch:
    """Return the semantic features. `query` and one of `candidates` must have a vector.

    The title's distance is L1. The others come from cosines, converted to the same scale.
    """
    batch, headers, size = candidates.encodings, candidates.encodings.headers, candidates.size
    groups, passage_counts = batch.get_vector_groups(), headers["passage_count"]
    is_passage = (groups & 1).astype(bool)
    title_rows = np.flatnonzero(~is_passage)

    vectors = _UnitVectors.from_vectors(batch.vectors)
    if query.subject:
        text_vectors = _UnitVectors.from_vectors(query.text_vectors)
        plain_cosines = vectors.project(text_vectors.raw) * text_vectors.scales[:, None]
        vectors = vectors.shrink(query.subject)
        cosines = vectors.project(query.unit_vectors)
    else:
        cosines = plain_cosines = vectors.project(query.unit_vectors)
    whitened_cosines, centrality = cosines, np.zeros(size)
    first_rows = title_rows[::-1]  # of repeated indices, the last assignment wins
    first_owners = groups[first_rows] >> 1
    if statistics := query.statistics:
        whitened_cosines = _whiten_cosines(cosines, query.unit_vectors, vectors, statistics)
        first_vectors = vectors.select_rows(first_rows)
        centrality[first_owners] = first_vectors.project(statistics.mean_title_vector[None])[0]

    # Five distances to each vector, which are reduced to candidates together.
    by_vector = np.full((5, len(groups)), np.nan)
    best_cosines = np.array([cosines, plain_cosines, whitened_cosines]).max(axis=1)
    chord_scale = _compute_chord_scale(query)
    by_vector[:3] = _convert_cosines(best_cosines, chord_scale)
    l1 = candidates.scorer.compute_l1(query.text_vectors, batch.vectors[title_rows]) * query.scale
    by_vector[3:, title_rows] = l1.min(axis=0), l1.sum(axis=0) / len(l1)
    titles, passages = _select_nearest(by_vector, groups, size)
    title_l2, plain_title_l2, whitened_title, nearest_l1, mean_l1 = titles
    passage_l2, _, whitened_passage, _, _ = passages

    distances = np.where(nearest_l1 < MAX_DISTANCE, nearest_l1, title_l2)
    title_l1 = distances + (title_l2 - plain_title_l2)
    body_distance, first_distances = title_l2.copy(), title_l2.copy()
    first_distances[first_owners] = by_vector[0, first_rows]
    if len(title_rows) < len(groups):
        owners, means = _average_passages(vectors, headers)
        body_cosines = means.project(query.unit_vectors).max(axis=0)
        body_distance[owners] = np.fmin(_convert_cosines(body_cosines, chord_scale), MAX_DISTANCE)

    gaps = _subtract_minima(
        behind=title_l1,
        whitened_title_gap=whitened_title,
        answer_behind=passage_l2,
        whitened_passage_gap=whitened_passage,
        nearest_vector_gap=np.minimum(title_l2, passage_l2),
        body_gap=body_distance,
    )
    l2_excess = title_l2 - title_l1
    features: FeatureValues = {
        **gaps,
        "distance": title_l1,
        "behind_squared": gaps["behind"] * gaps["behind"],
        "euclidean": 10 * (l2_excess - l2_excess.sum() / size),
        "spread": mean_l1 - nearest_l1,
        "centrality": 3 * (centrality - centrality.sum() / size),
        "has_duplicates": headers["has_paraphrases"],
        "unread_duplicates": headers["has_lost_paraphrases"],
        "answer_distance": passage_l2,
        "answer_nearer": np.maximum(title_l2 - passage_l2, 0),
        "has_answer": passage_counts > 0,
        "log_passage_count": np.log1p(passage_counts, dtype=np.float64) / 2,
    }
    return SemanticMatch(
        features,
        np.where(distances < MAX_DISTANCE, distances, np.nan),
        np.fmin(by_vector[0, is_passage], MAX_DISTANCE),
        first_distances - title_l2,
    )


def _compute_chord_scale(query: Query) -> float:
    """Return the factor from L2 between unit vectors to a distance from `query`.

    For Gaussian components, L1 is sqrt(2 * dimensions / pi) times L2.
    """
    vector = query.text_vectors[0].astype(np.float32)
    return query.scale * sqrt(2 * len(vector) / pi * float(vector @ vector))


def _convert_cosines(cosines: Floats32, chord_scale: float) -> NDArray[np.floating]:
    return sqrt(2) * chord_scale * np.sqrt(np.abs(1 - cosines))


def _select_nearest(distances: Floats, groups: Indices, size: int) -> tuple[Floats, Floats]:
    """Return, for each row of `distances`, each candidate's least title and passage distance.

    The columns of `distances` are vectors, in `groups`. Either result fills in for the other.
    """
    counts = np.bincount(groups)
    (nonempty_groups,) = counts.nonzero()
    starts = (counts.cumsum() - counts)[nonempty_groups]
    nearest = np.full((len(distances), 2 * size), np.nan)
    nearest[:, nonempty_groups] = np.fmin.reduceat(distances, starts, axis=1)
    titles, passages = nearest[:, 0::2], nearest[:, 1::2]
    titles = np.fmin(np.where(np.isnan(titles), passages, titles), MAX_DISTANCE)
    return titles, np.where(np.isnan(passages), titles, passages)


def _whiten_cosines(
    cosines: Floats32, query_vectors: Floats32, vectors: _UnitVectors, statistics: IndexStatistics
) -> Floats32:
    components = statistics.components
    query_parts, parts = query_vectors @ components, vectors.project(components.T)
    squared_norms = np.outer(
        1 - np.vecdot(query_parts, query_parts), 1 - np.einsum("ij,ij->j", parts, parts)
    )
    return (cosines - query_parts @ parts) / np.sqrt(squared_norms)


def _average_passages(
    vectors: _UnitVectors, headers: NDArray[np.void]
) -> tuple[Indices, _UnitVectors]:
    """Return the candidates that have passages, and the normalized mean of each one's."""
    counts = headers["passage_count"].astype(np.int64)
    (owners,) = counts.nonzero()
    ends = (counts + headers["title_vector_count"]).cumsum()[owners]
    if counts.sum() == len(owners):
        return owners, vectors.select_rows(ends - 1)
    weights = np.fmax(vectors.scales, 0)
    spans = zip((ends - counts[owners]).tolist(), ends.tolist(), strict=True)
    sums = [weights[start:end] @ vectors.raw[start:end] for start, end in spans]
    means = _UnitVectors.from_vectors(np.array(sums))
    return owners, means.shrink(vectors.subject) if vectors.subject else means


def _subtract_minima(**distances: Floats) -> dict[str, Floats]:
    """Return each of `distances` less its least value."""
    matrix = np.array(list(distances.values()))
    return dict(zip(distances, matrix - matrix.min(axis=1, keepdims=True), strict=True))
