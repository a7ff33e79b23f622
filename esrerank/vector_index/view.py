"""What one request sees of the vector index.

The vector index is read with the proxy's own credentials. So only two things may leave a view:
ids, inside a search that has the caller's credentials, and the encodings of documents that the
engine has returned to that caller. With `body_visible=False`, nothing derives from a body.
"""

import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from ..ranking.distance import Distances
from ..ranking.query import Query
from ..ranking.ranker import Ranker
from ..ranking.statistics import MAX_SAMPLE_SIZE, IndexStatistics, compute_statistics
from ..threads import run_in_thread
from .columns import Rows
from .encoding import remove_bodies
from .fields import IndexFields
from .search import MAX_FLAT_VECTORS, SHORTLIST_SIZE, find_nearest_documents, select_scopes
from .segment import DocumentTable, compute_hashes, hash_partitions
from .snapshot import IndexSnapshot, scatter
from .status import Reason

# Each id costs the engine time, but a filter must leave some. Copies of an entry count as one.
MIN_DISTINCT_NEIGHBORS, MAX_DISTINCT_NEIGHBORS = 20, 50
CORPUS_SIZE_DIVISOR = 10  # between those, one document in this many may be a neighbor
MAX_LOOSE_NEIGHBORS = 200  # with their copies
MAX_NEIGHBORS = 500  # with those within the strict distance
# The order of a shortlist is approximate, so it has nearly all of only this many nearest documents.
MAX_RELIABLE_NEIGHBORS = SHORTLIST_SIZE // 4
MAX_INLINE_QUERY_VECTORS = 2  # a search with more, or on a GPU, runs in a thread
STATISTICS_CACHE_SIZE = 128
STATISTICS_LIFETIME_FACTOR = 500  # as a multiple of the time that they took to compute
MAX_STATISTICS_LIFETIME_SECONDS = 30.0


class Neighbor(NamedTuple):
    distance: float
    # None if the name has one index, since an id alone stays valid across an alias swap.
    index: str | None  # type: ignore[assignment]
    id: str
    routing: str | None


class DocumentVersion(NamedTuple):
    """The metadata of a hit, as a search with `seq_no_primary_term` returns it."""

    index: str  # type: ignore[assignment]
    id: str
    routing: str | None
    seq_no: int
    primary_term: int


@dataclass
class _CachedStatistics:
    statistics: IndexStatistics
    version: object
    expiry_time: float


class StatisticsCache:
    """Keeps statistics across views. After a write, the costlier ones are kept for longer."""

    def __init__(self) -> None:
        self._entries = LRUCache[Hashable, _CachedStatistics](STATISTICS_CACHE_SIZE)
        self._lock = threading.Lock()

    def get_statistics(
        self, key: Hashable, version: object, compute: Callable[[], IndexStatistics]
    ) -> IndexStatistics:
        """Return the entry for `key`, from `compute` if it is not of `version` and has expired."""
        start_time = time.monotonic()
        with self._lock:
            if entry := self._entries.get(key):
                if entry.version is version or start_time < entry.expiry_time:
                    return entry.statistics
                # Concurrent searches keep using it, so that only this one computes.
                entry.expiry_time = start_time + MAX_STATISTICS_LIFETIME_SECONDS
        statistics = run_in_thread(compute)
        lifetime = STATISTICS_LIFETIME_FACTOR * (time.monotonic() - start_time)
        expiry_time = start_time + min(lifetime, MAX_STATISTICS_LIFETIME_SECONDS)
        with self._lock:
            self._entries[key] = _CachedStatistics(statistics, version, expiry_time)
        return statistics


