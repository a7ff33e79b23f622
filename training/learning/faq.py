"""An FAQ in memory, to rank its entries as they would be ranked with other known duplicates.

The stored embeddings cannot be used, since they may include the rows of an earlier run. Entries
are encoded again by the indexer's code, and ranked by the proxy's, without BM25 scores.
"""

import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from esrerank.engine.searcher import Searcher
from esrerank.errors import InputError
from esrerank.indexer.corpus import build_corpus
from esrerank.indexer.documents import encode_entries, iter_entry_batches
from esrerank.indexer.entry_keys import EntryResolver, FormerKeys
from esrerank.indexer.former_ids import IDENTITY_FIELDS, collect_former_keys, get_identity
from esrerank.indexer.readers import Row
from esrerank.model import codec
from esrerank.model.encoder import Model
from esrerank.ranking.distance import Scorer, VectorMatrix
from esrerank.ranking.rank import Verdict, rank
from esrerank.ranking.ranker import Ranker
from esrerank.ranking.statistics import MAX_SAMPLE_SIZE, compute_statistics
from esrerank.vector_index.fields import IndexFields
from esrerank.vector_index.hamming import HammingIndex, quantize_binary

NEIGHBOR_COUNT = 20  # vectors, whose entries are a query's candidates
QUERY_CACHE_SIZE = 20_000  # each query is ranked several times
MIN_VECTORS_TO_QUANTIZE = 5000  # below this, an exact scan is faster
PREFILTER_SIZE = 1000  # vectors that the Hamming search selects for the exact scan
BUILD_TIME_PATTERN = re.compile(r"-(\d{8}-\d{6})-[0-9a-f]{6}$")  # in the indexer's index names


class FaqRanking(NamedTuple):
    distances: dict[str, float]  # by entry id, best first
    confidence: float  # in the first entry
    get_verdict: Callable[[float], Verdict]  # takes the threshold

    def get_rank(self, entry_id: str) -> float:
        """Return the rank of `entry_id` from 1, or infinity if it is not a candidate."""
        return list(self.distances).index(entry_id) + 1 if entry_id in self.distances else np.inf


class IndexContent(NamedTuple):
    name: str
    entries: dict[str, Row]  # by id
    resolver: EntryResolver
    built_at: float  # a Unix time, or 0 if esrerank did not build the index
    former_keys: FormerKeys  # for the rows of a file of version 0.2


def fetch_index_content(searcher: Searcher, fields: IndexFields) -> IndexContent:
    """Read the entries of `searcher`'s index, whose questions and answers are in `fields`."""
    entries, identities, index_names = {}, [], set()
    field_names = [*fields.title, *fields.body, *IDENTITY_FIELDS]
    for hits in searcher.scroll({"_source": False, "fields": list(dict.fromkeys(field_names))}):
        for hit in hits:
            if question := hit.get_text(fields.title):
                body = "\n".join(fields.read_document(hit.fields).body or ())
                entries[hit.id] = Row(f"{searcher.index}, entry {hit.id}", question, body, hit.id)
                entry_id, _, answer, section = get_identity(hit)
                identities.append((entry_id, question, answer, section))
                index_names.add(hit.index)
    if not entries:
        raise InputError(
            f"no entry of {searcher.index} has a {fields.title[0]}: name its field with --field"
        )
    built_at = max(map(_parse_build_time, index_names))
    resolver = EntryResolver(identities)
    former_keys = _fetch_former_keys(searcher, resolver) if built_at else {}
    return IndexContent(searcher.index, entries, resolver, built_at, former_keys)


def _fetch_former_keys(searcher: Searcher, resolver: EntryResolver) -> FormerKeys:
    former_keys: FormerKeys = {}
    for index in searcher.get(f"{searcher.path}/_mapping").values():
        if metadata := index["mappings"].get("_meta", {}).get("esrerank"):
            former_keys |= collect_former_keys(metadata, resolver, resolver.positional_ids)
    return former_keys


