"""Parse an HTML tree into a `Document`: each line of text is a block, styled by its markup."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from lxml.html import HtmlElement

from ..html_tree import HEADING_TAGS, NEWLINE_COUNTS, TERM_TAGS, Rendering, drop_elements
from ..question_patterns import has_question_mark, is_question_like
from ..source import Source
from .model import LINK_STYLE, Block, Container, Document, Kind

MAX_ANCESTORS = 5  # that can affect a block's style
MAX_BUTTON_WORDS = 2  # in a control such as "Copy", which is not content
WORD, LETTER = re.compile(r"\w"), re.compile(r"[^\W\d]")
LINE_TAGS = ("aside", "button", "center", "fieldset", "form", "label", "legend", "main")
EMPHASIS_TAGS = ("b", "strong", "em", "i", "u")
BOLD_STYLE = re.compile(r"font-weight: *(?:bold|[6-9]00)")
TOGGLE_ATTRIBUTES = ("aria-expanded", "aria-controls", "data-toggle", "data-bs-toggle")
TERM_CLASS = re.compile(r"(?i)question\b|\bfaq[_-]*q\b|(?:accordion|toggle|faq)\S*(?:title|head)")
# Classes that tell which item is open or first, and not what it is.
STATE_CLASS = re.compile(r"(?i).*(?:active|collapsed|open|show|current|first|last|odd|even|\d).*")
DECORATION_XPATH = (
    ".//*[contains(@class, 'material-icons') or contains(@class, 'material-symbols')"
    " or contains(@class, 'sr-only') or contains(@class, 'visually-hidden')"
    " or contains(@class, 'breadcrumb')][string-length(normalize-space()) < 100]"
    " | .//a[starts-with(@href, '#')][string-length(normalize-space()) = 1 or @aria-hidden='true']"
    "[ancestor::h1 or ancestor::h2 or ancestor::h3 or ancestor::h4 or ancestor::dt]"
)
LAYOUT_TABLE_XPATH = (
    ".//table[.//tr[td or not(th[2])][contains(., '?')] or .//h1 or .//h2 or .//h3 or .//h4]"
)


def parse_tree(source: Source, content: HtmlElement) -> Document:
    """Return `content`, from `source`, as a document with no title. `content` is modified."""
    _normalize_tree(content)
    custom_tags = {element.tag for element in content.iter() if "-" in element.tag}
    rendering = Rendering(content, line_tags=(*LINE_TAGS, *custom_tags))
    blocks = list(_Scanner(rendering).iter_blocks(source.in_directory))
    return Document(rendering.text, blocks, source.name, id=source.page_id)


def _normalize_tree(content: HtmlElement) -> None:
    drop_elements(content, DECORATION_XPATH)
    for control in list(content.iter("button", "label")):
        text = control.text_content()
        is_title = is_question_like(text) or _is_toggle(control)
        if len(text.split()) <= MAX_BUTTON_WORDS and not is_title:
            control.drop_tree()
    # The cells of a layout table get a line each, unlike those of a data table.
    for table in content.xpath(LAYOUT_TABLE_XPATH):
        for row_or_cell in table.xpath("./tr | ./*/tr | ./tr/* | ./*/tr/*"):
            row_or_cell.tag = "div"
    # Only CSS separates a badge, which holds a question's label or number, from the question.
    for badge in content.iter("span"):
        if badge.getprevious() is None and re.fullmatch(r"[QA]|\d\d?", badge.text or ""):
            line = badge.getparent().text_content()
            badge.text += ". " if re.match(rf"\s*{badge.text}\s*[A-Z][a-z ,]", line) else ""
    # Editors often divide one bold phrase into several elements.
    for bold in reversed(list(content.iter("b", "strong"))):
        sibling = bold.getnext()
        if sibling is not None and sibling.tag == bold.tag and not (bold.tail or "").strip():
            sibling.text = (bold.tail or "") + (sibling.text or "")
            bold.tail, sibling.tail = sibling.tail, None
            bold.append(sibling)
            sibling.drop_tag()


class _Scanner:
    def __init__(self, rendering: Rendering) -> None:
        self.text, self.spans = rendering.text, rendering.spans
        self.text_nodes = rendering.text_nodes
        self.containers: dict[HtmlElement, Container] = {}
        self.empty_anchors: dict[int, str] = {}  # by the index of the text node after each
        for element, (start, end) in self.spans.items():
            anchor = _get_anchor(element)
            if anchor and start == end and element.tag in ("a", "span"):
                node_index = bisect_left(self.text_nodes, start, key=itemgetter(0))
                self.empty_anchors.setdefault(node_index, anchor)
            container = self.containers.get(element.getparent())  # parents precede children
            if element.tag in NEWLINE_COUNTS and element.tag not in ("p", *HEADING_TAGS):
                container = Container(start, end, container, anchor)
            if container:
                self.containers[element] = container

    def iter_blocks(self, in_directory: bool) -> Iterator[Block]:
        end = 0
        for node_index, (offset, element) in enumerate(self.text_nodes):
            if offset < end:
                continue
            start = max(self.text.rfind("\n", end, offset) + 1, end)
            kind, style_elements, end = self._classify_block(start, offset, element)
            target = self._get_link_target(element, end)
            if target and "#" not in target and (in_directory or kind is not Kind.HEADING):
                continue  # a question that links to another page is answered there
            opens_panel = kind is Kind.TERM and target.startswith("#")
            is_link = target and kind is not Kind.HEADING and not opens_panel
            yield Block(
                " ".join(self.text[start:end].split()),
                start,
                end,
                element.sourceline or 1,
                kind,
                LINK_STYLE if is_link else " ".join(map(_describe_style, style_elements)),
                int(style_elements[0].tag[1]) if kind is Kind.HEADING else 0,
                self._find_anchor(element, start, end) or self.empty_anchors.get(node_index, ""),
                self.containers.get(element),
            )

    def _classify_block(
        self, start: int, offset: int, element: HtmlElement
    ) -> tuple[Kind, list[HtmlElement], int]:
        """Return the kind of the block at `start`, the elements that style it, and its end.

        `offset` is the position of its first text node, whose parent is `element`.
        """
        end = self.text.find("\n", offset)
        end = len(self.text) if end < 0 else end
        ancestors = self._list_ancestors(element)
        for index, ancestor in enumerate(ancestors):
            if ancestor.tag == "pre":
                return Kind.PLAIN, [ancestor], self.spans[ancestor][1]
            if ancestor.tag in HEADING_TAGS and self._is_at_start(ancestor, start):
                # A heading with a wrong end tag would include the paragraphs after it.
                end = self.spans[ancestor][1] if ancestor.find("p") is None else end
                return Kind.HEADING, ancestors[index : index + 2], end
        is_bold = any(map(_is_emphasis, ancestors))
        for ancestor in ancestors:
            ancestor_end = self.spans[ancestor][1]
            # A class may also name the wrapper of a whole item, which has more than one line.
            has_term_class = not is_bold and TERM_CLASS.search(ancestor.get("class", ""))
            is_term = ancestor.tag in TERM_TAGS or (
                (has_term_class or _is_toggle(ancestor))
                and not WORD.search(self.text, end, ancestor_end)
            )
            if is_term and self._is_at_start(ancestor, start):
                return Kind.TERM, [ancestor], ancestor_end
        return self._classify_line(ancestors, offset, end)

    def _classify_line(
        self, ancestors: list[HtmlElement], offset: int, end: int
    ) -> tuple[Kind, list[HtmlElement], int]:
        """Like `_classify_block`, for a line that is styled only by inline elements."""
        block_indices = (
            index for index, ancestor in enumerate(ancestors) if ancestor.tag in NEWLINE_COUNTS
        )
        block_index = next(block_indices, len(ancestors) - 1)
        kind, style_elements = Kind.PLAIN, ancestors[block_index : block_index + 2]
        for inline in reversed(ancestors[:block_index]):
            inline_end = min(self.spans[inline][1], end)
            spans_line = not WORD.search(self.text, inline_end, end)
            if spans_line or (
                inline.tag != "a" and has_question_mark(self.text[offset:inline_end])
            ):
                style_elements.insert(0, inline)
                end = end if spans_line else inline_end
                kind = Kind.EMPHASIS if _is_emphasis(inline) else kind
        if kind is Kind.EMPHASIS:  # such pages use paragraph tags inconsistently
            style_elements = [
                element
                for element in style_elements
                if _is_emphasis(element) or element.get("class") or element.tag == "li"
            ]
        return kind, style_elements, end

    def _list_ancestors(self, element: HtmlElement) -> list[HtmlElement]:
        """Return `element` and its nearest ancestors within the rendered tree."""
        ancestors = (element, *islice(element.iterancestors(), MAX_ANCESTORS))
        return [ancestor for ancestor in ancestors if ancestor in self.spans]

    def _is_at_start(self, element: HtmlElement, offset: int) -> bool:
        """Return whether `element` has at most a number before `offset`."""
        return not LETTER.search(self.text, self.spans[element][0], offset)

    def _get_link_target(self, element: HtmlElement, end: int) -> str:
        """Return the URL of the link that spans the block up to `end`, or ""."""
        links = (ancestor for ancestor in self._list_ancestors(element) if ancestor.tag == "a")
        link = next(links, None)
        if link is None or _is_toggle(link) or WORD.search(self.text, self.spans[link][1], end):
            return ""
        target = link.get("href", "")
        return "" if target.startswith("javascript") or target in ("#", "#!") else target

    def _find_anchor(self, element: HtmlElement, start: int, end: int) -> str:
        """Return the first id within the widest element that contains only this block."""
        wrappers = [
            ancestor
            for ancestor in self._list_ancestors(element)
            if self.spans[ancestor][1] <= end and self._is_at_start(ancestor, start)
        ]
        return next(filter(None, map(_get_anchor, wrappers[-1].iter())), "") if wrappers else ""


def _is_toggle(element: HtmlElement) -> bool:
    return any(name in element.attrib for name in TOGGLE_ATTRIBUTES)


def _is_emphasis(element: HtmlElement) -> bool:
    return element.tag in EMPHASIS_TAGS or bool(BOLD_STYLE.search(element.get("style", "")))


def _get_anchor(element: HtmlElement) -> str:
    return element.get("id") or (element.get("name", "") if element.tag == "a" else "")


def _describe_style(element: HtmlElement) -> str:
    classes = (name for name in element.get("class", "").split() if not STATE_CLASS.fullmatch(name))
    return ".".join([element.tag, *sorted(classes)])
