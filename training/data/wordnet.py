"""WordNet's database files, as Princeton and Debian's wordnet-base ship them (see wndb(5)).

NLTK's reader cannot open Debian's directory, which lacks the files `lexnames` and `index.sense`.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from .texts import read_lines

PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
MAX_GLOSS_WORDS = 30


def read_glosses(directory: Path) -> list[str]:
    """Return each sense in `directory` as "word: definition", and its example sentences."""
    texts = []
    for part in PARTS_OF_SPEECH:
        for index, (_, words, gloss) in enumerate(_iter_synsets(directory, part)):
            definition = gloss.partition('"')[0].strip("; \n")
            texts.append(f"{words[index % len(words)]}: {definition}")
            texts += re.findall('"([^"]+ [^"]+)"', gloss)
    return [text for text in dict.fromkeys(texts) if text.count(" ") < MAX_GLOSS_WORDS]


def read_thesaurus(directory: Path) -> dict[str, list[str]]:
    """Return each word's synonyms in `directory`, for its first sense in each part of speech."""
    synonyms: dict[str, list[str]] = {}
    for part in PARTS_OF_SPEECH:
        words_by_offset = {offset: words for offset, words, _ in _iter_synsets(directory, part)}
        for line in _iter_records(directory / f"index.{part}"):
            word, _, sense_count, *fields = line.split()
            first_sense = words_by_offset[fields[-int(sense_count)]]
            others = (other for other in first_sense if other.lower() != word)
            synonyms.setdefault(word, []).extend(others)
    return synonyms


def _iter_synsets(directory: Path, part: str) -> Iterator[tuple[str, list[str], str]]:
    """Yield the offset, the words and the gloss of each synset."""
    for line in _iter_records(directory / f"data.{part}"):
        header, _, gloss = line.partition("|")
        offset, _, _, word_count, *fields = header.split()
        words = fields[: 2 * int(word_count, 16) : 2]
        yield offset, [word.partition("(")[0].replace("_", " ") for word in words], gloss


def _iter_records(path: Path) -> Iterator[str]:
    return (line for line in read_lines(path) if not line.startswith(" "))  # skips the license
