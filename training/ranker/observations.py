"""The ranker's features for each search of a run, with the candidates that the proxy would have."""

import random
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from esrerank.indexer.documents import encode_entries
from esrerank.model import codec
from esrerank.model.documents import Document, encode_documents
from esrerank.model.manifest import Weights
from esrerank.ranking.candidates import Candidates, Flags
from esrerank.ranking.distance import VectorMatrix
from esrerank.ranking.features import FEATURES, Features, extract_features, stack_features
from esrerank.ranking.query import DENSE_TOP_K, UNKNOWN_LANGUAGE_SUBWORD_RATIO, Query
from esrerank.ranking.rank import Ranking, rank_features
from esrerank.ranking.ranker import Ranker
from esrerank.ranking.statistics import compute_statistics
from esrerank.settings import Settings

from .retrieval import NO_ENGINE, TITLE_MATCH, Run
from .tasks import Entry, Search, open_corpus

# What ranking can know of an index. TEXTS is for `/rerank`, which has no index.
COMPLETE, OTHER_MODEL, TITLES_ONLY, TEXTS = "complete", "other model", "titles only", "texts"
SMALL = "small"  # a part of the entries, since the public FAQs are all larger than many real ones
SMALL_INDEX_SIZES = (8, 15, 30, 50)
TEXT_SEARCH_COUNT = 150  # of each task
MAX_TEXT_CHARACTERS = 2000  # a longer answer may not be relevant as a whole
HARD_NEGATIVE_COUNT, RANDOM_NEGATIVE_COUNT = 1, 4


class FeatureSnapshot(NamedTuple):
    """What `rank_features` needs, in a tenth of the memory."""

    candidates: Candidates
    features: Features
    matrix: NDArray[np.float32]  # a row for each of FEATURES

    @classmethod
    def create(cls, query: Query, candidates: Candidates) -> "FeatureSnapshot":
        """Return the features of `candidates` for `query`."""
        features = extract_features(query, candidates)
        matrix = stack_features(features.values, FEATURES, candidates.size).astype(np.float32)
        features = features._replace(
            values={},
            semantic=features.semantic._replace(features={}),
            lexical=features.lexical._replace(features={}),
        )
        batch = candidates.encodings
        headers_only = batch._replace(vectors=codec.NO_VECTORS, terms=batch.terms[:0].copy())
        return cls(candidates._replace(encodings=headers_only), features, matrix)

    def rank(self, query: Query, weights: Weights) -> Ranking:
        """Return the ranking that `weights` give."""
        features = self.features._replace(values=dict(zip(FEATURES, self.matrix, strict=True)))
        return rank_features(query._replace(weights=weights), self.candidates, features)


class Observation(NamedTuple):
    task: str
    has_duplicates: bool  # whether the index had known duplicates
    is_known_language: bool
    search: Search
    shape: str
    view: str
    query: Query
    snapshot: FeatureSnapshot
    is_relevant: Flags  # by candidate
    is_engine_correct: bool = False  # whether BM25's top hit is relevant
    without_relevant: FeatureSnapshot | None = None  # as if the FAQ lacked the entry
    nearest_distance: float = np.inf  # of the nearest neighbor


