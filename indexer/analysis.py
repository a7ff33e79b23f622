"""The analyzers with which the engine turns questions and answers into terms."""

from typing import NamedTuple

from esrerank.dsl.values import Json
from esrerank.errors import InputError

from .readers import BLOCK_TAGS, INLINE_TAGS

ENGLISH = "english"
ENGLISH_ANALYZER = "esrerank_english"
ENGLISH_SEARCH_ANALYZER = "esrerank_english_search"
HTML_ANALYZER = "esrerank_html"
LANGUAGE_ALIASES = dict.fromkeys(("chinese", "japanese", "korean"), "cjk")

# A built-in analyzer takes no HTML filter, so each is rebuilt from its token filters.
SIMPLE_LANGUAGES = (
    "armenian basque brazilian bulgarian czech danish dutch estonian finnish galician "
    "hungarian indonesian latvian lithuanian norwegian romanian russian swedish"
)
FILTER_CHAINS = dict.fromkeys(SIMPLE_LANGUAGES.split(), "lowercase stop stemmer") | {
    "arabic": "lowercase decimal_digit stop arabic_normalization stemmer",
    "bengali": "lowercase decimal_digit indic_normalization bengali_normalization stop stemmer",
    "catalan": "elision lowercase stop stemmer",
    "cjk": "cjk_width lowercase cjk_bigram stop",
    "french": "elision lowercase stop light_stemmer",
    "german": "lowercase stop german_normalization light_stemmer",
    "greek": "own_lowercase stop stemmer",
    "hindi": "lowercase decimal_digit indic_normalization hindi_normalization stop stemmer",
    "irish": "mutations elision own_lowercase stop stemmer",
    "italian": "elision lowercase stop light_stemmer",
    "persian": "lowercase decimal_digit arabic_normalization persian_normalization stop",
    "portuguese": "lowercase stop light_stemmer",
    "sorani": "sorani_normalization lowercase decimal_digit stop stemmer",
    "spanish": "lowercase stop light_stemmer",
    "standard": "lowercase",
    "thai": "lowercase decimal_digit stop",
    "turkish": "apostrophe own_lowercase stop stemmer",
}
ELIDED_ARTICLES = {
    "catalan": "d l m n s t",
    "french": "l m t qu n s j d c jusqu quoiqu lorsqu puisqu",
    "irish": "d m b",
    "italian": "c l all dall dell nell sull coll pell gl agl dagl degl negl sugl un m t s v d",
}

# html_strip takes any word in angle brackets for a tag, so the others lose their bracket first.
HTML_TAG_PATTERN = "|".join(sorted(BLOCK_TAGS | INLINE_TAGS))
HTML_FILTERS = {
    "esrerank_brackets": {
        "type": "pattern_replace",
        "pattern": rf"<(?!!--|/?(?i:{HTML_TAG_PATTERN})[\s/>]|/|[\w:-]+\s[^<>=]*=)",
        "replacement": " ",
    },
    "esrerank_html": {"type": "html_strip"},
}

# The tokenizer would split "KT-4410" at the hyphen. As "KT_4410" it is one token.
HYPHEN_FILTER = {
    "type": "pattern_replace",
    "pattern": r"(?<=\w)[-\u2010\u2011](?=\w)",
    "replacement": "_",
}
# Letters and digits are split in a code ("kt4410", "v2.0"), beside a word ("covid19") and before a
# unit ("5GB"). An abbreviation ("2FA", "3D", "mp3") stays one term, or "2FA" would match "2 pm".
LONG_NUMBER, LONG_WORD = r"\d[\d.]\d", r"\p{L}{4}"
UNITS = "am|pm|min|kb|mb|gb|tb|mm|cm|km|mg|kg|ml"
CODE_BOUNDARIES = (
    rf"(?<=\p{{L}})(?={LONG_NUMBER})",
    rf"(?<={LONG_NUMBER})(?=\p{{L}})",
    rf"(?<={LONG_WORD})(?=\d)",
    rf"(?<=\d)(?={LONG_WORD}|(?i:{UNITS})(?![\p{{L}}\d]))",
)
DELIMITER_FILTER = {
    "type": "word_delimiter_graph",
    "split_on_case_change": False,
    "split_on_numerics": False,
    "stem_english_possessive": False,
    "type_table": [rf"\u{ord(mark):04x} => ALPHANUM" for mark in ".,:'"],  # "3.5", "don't"
}
CATENATE_OPTIONS = {"catenate_words": True, "catenate_numbers": True, "catenate_all": True}
ENGLISH_FILTERS: dict[str, Json] = {
    "esrerank_code_boundaries": {
        "type": "pattern_replace",
        "pattern": "|".join(CODE_BOUNDARIES),
        "replacement": "_",
    },
    "esrerank_parts": DELIMITER_FILTER,
    "esrerank_parts_and_whole": DELIMITER_FILTER | CATENATE_OPTIONS,
    "esrerank_possessive": {"type": "stemmer", "language": "possessive_english"},
    # In capitals it is a department, and must not be dropped as a stop word.
    "esrerank_it": {"type": "pattern_replace", "pattern": "^IT$", "replacement": "I.T"},
}


