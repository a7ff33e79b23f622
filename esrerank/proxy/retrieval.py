"""The vector index, as the caller of one search may use it.

It is read with the proxy's own credentials. A field that the caller's `_field_caps` lacks must
therefore neither choose nor order that caller's hits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import NamedTuple

from ..dsl.keys import DocumentKey
from ..dsl.outcome import DenseSkipReason
from ..dsl.schema import FieldCaps, Schema
from ..dsl.values import Json
from ..dsl.window import CandidateWindow
from ..model import codec
from ..model.passages import MAX_TEXT_CHARACTERS
from ..ranking.query import DENSE_TOP_K, Query
from ..ranking.rank import find_equivalent_candidates
from ..ranking.ranker import Ranker
from ..ranking.statistics import IndexStatistics
from ..settings import Settings
from ..threads import run_in_thread
from ..vector_index import DocumentVersion, IndexFields, IndexView, Neighbor
from ..vector_index.encoding import encode_hit_fields, remove_bodies
from ..vector_index.fields import (
    DEFAULT_BODY_FIELDS,
    INDEXER_BODY_FIELDS,
    get_configured_fields,
    get_title_candidates,
    merge_fields,
    read_stored_encoding,
)
from ..vector_index.view import MAX_NEIGHBORS

# Of the bodies that one search encodes on demand. Further hits are ranked by their titles.
MAX_ENCODED_BODY_CHARACTERS = 40_000


class WindowEncodings(NamedTuple):
    encodings: list[bytes]  # one for each hit
    encoded_count: int  # of those that were computed for this search


@dataclass(frozen=True, slots=True)
class Retriever:
    ranker: Ranker
    views: Sequence[IndexView]  # one for each name in the search; none under `--candidates bm25`
    fields: IndexFields
    partitions: frozenset[str] | None  # the values that the query allows in the partition field
    is_title_visible: bool
    is_body_visible: bool

    @property
    def dense_skip_reason(self) -> str | None:
        """Why the vector index can give this caller neither neighbors nor encodings."""
        if not self.views:
            return DenseSkipReason.DISABLED
        for view in self.views:
            if view.unavailable_reason:
                return view.unavailable_reason
        return None if self.is_title_visible else DenseSkipReason.HIDDEN_TITLE

    def get_statistics(self) -> IndexStatistics | None:
        """Return the term statistics of the searched documents, or of the first name's."""
        if self.dense_skip_reason:
            return None
        view = self.views[0]
        return view.get_statistics(partitions=self.partitions, body_visible=self.is_body_visible)

    def find_dense_candidates(self, query: Query) -> tuple[DocumentKey, ...]:
        """Return the documents nearest to `query`, nearest first."""
        return self._merge_neighbors([self._find_neighbors(view, query) for view in self.views])

    def find_equivalent_documents(self, query: Query) -> tuple[DocumentKey, ...]:
        """Return those of the nearest documents that ask the same thing as `query`.

        A sorted view shows its hits in any order, so a merely related one would look like a match.
        """
        equivalent_neighbors = []
        for view in self.views:
            neighbors = self._find_neighbors(view, query)[:DENSE_TOP_K]
            encodings = view.get_neighbor_encodings(neighbors, body_visible=self.is_body_visible)
            candidates = self.ranker.create_candidates(encodings, None)
            is_equivalent = find_equivalent_candidates(query, candidates) if neighbors else ()
            equivalent_neighbors.append(list(compress(neighbors, is_equivalent)))
        return self._merge_neighbors(equivalent_neighbors)

    def get_encodings(self, window: CandidateWindow) -> list[bytes | None]:
        """Return the encoding of each hit of `window`, or None if the hit is newer or unknown."""
        encodings: list[bytes | None] = [None] * window.size
        if self.dense_skip_reason:
            return encodings
        versions = [
            DocumentVersion(key.index, key.id, key.routing or None, hit.seq_no, hit.primary_term)
            for key, hit in zip(window.keys, window.hits.metadata, strict=False)
        ]
        for view in self.views:
            found = view.get_encodings(versions, body_visible=self.is_body_visible)
            encodings = [old or new for old, new in zip(encodings, found, strict=True)]
        return encodings

    def fill_missing_encodings(
        self, window: CandidateWindow, encodings: Sequence[bytes | None]
    ) -> WindowEncodings:
        """Return `encodings` with each None replaced, from the `fields` of that hit of `window`."""
        missing = {
            position: self._get_visible_fields(window, position)
            for position, encoding in enumerate(encodings)
            if encoding is None
        }
        computed = run_in_thread(partial(self._encode_hits, missing)) if missing else {}
        encoded_count = sum(
            bool(encoding) and not self._has_current_encoding(missing[position])
            for position, encoding in computed.items()
        )
        filled = [encoding or computed.get(index, b"") for index, encoding in enumerate(encodings)]
        return WindowEncodings(filled, encoded_count)

    def _find_neighbors(self, view: IndexView, query: Query) -> list[Neighbor]:
        partitions, body_visible = self.partitions, self.is_body_visible
        return view.find_neighbors(query, partitions=partitions, body_visible=body_visible)

    def _merge_neighbors(self, neighbors: Sequence[list[Neighbor]]) -> tuple[DocumentKey, ...]:
        """`neighbors` has a list for each view."""
        if len(self.views) == 1:
            keys = [DocumentKey(each.index or "", each.id) for each in neighbors[0]]
        else:
            ranked = [
                (each.distance, DocumentKey(each.index or view.indices[0].identity.name, each.id))
                for view, view_neighbors in zip(self.views, neighbors, strict=True)
                for each in view_neighbors
            ]
            keys = [key for _, key in sorted(ranked)]
        return tuple(dict.fromkeys(keys))[:MAX_NEIGHBORS]

    def _get_visible_fields(self, window: CandidateWindow, position: int) -> Json:
        fields = window.get_fields(position)
        if not self.is_title_visible:
            fields.pop(codec.FIELD, None)
        return fields

    def _has_current_encoding(self, hit_fields: Json) -> bool:
        return codec.is_current(read_stored_encoding(hit_fields), self.ranker.model.manifest)

    def _encode_hits(self, hit_fields: Mapping[int, Json]) -> dict[int, bytes]:
        """Return an encoding for each key of `hit_fields`, which are in the engine's order."""
        with_body, without_body, character_count = [], [], 0
        for position, fields in hit_fields.items():
            body_size = 0
            if not self._has_current_encoding(fields):
                body = self.fields.read_document(fields).body or ()
                body_size = sum(min(len(text), MAX_TEXT_CHARACTERS) for text in body)
            if self.is_body_visible and character_count + body_size <= MAX_ENCODED_BODY_CHARACTERS:
                with_body.append(position)
                character_count += body_size
            else:
                without_body.append(position)

        known_indices = [index for view in self.views for index in view.indices]
        encodings: dict[int, bytes] = {}
        for positions, include_body in ((with_body, True), (without_body, False)):
            encoded = encode_hit_fields(
                [hit_fields[position] for position in positions],
                self.fields,
                known_indices,
                self.ranker.encode_documents,
                include_body=include_body,
            ).encodings
            visible = encoded if self.is_body_visible else remove_bodies(encoded)
            encodings.update(zip(positions, visible, strict=True))
        return encodings