class LocalIndex:
    """The encodings of a task's entries, with an exact nearest-neighbor search."""

    def __init__(self, ranker: Ranker, encodings: Mapping[str, bytes]) -> None:
        self._ranker, self.encodings, self._ids = ranker, encodings, list(encodings)
        values, dimensions = list(encodings.values()), ranker.model.manifest.dimensions
        self.statistics = compute_statistics(values, dimensions)
        extracted = codec.extract_vectors(values, dimensions)
        self._matrix = VectorMatrix(
            np.concatenate([extracted.title_vectors, extracted.passage_vectors])
        )
        self._owners = np.concatenate([extracted.title_owners, extracted.passage_owners])
        self.is_empty = not len(self._owners)

    def split(self, generator: random.Random) -> list["LocalIndex"]:
        """Return small indices that together have each entry once."""
        ids, indices = generator.sample(self._ids, len(self._ids)), []
        while ids:
            size = generator.choice(SMALL_INDEX_SIZES)
            indices.append(
                LocalIndex(self._ranker, {each: self.encodings[each] for each in ids[:size]})
            )
            del ids[:size]
        return indices

    def find_neighbors(self, query: Query) -> tuple[list[str], float]:
        """Return the ids of the neighbors of `query`, at least one, and the nearest's distance."""
        row_count = DENSE_TOP_K * 4 * -(-len(self._owners) // len(self._ids))
        rows, l1 = self._ranker.scorer.search_radius(query.vectors, self._matrix, np.inf, row_count)
        order = l1.argsort(kind="stable")
        distances = query.scale * l1[order]
        count = max(1, int(distances.searchsorted(query.loose_max_distance, "right")))
        owners = list(dict.fromkeys(self._owners[rows[order[:count]]].tolist()))
        return [self._ids[owner] for owner in owners[:DENSE_TOP_K]], float(distances[0])

    def create_candidates(self, ids: Sequence[str], bm25_scores: Mapping[str, float]) -> Candidates:
        """Return the entries with `ids` as candidates. One that `bm25_scores` lacks has 0."""
        scores = np.array([bm25_scores.get(entry_id, 0.0) for entry_id in ids])
        return self._ranker.create_candidates([self.encodings[each] for each in ids], scores)


def observe_run(run: Run, ranker: Ranker) -> Iterator[Observation]:
    """Yield an observation for each search of `run`, on a randomly drawn view of its index."""
    task, generator = run.task, random.Random(run.task.name)
    indices = _build_indices(run, ranker)
    small_indices = indices[COMPLETE].split(generator)
    has_duplicates = bool(task.duplicates)
    views = [*[COMPLETE] * 4, SMALL, OTHER_MODEL if has_duplicates else TITLES_ONLY]
    ratios = (ranker.encode_query(entry["question"]).subword_ratio for entry in task.entries[:50])
    is_known_language = median(ratios) < UNKNOWN_LANGUAGE_SUBWORD_RATIO
    context = (task.name, has_duplicates, is_known_language)
    for search, shape, bm25_scores in run.retrievals:
        if (view := generator.choice(views)) == SMALL:
            index, search = _select_small_index(small_indices, search, generator)
            bm25_scores = {
                key: score for key, score in bm25_scores.items() if key in index.encodings
            }
        else:
            index = indices[view]
        # There are no statistics while an index loads, or in the Python API.
        has_statistics = shape != NO_ENGINE and (view != TITLES_ONLY or generator.random() < 0.6)
        query = ranker.encode_query(
            search.text,
            searches_other_fields=shape != TITLE_MATCH,
            statistics=index.statistics if has_statistics else None,
        )
        if not len(query.vectors) or index.is_empty:
            continue
        neighbor_ids, nearest_distance = index.find_neighbors(query)
        ids = list(dict.fromkeys([*list(bm25_scores)[: Settings.window], *neighbor_ids]))
        is_relevant = np.array([entry_id in search.relevant_ids for entry_id in ids])
        other_ids = [entry_id for entry_id in ids if entry_id not in search.relevant_ids]
        without_relevant = None
        if search.kind == "real" and 0 < len(other_ids) < len(ids) and generator.random() < 0.5:
            other_candidates = index.create_candidates(other_ids, bm25_scores)
            if other_candidates.missing_count < len(other_ids):
                without_relevant = FeatureSnapshot.create(query, other_candidates)
        yield Observation(
            *context,
            search=search,
            shape=shape,
            view=view,
            query=query,
            snapshot=FeatureSnapshot.create(query, index.create_candidates(ids, bm25_scores)),
            is_relevant=is_relevant,
            is_engine_correct=bool(bm25_scores and is_relevant[0]),
            without_relevant=without_relevant,
            nearest_distance=nearest_distance,
        )
    if is_known_language and not has_duplicates:
        yield from _observe_texts(run, ranker, generator)


def _build_indices(run: Run, ranker: Ranker) -> dict[str, LocalIndex]:
    with open_corpus(run.task) as corpus:
        entries = list(corpus)
    complete = [codec.decode_base64(value) for value in encode_entries(entries, ranker.model)]
    views = {COMPLETE: complete}
    if run.task.duplicates:
        documents = [Document(entry.question, (entry.answer,)) for entry in entries]
        foreign = [_replace_fingerprint(encoding) for encoding in complete]
        views[OTHER_MODEL] = encode_documents(ranker.model, documents, foreign)
    else:
        views[TITLES_ONLY] = [codec.remove_body(encoding) for encoding in complete]
    ids = [entry.id for entry in entries]
    return {
        view: LocalIndex(ranker, dict(zip(ids, encodings, strict=True)))
        for view, encodings in views.items()
    }


def _select_small_index(
    indices: Sequence[LocalIndex], search: Search, generator: random.Random
) -> tuple[LocalIndex, Search]:
    """Return one of `indices`, half the time with the entry of `search`, and its `search`."""
    with_entry = [index for index in indices if search.relevant_ids & index.encodings.keys()]
    index = generator.choice(with_entry if with_entry and generator.random() < 0.5 else indices)
    return index, search._replace(relevant_ids=search.relevant_ids.intersection(index.encodings))


def _observe_texts(run: Run, ranker: Ranker, generator: random.Random) -> Iterator[Observation]:
    """Yield requests to `/rerank`: a relevant text, a hard negative and some random texts."""
    entries = {
        entry["id"]: entry
        for entry in run.task.entries
        if len(entry["answer"]) <= MAX_TEXT_CHARACTERS
    }
    retrievals = [
        retrieval
        for retrieval in run.retrievals
        if retrieval.search.kind == "real" and retrieval.search.relevant_ids & entries.keys()
    ]
    count = min(TEXT_SEARCH_COUNT, len(retrievals))
    for search, _, bm25_scores in generator.sample(retrievals, count):
        negative_ids = [each for each in entries if each not in search.relevant_ids]
        hard_ids = [each for each in bm25_scores if each in negative_ids][:HARD_NEGATIVE_COUNT]
        random_ids = generator.sample(negative_ids, min(RANDOM_NEGATIVE_COUNT, len(negative_ids)))
        ids = [min(search.relevant_ids & entries.keys()), *hard_ids, *random_ids]
        fields = generator.choice([["question"], ["answer"], ["question", "answer"]])
        documents = [Document.from_text(_join_fields(entries[each], fields)) for each in ids]
        candidates = ranker.create_candidates(ranker.encode_documents(documents))
        query = ranker.encode_query(search.text, searches_other_fields=False)
        if len(query.vectors) and len(ids) > 1 and not candidates.missing_count:
            snapshot = FeatureSnapshot.create(query, candidates)
            is_relevant = np.arange(len(ids)) == 0
            yield Observation(
                run.task.name, False, True, search, NO_ENGINE, TEXTS, query, snapshot, is_relevant
            )


def _join_fields(entry: Entry, fields: Sequence[str]) -> str:
    return "\n".join(entry[field] for field in fields if entry[field]) or entry["question"]


def _replace_fingerprint(encoding: bytes) -> bytes:
    header = np.frombuffer(encoding, codec.HEADER_DTYPE, count=1).copy()
    header["fingerprint"] = bytes(header["fingerprint"].itemsize)
    return header.tobytes() + encoding[codec.HEADER_SIZE :]
