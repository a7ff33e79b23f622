"""HTML pages, and the HTML that other formats are converted to."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from html import unescape
from typing import Any

from bs4 import UnicodeDammit
from lxml.html import HtmlElement

from ..html_tree import (
    drop_elements,
    drop_invisible_elements,
    parse_html,
    parse_visible_html,
    render_text,
)
from ..question_patterns import FAQ_NAME, has_question_mark
from ..row import Columns, Row
from ..source import DRAFT, SkipReason, Source
from ..structured.nested import find_role_keys, is_title_key
from .entries import build_rows
from .front_matter import (
    extract_declared_entries,
    is_unpublished,
    remove_template_tags,
    split_front_matter,
)
from .html_blocks import parse_tree
from .markdown import parse_text
from .model import Document, Entry

# The element that holds a page's content, in order of preference.
CONTENT_XPATHS = (
    "//*[@id='main-content']",
    "//main | //*[@role='main']",
    "/*[count(//article) = 1]//article",
    "//*[@id='content']",
)
BOILERPLATE_XPATH = (
    ".//nav | .//footer | /html/*/header | /html/*/aside"
    " | .//*[@role='navigation' or @role='banner' or @role='contentinfo' or @role='search']"
    " | .//div[@id='header' or @id='footer' or @id='sidebar' or contains(@class, 'toc-macro')]"
    " | .//a[@class='headerlink']"
)
# A control that a sentence only depicts, as in "Press Save".
INLINE_CONTROL_XPATH = (
    "//*[self::button or self::label][parent::p or parent::li]"
    "[preceding-sibling::node()[1][self::text()][normalize-space()]]"
)
CONFLUENCE_TITLE_XPATH = "//*[@id='title-heading']/*[@id='title-text']"
MIN_CONTENT_QUESTION_RATIO = 1 / 2  # of the page's question marks, within its content element
MIN_PREFORMATTED_RATIO = 0.8  # of the text, for a page that only wraps a text file
HIDDEN_QUESTION = SkipReason("hidden element with a question", "hidden elements with questions")


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the web page in `source`. `columns` is not used."""
    decoded = UnicodeDammit(source.get_stream().read(), is_html=True, user_encodings=["utf-8"])
    markup = (decoded.unicode_markup or "").replace("\r\n", "\n")
    fields, markup = split_front_matter(source.name, markup)
    if fields or markup.lstrip().startswith("{%"):
        markup = remove_template_tags(markup)
    page = parse_html(source.name, markup)
    statuses = page.xpath("//meta[@name='status']/@content")
    if is_unpublished(fields | {"status": statuses[0]} if statuses else fields):
        source.count_skipped(DRAFT)
        return
    declared_entries = _extract_json_ld(source, page) or extract_declared_entries(fields)
    for hidden_text in drop_invisible_elements(page):
        if "?" in hidden_text:
            source.count_skipped(HIDDEN_QUESTION)
    for control in page.xpath(INLINE_CONTROL_XPATH):
        control.drop_tag()
    title = " ".join(str(fields.get("title") or page.findtext(".//title", "")).split())
    if confluence_titles := page.xpath(CONFLUENCE_TITLE_XPATH):
        if confluence_titles[0].text_content().strip() == "Space Details:":
            return  # the table of contents
        title = title.split(" : ", 1)[-1]  # after the name of the space
    document = _parse_page(source, deepcopy(page), title)
    document.declared_entries = declared_entries
    content = _find_content(page)
    drop_elements(content, f"{BOILERPLATE_XPATH} | .//button")
    document.title = _extract_heading(content, title) or title
    document.article_text = render_text(content)
    yield from build_rows(source, document)


def parse_fragment(source: Source, markup: str, declared_title: str = "") -> Document:
    """Return `markup`, content from `source` with no menus, titled `declared_title` if given."""
    root = parse_visible_html(source.name, markup)
    for table in list(root.iter("table")):
        _convert_question_table(table)
    document = parse_tree(source, root)
    document.position_unit = ""
    document.set_title(declared_title, source.stem)
    return document


