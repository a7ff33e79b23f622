"""Decide which text the user typed, and which clauses a dense candidate need not match.

Search UIs repeat one text in several clauses, or give each word a clause. Apps also write
constraints, such as a tenant, with the same clause types. A clause is therefore relaxed only if it
plainly holds the user's text and searches an analyzed title field. Every other clause binds, and a
search that is ambiguous gets no dense candidates.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from .clauses import SINGLE_FIELD_KINDS, TERM_LEVEL_KINDS, ScoringQuery, TextClause
from .outcome import DenseSkipReason, Outcome, Skip
from .schema import Schema
from .values import NodePath

QUOTES = '"\u201c\u201d\u201e'
MIN_BODY_WORDS = 4  # a shorter text on the body field is probably a constraint
OPAQUE_TEXT_KINDS = {"match_all", "regexp", *TERM_LEVEL_KINDS}

_QUOTED = re.compile(f"[{QUOTES}].+[{QUOTES}]")


class UserText(NamedTuple):
    text: str
    may_be_filter: bool  # it is in a `match` on another field, which apps also use as a filter
    searches_other_fields: bool  # beyond the title, such as the body
    relaxed_paths: tuple[NodePath, ...]  # the clauses that a dense candidate need not match
    dense_skip_reason: DenseSkipReason | None  # why `relaxed_paths` is empty


class _Target(Enum):
    """What a clause searches."""

    TITLE = auto()  # it names a title field, and possibly other fields
    ALL_FIELDS = auto()  # it names no field, or has a pattern such as `*`
    OTHER_TEXT = auto()  # it names only other text fields
    EXACT_VALUES = auto()  # it names only keywords, numbers or the like, and so is a constraint


def find_user_text(query: ScoringQuery, schema: Schema) -> UserText:
    """Return the user's text in `query`. Raise Skip if there is none, or more than one."""
    clauses_by_target, has_unsupported_syntax = _group_by_target(query, schema)
    targets = (_Target.TITLE, _Target.ALL_FIELDS, _Target.OTHER_TEXT)
    target = next((target for target in targets if clauses_by_target[target]), None)
    if target is None:
        raise Skip(Outcome.QUERY_SYNTAX if has_unsupported_syntax else Outcome.NO_TEXT)

    text_clauses = [clause for target in targets for clause in clauses_by_target[target]]
    body_text = _find_body_text(clauses_by_target[_Target.TITLE], text_clauses, schema)
    clauses = [clause for clause in clauses_by_target[target] if clause.text != body_text]
    text, fragments = _join_fragments(clauses, allow_words=target is not _Target.OTHER_TEXT)
    has_longer_text = any(" " in clause.text for clause in clauses_by_target[_Target.ALL_FIELDS])
    if target is _Target.TITLE and " " not in text and has_longer_text:
        raise Skip(Outcome.SEVERAL_TEXTS)
    user_clauses = [clause for clause in text_clauses if clause.text in fragments]
    if all(clause.match_type.endswith("prefix") for clause in user_clauses):
        raise Skip(Outcome.AUTOCOMPLETE)

    relaxed = _select_relaxed_clauses(text, clauses, target, query, schema)
    if _is_exact_search(user_clauses):
        relaxed = DenseSkipReason.EXACT_QUERY
    return UserText(
        f"{text}\n{body_text}" if body_text else text,
        may_be_filter=target is _Target.OTHER_TEXT
        and all(clause.kind in SINGLE_FIELD_KINDS for clause in user_clauses),
        searches_other_fields=bool(body_text)
        or not all(_has_only_title_fields(clause, schema) for clause in user_clauses),
        relaxed_paths=tuple(clause.path for clause in relaxed) if isinstance(relaxed, list) else (),
        dense_skip_reason=None if isinstance(relaxed, list) else relaxed,
    )


def _group_by_target(
    query: ScoringQuery, schema: Schema
) -> tuple[defaultdict[_Target, list[TextClause]], bool]:
    """Group the clauses that have a text, and return whether any has unsupported syntax."""
    clauses_by_target = defaultdict(list)
    has_unsupported_syntax = query.has_unsupported_syntax
    targets = {fields: _get_target(fields, schema) for fields in {c.fields for c in query.clauses}}
    for clause in query.clauses:
        if not set(clause.named_fields) <= set(schema.title_fields):
            has_unsupported_syntax = True
        elif clause.kind in TERM_LEVEL_KINDS and clause.fields[0] not in schema.title_fields:
            continue
        elif clause.text:
            clauses_by_target[targets[clause.fields]].append(clause)
    return clauses_by_target, has_unsupported_syntax


def _get_target(patterns: Sequence[str], schema: Schema) -> _Target:
    fields = schema.expand_patterns(pattern for pattern in patterns if not pattern.startswith("*"))
    if any(schema.is_title(field) and not schema.is_exact(field) for field in fields):
        return _Target.TITLE
    if not patterns or any(_matches_title_field(pattern, schema) for pattern in patterns):
        return _Target.ALL_FIELDS
    if fields and all(map(schema.is_exact, fields)):
        return _Target.EXACT_VALUES
    return _Target.OTHER_TEXT


def _matches_title_field(pattern: str, schema: Schema) -> bool:
    """Return whether `pattern` is `*` or, like `*.analyzed`, matches an analyzed title field."""
    fields = schema.expand_patterns([pattern]) if pattern.startswith("*") else []
    return any(schema.is_title(field) and not schema.is_exact(field) for field in fields)


