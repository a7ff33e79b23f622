"""The parts of a page's source that a static site generator reads: metadata and template tags."""

import json
import re
import tomllib
from contextlib import suppress
from datetime import date
from typing import Any

from esrerank.errors import InputError

from ..drafts import is_draft
from ..hidden_html import remove_hidden_html
from ..row import Columns
from ..structured.nested import find_role_keys, find_tables
from ..structured.yaml_loader import load_yaml
from .model import Entry

FRONT_MATTER = re.compile(
    r"\A\s*(---|\+\+\+)[ \t]*\n((?:[ \t]*(?:#.*)?\n)*(?:[\w-]+ ?[:=].*\n(?:.*\n)*?)?)\1[ \t]*$",
    re.MULTILINE,
)
# Pelican and MultiMarkdown start a page with "Key: value" lines, and no delimiters.
UNDELIMITED_METADATA = re.compile(r"(?i)title: .*\n(?:\w+: .*\n)+")
FIELD_LINE = re.compile(r"(?m)^(\w+): +(.*\S)")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
TEMPLATE_COMMENT = (
    r"\{%-? ?comment ?-?%\}(?:(?!\{%-? ?comment).)*?\{%-? ?endcomment ?-?%\}"  # Liquid, Django
    r"|\{\{-? ?/\*(?:(?!\{\{-? ?/\*).)*?\*/ ?-?\}\}"  # Hugo
    r"|\{ ?/\*(?:(?!\{ ?/\*).)*?\*/ ?\}"  # MDX
    r"|\{#-?\s(?:(?!\{#).)*?#\}"  # Jinja
    r"|\{::comment\}(?:(?!\{::comment).)*?\{:/(?:comment)?\}"  # kramdown
)
# Code comes first, because a tag that is quoted as code is part of the text.
TEMPLATE_TAG = re.compile(
    r"(?P<code>```.*?```|`[^`\n]+`)|\{% ?trans(?:late)? ['\"](?P<words>[^\n]{,500}?)['\"] ?%\}"
    r"|\{%-? ?raw ?-?%\}(?P<raw>.{,5000}?)\{%-? ?endraw ?-?%\}"
    rf"|{TEMPLATE_COMMENT}"
    r"|\{%.{,500}?%\}|\{\{.{,500}?\}\}|\{:[^{}\n]*\}|^import [^\n]* from ['\"][^\n]*$",
    re.DOTALL | re.MULTILINE,
)


def split_front_matter(name: str, text: str) -> tuple[dict[str, Any], str]:
    """Return the YAML, TOML or JSON front matter of `text`, the page `name`, and the rest.

    Keys are lower case. The front matter is replaced by empty lines, to keep the line numbers.
    """
    fields, end = _parse_json_front_matter(text) or _parse_delimited_front_matter(name, text)
    body = "\n" * text.count("\n", 0, end) + text[end:]
    return {key.lower(): value for key, value in fields.items()}, body


def is_unpublished(fields: dict[str, Any], text: str = "") -> bool:
    """Return whether front matter `fields`, or metadata lines that start `text`, mark a draft."""
    if match := UNDELIMITED_METADATA.match(text):
        fields = dict(FIELD_LINE.findall(match[0]))
    # Front matter that is not valid YAML still has its comments.
    if is_draft({key: str(value).partition(" #")[0] for key, value in fields.items()}):
        return True
    today = date.today().isoformat()
    publish_date, expiry_date = (
        ISO_DATE.match(str(fields.get(key))) for key in ("publishdate", "expirydate")
    )
    return bool(
        (publish_date and publish_date[0] > today) or (expiry_date and expiry_date[0] < today)
    )


def extract_declared_entries(fields: dict[str, Any]) -> list[Entry]:
    """Return the published questions that the front matter `fields` list for a template."""
    collections = {key: value for key, value in fields.items() if not isinstance(value, str)}
    entries = []
    for table in find_tables(collections, Columns()):
        if not all(table.match) or table.is_draft:
            continue
        for record in table.records:
            if not isinstance(record, dict) or is_draft(record):
                continue
            texts = [record.get(key, "") for key in find_role_keys(tuple(record), Columns())]
            if all(isinstance(text, str) and text.strip() for text in texts):
                question, answer = (remove_hidden_html(text.strip()) for text in texts)
                entries.append(Entry(question, answer, 1, table.section))
    return entries


def remove_template_tags(text: str) -> str:
    """Return `text` without Liquid, Jinja, Hugo and MDX tags, except within code."""
    text = TEMPLATE_TAG.sub(r"\g<code>\g<words>\g<raw>", text)
    return re.sub(r"\n\s*\n", "\n\n", text).strip()


def _parse_json_front_matter(text: str) -> tuple[dict[str, Any], int] | None:
    if match := re.match(r'\s*(?=\{\s*")', text):
        with suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(text, match.end())
    return None


def _parse_delimited_front_matter(name: str, text: str) -> tuple[dict[str, Any], int]:
    if not (match := FRONT_MATTER.match(text)):
        return {}, 0
    delimiter, content = match.groups()
    fields: Any = None
    with suppress(InputError, tomllib.TOMLDecodeError):
        fields = tomllib.loads(content) if delimiter == "+++" else load_yaml(name, content)
    if not isinstance(fields, dict):  # titles often have a colon that YAML does not allow
        fields = dict(re.findall(r"(?m)^(\w+)(?::| =) +(.*\S)", content))
    # "Q: ..." between two horizontal rules is a question, and not a field.
    if "Q" in fields or (not fields and content.strip()):
        return {}, 0
    return fields, match.end()