def list_document_fields(views: Sequence[IndexView], settings: Settings) -> list[str]:
    """Return every field that may hold a title or a body in `views`, or a copy of one."""
    fields = _merge_view_fields(views, settings)
    names = [*fields.title, *fields.body, *fields.copy_to]
    if not _has_mapping(views):
        names += [*get_title_candidates(settings), *DEFAULT_BODY_FIELDS]
    return list(dict.fromkeys(names))


def build_schema(views: Sequence[IndexView], caps: FieldCaps | None, settings: Settings) -> Schema:
    """Return the schema of `views`, for a caller who got the field capabilities `caps`."""
    fields = _merge_view_fields(views, settings)
    schema = Schema(fields.title, fields.body, fields.copy_to, caps)
    if _has_mapping(views):
        return schema.mark_exact(filter(schema.is_visible, fields.single_token_fields))
    # Without the mapping, the defaults are chosen among the fields that the caller sees.
    titles = tuple(filter(schema.is_visible, get_title_candidates(settings))) or fields.title
    bodies = [
        name for name in DEFAULT_BODY_FIELDS if schema.is_analyzed(name) and name not in titles
    ]
    body_fields = fields.body if settings.answer_field else tuple(bodies[:1])
    return schema._replace(title_fields=titles, body_fields=body_fields)


def create_retriever(
    ranker: Ranker, views: Sequence[IndexView], schema: Schema, partitions: frozenset[str] | None
) -> Retriever:
    """Return a retriever over `views` and `partitions` that uses only the fields of `schema`."""
    fields = IndexFields(tuple(schema.title_fields), tuple(schema.body_fields))
    if _has_mapping(views):
        indices = [index for view in views for index in view.indices]
        is_title_visible = all(
            schema.is_visible(name, index.identity.name)
            for index in indices
            for name in index.fields.title
        )
        is_body_visible = all(
            schema.is_visible(name, index.identity.name)
            for index in indices
            for name in index.fields.body
        )
    else:  # the fields that are fetched are the caller's own, but a stored encoding has them all
        is_title_visible = any(map(schema.is_visible, fields.title))
        stored_bodies = INDEXER_BODY_FIELDS[:1] if schema.is_visible(codec.FIELD) else ()
        is_body_visible = bool(fields.body) and all(
            map(schema.is_visible, fields.body + stored_bodies)
        )
    return Retriever(ranker, views, fields, partitions, is_title_visible, is_body_visible)


def _has_mapping(views: Sequence[IndexView]) -> bool:
    return bool(views) and all(view.indices for view in views)


def _merge_view_fields(views: Sequence[IndexView], settings: Settings) -> IndexFields:
    if len(views) == 1:
        return views[0].fields
    return merge_fields([view.fields for view in views] or [get_configured_fields(settings)])