class IndexView:
    """An immutable state of the `indices` behind `name`. It is safe to share between threads.

    `unavailable_reason` is None if dense retrieval works. In each method, `partitions` has the
    values that the query allows in the partition field, and is None if it has no such filter.
    """

    def __init__(
        self,
        name: str,
        indices: Sequence[IndexSnapshot],
        fields: IndexFields,
        unavailable_reason: Reason | None,
        ranker: Ranker,
        statistics_cache: StatisticsCache,
    ) -> None:
        self.indices, self.fields, self.unavailable_reason = indices, fields, unavailable_reason
        self._ranker, self._statistics_cache = ranker, statistics_cache
        self._segments = [live for index in indices for live in index.segments]
        self._segment_indices = [index for index in indices for _ in index.segments]
        self._has_one_index = len(indices) == 1 and "*" not in name
        self._version = object()

    def find_neighbors(
        self,
        query: Query,
        *,
        partitions: Collection[str] | None = None,
        body_visible: bool = True,
    ) -> list[Neighbor]:
        """Return the documents nearest to `query`, nearest first.

        The result depends only on the arguments and on this view, so the pages and the facets of
        one search agree.
        """
        max_distance = query.loose_max_distance
        if max_distance < 0 or not len(query.vectors):
            return []
        search = partial(self._search_segments, query, partitions, body_visible, max_distance)
        vector_count = sum(live.segment.table.vector_count for live in self._segments)
        uses_gpu = self._ranker.scorer.should_use_gpu(len(query.vectors) * vector_count)
        may_scan_many = partitions is not None and vector_count > MAX_FLAT_VECTORS
        is_slow = uses_gpu or may_scan_many or len(query.vectors) > MAX_INLINE_QUERY_VECTORS
        return run_in_thread(search) if is_slow else search()

    def get_encodings(
        self, versions: Sequence[DocumentVersion], *, body_visible: bool = True
    ) -> list[bytes | None]:
        """Return the encoding of each of `versions`, or None if the view lacks that version."""
        encodings: list[bytes | None] = [None] * len(versions)
        for name, table, positions, rows in self._find_keys([each[1:3] for each in versions]):
            headers = table.headers.take(rows)
            stored = zip(headers["seq_no"].tolist(), headers["primary_term"].tolist(), strict=True)
            is_current = [
                versions[position][0] == name and versions[position][3:] == version
                for position, version in zip(positions.tolist(), stored, strict=True)
            ]
            found = table.get_encodings(rows[is_current])
            visible = found if body_visible else remove_bodies(found)
            scatter(encodings, positions[is_current], visible)
        return encodings

    def get_neighbor_encodings(
        self, neighbors: Sequence[Neighbor], *, body_visible: bool = True
    ) -> list[bytes]:
        """Return the encoding of each of `neighbors`, which this view has found."""
        encodings = [b""] * len(neighbors)
        for name, table, positions, rows in self._find_keys([each[2:] for each in neighbors]):
            is_in_index = [neighbors[each].index in (None, name) for each in positions.tolist()]
            scatter(encodings, positions[is_in_index], table.get_encodings(rows[is_in_index]))
        return encodings if body_visible else remove_bodies(encodings)

    def get_statistics(
        self, *, partitions: Collection[str] | None = None, body_visible: bool = True
    ) -> IndexStatistics | None:
        """Return the statistics of a sample of the documents, or None if the view has no index."""
        if not self.indices:
            return None
        has_passages = not any(live.pending_body_count for live in self._segments)
        key = (
            tuple(index.identity for index in self.indices),
            None if partitions is None else frozenset(partitions),
            body_visible,
            has_passages,
        )
        compute = partial(self._compute_statistics, partitions, body_visible)
        return self._statistics_cache.get_statistics(key, self._version, compute)

    def _find_keys(
        self, keys: Sequence[tuple[str, str | None]]
    ) -> Iterator[tuple[str, DocumentTable, Rows, Rows]]:
        """Yield each segment's index name and table, the positions of its `keys` and their rows."""
        key_hashes = compute_hashes(keys)
        for index, live in zip(self._segment_indices, self._segments, strict=True):
            positions, rows = live.find_keys(key_hashes)
            if len(rows):
                yield index.identity.name, live.segment.table, positions, rows

    def _search_segments(
        self,
        query: Query,
        partitions: Collection[str] | None,
        body_visible: bool,
        max_distance: float,
    ) -> list[Neighbor]:
        document_rows = self._select_documents(partitions)
        scopes = select_scopes(self._segments, document_rows, include_passages=body_visible)
        if not scopes:
            return []
        scorer, max_l1 = self._ranker.scorer, max_distance / query.scale
        document_count = sum(
            live.document_count if rows is None else len(rows)
            for live, rows in zip(self._segments, document_rows, strict=True)
        )
        # Many tenants' copies of an entry, or a few articles' passages, can fill a shortlist.
        for shortlist_size in (SHORTLIST_SIZE, 2 * MAX_NEIGHBORS):
            nearest = find_nearest_documents(query.vectors, scopes, max_l1, scorer, shortlist_size)
            distances = nearest.distances * query.scale
            strict_count = int(distances.searchsorted(query.strict_max_distance, "right"))
            loose_count = _count_loose_neighbors(nearest.distances, document_count)
            count = min(max(strict_count, loose_count), MAX_NEIGHBORS)
            is_reliable = count < len(distances) and strict_count < MAX_RELIABLE_NEIGHBORS
            if is_reliable or not nearest.may_be_truncated:
                break
        names = [None if self._has_one_index else i.identity.name for i in self._segment_indices]
        return [
            Neighbor(distance, names[segment_index], *key)
            for distance, segment_index, key in zip(
                distances[:count].tolist(),
                nearest.segment_indices[:count].tolist(),
                nearest.get_keys(self._segments, count),
                strict=True,
            )
        ]

    def _select_documents(self, partitions: Collection[str] | None) -> list[Rows | None]:
        """Return, for each segment, its live rows in `partitions`, or None for all of its rows."""
        if partitions is None:
            return [None] * len(self._segments)
        hashes = hash_partitions(partitions)
        return [
            live.find_partitions(hashes) if index.fields.partition else None
            for index, live in zip(self._segment_indices, self._segments, strict=True)
        ]

    def _compute_statistics(
        self, partitions: Collection[str] | None, body_visible: bool
    ) -> IndexStatistics:
        """The sample is the documents with the lowest hashes, so every process takes the same."""
        samples = []
        for live, rows in zip(self._segments, self._select_documents(partitions), strict=True):
            if rows is None:
                rows_by_hash = live.segment.by_key.rows
                rows = rows_by_hash[live.is_live[rows_by_hash]][:MAX_SAMPLE_SIZE]
            samples.append((live.segment.table, rows, live.segment.table.headers["key_hash"][rows]))
        hashes = np.concatenate([np.zeros(0, np.int64), *(each for _, _, each in samples)])
        cutoff = np.sort(hashes)[:MAX_SAMPLE_SIZE].max(initial=np.iinfo(np.int64).min)
        encodings = [
            encoding
            for table, rows, key_hashes in samples
            for encoding in table.get_encodings(rows[key_hashes <= cutoff])
        ]
        encodings = encodings if body_visible else remove_bodies(encodings)
        return compute_statistics(encodings, self._ranker.model.manifest.dimensions)


def _count_loose_neighbors(distances: Distances, document_count: int) -> int:
    """Return how many of the ascending `distances` to keep, in an index of `document_count`."""
    limit = max(document_count // CORPUS_SIZE_DIVISOR, MIN_DISTINCT_NEIGHBORS)
    limit = min(limit, MAX_DISTINCT_NEIGHBORS)
    (group_ends,) = (distances[1:] > distances[:-1]).nonzero()  # copies have equal distances
    count = group_ends.item(limit - 1) + 1 if len(group_ends) >= limit else len(distances)
    return min(count, MAX_LOOSE_NEIGHBORS)
