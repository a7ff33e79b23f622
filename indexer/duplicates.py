"""Find the entries of an index that ask the same question.

Each entry is linked to its nearest predecessor, if that is similar enough. A cluster thus becomes
one group under its first entry, with one link for each entry however large the cluster is.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from esrerank.engine.searcher import Searcher
from esrerank.model import codec
from esrerank.model.documents import encode_documents
from esrerank.model.encoder import Vectors
from esrerank.ranking.ranker import Ranker
from esrerank.vector_index.fields import IndexFields, read_stored_encoding


class DuplicatePair(NamedTuple):
    """An entry and its nearest predecessor. The field names are JSON keys and CSV columns."""

    id: str
    question: str
    duplicate_of: str
    original: str  # the question of `duplicate_of`
    similarity: float


def find_duplicate_groups(
    searcher: Searcher,
    ranker: Ranker,
    text_fields: Sequence[str],
    min_similarity: float,
    top_k: int | None,
) -> list[list[DuplicatePair]]:
    """Return the `top_k` closest pairs in `searcher`'s index, in groups ordered by their best pair.

    Only the questions in `text_fields` are compared. Pairs below `min_similarity` are dropped.
    """
    entries, embeddings = _fetch_question_embeddings(searcher, ranker, text_fields)
    predecessors, l1 = ranker.scorer.find_nearest_predecessors(embeddings)
    similarities = np.exp(-ranker.model.manifest.scale * l1)
    linked = np.flatnonzero((similarities >= min_similarity) & (predecessors >= 0))
    closest = linked[np.argsort(l1[linked], kind="stable")[:top_k]]
    roots: dict[int, int] = {}
    groups = defaultdict(list)
    for index in sorted(closest.tolist()):
        predecessor = int(predecessors[index])
        roots[index] = roots.get(predecessor, predecessor)
        similarity = round(float(similarities[index]), 3)
        (entry_id, question), (original_id, original) = entries[index], entries[predecessor]
        pair = DuplicatePair(entry_id, question, original_id, original, similarity)
        groups[roots[index]].append(pair)
    return sorted(groups.values(), key=lambda pairs: -max(pair.similarity for pair in pairs))


def _fetch_question_embeddings(
    searcher: Searcher, ranker: Ranker, text_fields: Sequence[str]
) -> tuple[list[tuple[str, str]], Vectors]:
    """Return the id and question of each entry that has an embedding, and those embeddings."""
    entries: list[tuple[str, str]] = []
    dimensions, fields = ranker.model.manifest.dimensions, IndexFields(tuple(text_fields))
    blocks = [np.empty((0, dimensions), np.int8)]
    for hits in searcher.scroll({"_source": False, **fields.build_fetch_options()}):
        documents = [fields.read_document(hit.fields) for hit in hits]
        stored = [read_stored_encoding(hit.fields) for hit in hits]
        encodings = encode_documents(ranker.model, documents, stored)
        vectors, owners, *_ = codec.extract_vectors(encodings, dimensions)
        hit_indices, first_rows = np.unique(owners, return_index=True)
        entries += [(hits[index].id, hits[index].get_text(text_fields)) for index in hit_indices]
        blocks.append(vectors[first_rows])
    return entries, np.concatenate(blocks)
