"""Rules that turn a text into a plausible search query, in any language that has spaces."""

import random
import string
from collections import Counter
from collections.abc import Iterable, Sequence

from esrerank.model.terms import WORD

STOP_WORD_FRACTION = 0.4  # the most frequent words, up to this fraction of all occurrences
BYTES_PER_WORD = 10  # an estimate for text without spaces


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case."""
    return WORD.findall(text.lower())


def count_words(text: str) -> int:
    """Return the length of `text` in words, estimated from its bytes if it has few spaces."""
    return max(text.count(" ") + 1, len(text.encode()) // BYTES_PER_WORD)


def find_stop_words(texts: Iterable[str]) -> set[str]:
    """Return the most frequent words of `texts`, which do not count as keywords."""
    counts = Counter(word for text in texts for word in split_words(text))
    stop_words, remaining_count = set(), STOP_WORD_FRACTION * counts.total()
    for word, count in counts.most_common():
        remaining_count -= count
        if remaining_count < 0:
            break
        stop_words.add(word)
    return stop_words


class TextAugmenter:
    """Each method takes a text that is not blank, and returns a random variant that is not."""

    def __init__(self, stop_words: set[str], seed: int) -> None:
        self._stop_words = stop_words
        self._rng = random.Random(seed)

    def extract_keywords(self, text: str) -> str:
        """Return one to four keywords of `text`."""
        keywords = [word for word in split_words(text) if word not in self._stop_words]
        return self._sample_words(keywords, self._rng.randint(1, 4)) or text

    def drop_words(self, text: str) -> str:
        """Return `text` without 10% to 50% of its words."""
        words = text.split()
        return self._sample_words(words, max(2, round(len(words) * self._rng.uniform(0.5, 0.9))))

    def crop_text(self, text: str) -> str:
        """Return 3 to 16 consecutive words of `text`."""
        words = text.split()
        count = self._rng.randint(min(3, len(words)), min(16, len(words)))
        start = self._rng.randint(0, len(words) - count)
        return " ".join(words[start : start + count])

    def replace_keyword(self, text: str, replacements: Sequence[str]) -> str:
        """Replace a keyword of `text` with one of `replacements`, to put rare words in context."""
        words = text.split()
        indices = [i for i, word in enumerate(words) if word.lower() not in self._stop_words]
        if indices and replacements:
            index = self._rng.choice(indices)
            words[index] = WORD.sub(lambda _: self._rng.choice(replacements), words[index], count=1)
        return " ".join(words)

    def splice_texts(self, first: str, second: str) -> str:
        """Join the start of `first` to the end of `second`, at a shared word if they have one."""
        first_words, second_words = first.split(), second.split()
        second_indices = {word.lower(): index for index, word in enumerate(second_words[:-1])}
        joins = [
            (index, second_indices[word])
            for index, word in enumerate(first.lower().split())
            if index and word in second_indices
        ]
        end, start = self._rng.choice(joins or [(len(first_words) // 2, len(second_words) // 2)])
        return " ".join(first_words[:end] + second_words[start:])

    def add_typos(self, text: str) -> str:
        """Return `text` misspelled, truncated or unpunctuated, with the same meaning."""
        if self._rng.random() < 0.6:
            text = self.remove_punctuation(text)
        rules = [self.misspell_word] * 3 + [self.truncate_last_word] * 2 + [self.remove_punctuation]
        for rule in self._rng.sample(rules, self._rng.choice([1, 1, 2])):
            text = rule(text)
        return text

    def misspell_word(self, text: str) -> str:
        """Delete, transpose, double or replace one letter in `text`, preferably of a long word."""
        words = text.split()
        [index] = self._rng.choices(range(len(words)), [len(word) ** 2 for word in words])
        word = words[index]
        if len(word) > 3:
            position = self._rng.randrange(1, len(word) - 1)
            current, following = word[position], word[position + 1]
            random_letter = self._rng.choice(string.ascii_lowercase)
            vowel = self._rng.choice("aeiou") if current in "aeiou" else ""
            edits = [
                following,
                following + current,
                current + current + following,
                random_letter + following,
                current,
                vowel + following,
            ]
            words[index] = word[:position] + self._rng.choice(edits) + word[position + 2 :]
        return " ".join(words)

    def truncate_last_word(self, text: str) -> str:
        """Remove up to half of the last word of `text`."""
        *words, last_word = text.split()
        length = self._rng.randint((len(last_word) + 1) // 2, len(last_word))
        return " ".join([*words, last_word[:length]])

    def remove_punctuation(self, text: str) -> str:
        """Return only the words of `text`, without apostrophes."""
        return " ".join(WORD.findall(text.replace("'", "").replace("\u2019", ""))) or text

    def _sample_words(self, words: Sequence[str], count: int) -> str:
        indices = self._rng.sample(range(len(words)), min(count, len(words)))
        return " ".join(words[index] for index in sorted(indices))
