"""Find the documents nearest to a query in a list of segments. Nothing here does I/O."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ..model.encoder import Vectors
from ..ranking.distance import Distances, Scorer
from .columns import Rows
from .hamming import NO_MATCH, Codes, HammingDistances, quantize_binary
from .segment import LiveSegment, RoutedId, VectorColumn

MAX_EXACT_VECTORS = 3000  # up to here, computing every distance is as fast as a shortlist
MAX_FLAT_VECTORS = 200_000  # up to here, a shortlist comes from a scan of every binary code
MIN_SHORTLIST_DIMENSIONS = 128  # shorter binary codes have too low a recall
SHORTLIST_SIZE = 256  # vectors; it has 99.7% of the nearest 10 documents of 100,000
FETCH_MARGIN = 1.5  # for ties and deleted vectors, as a multiple of a shortlist's size
OVERSAMPLING = 4  # the factor by which the fetch grows if that margin is too small
MAX_TIED_VECTORS = 20_000  # past this, a shortlist takes an arbitrary part of the ties


class SearchScope(NamedTuple):
    """The vectors of one column that a search may return."""

    segment_index: int
    segment: LiveSegment
    column: VectorColumn
    selected_rows: Rows | None  # None selects the vectors of all live documents

    @property
    def max_vector_count(self) -> int:
        return len(self.column.owners if self.selected_rows is None else self.selected_rows)


class _HammingMatches(NamedTuple):
    """The vectors of one scope that are nearest to each query. A row is one query."""

    rows: Rows
    distances: HammingDistances  # NO_MATCH for a deleted vector
    complete_below: HammingDistances | int  # every vector that is nearer than this is in `rows`


class NearestDocuments(NamedTuple):
    """Documents in ascending order of their nearest vector's L1 distance."""

    distances: Distances
    segment_indices: Rows
    rows: Rows
    may_be_truncated: bool = False  # a larger shortlist may find more

    def get_keys(self, segments: Sequence[LiveSegment], count: int) -> list[RoutedId]:
        """Return the keys of the first `count` documents. `segments` are those searched."""
        segment_indices, rows = self.segment_indices[:count], self.rows[:count]
        keys = {
            index: iter(segments[index].segment.table.get_keys(rows[segment_indices == index]))
            for index in set(segment_indices.tolist())
        }
        return [next(keys[index]) for index in segment_indices.tolist()]


def select_scopes(
    segments: Sequence[LiveSegment],
    document_rows: Sequence[Rows | None],
    *,
    include_passages: bool,
) -> list[SearchScope]:
    """Return the non-empty scopes of `segments`.

    `document_rows` has, for each segment, the documents to search, or None for all of them.
    """
    scopes = []
    for index, (live, rows) in enumerate(zip(segments, document_rows, strict=True)):
        for column in (live.segment.titles, live.segment.passages)[: 1 + include_passages]:
            vector_rows = None
            if rows is not None:
                vector_rows = column.by_document.get_value_indices(rows)
                vector_rows = vector_rows[live.is_searchable(column.owners[vector_rows])]
            scopes.append(SearchScope(index, live, column, vector_rows))
    return [scope for scope in scopes if scope.max_vector_count]


def find_nearest_documents(
    queries: Vectors,
    scopes: Sequence[SearchScope],
    max_l1: float,
    scorer: Scorer,
    shortlist_size: int = SHORTLIST_SIZE,
) -> NearestDocuments:
    """Return the documents of `scopes` that have a vector within `max_l1` of any of `queries`.

    Only the owners of about the `shortlist_size` vectors nearest to each query are found. The
    distances are exact, and ties are ordered by a hash of the id. A merge therefore changes the
    result only past MAX_FLAT_VECTORS or MAX_TIED_VECTORS, or by taking the number of vectors, which
    includes deleted ones, below a threshold.
    """
    vector_count = sum(scope.max_vector_count for scope in scopes)
    if scorer.should_use_gpu(len(queries) * vector_count):
        matches = [_scan_on_gpu(queries, scope, max_l1, scorer, shortlist_size) for scope in scopes]
    elif vector_count <= MAX_EXACT_VECTORS or queries.shape[1] < MIN_SHORTLIST_DIMENSIONS:
        return _rank_owners(scopes, [_scan_scope(queries, each, max_l1, scorer) for each in scopes])
    else:
        shortlists = _select_shortlists(queries, scopes, shortlist_size)
        matches = _scan_shortlists(queries, scopes, shortlists, max_l1, scorer)
    match_count = sum(len(rows) for rows, _ in matches)
    return _rank_owners(scopes, matches)._replace(
        may_be_truncated=2 * match_count >= shortlist_size
    )


