"""Parse a query into the clauses that score a text. Filters are no part of the user's question."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from .lucene import parse_query_string
from .outcome import Outcome, Skip
from .values import Json, NodePath, as_list

MAX_QUERY_CHARACTERS = 2000  # a longer text is truncated

SCORING_CHILDREN = {
    "bool": ("must", "should"),
    "dis_max": ("queries",),
    "nested": ("query",),
    "boosting": ("positive",),
    "function_score": ("query",),
    "script_score": ("query",),
    "pinned": ("organic",),
    "rule": ("organic",),
    "distance_feature": (),
    "rank_feature": (),
}
OWN_RANKING_KINDS = SCORING_CHILDREN.keys() - {"bool", "dis_max", "nested"}
SINGLE_FIELD_KINDS = {"match", "match_phrase", "match_bool_prefix", "match_phrase_prefix"}
MULTI_FIELD_KINDS = {"multi_match", "combined_fields"}
QUERY_STRING_KINDS = {"query_string", "simple_query_string"}
TERM_LEVEL_KINDS = {"fuzzy", "prefix", "wildcard"}
VECTOR_KINDS = set("hybrid knn neural neural_sparse semantic sparse_vector text_expansion".split())
NON_TEXT_KINDS = TERM_LEVEL_KINDS | set(
    "constant_score exists geo_bounding_box geo_distance geo_shape ids match_all match_none "
    "range regexp script term terms terms_set".split()
)

_SURROGATE = re.compile("[\ud800-\udfff]")
_SINGLE_TERM = re.compile(r"\*?\w{1,50}\*?")
_NOT_REPEATABLE = re.compile(rb"\b_score\b|random_score")
_QUERY_OPTIONS = {"query", "boost", "boost_mode", "score_mode"}  # of a `function_score`


class TextClause(NamedTuple):
    """A scoring clause that searches some fields for a text."""

    kind: str  # such as "match"
    text: str
    fields: tuple[str, ...]  # names or patterns, without boosts; empty for the default fields
    path: NodePath  # within the scoring query
    match_type: str = ""  # such as "phrase_prefix"
    is_exact: bool = False  # its syntax or its options state what must match
    named_fields: tuple[str, ...] = ()  # those that its text names, as in `title:word`


class ScoringQuery(NamedTuple):
    """The smallest part of a query that produces the whole BM25 score."""

    path: NodePath
    multipliers: tuple[Json, ...]  # the `function_score` queries that enclose it
    clauses: tuple[TextClause, ...]
    kinds: frozenset[str]  # of all of its scoring clauses, with or without a text
    has_unsupported_syntax: bool  # a query string has ranges or the like, and is not in `clauses`

    @property
    def has_own_ranking(self) -> bool:
        return not self.kinds.isdisjoint(OWN_RANKING_KINDS)

    @property
    def fields(self) -> set[str]:
        return {field for clause in self.clauses for field in clause.fields}


def parse_scoring_query(query: Any) -> ScoringQuery:
    """Return the scoring part of `query`. Raise Skip if it has a clause that is not understood."""
    path, scoring_query, multipliers = _find_scoring_query(query)
    clauses: list[TextClause] = []
    kinds, has_unsupported_syntax = set(), False
    for kind, body, clause_path in _iter_scoring_clauses(scoring_query, ()):
        kinds.add(kind)
        if kind in SINGLE_FIELD_KINDS:
            clauses += _parse_match(kind, body, clause_path)
        elif kind in MULTI_FIELD_KINDS:
            clauses.append(_parse_multi_match(kind, body, clause_path))
        elif kind in QUERY_STRING_KINDS:
            clause = _parse_query_string_clause(kind, body, clause_path)
            has_unsupported_syntax |= clause is None
            clauses += [clause] if clause else []
        elif kind in TERM_LEVEL_KINDS:
            clauses += _parse_term_level(kind, body, clause_path)
        elif kind == "more_like_this":
            clauses.append(_parse_more_like_this(body, clause_path))
        elif kind not in NON_TEXT_KINDS and kind not in SCORING_CHILDREN:
            raise Skip(Outcome.VECTOR if kind in VECTOR_KINDS else Outcome.UNSUPPORTED)
    return ScoringQuery(path, multipliers, tuple(clauses), frozenset(kinds), has_unsupported_syntax)


def _find_scoring_query(query: Any) -> tuple[NodePath, Any, tuple[Json, ...]]:
    """Descend through the clauses that only filter, pin or multiply their single scoring child."""
    path: NodePath = ()
    multipliers = []
    while isinstance(query, dict) and len(query) == 1:
        ((kind, body),) = query.items()
        children = list(_iter_children(kind, body))
        if kind == "bool":
            children = _drop_constant_children(children)
        is_multiplier = kind == "function_score" and _is_multiplier(body)
        if len(children) != 1 or not (is_multiplier or kind in ("bool", "pinned", "rule")):
            break
        if is_multiplier and body.keys() - _QUERY_OPTIONS and body.get("functions") != []:
            multipliers.append(body)
        ((child_path, query),) = children
        path += child_path
    return path, query, tuple(multipliers)


def _drop_constant_children(children: list[tuple[NodePath, Any]]) -> list[tuple[NodePath, Any]]:
    """Beside a ranking query, drop each required `term` or the like: it adds a constant score."""
    if all(OWN_RANKING_KINDS.isdisjoint(_require_object(child)) for _, child in children):
        return children
    return [
        (path, child)
        for path, child in children
        if path[1] != "must" or _require_object(child).keys() - NON_TEXT_KINDS
    ]


def _is_multiplier(function_score: Json) -> bool:
    """Return whether it multiplies the score by a factor that a separate search can compute."""
    functions = msgspec.json.encode(function_score | {"query": None})
    return (
        str(function_score.get("boost_mode", "multiply")).lower() == "multiply"
        and not _NOT_REPEATABLE.search(functions)
        and "min_score" not in function_score
    )


def _iter_children(kind: str, body: Any) -> Iterator[tuple[NodePath, Any]]:
    if kind not in SCORING_CHILDREN:
        return
    for key, value in _require_object(body).items():
        if key in SCORING_CHILDREN[kind] and isinstance(value, list):
            yield from (((kind, key, index), child) for index, child in enumerate(value))
        elif key in SCORING_CHILDREN[kind] and value is not None:
            yield (kind, key), value


def _iter_scoring_clauses(query: Any, path: NodePath) -> Iterator[tuple[str, Any, NodePath]]:
    for kind, body in _require_object({} if query is None else query).items():
        yield kind, body, path
        for child_path, child in _iter_children(kind, body):
            yield from _iter_scoring_clauses(child, path + child_path)


def _parse_match(kind: str, body: Any, path: NodePath) -> Iterator[TextClause]:
    for field, value in _require_object(body).items():
        options = value if isinstance(value, dict) else {"query": value}
        text, match_type = _normalize_text(options.get("query")), kind.removeprefix("match_")
        yield TextClause(kind, text, (field,), path, match_type, _disables_analysis(options))


def _parse_multi_match(kind: str, body: Any, path: NodePath) -> TextClause:
    options = _require_object(body)
    text, match_type = _normalize_text(options.get("query")), str(options.get("type", ""))
    return TextClause(
        kind, text, _get_fields(options), path, match_type, _disables_analysis(options)
    )


def _parse_query_string_clause(kind: str, body: Any, path: NodePath) -> TextClause | None:
    clause = _parse_multi_match(kind, body, path)
    if len(str(body.get("query"))) > MAX_QUERY_CHARACTERS:  # truncation could hide an operator
        raise Skip(Outcome.LONG_TEXT)
    parsed = parse_query_string(clause.text, simple_syntax=kind == "simple_query_string")
    if parsed is None:
        return None
    scope = (parsed.scope_field,) if parsed.scope_field else ()
    return clause._replace(
        text=parsed.text,
        fields=scope or clause.fields,
        is_exact=clause.is_exact or parsed.is_exact,
        named_fields=scope + parsed.named_fields,
    )


def _parse_term_level(kind: str, body: Any, path: NodePath) -> Iterator[TextClause]:
    """Apps put the word that is being typed in one of these, but also use them as filters."""
    for field, value in _require_object(body).items():
        term = value.get("value") if isinstance(value, dict) else value
        if isinstance(term, str) and _SINGLE_TERM.fullmatch(term):
            yield TextClause(kind, term.strip("*"), (field,), path, is_exact=True)


def _parse_more_like_this(body: Any, path: NodePath) -> TextClause:
    options = _require_object(body)
    texts = as_list(options.get("like"))
    if not all(isinstance(text, str) for text in texts):  # it refers to documents
        raise Skip(Outcome.UNSUPPORTED)
    is_exact = "unlike" in options or _disables_analysis(options)
    text = _normalize_text(" ".join(texts))
    return TextClause("more_like_this", text, _get_fields(options), path, is_exact=is_exact)


def _get_fields(options: Json) -> tuple[str, ...]:
    fields = as_list(options.get("fields", options.get("default_field")))
    return tuple(str(field).partition("^")[0] for field in fields)


def _disables_analysis(options: Json) -> bool:
    return options.get("analyzer") == "keyword"


def _require_object(value: Any) -> Json:
    if not isinstance(value, dict):
        raise Skip(Outcome.UNSUPPORTED)
    return value


def _normalize_text(text: Any) -> str:
    if not isinstance(text, str):
        return ""
    if _SURROGATE.search(text):  # half of an emoji, which cannot be encoded as UTF-8
        raise Skip(Outcome.UNSUPPORTED)
    return " ".join(text.lstrip()[:MAX_QUERY_CHARACTERS].split())
