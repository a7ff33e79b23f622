"""The engine's synonyms file, in Solr's format or WordNet's."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from esrerank.errors import InputError
from esrerank.model.terms import WORD

from .texts import read_lines

_WORDNET_RULE = re.compile(r"s\((\d+),\d+,'(.+)',\w,\d+,\d+\)\.")
_TERM = re.compile(r"(?:\\.|[^,\\])+")
_WORD_SEPARATOR = re.compile(r"[\W_]+")
_RULE_SYNTAX = "a rule must be `a, b, c` or `a, b => c`"

Words = tuple[str, ...]


def read_synonyms(path: Path) -> list[list[str]]:
    """Return the groups of terms in `path`. `a => b` gives [b, a]: similarity has no direction."""
    groups: dict[str, list[str]] = defaultdict(list)
    for number, line in enumerate(map(str.strip, read_lines(path)), 1):
        if sense := _WORDNET_RULE.fullmatch(line):
            groups[f"sense {sense[1]}"].append(sense[2].replace("''", "'").lower())
        elif line and not line.startswith("#"):
            sides = [_parse_terms(side) for side in re.split(r"(?<!\\)=>", line)]
            if len(sides) > 2 or not all(sides):
                raise InputError(f"{path}, line {number}: {_RULE_SYNTAX}")
            groups[f"line {number}"] = [term for side in reversed(sides) for term in side]
    deduplicated = (list(dict.fromkeys(terms)) for terms in groups.values())
    usable_groups = [terms for terms in deduplicated if len(terms) > 1]
    if not usable_groups:
        raise InputError(f"{path} has no synonyms: {_RULE_SYNTAX}")
    return usable_groups


def _parse_terms(side: str) -> list[str]:
    terms = (re.sub(r"\\(.)", r"\1", term).lower().split() for term in _TERM.findall(side))
    return [" ".join(words) for words in terms if words]


class SynonymMatcher:
    """Finds the terms of `groups` in a text, ignoring case and the separators between words."""

    def __init__(self, groups: Iterable[list[str]]) -> None:
        self._terms_by_words: dict[Words, list[tuple[str, list[str]]]] = defaultdict(list)
        for group in groups:
            for term in group:
                if term[0].isalnum() and term[-1].isalnum():  # otherwise "c++" would match "c#"
                    self._terms_by_words[tuple(_WORD_SEPARATOR.split(term))].append((term, group))
        self._max_word_count = max(map(len, self._terms_by_words), default=0)

    def find_groups(self, texts: Iterable[str]) -> list[list[str]]:
        """Return the groups that have a term in `texts`."""
        matches = dict.fromkeys(words for text in texts for words, _, _ in self._iter_matches(text))
        groups = (group for words in matches for _, group in self._terms_by_words[words])
        return list({id(group): group for group in groups}.values())

    def iter_substitutions(self, text: str) -> Iterator[str]:
        """Yield each variant of `text` that has one term replaced by a synonym."""
        for words, start, end in self._iter_matches(text):
            for term, group in self._terms_by_words[words]:
                yield from (text[:start] + other + text[end:] for other in group if other != term)

    def _iter_matches(self, text: str) -> Iterator[tuple[Words, int, int]]:
        """Yield the words and the span of each term. The longest one wins, as in Lucene."""
        tokens, index = list(WORD.finditer(text)), 0
        while index < len(tokens):
            words = tuple(
                token[0].lower() for token in tokens[index : index + self._max_word_count]
            )
            while words and words not in self._terms_by_words:
                words = words[:-1]
            if words:
                yield words, tokens[index].start(), tokens[index + len(words) - 1].end()
            index += len(words) or 1
