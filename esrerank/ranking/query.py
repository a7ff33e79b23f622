"""The user's text, in the form that dense retrieval and ranking read."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..model.encoder import Encoder, Vectors
from ..model.manifest import Weights
from ..model.passages import MAX_SENTENCE_CHARACTERS, split_sentences
from ..model.terms import STOP_WORDS, WORD, find_code_kinds, hash_term, split_terms
from .statistics import Floats32, IndexStatistics
from .subject import SubjectDirection, compute_subject_direction, find_subject_terms

DENSE_TOP_K = 10  # neighbors that join a search's window
MAX_CHARACTERS = 2000  # that are read of a query
MAX_SEGMENTS = 12  # of a long query, each of which gets a vector
MAX_TERMS = 120  # distinct ones; each term and each code kind needs a uint8 column
MAX_TOKENS_PER_CHARACTER = 0.4  # of a word that the model can read, misspelt or not
UNKNOWN_LANGUAGE_SUBWORD_RATIO = 0.6
NO_DENSE_RETRIEVAL = -1.0
ENGINE_STOP_WORDS = frozenset(  # those of Lucene's `english` analyzer
    split_terms(
        "a an and are as at be but by for if in into is it no not of on or such that the their "
        "then there these they this to was will with"
    )
)


class QueryTerms(NamedTuple):
    """The query's distinct terms, and then the kinds of its codes. Each is a column."""

    texts: list[str]
    hashes: NDArray[np.int64]
    is_content: NDArray[np.bool_]  # False for stop words, subject terms and code kinds
    is_subject: NDArray[np.bool_]
    is_engine_stop_word: NDArray[np.bool_]
    code_columns: list[int]
    kind_columns: list[int]  # for each code; its own column if it has no kind
    bigrams: tuple[list[int], list[int]]  # the columns of the first and second adjacent terms
    token_count: int


class Query(NamedTuple):
    text: str
    vectors: Vectors  # for dense retrieval: `text_vectors`, with the subject direction shrunk
    text_vectors: Vectors  # the text's, and then its segments'; empty if no token is known
    unit_vectors: Floats32  # `vectors`, normalized
    subject: SubjectDirection | None
    terms: QueryTerms
    subword_ratio: float  # the share of the tokens that are only part of a word
    strict_max_distance: float  # a neighbor within it is clearly relevant
    loose_max_distance: float  # the nearest few within it are plausible
    searches_other_fields: bool  # whether the engine searches more than the title
    statistics: IndexStatistics | None
    scale: float  # from L1 to a distance
    weights: Weights

    @property
    def is_readable(self) -> bool:
        """Whether the vectors mean anything. All codes look alike, as all unknown words do."""
        token_count = self.terms.token_count
        if self.subword_ratio > UNKNOWN_LANGUAGE_SUBWORD_RATIO and token_count > 2:
            return False
        has_only_codes = len(self.terms.code_columns) == token_count
        return self.loose_max_distance != NO_DENSE_RETRIEVAL and not has_only_codes


