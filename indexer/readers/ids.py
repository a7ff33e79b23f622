"""Ids that do not depend on how the file was saved."""

import unicodedata
from hashlib import blake2b


def normalize_id(text: str) -> str:
    """Return the id `text` without ".0", which pandas appends in a column with an empty cell."""
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text


def compute_text_digest(text: str) -> str:
    """Return a 20-digit hash of `text`, ignoring its whitespace and Unicode normal form."""
    words = " ".join(unicodedata.normalize("NFKC", text).split())
    return blake2b(words.encode(errors="replace"), digest_size=10).hexdigest()


def compute_paraphrase_key(text: str) -> str:
    """Return a hash of `text` that also ignores letter case and final punctuation."""
    return compute_text_digest(text.casefold().rstrip().rstrip(" .?!"))
