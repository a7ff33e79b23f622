"""Detect a query that is an entry's title with one word replaced, as "export" for "import".

To an encoder such a pair is as near as a true paraphrase, so only a rule can keep it from being
given as an answer.
"""

from collections import Counter
from collections.abc import Iterator
from string import ascii_lowercase

import numpy as np

from ..model.terms import (
    MAX_STEM_LENGTH,
    MIN_CONTENT_HASH,
    WORD,
    hash_terms,
    remove_inflection,
    split_terms,
)
from .features import Features
from .query import Query
from .subject import load_common_term_ranks

MAX_DIFFERING_TERMS = 3  # the replaced word, its replacement, and one that either text adds
MIN_PARAPHRASE_GAIN = 0.05  # in distance
MIN_TYPO_LENGTH, MAX_TYPO_LENGTH = 5, 20
COURTESY_TERMS = frozenset(hash_terms("hi hello hey dear sorry kindly pls plz thanks thx cheers"))
NEGATIONS = frozenset(hash_terms("no not never cannot without t"))  # "can't" ends in the term "t"
# The second of each pair is mostly a stop word, which the rule for content words does not see.
OPPOSITES = [hash_terms(pair) for pair in ("off on", "out in", "from to", "down up")]
POLARITY_TERMS = NEGATIONS.union(*OPPOSITES)


def is_substitution(query: Query, features: Features, position: int, title: str) -> bool:
    """Return whether `query` replaces or negates one word of the title at `position`.

    A replacement does not count if it is a typo, or if a paraphrase or an engine synonym backs it.
    `title` is the title's text, or "" if only its terms are known.
    """
    lexical, terms = features.lexical, query.terms
    if np.broadcast_to(features.values["synonym_match"], len(lexical.in_title))[position]:
        return False
    if features.semantic.paraphrase_gains[position] >= MIN_PARAPHRASE_GAIN:
        return False

    query_terms = [term for term in hash_terms(query.text) if term not in COURTESY_TERMS]
    title_terms = lexical.title_terms[lexical.title_term_owners == position].tolist()
    is_known = lexical.in_title[position] | lexical.in_paraphrases[position]
    unknown_terms = set(terms.hashes[terms.is_content & ~is_known].tolist()) - COURTESY_TERMS
    content_terms = {term for term in title_terms if term >= MIN_CONTENT_HASH}
    unmatched_terms = content_terms.difference(terms.hashes.tolist())
    differing_terms = unknown_terms | unmatched_terms
    is_almost_equal = len(differing_terms - POLARITY_TERMS) <= 1
    if is_almost_equal and (
        _is_opposite(query_terms, title_terms) or _has_stem_collision(query.text, title)
    ):
        return True
    if not (unknown_terms and unmatched_terms) or len(differing_terms) > MAX_DIFFERING_TERMS:
        return False
    if unmatched_terms == content_terms and not _has_same_frame(query_terms, title_terms):
        return False
    return not any(_is_typo(query.text, term, unmatched_terms) for term in unknown_terms)


def _has_stem_collision(text: str, title: str) -> bool:
    """Return whether two different words have one term, as "employer" and "employee" do."""
    stems, title_stems = (
        set(map(remove_inflection, WORD.findall(each.casefold()))) for each in (text, title)
    )
    replaced_terms = {stem[:MAX_STEM_LENGTH] for stem in title_stems - stems}
    return any(stem[:MAX_STEM_LENGTH] in replaced_terms for stem in stems - title_stems)


def _is_opposite(left: list[int], right: list[int]) -> bool:
    """Return whether only one list of terms is negated, or one has "off" for the other's "on"."""
    surplus = Counter(left)
    surplus.subtract(right)
    is_one_negated = NEGATIONS.isdisjoint(left) != NEGATIONS.isdisjoint(right)
    return is_one_negated or any(surplus[one] * surplus[other] < 0 for one, other in OPPOSITES)


def _has_same_frame(query_terms: list[int], title_terms: list[int]) -> bool:
    """Return whether the stop words agree, as in "How do I export?" and "How do I import?"."""
    if not 1 < len(query_terms) == len(title_terms):
        return False
    return sum(left != right for left, right in zip(query_terms, title_terms, strict=True)) == 1


def _is_typo(text: str, term_hash: int, title_hashes: set[int]) -> bool:
    """Return whether one edit turns the word of `text` with `term_hash` into a title's term."""
    word = next((w for w in WORD.findall(text.lower()) if hash_terms(w) == [term_hash]), "")
    is_plausible = word.isalpha() and MIN_TYPO_LENGTH <= len(word) <= MAX_TYPO_LENGTH
    if not is_plausible or split_terms(word)[0] in load_common_term_ranks():
        return False
    return not title_hashes.isdisjoint(hash_terms(" ".join(_generate_edits(word))))


def _generate_edits(word: str) -> Iterator[str]:
    """Yield each deletion, transposition and insertion. A replaced letter may be another name."""
    for index in range(len(word)):
        prefix, suffix = word[:index], word[index:]
        yield prefix + suffix[1:]
        yield prefix + suffix[1:2] + suffix[0] + suffix[2:]
        yield from (prefix + letter + suffix for letter in ascii_lowercase if index)