def encode_query(
    model: Encoder,
    weights: Weights,
    text: str,
    *,
    searches_other_fields: bool,
    statistics: IndexStatistics | None,
) -> Query:
    """Return `text` as a query of `model` and `weights`, for the index that has `statistics`."""
    text = text[:MAX_CHARACTERS]
    terms = split_terms(text)
    subject_terms = find_subject_terms(text, terms, statistics) if statistics else None
    remaining_texts = [subject_terms.remaining_text] if subject_terms else []
    text_vectors = model.encode([text, *_split_segments(text), *remaining_texts], query=True)
    subject = None
    if subject_terms:
        text_vectors, remaining_vector = text_vectors[:-1], text_vectors[-1]
        shrinkage = subject_terms.shrinkage
        subject = compute_subject_direction(text_vectors[0], remaining_vector, shrinkage)

    vectors = text_vectors = text_vectors[text_vectors.any(axis=1)]
    unit_vectors = text_vectors.astype(np.float32)
    norms = np.sqrt(np.vecdot(unit_vectors, unit_vectors))[:, None]
    unit_vectors /= norms
    if subject:
        unit_vectors = subject.shrink(unit_vectors)
        unit_vectors /= np.sqrt(np.vecdot(unit_vectors, unit_vectors))[:, None]
        vectors = (unit_vectors * norms).round().clip(-127, 127).astype(np.int8)

    subword_ratio, has_known_word = _measure_subwords(
        model, remaining_texts[0] if subject else text
    )
    query_terms = _index_terms(terms, subject_terms.terms if subject_terms else ())
    loose_max_distance = NO_DENSE_RETRIEVAL
    if has_known_word and len(vectors):
        loose_max_distance = _get_loose_max_distance(weights, len(terms), subword_ratio)
    return Query(
        text=text,
        vectors=vectors,
        text_vectors=text_vectors,
        unit_vectors=unit_vectors,
        subject=subject,
        terms=query_terms,
        subword_ratio=subword_ratio,
        strict_max_distance=min(weights.strict_max_distance, loose_max_distance),
        loose_max_distance=loose_max_distance,
        searches_other_fields=searches_other_fields,
        statistics=statistics,
        scale=model.manifest.scale,
        weights=weights,
    )


def _split_segments(text: str) -> list[str]:
    """Return groups of the sentences of a long `text`, since any of them may be the question."""
    sentences = split_sentences(text) if len(text) > MAX_SENTENCE_CHARACTERS else []
    step = max(1, -(-len(sentences) // MAX_SEGMENTS))
    return [" ".join(sentences[start : start + step]) for start in range(0, len(sentences), step)]


def _measure_subwords(model: Encoder, text: str) -> tuple[float, bool]:
    """Return the subword ratio of `text`, and whether `model` can read any of its words.

    Random letters, codes and unknown scripts split into much shorter tokens than a typo does.
    """
    words = WORD.findall(text)
    token_counts = model.count_subwords(words)
    has_known_word = any(
        0 < token_count <= max(2, MAX_TOKENS_PER_CHARACTER * len(word))
        for word, token_count in zip(words, token_counts, strict=True)
    )
    if model.manifest.multilingual:  # it splits most words, and still understands them
        return 0.0, has_known_word or not text.isascii()
    return 1 - token_counts.count(1) / max(1, sum(token_counts)), has_known_word


def _get_loose_max_distance(weights: Weights, token_count: int, subword_ratio: float) -> float:
    distance = weights.loose_max_distance
    if token_count == 1 and weights.single_word_max_distance is not None:
        distance = weights.single_word_max_distance
    return distance + subword_ratio**2 * min(0, weights.subword_max_distance - distance)


def _index_terms(terms: Sequence[str], subject_terms: Collection[str]) -> QueryTerms:
    distinct_terms = list(dict.fromkeys(terms))[:MAX_TERMS]
    content_terms = set(distinct_terms).difference(STOP_WORDS, subject_terms)
    kinds = {code: kind for code, kind in find_code_kinds(terms).items() if code in content_terms}
    texts = list(dict.fromkeys([*distinct_terms, *filter(None, kinds.values())]))
    columns = {text: column for column, text in enumerate(texts)}
    pairs = [pair for pair in pairwise(terms) if pair[0] in columns and pair[1] in columns]
    return QueryTerms(
        texts=texts,
        hashes=np.array([hash_term(text) for text in texts], np.int64),
        is_content=np.array([text in content_terms for text in texts], bool),
        is_subject=np.array([text in subject_terms for text in texts], bool),
        is_engine_stop_word=np.array([text in ENGINE_STOP_WORDS for text in texts], bool),
        code_columns=[columns[code] for code in kinds],
        kind_columns=[columns[kind or code] for code, kind in kinds.items()],
        bigrams=([columns[first] for first, _ in pairs], [columns[second] for _, second in pairs]),
        token_count=len(terms),
    )
