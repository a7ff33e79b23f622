"""The training data of one FAQ: texts, each labeled with the entry that it belongs to."""

import random
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice
from typing import NamedTuple

from esrerank.indexer.corpus import Corpus, Entry
from esrerank.indexer.readers import strip_html
from esrerank.indexer.readers.ids import compute_paraphrase_key

from .augmentation import count_words, split_words

MAX_ENTRIES, MAX_PARAPHRASES, MAX_SENTENCES, MAX_QUERIES = 5000, 20_000, 6000, 3000
MAX_TOTAL_WORDS = 200_000  # of the paraphrases, and separately of the sentences
SENTENCES_PER_ANSWER = 12  # from the start, which is closest to the question
MIN_SENTENCE_WORDS, MAX_TEXT_WORDS = 4, 32
VALIDATION_FRACTION, MAX_VALIDATION_SIZE = 0.1, 600

_SENTENCE_BOUNDARY = re.compile(r"(?<=[.?!])\s+|(?<=。)|\s*\n\s*")


class LabeledText(NamedTuple):
    text: str
    entry_index: int


class TrainingData(NamedTuple):
    """No field holds a word of a customer's that may not be indexed."""

    questions: list[str]
    paraphrases: list[LabeledText]
    sentences: list[LabeledText]  # of the answers
    queries: list[str]  # users' searches, unlabeled


def sample_training_data(corpus: Corpus, queries: Iterable[str], seed: int) -> TrainingData:
    """Return the texts of `corpus` and the redacted `queries`.

    Large inputs are sampled with `seed`, so that tuning time does not depend on their size.
    """
    rng = random.Random(seed)
    # Paraphrases teach the most, so the entries that have some are sampled first.
    labeled_count = sum(bool(entry.encodable_paraphrases) for entry in corpus)
    unlabeled_count = corpus.counts.entries - labeled_count
    labeled_rate = MAX_ENTRIES / max(1, labeled_count)
    unlabeled_rate = (MAX_ENTRIES - labeled_count) / max(1, unlabeled_count)
    entries = [
        entry
        for entry in corpus
        if rng.random() < (labeled_rate if entry.encodable_paraphrases else unlabeled_rate)
    ]
    paraphrases = (map(truncate_text, entry.encodable_paraphrases) for entry in entries)
    sentences = (islice(_iter_sentences(entry), SENTENCES_PER_ANSWER) for entry in entries)
    redacted_queries = sorted({truncate_text(corpus.redact(query)) for query in queries} - {""})
    return TrainingData(
        questions=[entry.question for entry in entries],
        paraphrases=_sample_labeled_texts(paraphrases, MAX_PARAPHRASES, rng),
        sentences=_sample_labeled_texts(sentences, MAX_SENTENCES, rng),
        queries=rng.sample(redacted_queries, min(MAX_QUERIES, len(redacted_queries))),
    )


def split_by_position(texts: list[LabeledText]) -> tuple[list[LabeledText], list[LabeledText]]:
    """Split the shuffled `texts` into a training set and a validation set."""
    count = min(MAX_VALIDATION_SIZE, int(VALIDATION_FRACTION * len(texts)))
    return texts[count:], texts[:count]


def split_by_hash(texts: list[LabeledText]) -> tuple[list[LabeledText], list[LabeledText]]:
    """Split `texts` into a training set and a validation set by their content.

    A later tuning with more texts therefore never validates on one that this tuning trained on.
    """
    threshold = compute_validation_fraction(len(texts))
    training_set = [each for each in texts if hash_to_fraction(each.text) >= threshold]
    return training_set, [each for each in texts if hash_to_fraction(each.text) < threshold]


def compute_validation_fraction(text_count: int) -> float:
    """Return the fraction of `text_count` texts that `split_by_hash` holds out."""
    return min(VALIDATION_FRACTION, MAX_VALIDATION_SIZE / max(1, text_count))


def hash_to_fraction(text: str) -> float:
    """Return a number in [0, 1) that depends only on the paraphrase key of `text`."""
    return zlib.crc32(compute_paraphrase_key(text).encode()) / 2**32


def truncate_text(text: str) -> str:
    """Return the first MAX_TEXT_WORDS words of `text`, with a character limit for long words."""
    return " ".join(text.split()[:MAX_TEXT_WORDS])[: 16 * MAX_TEXT_WORDS]


def _iter_sentences(entry: Entry) -> Iterator[str]:
    answer = strip_html(entry.answer[: 1000 * SENTENCES_PER_ANSWER])
    for sentence in _SENTENCE_BOUNDARY.split(answer):
        if len(split_words(sentence)) >= MIN_SENTENCE_WORDS:
            yield truncate_text(sentence)


def _sample_labeled_texts(
    texts_by_entry: Iterable[Iterable[str]], max_count: int, rng: random.Random
) -> list[LabeledText]:
    """A text that several entries share, such as a sign-off, identifies none and is dropped."""
    entries_by_text: dict[str, set[int]] = {}
    for entry_index, texts in enumerate(texts_by_entry):
        for text in texts:
            entries_by_text.setdefault(text, set()).add(entry_index)
    unique = [
        LabeledText(text, *indices)
        for text, indices in entries_by_text.items()
        if len(indices) == 1
    ]
    sample = rng.sample(unique, min(max_count, len(unique)))
    word_totals = accumulate(count_words(each.text) for each in sample)
    return sample[: sum(total <= MAX_TOTAL_WORDS for total in word_totals)]
