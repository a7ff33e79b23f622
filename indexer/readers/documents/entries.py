"""Decide whether a document is an FAQ or an article, and convert it to rows."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from esrerank.errors import InputError

from ..ids import compute_text_digest
from ..question_patterns import FAQ_NAME, has_question_mark
from ..row import Row
from ..source import Source
from .model import Document, Entry, build_slug, count_characters
from .questions import select_outline
from .splitter import SplitResult, split_at_headings, split_at_questions

# A document that is titled as an FAQ is one with this many questions, or this many entries.
MIN_NAMED_FAQ_QUESTIONS, MIN_NAMED_FAQ_ENTRIES = 2, 3
# Any other needs this many questions, most of its entries, with this share of its text.
MIN_FAQ_QUESTIONS, MIN_FAQ_TEXT_RATIO = 3, 1 / 3
# Text outside the entries of an FAQ is an introduction or a menu, up to the larger of these.
MAX_INTRODUCTION_CHARACTERS, MAX_INTRODUCTION_RATIO = 300, 1 / 3
MIN_QUESTIONS_FOR_WARNING = 4  # that remain within one entry
MAX_ANCHOR_CHARACTERS = 80
SENTENCE_END = re.compile(r"[^\W\d]{2}[.!](?:\s|$)|\N{IDEOGRAPHIC FULL STOP}")


class Selection(NamedTuple):
    """The entries of a document."""

    article_text: str | None  # the answer of the entry that has the document's title, if any
    entries: list[Entry]
    has_page_ids: bool = True  # False leaves the ids to be derived from the questions
    needs_title: bool = False  # whether the entries are ambiguous without the document's title


def build_rows(source: Source, document: Document) -> Iterator[Row]:
    """Yield the rows of `document`, split as the options of `source` request."""
    selection = _select_entries(source, document)
    if selection.article_text is not None:
        if document.title:
            id_ = document.id if selection.has_page_ids else ""
            yield Row(document.location, document.title, selection.article_text, id_)
        elif selection.article_text:
            problem = f"{document.location}: no <title> or <h1> to serve as the question"
            if not source.in_directory and not selection.entries:
                raise InputError(problem)
            source.on_warning(f"{problem}, so text outside its questions is skipped")
    fragments = _assign_fragments(selection.entries)
    anchors: set[str] = set()
    for entry, fragment in zip(selection.entries, fragments, strict=True):
        anchor = "" if entry.anchor in anchors else entry.anchor  # it leads to the first one
        anchors.add(anchor)
        if source.context.split == "headings":
            anchor = anchor or entry.generated_anchor
        extra = {
            "title": document.title if selection.needs_title else "",
            "section": entry.section,
            "anchor": anchor,
        }
        extra = {name: value for name, value in extra.items() if value}
        if selection.has_page_ids and document.id:
            id_ = f"{document.id}#{fragment}"
        else:
            id_ = compute_text_digest(entry.question) if entry.paraphrases else ""
        for question in (entry.question, *entry.paraphrases):
            if selection.needs_title and document.title.casefold() not in question.casefold():
                question = f"{document.title.rstrip(':')}: {question}"
            location = document.get_location(entry.position)
            yield Row(location, question, entry.answer, id_, extra=extra)


def _select_entries(source: Source, document: Document) -> Selection:
    """Decide between an FAQ and an article. No other function makes this decision."""
    mode = source.context.split
    article_text = document.article_text
    article = Selection(article_text if article_text or document.is_web_page else None, [])
    if mode == "never":
        return article
    # A text file that the user names is taken to be an FAQ. Other documents must qualify as one.
    is_presumed_faq = document.is_text_markup and not source.in_directory
    result = split_at_questions(document)
    declared_entries = document.declared_entries
    if declared_entries and document.is_text_markup:
        questions = [entry for entry in result.entries if entry.may_be_question]
        return Selection(None, declared_entries + questions, not is_presumed_faq)
    if document.is_declared_question:
        return Selection(article_text, [])
    # A web page may declare only a few of the questions that it displays.
    if len(declared_entries) > sum(entry.may_be_question for entry in result.entries):
        declared_size = sum(entry.size for entry in declared_entries)
        result = SplitResult(declared_entries, max(len(document.text) - 2 * declared_size, 0))
    if _is_faq(document, result):
        return _select_faq_entries(source, document, result, not is_presumed_faq)
    if mode == "headings":
        opening_text, sections = split_at_headings(document)
        if not sections:
            return article._replace(entries=declared_entries)
        return Selection(opening_text or None, sections, needs_title=True)
    if is_presumed_faq and (result.entries or not document.has_declared_title):
        _check_has_entries(document, result)
        return _select_faq_entries(source, document, result, has_page_ids=False)
    faq_section = [entry for entry in result.entries if entry.in_faq_section and entry.answer]
    if sum(entry.may_be_question for entry in faq_section) < MIN_NAMED_FAQ_QUESTIONS:
        faq_section = []
    if not (declared_entries or faq_section or is_presumed_faq):
        _warn_about_article(source, document, result)
    return article._replace(entries=declared_entries or faq_section)


def _is_faq(document: Document, result: SplitResult) -> bool:
    """An article may contain a few questions too. An FAQ is titled as one, or has little else."""
    entries = [entry for entry in result.entries if entry.answer]
    questions = [entry for entry in entries if entry.may_be_question]
    if document.is_named_faq:
        return len(questions) >= MIN_NAMED_FAQ_QUESTIONS or len(entries) >= MIN_NAMED_FAQ_ENTRIES
    if any(map(has_question_mark, document.names)):
        return False
    marked_count = sum(has_question_mark(entry.question) for entry in questions)
    entries_size = sum(entry.size for entry in entries)
    questions_size = sum(entry.size for entry in questions)
    return (
        marked_count >= MIN_FAQ_QUESTIONS
        and marked_count > len(entries) - marked_count + 1
        and entries_size > result.unassigned_size
        and questions_size / (entries_size + result.unassigned_size) > MIN_FAQ_TEXT_RATIO
    )


def _select_faq_entries(
    source: Source, document: Document, result: SplitResult, has_page_ids: bool
) -> Selection:
    """Select the questions, and the text outside them unless it is only an FAQ's introduction."""
    if not has_page_ids:
        _check_headings(document, result)
    _warn_about_faq(source, document, result)
    total_size = result.unassigned_size + sum(entry.size for entry in result.entries)
    max_size = max(MAX_INTRODUCTION_CHARACTERS, MAX_INTRODUCTION_RATIO * total_size)
    has_long_remainder = count_characters(result.unassigned_text) > max_size
    # A guide has question headings about one subject, which only its title names. On a single
    # web page, a short text outside the questions is more likely a menu than a guide's opening.
    directory_names = source.get_directory_names()
    is_named_faq = document.is_named_faq or any(map(FAQ_NAME.search, directory_names))
    is_guide = not is_named_faq and (
        has_long_remainder
        or source.in_directory
        or (bool(result.unassigned_text) and not document.is_web_page)
    )
    is_menu = document.is_web_page and not SENTENCE_END.search(result.unassigned_text)
    keeps_remainder = not is_menu and (has_long_remainder or (is_guide and result.unassigned_text))
    article_text = result.unassigned_text if keeps_remainder else None
    # Without page ids, a title in the question would change the id that is derived from it.
    needs_title = is_guide and has_page_ids and bool(document.title)
    return Selection(article_text, result.entries, has_page_ids, needs_title)


