"""MediaWiki markup, which is parsed by mwparserfromhell and rewritten as Markdown."""

import re
from collections import Counter
from collections.abc import Iterator

import mwparserfromhell
from mwparserfromhell import nodes
from mwparserfromhell.definitions import is_single
from mwparserfromhell.parser import ParserError
from mwparserfromhell.wikicode import Wikicode

from esrerank.errors import InputError

from ..hidden_html import is_hidden, is_panel
from ..row import Columns, Row
from ..source import Source
from .entries import build_rows
from .markdown_blocks import parse_markdown
from .model import Document, check_unclosed_marks

CODE_TAGS = {"pre", "source", "syntaxhighlight"}
INVISIBLE_TAGS = {"includeonly", "gallery", "references", "templatedata", "languages"}
LIST_MARKERS = {"*": "- ", "#": "1. ", ":": "", ";": "\N{PILCROW SIGN}"}
TERM_LINE = re.compile(rf"^{LIST_MARKERS[';']} *(.*?) *$", re.MULTILINE)
BOLD_START = re.compile(r"^((?:- |1\. )? *)'''(.+?)'''", re.MULTILINE)
NON_TEXT_LINK = re.compile(r"(?i)\s*(?:file|image|category|datei|kategorie):")
MAGIC_WORD = re.compile(r"__[A-Z]+__")
COMMENT_TEMPLATES = {"comment", "void", "^", "todo"}
SELF_CLOSING = re.compile(r"[^<>]*/>")
OPENER_BY_CLOSER = {"}": "{", "]": "[", ">": "<"}
BRACKET = re.compile(r"[][{}>]|<(?P<slash>/?)(?P<tag>[A-Za-z]\w*|!--)")


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Return the rows of the page in `source`. `columns` is not used."""
    document = parse_wikitext(source, source.read_text())
    document.is_text_markup = True
    return build_rows(source, document)


def parse_wikitext(source: Source, wikitext: str, title: str = "") -> Document:
    """Return `wikitext`, from `source`, as a document with the page's `title`, if it has one."""
    location = f"{source.name}, page {title!r}" if title else source.name
    check_unclosed_marks(location, _count_unclosed_marks(wikitext))
    try:
        # Unbalanced quotes are common, and would make the parser read headings as text.
        markdown = _convert_wikicode(mwparserfromhell.parse(wikitext, skip_style_tags=True))
    except (ParserError, RecursionError) as error:
        raise InputError(f"{source.name}: the wiki markup cannot be read: {error}") from error
    markdown = "\n".join(map(str.rstrip, markdown.split("\n")))
    document = parse_markdown(source, TERM_LINE.sub(r"**\1**", markdown))
    document.position_unit, document.is_text_markup = "", False
    document.set_title(title, "" if title else source.stem)
    # The first of several headings is a section: a wiki page's title is its name.
    if not title and sum(block.level > 0 for block in document.blocks) > 1:
        document.set_title(re.sub(r"[-_]+", " ", source.stem), source.stem)
        document.has_declared_title = False
    document.generate_anchors(lambda heading: heading.replace(" ", "_"), "_", 2)
    return document


def _count_unclosed_marks(wikitext: str) -> int:
    """Count the brackets and elements that stay open, except those that need no end tag."""
    open_counts: Counter[str] = Counter()
    for match in BRACKET.finditer(wikitext):
        bracket, tag = match[0][0], (match["tag"] or "").lower()
        if opener := OPENER_BY_CLOSER.get(bracket):
            open_counts[opener] = max(open_counts[opener] - 1, 0)
        else:
            open_counts[bracket] += 1
        if tag.isalnum() and not is_single(tag) and not SELF_CLOSING.match(wikitext, match.end()):
            open_counts[tag] = max(open_counts[tag] + (-1 if match["slash"] else 1), 0)
    return open_counts.total()


def _convert_wikicode(wikicode: Wikicode | None) -> str:
    parts = [""]
    for node in wikicode.nodes if wikicode else ():
        if isinstance(node, nodes.Tag) and node.wiki_markup in LIST_MARKERS:
            if parts[-1][-1:] in ("", "\n"):  # a nested item has a marker for each level
                parts.append(LIST_MARKERS[node.wiki_markup] or " ")
            elif node.wiki_markup == ":" and parts[-1].strip() not in ("", "-", "1."):
                parts.append("\n")  # a definition on the line of its term
        elif text := _convert_node(node):
            parts.append(text.lstrip(" ") if parts[-1] in ("- ", "1. ") else text)
    text = BOLD_START.sub(r"\1**\2**", "".join(parts))
    return re.sub(r"'{2,5}(?=\w)(.+?)'{2,5}", r"\1", text)


def _convert_node(node: nodes.Node) -> str:
    match node:
        case nodes.Text():
            return MAGIC_WORD.sub("", node.value)
        case nodes.Heading():
            return f"{'#' * node.level} {' '.join(_convert_wikicode(node.title).split())}"
        case nodes.HTMLEntity():
            return node.normalize()
        case nodes.Wikilink() if not NON_TEXT_LINK.match(str(node.title)):
            return _convert_wikicode(node.text or node.title)
        case nodes.ExternalLink():
            return _convert_wikicode(node.title or node.url)
        case nodes.Template() if str(node.name).strip().lower() not in COMMENT_TEMPLATES:
            # Its definition is not available, but its arguments are usually the displayed text.
            values = (_convert_wikicode(parameter.value).strip() for parameter in node.params)
            return " ".join(filter(None, values))
        case nodes.Tag():
            return _convert_tag(node)
    return ""


def _convert_tag(tag: nodes.Tag) -> str:
    name = str(tag.tag).strip().lower()
    attributes = {str(item.name).strip().lower(): str(item.value or "") for item in tag.attributes}
    if name in INVISIBLE_TAGS or (is_hidden(attributes) and not is_panel(attributes)):
        return ""
    if name in CODE_TAGS and "inline" not in attributes:
        return "\n````\n" + str(tag.contents or "").strip("\n") + "\n````\n"
    if name in ("nowiki", *CODE_TAGS):
        return f"`{tag.contents}`" if tag.contents else ""
    text = _convert_wikicode(tag.contents)
    if name in ("td", "th"):
        return " ".join(text.split()) + " | "
    if name == "tr":
        return "\n" + text.removesuffix(" | ")
    if name == "ref":
        return f" ({text})" if text else ""
    return f"{text}\n" if name in ("br", "hr", "p", "li", "div", "table") else text
