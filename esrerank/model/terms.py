"""Text analysis for the lexical features: tokens, stems, codes and their hashes.

The terms and their hashes are part of the stored format, so changing them requires a new format.
"""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

STOP_WORDS = frozenset(
    "a about am an and any are as at be been but by can could d did do does for from get had has "
    "have how i if in into is it its ll m me my of on or our please re s should so t that the "
    "their them there these they this to us ve was we were what when where which who why will "
    "with would you your".split()
)
MAX_STEM_LENGTH = 6
MAX_TOKEN_LENGTH = 32
HASH_COUNT = 2**16  # hashes are uint16, and 0 is reserved as a separator
MIN_CONTENT_HASH = 1 + len(STOP_WORDS)
CACHE_SIZE = 50_000

WORD = re.compile(r"[^\W_]+")

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# "mp3" is one token, since its digit alone would match "3 euros". A longer code is split at its
# first digit, so that "KT-4410" and "kt4410" both give "kt" and "4410".
_ABBREVIATION = r"[a-z]{1,3}-?\d{1,2}(?!\.?\d)[a-z\d]*"
_NUMBER = r"\d[a-z\d]*(?:\.\d+)*"
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|({_ABBREVIATION}|{_NUMBER}|[^\W\d_{_UNSPACED}]+)")
_CODE = re.compile(r"([a-z]*)\d")
_ACCENT = re.compile("[\u0300-\u036f]")
_SUFFIX = re.compile(r"(?<=\w{3})(?:ings?|ie[sd]|e[sd]?|(?<!s)s|y)$")
_DOUBLED_LAST_LETTER = re.compile(r"(?<=\w\w)(\w)\1$")


def split_terms(text: str) -> list[str]:
    """Return the term of each token of `text`: a stem, a code or a stop word."""
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    terms: list[str] = []
    for unspaced, token in _TOKEN.findall(text):
        if token:
            terms.append(_stem_token(token[:MAX_TOKEN_LENGTH]))
        else:  # the script has no word boundaries, so character bigrams are the tokens
            terms += map("".join, pairwise(unspaced)) if len(unspaced) > 1 else [unspaced]
    return terms


def find_code_kinds(terms: Sequence[str]) -> dict[str, str]:
    """Return the kind of each code in `terms`: "error 402" gives {"402": "error#"}.

    The kind is "" for a number that follows a stop word or nothing.
    """
    kinds = {}
    for previous, term in pairwise(["", *terms]):
        if code := _CODE.match(term):
            prefix = code[1] or ("" if previous in STOP_WORDS else previous)
            kinds[term] = f"{prefix}#" if prefix else ""
    return kinds


def remove_inflection(word: str) -> str:
    """Return the lowercase `word` without an ending such as "s", "ed" or "ing"."""
    return _DOUBLED_LAST_LETTER.sub(r"\1", _SUFFIX.sub("", word))


def hash_terms(text: str) -> list[int]:
    """Return the hashes of the terms of `text`, in text order."""
    return [hash_term(term) for term in split_terms(text)]


@lru_cache(CACHE_SIZE)
def hash_term(term: str) -> int:
    """Return the hash of `term`, from 1 to HASH_COUNT - 1.

    Each stop word has a value of its own, since a collision with one would match most texts.
    """
    if term in STOP_WORDS:
        return 1 + sorted(STOP_WORDS).index(term)
    checksum = zlib.crc32(term.encode(errors="replace"))
    return MIN_CONTENT_HASH + checksum % (HASH_COUNT - MIN_CONTENT_HASH)


@lru_cache(CACHE_SIZE)
def _stem_token(token: str) -> str:
    if _CODE.match(code := token.replace("-", "")):
        return code
    if token in STOP_WORDS:
        return token
    return remove_inflection(token)[:MAX_STEM_LENGTH]