def _assign_fragments(entries: list[Entry]) -> list[str]:
    """Return the part of each entry's id that follows "#": its anchor, or else its slug.

    An id must not pass to another answer when the page is edited, so none depends on position.
    Equal names are extended by the section, and then by a hash of the answer.
    """
    names, anchors = [], {""}
    for entry in entries:
        name = build_slug(entry.question) if entry.anchor in anchors else entry.anchor
        names.append(name[:MAX_ANCHOR_CHARACTERS])
        anchors.add(entry.anchor)
    name_counts = Counter(names)
    for index, entry in enumerate(entries):
        if name_counts[names[index]] > 1 and entry.section and names[index] != entry.anchor:
            names[index] = f"{build_slug(entry.section)[:MAX_ANCHOR_CHARACTERS]}/{names[index]}"
    name_counts = Counter(names)
    anchored_names: set[str] = set()
    for index, entry in enumerate(entries):
        name = names[index]
        if entry.anchor and name == entry.anchor and name not in anchored_names:
            anchored_names.add(name)
        elif name_counts[name] > 1:
            digest = compute_text_digest(f"{entry.question} {entry.answer}")
            names[index] = f"{name}-{digest[:8]}"
    return names


def _check_has_entries(document: Document, result: SplitResult) -> None:
    if document.text.strip() and not result.entries:
        _check_headings(document, result)
        raise InputError(
            f"{document.location}: found no questions with answers: make each question a heading, "
            "or pass --split never to make the file one entry"
        )


def _check_headings(document: Document, result: SplitResult) -> None:
    empty_headings = {heading for heading in select_outline(document.blocks) if not heading.text}
    for block, next_block in pairwise(document.blocks):
        if block in empty_headings and not next_block.level:
            raise InputError(f"{document.get_location(block.position)}: the heading is empty")
    for entry in result.entries:
        if re.match(r"\{\{.*\}\}$", entry.question) and "{% for" in document.text:
            raise InputError(
                f"{document.get_location(entry.position)}: this is a template, whose questions "
                "come from another file: name that file, or the built page"
            )


def _warn_about_article(source: Source, document: Document, result: SplitResult) -> None:
    question_count = sum(has_question_mark(entry.question) for entry in result.entries)
    if document.is_named_faq and not any(map(has_question_mark, document.names)):
        source.on_warning(
            f"{document.location}: read as one article, as too few questions were found in it: "
            "if it has more, write them as headings that end in '?'"
        )
    elif question_count >= MIN_QUESTIONS_FOR_WARNING:
        source.on_warning(
            f"{document.location}: read as one article, although it asks {question_count} "
            "questions: put 'FAQ' in its title or its file's name to make an entry of each"
        )


def _warn_about_faq(source: Source, document: Document, result: SplitResult) -> None:
    if result.unanswered:
        first, *others = result.unanswered
        suffix = f", like {len(others):,} more questions" if others else ""
        source.on_warning(
            f"{document.get_location(first.position)}: {first.text[:60]!r} has no text below it, "
            f"so it is left out{suffix}"
        )
    for entry in result.entries:
        count = entry.nested_question_count
        if count >= MIN_QUESTIONS_FOR_WARNING and count > len(result.entries) / 2:
            source.on_warning(
                f"{document.get_location(entry.position)}: the answer to {entry.question[:60]!r} "
                f"holds {count} more questions: make them headings to give each an entry"
            )