def _find_body_text(
    title_clauses: Sequence[TextClause], clauses: Sequence[TextClause], schema: Schema
) -> str:
    """Return the body of a draft post, which a forum sends beside its title to find duplicates."""
    body_texts = (
        clause.text
        for clause in clauses
        if any(map(schema.is_body, clause.fields)) and not clause.is_exact
    )
    body_text = max(body_texts, key=len, default="")
    body_words = body_text.split()
    title_texts = {clause.text for clause in title_clauses} - {body_text, *body_words}
    is_beside_title = len(title_texts) == 1 and len(title_texts.pop()) < len(body_text)
    return body_text if is_beside_title and len(body_words) >= MIN_BODY_WORDS else ""


def _join_fragments(clauses: Sequence[TextClause], *, allow_words: bool) -> tuple[str, set[str]]:
    """Return the one text that `clauses` hold, and the fragments in which they hold it."""
    fragments = list(dict.fromkeys(clause.text for clause in clauses))
    if allow_words and len(fragments) > 1 and not any(" " in text for text in fragments):
        return " ".join(fragments), set(fragments)
    texts = {clause.text for clause in clauses if clause.kind not in TERM_LEVEL_KINDS}
    if not texts:
        raise Skip(Outcome.NO_TEXT)
    longest = max(texts, key=len)
    if len(texts) > 1 and not (allow_words and texts <= {longest, *longest.split()}):
        raise Skip(Outcome.SEVERAL_TEXTS)
    return longest, texts


def _is_exact_search(clauses: Sequence[TextClause]) -> bool:
    """Return whether the user asked for exact matches, with quotes or operators."""
    return any(
        clause.is_exact or (clause.kind != "more_like_this" and _QUOTED.search(clause.text))
        for clause in clauses
        if clause.kind not in TERM_LEVEL_KINDS
    )


def _select_relaxed_clauses(
    text: str, clauses: Sequence[TextClause], target: _Target, query: ScoringQuery, schema: Schema
) -> list[TextClause] | DenseSkipReason:
    """Return those of `clauses` that hold the whole of `text`, or together all of its words."""
    if schema.caps is None:
        return DenseSkipReason.UNKNOWN_FIELD_TYPES
    clauses = [clause for clause in clauses if not _is_phrase_or_term(clause)]
    if not clauses:
        return DenseSkipReason.EXACT_QUERY
    clauses = [clause for clause in clauses if _has_analyzed_title_field(clause, schema)]
    if not clauses:
        return DenseSkipReason.OTHER_FIELDS

    relaxed = [clause for clause in clauses if clause.text == text]
    other_texts = _list_other_texts(text, query, schema)
    # Apps name a tenant in a clause that searches all fields, or a keyword beside the title. It is
    # then usually one word, and stands beside the user's text or an empty search box's placeholder.
    has_other_text = bool(other_texts) or _has_opaque_text(query)
    if " " not in text and any(" " in other for other in other_texts):
        return DenseSkipReason.AMBIGUOUS_QUERY
    if target is _Target.ALL_FIELDS:
        if " " not in text or has_other_text:
            return DenseSkipReason.AMBIGUOUS_QUERY
    elif has_other_text:
        relaxed = [clause for clause in relaxed if _has_only_plain_text_fields(clause, schema)]
    word_clauses = [clause for clause in clauses if clause.text != text]
    if _is_clause_per_word(text, word_clauses, schema):
        relaxed += word_clauses
    return relaxed or DenseSkipReason.AMBIGUOUS_QUERY


def _list_other_texts(text: str, query: ScoringQuery, schema: Schema) -> list[str]:
    """Return the texts in `query`, other than `text`, that the user could have typed."""
    return [
        clause.text
        for clause in query.clauses
        if clause.text != text and _get_target(clause.fields, schema) is not _Target.EXACT_VALUES
    ]


def _has_opaque_text(query: ScoringQuery) -> bool:
    """Return whether `query` has a clause that could stand for a text which was not extracted."""
    return query.has_unsupported_syntax or not query.kinds.isdisjoint(OPAQUE_TEXT_KINDS)


def _is_clause_per_word(text: str, clauses: Sequence[TextClause], schema: Schema) -> bool:
    """Return whether each word of `text` has the same clauses, on analyzed fields alone."""
    shapes_by_word = defaultdict(set)
    for clause in clauses:
        shapes_by_word[clause.text].add((clause.kind, clause.match_type, clause.fields))
    return (
        shapes_by_word.keys() == set(text.split())
        and len({frozenset(shapes) for shapes in shapes_by_word.values()}) == 1
        and all(_has_only_plain_text_fields(clause, schema) for clause in clauses)
    )


def _is_phrase_or_term(clause: TextClause) -> bool:
    return clause.match_type.startswith("phrase") or clause.kind in TERM_LEVEL_KINDS


def _has_analyzed_title_field(clause: TextClause, schema: Schema) -> bool:
    if "nested" in clause.path:  # a nested document does not have the id of its parent
        return False
    fields = schema.expand_patterns(clause.fields or ["*"])
    return any(schema.is_title(field) and schema.is_analyzed(field) for field in fields)


def _has_only_plain_text_fields(clause: TextClause, schema: Schema) -> bool:
    """Return whether `clause` names its fields, and none is a keyword or a catch-all."""
    if not clause.fields or any(name.startswith("*") for name in clause.fields):
        return False
    fields = schema.expand_patterns(clause.fields)
    return not any(schema.is_exact(field) or schema.is_catch_all(field) for field in fields)


def _has_only_title_fields(clause: TextClause, schema: Schema) -> bool:
    return bool(clause.fields) and all(
        schema.is_title(f) and not schema.is_body(f) for f in clause.fields
    )
