"""Subject terms: words that name what a whole index is about, and so tell no entries apart.

A rare word dominates a text's embedding. If users call the product "pedelec" and the titles do not,
every search with that word is nearest to "What is a pedelec?". So the direction that such words add
to the query's embedding is shrunk, in the query and in the candidates alike.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from ..model.encoder import Vectors
from ..model.manifest import BUNDLED
from ..model.terms import STOP_WORDS, WORD, hash_term, split_terms
from .statistics import Floats32, IndexStatistics

COMMON_TERMS_PATH = BUNDLED / "common-terms.txt"  # of general English, most frequent first
MIN_DOCUMENT_FREQUENCY = 5
MIN_SHARE_OF_RARE_TERM = 0.12  # of the entries, for a term that is not in COMMON_TERMS_PATH
MIN_SHARE_OF_COMMON_TERM = 0.4
MOST_COMMON_TERM_COUNT = 400  # these are never subject terms
# The share of the direction that is removed, if every title has the term and if none has.
MIN_SHRINKAGE, MAX_SHRINKAGE = 0.5, 0.9

_STRAY_HYPHEN = re.compile(r"(?<!\w)-+(?!\w)")


class SubjectTerms(NamedTuple):
    terms: frozenset[str]
    remaining_text: str  # the query without them
    shrinkage: float


class SubjectDirection(NamedTuple):
    unit_vector: Floats32
    shrinkage: float

    def shrink(self, vectors: Floats32) -> Floats32:
        """Return `vectors` with this direction shrunk. The map is linear and symmetric."""
        removed: Floats32 = self.shrinkage * (vectors @ self.unit_vector)
        return vectors - removed[:, None] * self.unit_vector

    def compute_squared_norm_losses(self, vectors: Floats32) -> Floats32:
        """Return by how much `shrink` would lower the squared norm of each of `vectors`."""
        return self.shrinkage * (2 - self.shrinkage) * np.square(vectors @ self.unit_vector)


def find_subject_terms(
    text: str, terms: list[str], statistics: IndexStatistics
) -> SubjectTerms | None:
    """Return the subject terms among the `terms` of `text`, unless it has none or nothing else."""
    content_terms = set(terms) - STOP_WORDS
    subject_terms = frozenset(term for term in content_terms if _is_subject(term, statistics))
    if not subject_terms or subject_terms == content_terms:
        return None

    def remove_subject_word(word: re.Match[str]) -> str:
        return "" if subject_terms.issuperset(split_terms(word[0])) else word[0]

    remaining_text = _STRAY_HYPHEN.sub("", WORD.sub(remove_subject_word, text))
    hashes = [hash_term(term) for term in subject_terms]
    title_share = float(
        statistics.title_frequencies[hashes].sum() / statistics.document_frequencies[hashes].sum()
    )
    shrinkage = MAX_SHRINKAGE - title_share * (MAX_SHRINKAGE - MIN_SHRINKAGE)
    return SubjectTerms(subject_terms, " ".join(remaining_text.split()), shrinkage)


def compute_subject_direction(
    text_vector: Vectors, remaining_vector: Vectors, shrinkage: float
) -> SubjectDirection | None:
    """Return the part of `text_vector` that is orthogonal to `remaining_vector`, if it has one."""
    whole, remaining = text_vector.astype(np.float32), remaining_vector.astype(np.float32)
    if not remaining.any():
        return None
    direction = whole - remaining * (whole @ remaining / (remaining @ remaining))
    norm = np.linalg.norm(direction)
    return SubjectDirection(direction / norm, shrinkage) if norm >= 1 else None


def _is_subject(term: str, statistics: IndexStatistics) -> bool:
    frequency = statistics.document_frequencies.item(hash_term(term))
    share = frequency / max(1, statistics.document_count)
    if frequency < MIN_DOCUMENT_FREQUENCY or share < MIN_SHARE_OF_RARE_TERM:
        return False
    rank = load_common_term_ranks().get(term)
    return rank is None or (rank >= MOST_COMMON_TERM_COUNT and share >= MIN_SHARE_OF_COMMON_TERM)


@cache
def load_common_term_ranks() -> dict[str, int]:
    """Return the frequency rank of each common term of general English, from 0."""
    return {term: rank for rank, term in enumerate(COMMON_TERMS_PATH.read_text("utf-8").split())}
