"""Extract the words of a `query_string` or `simple_query_string`, without Lucene's syntax."""

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<negation> \bNOT\b | (?<![^\s(]) [-!] (?=\S) )
    | (?P<operator> \b(?:AND|OR)\b | && | \|\|? | (?<![^\s(]) \+ )
    | (?P<ignored>  [~^][\d.]* | \) | (?<=[^\s(:*]) \* (?![^\s)]) )  # fuzziness, a boost, a prefix
    | (?P<group>    \( )
    | " (?P<phrase> (?: \\. | [^"\\] )* ) "
    | (?P<field>    [\w.]+ ) :
    | (?P<word>     (?: \\. | [^\s"():~^|*\[\]{}\\] )+ )
    | (?P<other>    \S )
    """,
    re.VERBOSE,
)
_LEADING_WILDCARD = re.compile(r"(?<![^\s(])\*(?=\w)")
_ESCAPE = re.compile(r"\\(.)")
_GROUP = r"\((?:\\.|[^\\()])*\)"
_SINGLE_GROUP = re.compile(rf"\(*{_GROUP}\)*")
_SINGLE_FIELD = re.compile(rf"([\w.]+):({_GROUP}|[^\s():]+)")


class QueryString(NamedTuple):
    text: str
    is_exact: bool  # its operators, phrases, fields or groups state what must match
    named_fields: tuple[str, ...] = ()  # those that it names, as in `title:word`
    scope_field: str | None = None  # the field of a query that is wholly `field:(words)`


def parse_query_string(query: str, *, simple_syntax: bool = False) -> QueryString | None:
    """Return the words that `query` searches for, without its negated terms.

    Return None if it has a range, a negated group or a wildcard within a word. `?` is a wildcard to
    Lucene, but users mean a question mark. `simple_syntax` selects that of `simple_query_string`,
    which has no fields, no ranges and no AND, OR or NOT, and which ignores stray characters.
    """
    scope_field = None
    if not simple_syntax and (scoped := _SINGLE_FIELD.fullmatch(query)):
        scope_field, query = scoped.groups()
    if query.rstrip(")").endswith("*"):  # apps also wrap the text, or each word, in wildcards
        query = _LEADING_WILDCARD.sub("", query)
    # An app that writes `(text) tenant` has appended a constraint to the user's text.
    is_exact = query.startswith("(") and not _SINGLE_GROUP.fullmatch(query)
    words, named_fields, is_negated = [], [], False
    for token in _TOKEN.finditer(query):
        kind = token.lastgroup or ""
        value = token[kind]
        is_literal = kind in ("field", "other") or (kind != "phrase" and value.isalpha())
        if simple_syntax and is_literal and value != "*":
            kind = "word"
        is_exact |= kind in ("negation", "operator", "phrase", "field")
        if kind in ("word", "phrase"):
            if not is_negated:
                words.append(_ESCAPE.sub(r"\1", value))
            is_negated = False
        elif kind == "negation":
            is_negated = True
        elif kind == "field":
            named_fields.append(value)
        elif kind == "other" or (kind == "group" and is_negated):
            is_match_all = not query.strip("*:()")
            return QueryString("", is_exact) if is_match_all else None
    return QueryString(" ".join(words), is_exact, tuple(named_fields), scope_field)