def _parse_build_time(index_name: str) -> float:
    match = BUILD_TIME_PATTERN.search(index_name)
    if not match:
        return 0.0
    return datetime.strptime(match[1], "%Y%m%d-%H%M%S").replace(tzinfo=UTC).timestamp()


class InMemoryFaq:
    """`entries`, keyed by id, encoded by `model` with `duplicates` as their known duplicates."""

    def __init__(self, entries: Mapping[str, Row], duplicates: Sequence[Row], model: Model) -> None:
        self.entries, self.model = entries, model
        self._ranker = Ranker(model, Scorer("cpu"))
        self._embeddings: dict[str, bytes] = {}
        self._encode_entries(entries.values(), duplicates)
        embeddings = list(self._embeddings.values())
        sample = random.Random(0).sample(embeddings, min(len(embeddings), MAX_SAMPLE_SIZE))
        statistics = compute_statistics(sample, model.manifest.dimensions)
        encode_query = partial(self._ranker.encode_query, statistics=statistics)
        self._encode_query = lru_cache(QUERY_CACHE_SIZE)(encode_query)

    def copy_with_paraphrases(self, paraphrases: Iterable[tuple[str, str]]) -> "InMemoryFaq":
        """Return this FAQ with more known duplicates. `paraphrases` has texts and entry ids."""
        rows = [Row("a learned row", text, id=entry_id) for text, entry_id in paraphrases]
        if not rows:
            return self
        changed_entries = {row.id: self.entries[row.id] for row in rows}
        faq = copy(self)
        faq._encode_entries(changed_entries.values(), [*self._duplicates, *rows])
        return faq

    def rank_entries(self, text: str, extra_ids: Iterable[str] = ()) -> FaqRanking:
        """Rank the entries nearest to `text`, together with the entries `extra_ids`."""
        query = self._encode_query(text)
        selected_rows = None
        if self._hamming_index and len(query.vectors):
            matches, _ = self._hamming_index.search(quantize_binary(query.vectors), PREFILTER_SIZE)
            selected_rows = np.unique(matches)
        rows, _ = self._ranker.scorer.search_radius(
            query.vectors, self._vectors, np.inf, NEIGHBOR_COUNT, selected_rows=selected_rows
        )
        neighbor_ids = [self._ids[owner] for owner in self._owners[rows]]
        ids = [i for i in dict.fromkeys([*neighbor_ids, *extra_ids]) if i in self._embeddings]
        if not ids:
            return FaqRanking({}, 0.0, lambda _: "none")
        embeddings = [self._embeddings[entry_id] for entry_id in ids]
        ranking = rank(query, self._ranker.create_candidates(embeddings))
        distances = {
            ids[index]: float(ranking.adjusted_distances[index])
            for index in ranking.order
            if not np.isnan(ranking.adjusted_distances[index])
        }
        return FaqRanking(distances, ranking.confidence, ranking.get_verdict)

    def _encode_entries(self, entries: Iterable[Row], duplicates: Sequence[Row]) -> None:
        with build_corpus(entries, duplicates) as corpus:
            self._embeddings = self._embeddings | {
                entry.id: codec.decode_base64(embedding)
                for batch in iter_entry_batches(corpus)
                for entry, embedding in zip(batch, encode_entries(batch, self.model), strict=True)
            }
        self._ids, self._duplicates = list(self._embeddings), duplicates
        embeddings = list(self._embeddings.values())
        extracted = codec.extract_vectors(embeddings, self.model.manifest.dimensions)
        vectors = np.concatenate([extracted.title_vectors, extracted.passage_vectors])
        self._owners = np.concatenate([extracted.title_owners, extracted.passage_owners])
        self._vectors = VectorMatrix(vectors)
        self._hamming_index = None
        if len(vectors) > MIN_VECTORS_TO_QUANTIZE:
            self._hamming_index = HammingIndex(quantize_binary(vectors), np.empty(0, np.uint8))
