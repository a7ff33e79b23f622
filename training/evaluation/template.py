"""The search body that a UI sends, with a placeholder for the user's text."""

import re
from pathlib import Path
from typing import Any

from esrerank.dsl.clauses import QUERY_STRING_KINDS
from esrerank.dsl.values import Json, read_json
from esrerank.errors import InputError
from esrerank.proxy.default_query import build_default_query
from esrerank.vector_index.fields import IndexFields

PLACEHOLDER = "{{query}}"
LUCENE_OPERATOR_PATTERN = re.compile(r"\b(AND|OR|NOT)\b")
LUCENE_RESERVED_PATTERN = re.compile(r'[-+=&|!(){}\[\]^"~*?:\\/]')


def build_default_template(fields: IndexFields) -> Json:
    """Return the search that the proxy's page sends, on the title and body of `fields`."""
    return {"query": build_default_query(PLACEHOLDER, fields.title, fields.body)}


def read_template(path: Path) -> Json:
    """Read `path`, which holds a search body or its `query` alone."""
    template = read_json(path)
    if PLACEHOLDER not in str(template):
        raise InputError(f"{path} must have {PLACEHOLDER} where the user's text goes")
    return template if "query" in template else {"query": template}


def render_template(template: Any, text: str) -> Any:
    """Substitute `text` into the parsed `template`, so that quotes cannot change its structure."""
    if isinstance(template, dict):
        return {
            key: render_template(value, _escape_lucene(text) if key in QUERY_STRING_KINDS else text)
            for key, value in template.items()
        }
    if isinstance(template, list):
        return [render_template(value, text) for value in template]
    return template.replace(PLACEHOLDER, text) if isinstance(template, str) else template


def _escape_lucene(text: str) -> str:
    text = LUCENE_OPERATOR_PATTERN.sub(lambda match: match[0].lower(), text)
    text = re.sub("[<>]", " ", text)  # these two cannot be escaped
    return LUCENE_RESERVED_PATTERN.sub(r"\\\g<0>", text)