def _convert_question_table(table: HtmlElement) -> None:
    """Make `table` a definition list if its header names a question and an answer column."""
    rows = table.xpath("./tr | ./*/tr")
    names = tuple(cell.text_content().strip() for cell in rows[0]) if rows else ()
    question_name, answer_name = find_role_keys(names, Columns())
    if not (question_name and answer_name) or is_title_key(question_name):
        return
    question_index = names.index(question_name)
    table.tag = "dl"
    rows[0].drop_tree()
    for row in rows[1:]:
        row.tag = "div"
        for index, cell in enumerate(list(row)):
            cell.tag = "dt" if index == question_index and len(row) > 1 else "div"
            if index < question_index and re.fullmatch(r"[\d\W]*", cell.text_content()):
                cell.drop_tree()  # the row's number


def _find_content(page: HtmlElement) -> HtmlElement:
    return next((matches[0] for xpath in CONTENT_XPATHS if (matches := page.xpath(xpath))), page)


def _parse_page(source: Source, page: HtmlElement, title: str) -> Document:
    headings = [heading.text_content().strip() for heading in page.xpath("//h1")[:2]]
    names = [title, source.stem, *headings]
    drop_elements(page, BOILERPLATE_XPATH)
    content = _find_content(page)
    min_question_count = MIN_CONTENT_QUESTION_RATIO * page.text_content().count("?")
    if content.text_content().count("?") < min_question_count:
        content = page
    # An old FAQ may be a text file within <pre>.
    text = max((pre.text_content() for pre in content.iter("pre")), key=len, default="")
    is_preformatted = len(text) > MIN_PREFORMATTED_RATIO * len(content.text_content().strip())
    if is_preformatted and any(map(FAQ_NAME.search, names)):
        document = parse_text(source, text)
        document.is_text_markup = False
    else:
        document = parse_tree(source, content)
        document.is_web_page = True
    document.names = names
    return document


def _extract_heading(content: HtmlElement, title: str) -> str:
    """Remove and return the main heading if it is a better title, such as one without the site."""
    headings = content.findall(".//h1")
    text = " ".join(headings[0].text_content().split()) if headings else ""
    repeats_title = title in ("", text) or title.startswith((f"{text} | ", f"{text} \N{EM DASH} "))
    is_only_question = len(headings) == 1 and has_question_mark(text) and "?" not in title
    if text and (repeats_title or is_only_question):
        headings[0].drop_tree()
        return text
    return ""


def _extract_json_ld(source: Source, page: HtmlElement) -> list[Entry]:
    """Return the questions that the page declares to search engines, as schema.org's FAQPage."""
    entries: list[Entry] = []
    for script in page.xpath("//script[@type='application/ld+json']"):
        with suppress(ValueError, RecursionError):  # the visible text can still be read
            data = json.loads(script.text or "", strict=False)
            entries += _iter_schema_entries(data, script.sourceline)
    for entry in entries:
        entry.answer = render_text(parse_visible_html(source.name, entry.answer))
    return entries


def _iter_schema_entries(data: Any, line_number: int) -> Iterator[Entry]:
    """The questions may be at any depth of a graph of other things."""
    if isinstance(data, dict) and "acceptedAnswer" in data:
        answer, name = data["acceptedAnswer"], data.get("name")
        answer = answer[0] if answer and isinstance(answer, list) else answer
        text = answer.get("text") if isinstance(answer, dict) else answer
        if isinstance(name, str) and name.strip() and isinstance(text, str):
            anchor = str(data.get("url") or data.get("@id") or "").partition("#")[2]
            yield Entry(" ".join(unescape(name).split()), text, line_number, anchor=anchor)
    elif isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from _iter_schema_entries(value, line_number)
