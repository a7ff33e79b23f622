"""Split a document's body into sentences and passages.

An encoding identifies a passage by its index, so these rules are part of the stored format.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .markup import strip_html

MAX_TEXT_CHARACTERS = 20_000  # of each text of a body, without its HTML
MAX_BODY_CHARACTERS = 40_000  # of all its texts together
MAX_MARKUP_CHARACTERS = 200_000  # of each text, before its HTML is stripped
MAX_PASSAGES = 400
MAX_SENTENCE_CHARACTERS = 160
SENTENCES_PER_PASSAGE = 4
MIN_PASSAGE_CHARACTERS = 120  # so that the items of a list share a passage

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")  # noqa: RUF001
_SEGMENT = re.compile(
    rf"\S.{{0,{MAX_SENTENCE_CHARACTERS}}}(?!\S)|\S{{1,{MAX_SENTENCE_CHARACTERS}}}"
)


class Passage(NamedTuple):
    text: str
    sentences: list[str]


def split_sentences(text: str) -> list[str]:
    """Return the sentences of `text`. A long one is split, between words if it has any."""
    return [part for sentence in _SENTENCE_END.split(text) for part in _SEGMENT.findall(sentence)]


def split_body(body: Sequence[str]) -> list[Passage]:
    """Return the passages of the texts in `body`, which may be HTML. None spans two texts."""
    passages: list[Passage] = []
    remaining_characters = MAX_BODY_CHARACTERS
    for markup in body:
        if remaining_characters <= 0 or len(passages) >= MAX_PASSAGES:
            break
        text = strip_html(markup[:MAX_MARKUP_CHARACTERS])
        text = text[: min(MAX_TEXT_CHARACTERS, remaining_characters)]
        remaining_characters -= len(text)
        passages += _iter_passages(text)
    return passages[:MAX_PASSAGES]


def split_passages(body: Sequence[str]) -> list[str]:
    """Return the plain text of each passage of `body`."""
    return [passage.text for passage in split_body(body)]


def get_passage_text(body: Sequence[str], passage_index: int | None) -> str | None:
    """Return the plain text of the passage of `body` at `passage_index`, or None if it has none."""
    if passage_index is None:
        return None
    passages = split_passages(body)
    return passages[passage_index] if passage_index < len(passages) else None


def _iter_passages(text: str) -> Iterator[Passage]:
    sentences: list[str] = []
    start = end = 0
    for sentence in split_sentences(text):
        end = text.index(sentence, end) + len(sentence)
        sentences.append(sentence)
        if len(sentences) >= SENTENCES_PER_PASSAGE and end - start >= MIN_PASSAGE_CHARACTERS:
            yield Passage(text[start:end].strip(), sentences)
            sentences, start = [], end
    if sentences:
        yield Passage(text[start:end].strip(), sentences)
