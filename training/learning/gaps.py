"""Cluster the queries that have no good answer by their embeddings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from esrerank.model.encoder import Vectors

from .faq import InMemoryFaq

MIN_COSINE = 0.65  # between a query and the centroid of its cluster
BLOCK_SIZE = 500  # rows of the cosine matrix that are in memory at once
MAX_EXAMPLES = 5
SUGGESTION_WEIGHT = 0.5  # of a search in the order of gaps, since a suggestion is often right


class GapQuery(NamedTuple):
    text: str
    search_count: int
    is_suggestion: bool


class Gap(msgspec.Struct):
    """A cluster of unanswered queries. The encoded field names are keys of `learn --json`."""

    question: str  # the cluster's most representative query
    searches: int
    suggestions: int  # those of `searches` that get a suggestion; the others get nothing
    paraphrase_count: int = msgspec.field(name="wordings")
    examples: list[str]  # other queries of the cluster, the most frequent first
    nearest_id: str | None
    nearest_question: str | None


def find_gaps(queries: Sequence[GapQuery], faq: InMemoryFaq, max_gaps: int) -> list[Gap]:
    """Return up to `max_gaps` clusters, the heaviest first, each with its nearest entry of `faq`.

    `queries` are in descending order of frequency.
    """
    texts = [query.text for query in queries]
    counts = np.array([query.search_count for query in queries], np.int64)
    is_suggestion = np.array([query.is_suggestion for query in queries], bool)
    weights = np.where(is_suggestion, SUGGESTION_WEIGHT * counts, counts).astype(np.float32)
    clusters = _iter_clusters(faq.model.encode(texts, query=True), weights, max_gaps)
    gaps = []
    for members in sorted(clusters, key=lambda members: -weights[members].sum()):
        question, *examples = (texts[index] for index in members)
        nearest_id = next(iter(faq.rank_entries(question).distances), None)
        gaps.append(
            Gap(
                question=question,
                searches=int(counts[members].sum()),
                suggestions=int(counts[members] @ is_suggestion[members]),
                paraphrase_count=len(members),
                examples=examples[:MAX_EXAMPLES],
                nearest_id=nearest_id,
                nearest_question=faq.entries[nearest_id].question if nearest_id else None,
            )
        )
    return gaps


def _iter_clusters(
    vectors: Vectors, weights: NDArray[np.float32], max_clusters: int
) -> Iterator[list[int]]:
    """Greedily yield the densest neighborhood, with its most representative member first."""
    points = _normalize_rows(vectors.astype(np.float32))

    def compute_density(rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return, for every point, the total weight of the `rows` within MIN_COSINE of it."""
        blocks = np.array_split(rows, len(rows) // BLOCK_SIZE + 1)
        densities = [weights[block] @ (points[block] @ points.T >= MIN_COSINE) for block in blocks]
        return np.sum(densities, axis=0)

    is_unassigned = np.ones(len(points), bool)
    density = compute_density(is_unassigned.nonzero()[0])
    for _ in range(max_clusters):
        if not is_unassigned.any():
            return
        # A text that the model cannot read has a zero vector, and so is not its own neighbor.
        seed = np.where(is_unassigned, np.maximum(density, weights), -1).argmax()
        is_neighbor = is_unassigned & (points @ points[seed] >= MIN_COSINE)
        cosines = points @ _normalize_rows(weights[is_neighbor] @ points[is_neighbor])
        is_member = is_unassigned & (cosines >= MIN_COSINE)
        is_member[seed] = True
        members = is_member.nonzero()[0]
        representative = members[(cosines[members] * np.sqrt(weights[members])).argmax()]
        yield [representative, *members[members != representative]]
        is_unassigned[members] = False
        density -= compute_density(members)


def _normalize_rows(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