def _scan_on_gpu(
    queries: Vectors, scope: SearchScope, max_l1: float, scorer: Scorer, top_k: int
) -> tuple[Rows, Distances]:
    is_passages = scope.column is scope.segment.segment.passages
    return scorer.search_radius(
        queries,
        scope.column.matrix,
        max_l1,
        top_k,
        selected_rows=scope.selected_rows,
        excluded_rows=scope.segment.excluded_vector_rows[is_passages],
    )


def _scan_scope(
    queries: Vectors, scope: SearchScope, max_l1: float, scorer: Scorer
) -> tuple[Rows, Distances]:
    """Return the vectors of `scope` that are within `max_l1`."""
    if scope.selected_rows is not None:
        return _scan_shortlists(queries, [scope], [scope.selected_rows], max_l1, scorer)[0]
    distances = scorer.compute_l1(queries, scope.column.matrix.vectors).min(axis=0)
    (rows,) = (distances <= max_l1).nonzero()
    rows = rows[scope.segment.is_searchable(scope.column.owners[rows])]
    return rows, distances[rows]


def _scan_shortlists(
    queries: Vectors,
    scopes: Sequence[SearchScope],
    shortlists: Sequence[Rows],
    max_l1: float,
    scorer: Scorer,
) -> list[tuple[Rows, Distances]]:
    """Return the vectors of each scope's shortlist that are within `max_l1`."""
    pairs = zip(scopes, shortlists, strict=True)
    vectors = np.concatenate([scope.column.matrix.vectors.take(rows, 0) for scope, rows in pairs])
    distances = scorer.compute_l1(queries, vectors).min(axis=0)
    is_near = distances <= max_l1
    bounds = pairwise(accumulate(map(len, shortlists), initial=0))
    return [
        (rows[is_near[start:end]], distances[start:end][is_near[start:end]])
        for rows, (start, end) in zip(shortlists, bounds, strict=True)
    ]


def _select_shortlists(queries: Vectors, scopes: Sequence[SearchScope], size: int) -> list[Rows]:
    """Return each scope's share of the `size` live vectors nearest to each of `queries`.

    The distance is Hamming's. All that tie with the last are included, since a cut between them
    would depend on the order of the rows, and totals would change with each merge.
    """
    query_codes, top_k = quantize_binary(queries), int(FETCH_MARGIN * size)
    use_ivf = sum(scope.max_vector_count for scope in scopes) > MAX_FLAT_VECTORS
    while True:
        results = [_search_codes(query_codes, scope, top_k, use_ivf) for scope in scopes]
        all_distances = np.concatenate([result.distances for result in results], axis=1)
        all_distances.sort()
        cutoffs = all_distances[:, :size][:, -1:].clip(max=queries.shape[1])
        is_complete = all((cutoffs < result.complete_below).all() for result in results)
        if is_complete or np.count_nonzero(all_distances <= cutoffs) > MAX_TIED_VECTORS:
            shortlists = [rows[distances <= cutoffs] for rows, distances, _ in results]
            return list(map(np.unique, shortlists)) if len(queries) > 1 else shortlists
        top_k *= OVERSAMPLING


def _search_codes(
    query_codes: Codes, scope: SearchScope, top_k: int, use_ivf: bool
) -> _HammingMatches:
    rows, distances = scope.column.hamming_index.search(
        query_codes, top_k, scope.selected_rows, use_ivf=use_ivf
    )
    complete_below = distances[:, -1:].copy() if top_k < scope.max_vector_count else NO_MATCH
    distances[~scope.segment.is_searchable(scope.column.owners[rows])] = NO_MATCH
    return _HammingMatches(rows, distances, complete_below)


def _rank_owners(
    scopes: Sequence[SearchScope], matches: Sequence[tuple[Rows, Distances]]
) -> NearestDocuments:
    """Return the owners of the vectors in `matches`, each once, by its nearest vector."""
    owners = [scope.column.owners[rows] for scope, (rows, _) in zip(scopes, matches, strict=True)]
    key_hashes = np.concatenate(
        [
            scope.segment.segment.table.headers["key_hash"][rows]
            for scope, rows in zip(scopes, owners, strict=True)
        ]
    )
    distances = np.concatenate([distances for _, distances in matches])
    segment_indices = np.repeat([scope.segment_index for scope in scopes], list(map(len, owners)))
    rows = np.concatenate(owners, dtype=np.int64)
    order = np.lexsort((key_hashes, distances))
    _, first_positions = np.unique((segment_indices << 32 | rows)[order], return_index=True)
    order = order[np.sort(first_positions)]
    return NearestDocuments(distances[order], segment_indices[order], rows[order])
