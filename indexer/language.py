"""Detect an FAQ whose language the model or the analyzer does not support."""

from collections.abc import Iterable
from statistics import mean

from esrerank.model.encoder import Model

from .redaction import iter_words, load_common_words

MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MIN_WORD_COUNT = 12  # fewer words do not identify a language
MAX_TEXT_LENGTH = 300  # characters that are read of each text
# On 14 English FAQs, over 80% of words are common and over 90% are one token of the bundled
# model. On German, Spanish and Japanese ones, it is under 10% and at most 50%.
MIN_COMMON_WORD_RATIO, MIN_SINGLE_TOKEN_RATIO = 0.3, 0.75


def find_language_problem(
    texts: Iterable[str], model: Model, index: str, *, has_english_analyzer: bool
) -> str | None:
    """Return a warning if `model` or the analyzer of `index` does not suit `texts`, or None."""
    words = [
        word for text in texts for word in iter_words(text[:MAX_TEXT_LENGTH]) if not word.isdigit()
    ]
    if len(words) < MIN_WORD_COUNT:
        return None
    if mean(word in load_common_words() for word in words) >= MIN_COMMON_WORD_RATIO:
        return None
    single_token_ratio = mean(count == 1 for count in model.count_subwords(words))
    if single_token_ratio < MIN_SINGLE_TOKEN_RATIO and not model.manifest.multilingual:
        return (
            f"the model cannot read this FAQ, as it knows only {single_token_ratio:.0%} of its "
            f"words: run `esrerank convert {MULTILINGUAL_MODEL} --out DIR`, and then "
            f"`esrerank index FILE --index {index} --model DIR --language LANGUAGE`, "
            "and give serve the same --model"
        )
    if has_english_analyzer:
        return "this FAQ is not in English, but has the English analyzer: index it with --language"
    return None
