"""Markdown and plain text files."""

import re
from collections.abc import Iterator

from ..question_patterns import has_question_mark
from ..row import Columns, Row
from ..source import DRAFT, Source
from ..structured import rasa
from ..structured.nested import read_nested
from ..suffixes import MARKDOWN_SUFFIXES
from . import asciidoc
from .entries import build_rows
from .front_matter import (
    extract_declared_entries,
    is_unpublished,
    remove_template_tags,
    split_front_matter,
)
from .markdown_blocks import parse_markdown
from .model import Document, build_slug

ANSI_COLOR = re.compile(r"\x1b\[[\d;]*m")  # it would hide the markup of a question
# What text files borrow from AsciiDoc, reStructuredText and wikis.
ANCHOR_LINE = re.compile(r"^(?:\[\[[\w-]+\]\]|\.\. _[^:\n]+:)$", re.MULTILINE)
WIKI_HEADING = re.compile(r"^(={1,6}) +(?=.*\w)([^\s=].*?)(?: +=+)?$", re.MULTILINE)
HASH_UNDERLINE = re.compile(r"^([^\s#].*)\n(#{4,})$", re.MULTILINE)


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the document in `source`. `columns` applies only to Rasa's Markdown."""
    fields, text = split_front_matter(source.name, ANSI_COLOR.sub("", source.read_text()))
    if is_unpublished(fields, text):
        source.count_skipped(DRAFT)
        return
    if rasa_file := rasa.parse_markdown(text):
        yield from read_nested(source, rasa.build_records(source, rasa_file), columns)
        return
    document = parse_text(source, text)
    titles = (fields.get(key) for key in ("question", "title"))
    document.set_title(next((title for title in titles if isinstance(title, str)), ""), source.stem)
    if not document.text.strip():
        document.article_text = str(fields.get("answer", "")).strip()
    document.declared_entries = extract_declared_entries(fields)
    document.is_declared_question = "question" in fields
    document.generate_anchors(build_slug, "-", 1)
    for row in build_rows(source, document):
        if source.in_directory:
            row.question = remove_template_tags(row.question)
            row.answer = remove_template_tags(row.answer)
        # A directory's index page often has only a title and a tag that lists the others.
        if (row.question and row.answer) or not source.in_directory:
            yield row
        elif has_question_mark(row.question):
            source.on_warning(f"{row.where}: {row.question[:60]!r} has no text, so it is left out")


def parse_text(source: Source, text: str) -> Document:
    """Return the `text` of `source` as a document: Markdown by its suffix, or else plain text."""
    if source.suffix in MARKDOWN_SUFFIXES:
        return parse_markdown(source, text)
    line_numbers = None
    if asciidoc.SIGNATURE.search(text):
        text, line_numbers, _ = asciidoc.convert_to_markdown(source, text)
    return parse_markdown(source, _convert_headings(text), line_numbers)


def _convert_headings(text: str) -> str:
    """Rewrite wiki and reStructuredText headings as Markdown, line for line."""
    is_wordpress_readme = text.startswith("=== ")  # its levels run in the opposite direction

    def convert_heading(heading: re.Match[str]) -> str:
        level = len(heading[1])
        return f"{'#' * (max(4 - level, 1) if is_wordpress_readme else level)} {heading[2]}"

    def convert_underline(match: re.Match[str]) -> str:
        title, underline = match.groups()
        return f"{title}\n{'~' * len(title)}" if len(title) == len(underline) else match[0]

    text = HASH_UNDERLINE.sub(convert_underline, ANCHOR_LINE.sub("", text))
    return WIKI_HEADING.sub(convert_heading, text)
