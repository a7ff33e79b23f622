"""Which users' texts a model was tuned on, so that `evaluate` does not test it on them.

The manifest's provenance holds one Bloom filter per tuning. Its keys are the redacted texts and
their words. A lookup first reduces its text to those words, so the result is the same whichever
name or number the text contains, and guesses cannot recover one.
"""

import base64
import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from esrerank.indexer.readers.ids import compute_paraphrase_key
from esrerank.indexer.redaction import iter_words, load_common_words, redact_text

from .faq import MAX_PARAPHRASES, compute_validation_fraction, hash_to_fraction, truncate_text

PROVENANCE_KEY = "wordings"
REDACTED_PREFIX = "redacted:"  # a stored filter without it has unredacted texts as its keys
BITS_PER_KEY, HASH_COUNT = 10, 7  # for about 1% of false positives
KEY_WORD_COUNT = 16  # fewer than a training text keeps, so its truncation does not alter the key


@dataclass(frozen=True)
class BloomFilter:
    bits: bytes

    def __contains__(self, key: str) -> bool:
        positions = _iter_bit_positions(key, 8 * len(self.bits))
        return all(self.bits[position // 8] >> position % 8 & 1 for position in positions)


@dataclass(frozen=True)
class RecordedVocabulary:
    """The common words, and the other words of the texts in `bloom_filter`."""

    bloom_filter: BloomFilter

    def __contains__(self, word: object) -> bool:
        return word in load_common_words() or f"word:{word}" in self.bloom_filter


def record_training_texts(
    base_provenance: Mapping[str, Any], texts: Collection[str]
) -> dict[str, list[str]]:
    """Return the provenance to add when the model of `base_provenance` is tuned on `texts`.

    Customers' texts among `texts` must already be redacted.
    """
    words = {word for text in texts for word in iter_words(text)}
    keys = {f"word:{word}" for word in words - load_common_words()}
    keys |= {_build_text_key(redact_text(text, words)) for text in texts} - {_build_text_key("")}
    bits = bytearray(BITS_PER_KEY * len(keys) // 8 + 8)
    for key in keys:
        for position in _iter_bit_positions(key, 8 * len(bits)):
            bits[position // 8] |= 1 << position % 8
    stored_filter = REDACTED_PREFIX + base64.b64encode(bits).decode()
    return {PROVENANCE_KEY: [*base_provenance.get(PROVENANCE_KEY, []), stored_filter]}


def build_training_text_predicate(
    provenance: Mapping[str, Any], duplicate_count: int = 0
) -> Callable[[str], bool]:
    """Return a function that tells whether the model of `provenance` may have trained on a text.

    A tuned format 1 model has no record. If the texts come from an FAQ's `duplicate_count` known
    duplicates, only those that its tuning always held out then count as unseen.
    """
    if PROVENANCE_KEY not in provenance and provenance.get("recipe") == "tune" and duplicate_count:
        threshold = compute_validation_fraction(min(duplicate_count, MAX_PARAPHRASES))
        return lambda text: hash_to_fraction(truncate_text(text)) >= threshold
    predicates = [_load_predicate(stored) for stored in provenance.get(PROVENANCE_KEY, [])]
    return lambda text: any(predicate(text) for predicate in predicates)


def _load_predicate(stored_filter: str) -> Callable[[str], bool]:
    bloom_filter = BloomFilter(base64.b64decode(stored_filter.removeprefix(REDACTED_PREFIX)))
    if not stored_filter.startswith(REDACTED_PREFIX):
        return lambda text: compute_paraphrase_key(truncate_text(text)) in bloom_filter
    redact = partial(redact_text, vocabulary=RecordedVocabulary(bloom_filter))
    return lambda text: _build_text_key(redact(text)) in bloom_filter


def _build_text_key(redacted_text: str) -> str:
    return "text:" + " ".join(redacted_text.split()[:KEY_WORD_COUNT])


def _iter_bit_positions(key: str, bit_count: int) -> Iterator[int]:
    digest = hashlib.sha256(key.encode()).digest()
    for index in range(HASH_COUNT):
        yield int.from_bytes(digest[4 * index : 4 * index + 4]) % bit_count