class Analysis(NamedTuple):
    settings: Json  # the `analysis` part of the index's settings
    question_mapping: Json
    answer_mapping: Json


def resolve_analyzer_name(language: str) -> str:
    """Return the name of the engine's analyzer for `language`, or raise `InputError`."""
    name = LANGUAGE_ALIASES.get(language.lower(), language.lower())
    if name != ENGLISH and name not in FILTER_CHAINS:
        choices = ", ".join(sorted({ENGLISH, *FILTER_CHAINS, *LANGUAGE_ALIASES} - {"standard"}))
        raise InputError(
            f"there is no analyzer for the language {language!r}: choose from {choices}, "
            "or use standard for any other"
        )
    return name


def build_analysis(language: str, *, has_html: bool) -> Analysis:
    """Return the analyzers for `language`. With `has_html`, the answers' tags are not indexed."""
    if language == ENGLISH:
        settings, field = _build_english_analyzers()
    elif has_html:
        settings, field = _rebuild_builtin_analyzer(language)
    else:
        settings, field = {}, {"type": "text", "analyzer": language}
    if not has_html:
        return Analysis(settings, field, field)
    plain_analyzer = settings["analyzer"][field["analyzer"]]
    settings["char_filter"] |= HTML_FILTERS
    settings["analyzer"][HTML_ANALYZER] = plain_analyzer | {
        "char_filter": [*HTML_FILTERS, *plain_analyzer["char_filter"]]
    }
    answer_field = {"search_analyzer": field["analyzer"]} | field | {"analyzer": HTML_ANALYZER}
    return Analysis(settings, field, answer_field)


def _build_english_analyzers() -> tuple[Json, Json]:
    """Return the settings and field mapping of `english`, with accent folding and code splitting.

    Only the index analyzer also emits a code's catenated form. At search time, two forms would
    turn the parts into a phrase, and "covid-19" would no longer find "covid".
    """

    def build_analyzer(*delimiter_filters: str) -> Json:
        filters = ["asciifolding", "esrerank_possessive", "esrerank_code_boundaries"]
        filters += [*delimiter_filters, "esrerank_it", "lowercase", "stop", "porter_stem"]
        return {"tokenizer": "standard", "char_filter": ["esrerank_hyphens"], "filter": filters}

    settings = {
        "char_filter": {"esrerank_hyphens": HYPHEN_FILTER},
        "filter": ENGLISH_FILTERS,
        "analyzer": {
            ENGLISH_ANALYZER: build_analyzer("esrerank_parts_and_whole", "flatten_graph"),
            ENGLISH_SEARCH_ANALYZER: build_analyzer("esrerank_parts"),
        },
    }
    field = {
        "type": "text",
        "analyzer": ENGLISH_ANALYZER,
        "search_analyzer": ENGLISH_SEARCH_ANALYZER,
    }
    return settings, field


def _rebuild_builtin_analyzer(language: str) -> tuple[Json, Json]:
    """Return the settings and field mapping of a custom analyzer equal to the one of `language`."""
    definitions: dict[str, Json] = {
        "elision": {
            "type": "elision",
            "articles": ELIDED_ARTICLES.get(language, "").split(),
            "articles_case": True,
        },
        "light_stemmer": {"type": "stemmer", "language": f"light_{language}"},
        "mutations": {"type": "stop", "stopwords": ["h", "n", "t"], "ignore_case": True},
        "own_lowercase": {"type": "lowercase", "language": language},
        "stemmer": {"type": "stemmer", "language": language},
        "stop": {"type": "stop", "stopwords": f"_{ENGLISH if language == 'cjk' else language}_"},
    }
    chain = FILTER_CHAINS[language].split()
    filters = {f"esrerank_{name}": definitions[name] for name in chain if name in definitions}
    char_filters = {}
    if language == "persian":  # its zero-width non-joiner separates words
        char_filters["esrerank_spaces"] = {"type": "mapping", "mappings": [r"\u200C=>\u0020"]}
    analyzer = {
        "char_filter": list(char_filters),
        "tokenizer": "thai" if language == "thai" else "standard",
        "filter": [f"esrerank_{name}" if name in definitions else name for name in chain],
    }
    name = f"esrerank_{language}"
    settings = {"char_filter": char_filters, "filter": filters, "analyzer": {name: analyzer}}
    return settings, {"type": "text", "analyzer": name}
