"""Remove from a customer's text every word that may not be indexed.

A caller who can search can read an index's terms back, and can test guesses against its embeddings.
The indexed terms, the embeddings and the tuning examples all come from `redact_text`'s result.
"""

import re
from collections.abc import Container, Iterator
from functools import cache
from importlib.resources import files

CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
COMBINING_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0981-\u0eff"  # not in \w
LETTERS = rf"(?:(?![{CJK}])[\w{COMBINING_MARKS}])+"
WORD = re.compile(rf"(?=([{CJK}]{{2}}))|({LETTERS}(?:'{LETTERS})*)")
EMAIL_ADDRESS = re.compile(r"(?<![a-z\d_.+-])[a-z\d_.+-]*@[a-z\d_.-]+")
DIGIT = re.compile(r"\d")


def redact_text(text: str, vocabulary: Container[str], entry_words: Container[str] = ()) -> str:
    """Return the words of `text` that are in `vocabulary`, in order and in lower case.

    A word with a digit must be in `entry_words` instead, the words of the entry that `text`
    paraphrases: a large FAQ contains every small number, and so every date of birth. Email
    addresses, punctuation and symbols are always removed.
    """
    text = EMAIL_ADDRESS.sub(" ", _normalize_text(text))
    kept_words: list[str] = []
    previous_end = 0
    for match in WORD.finditer(text):
        word = match[1] or match[2]
        if word not in (entry_words if DIGIT.search(word) else vocabulary):
            continue
        if match.start() < previous_end:  # a CJK bigram that overlaps the previous one
            kept_words[-1] += word[-1]
        else:
            kept_words.append(word)
        previous_end = match.start() + len(word)
    return " ".join(kept_words)


def iter_words(text: str) -> Iterator[str]:
    """Yield the words of `text` in lower case. CJK text gives bigrams, as in the `cjk` analyzer."""
    return (bigram or word for bigram, word in WORD.findall(_normalize_text(text)))


@cache
def load_common_words() -> frozenset[str]:
    """Return the common English words, which include no names and no numbers."""
    lines = files(__package__).joinpath("common_words.txt").read_text("utf-8").splitlines()
    return frozenset(word for line in lines if not line.startswith("#") for word in line.split())


def _normalize_text(text: str) -> str:
    return text.lower().replace("\u2019", "'")
