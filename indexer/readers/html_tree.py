"""Parse HTML, and render it as the text that a browser would display."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from lxml import etree, html
from lxml.html import HtmlElement

from esrerank.errors import InputError

from .hidden_html import HIDDEN_STYLE, is_hidden, is_panel
from .question_patterns import has_question_mark

NON_TEXT_XPATH = (
    ".//script | .//style | .//template | .//noscript | .//svg | .//iframe | .//select"
    " | .//textarea"
)
HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
TERM_TAGS = ("summary", "dt", "button", "label")
PARAGRAPH_TAGS = (
    *HEADING_TAGS,
    *"p pre blockquote ul ol dl table hr figure details section article".split(),
)
LINE_TAGS = "div li dt dd tr caption summary figcaption address header footer".split()
NEWLINE_COUNTS = dict.fromkeys(PARAGRAPH_TAGS, 2) | dict.fromkeys(LINE_TAGS, 1)
CELL_TAGS = ("td", "th")
# Scripts reveal these when the page has loaded.
PAGE_TAGS = ("html", "body", "main")
# The attributes by which a control names the element that it opens.
TARGET_ATTRIBUTES = ("aria-controls", "data-target", "data-bs-target", "href", "onclick")
CSS_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
SIMPLE_SELECTOR = re.compile(r"\w*[.#][\w-]+")
TITLE_CLASS = re.compile(r"(?i)question|title|head|toggle")
MAX_TITLE_DEPTH = 4  # ancestors between a title's text and its heading or control


def parse_html(location: str, markup: str) -> HtmlElement:
    """Return the tree of `markup`, without comments. Errors start with `location`."""
    parser = html.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    root = etree.fromstring(markup.encode(errors="replace"), parser)
    # The parser repairs what it can. After a fatal error it would return a truncated page.
    for error in parser.error_log.filter_from_fatals():
        raise InputError(f"{location}: HTML cannot be read: {error.message.strip()}")
    return html.Element("html") if root is None else root


def parse_visible_html(location: str, markup: str) -> HtmlElement:
    """Return the tree of `markup` without invisible elements. Errors start with `location`."""
    root = parse_html(location, markup)
    drop_invisible_elements(root)
    return root


def drop_elements(root: HtmlElement, xpath: str) -> None:
    """Remove the elements that `xpath` selects from `root`, keeping the text after each."""
    # libxml2 takes quadratic time to merge large results, so each alternative is run alone.
    for alternative in xpath.split(" | "):
        for element in root.xpath(alternative):
            element.drop_tree()


def drop_invisible_elements(root: HtmlElement) -> list[str]:
    """Remove scripts and hidden elements from `root`, and return the hidden elements' texts.

    A collapsed panel stays: one that its attributes declare or a control opens, one that is the
    only text below a title, and any other that has the same tag and class as those.
    """
    selectors = _find_hidden_selectors(root)
    drop_elements(root, NON_TEXT_XPATH)
    hidden_elements = [
        element
        for element in root.iter()
        if element.attrib and element.tag not in PAGE_TAGS
        if is_hidden(element.attrib) or not selectors.isdisjoint(_list_selectors(element))
    ]
    if not hidden_elements:
        return []
    targets = {
        name
        for element in root.iter()
        for attribute in TARGET_ATTRIBUTES
        if (value := element.get(attribute))
        and (attribute != "href" or value.startswith(("#", "javascript")))
        for name in re.findall(r"[\w:-]+", value)
    }
    panels = {
        element
        for element in hidden_elements
        if element.get("id") in targets
        or (element.tag in NEWLINE_COUNTS and is_panel(element.attrib))
        or element.find(".//h1") is not None
    }
    panels |= _find_hidden_answers(root, set(hidden_elements) - panels, panels)
    panel_styles = {
        (element.tag, element.get("class"))
        for element in panels
        if element.tag in NEWLINE_COUNTS
        and not is_hidden({"class": element.get("class", "hidden")})
    }
    texts = []
    for element in hidden_elements:
        if element not in panels and (element.tag, element.get("class")) not in panel_styles:
            texts.append(element.text_content())
            element.drop_tree()
    return texts


def render_text(root: HtmlElement) -> str:
    """Return the text of `root`, with at most one empty line between paragraphs."""
    return re.sub(r"\n{3,}", "\n\n", Rendering(root).text).strip()


def _find_hidden_selectors(root: HtmlElement) -> set[str]:
    """Return the class and id selectors that the page's own style sheets always hide."""
    hidden_selectors: set[str] = set()
    displayed_names: set[str] = set()
    for style in root.iter("style"):
        if "print" in style.get("media", ""):
            continue
        open_rules: list[str] = []
        for text, brace in re.findall(r"([^{}]*+)([{}]|\Z)", CSS_COMMENT.sub("", style.text or "")):
            if brace == "{":
                open_rules.append(text.rpartition(";")[2])
            elif open_rules:
                selectors = [selector.strip() for selector in open_rules.pop().split(",")]
                if not HIDDEN_STYLE.search(text):
                    if "display" in text or "visibility" in text:
                        displayed_names.update(re.findall(r"[.#][\w-]+", " ".join(selectors)))
                elif not open_rules:  # a rule within @media applies only to some screens
                    hidden_selectors.update(filter(SIMPLE_SELECTOR.fullmatch, selectors))
    # Another rule, such as ".open .body", displays a panel when it is opened.
    return {name for name in hidden_selectors if re.sub(r"^\w*", "", name) not in displayed_names}


def _list_selectors(element: HtmlElement) -> list[str]:
    names = [f"#{element.get('id')}", *(f".{name}" for name in element.get("class", "").split())]
    return [*names, *(element.tag + name for name in names)]


def _find_hidden_answers(
    root: HtmlElement, candidates: set[HtmlElement], panels: set[HtmlElement]
) -> set[HtmlElement]:
    """Return the `candidates` that are the only text between a title and the end of its item."""
    answers: set[HtmlElement] = set()
    pending: list[HtmlElement] = []  # the candidates since the last visible text
    title, follows_question = None, False
    for element, text in _iter_visible_text(root, candidates):
        if text is None:
            if title is not None and _can_be_answer(element, title):
                pending.append(element)
            continue
        is_question = has_question_mark(text.strip())
        is_title = _is_in_title(element) or bool(TITLE_CLASS.search(element.get("class", "")))
        # Directly below an unanswered question, a plain question is its answer.
        is_title = is_title or (is_question and (bool(pending) or not follows_question))
        if pending and title is not None:
            ancestors = {title, *title.iterancestors()}
            item = next(parent for parent in pending[0].iterancestors() if parent in ancestors)
            is_in_item = element is item or item in element.iterancestors()
            is_subheading = 0 < _get_heading_level(title) < _get_heading_level(element)
            if (is_title or not is_in_item) and not is_subheading and element not in panels:
                answers.update(pending)
        title, pending = element if is_title else None, []
        follows_question = is_title and is_question
    return answers | set(pending)


def _can_be_answer(element: HtmlElement, title: HtmlElement) -> bool:
    """Hidden text within the title's own line, or with questions of its own, is not its answer."""
    is_in_line = element.tag not in NEWLINE_COUNTS and element.getparent() is title
    return not (is_in_line or _is_in_title(element) or _has_heading(element))


def _get_heading_level(element: HtmlElement) -> int:
    headings = (element, *element.iterancestors(*HEADING_TAGS))
    return next((int(heading.tag[1]) for heading in headings if heading.tag in HEADING_TAGS), 0)


def _iter_visible_text(
    root: HtmlElement, hidden_elements: set[HtmlElement]
) -> Iterator[tuple[HtmlElement, str | None]]:
    """Yield each text node with its parent, and each of `hidden_elements` with None."""
    walker = etree.iterwalk(root, events=("start", "end"))
    for event, element in walker:
        if event == "start" and element in hidden_elements:
            walker.skip_subtree()
            yield element, None
            continue
        text = element.text if event == "start" else element.tail
        parent = element if event == "start" else element.getparent()
        if text and parent is not None and re.search(r"\w", text):
            yield parent, text


def _is_in_title(element: HtmlElement) -> bool:
    ancestors = (element, *islice(element.iterancestors(), MAX_TITLE_DEPTH))
    return any(
        ancestor.tag in HEADING_TAGS + TERM_TAGS or "onclick" in ancestor.attrib
        for ancestor in ancestors
    )


def _has_heading(element: HtmlElement) -> bool:
    headings = element.iter(*HEADING_TAGS, *TERM_TAGS)
    return any(has_question_mark(heading.text_content().strip()) for heading in headings)


class Rendering:
    """The text of an element, and the offsets of each descendant within that text.

    Paragraphs are separated by an empty line, each list item and table row has a line, and code
    keeps its whitespace. Separators and bullets are deferred until text follows, so that empty
    elements produce no output. Each of `line_tags` also starts a line.
    """

    def __init__(self, root: HtmlElement, line_tags: Iterable[str] = ()) -> None:
        self.spans: dict[HtmlElement, tuple[int, int]] = {}
        self.text_nodes: list[tuple[int, HtmlElement]] = []  # each node's offset and parent
        self._parts: list[str] = []
        self._length = 0
        self._pending_newlines, self._pending_space, self._pending_marker = 0, False, ""
        self._render_tree(root, NEWLINE_COUNTS | dict.fromkeys(("br", *line_tags), 1))
        self.text = "".join(self._parts)

    def _render_tree(self, root: HtmlElement, newline_counts: dict[str, int]) -> None:
        depths = dict.fromkeys(("pre", "li", "td", "th", "title"), 0)
        item_counts: Counter[HtmlElement] = Counter()
        for event, element in etree.iterwalk(root, events=("start", "end")):
            tag, is_start = element.tag, event == "start"
            start = self._length if is_start else self.spans[element][0]
            self.spans[element] = start, self._length
            if tag in depths:
                depths[tag] += 1 if is_start else -1
            newline_count = newline_counts.get(tag, 0)
            if depths["td"] or depths["th"]:
                self._pending_space |= bool(newline_count)
            else:
                newline_count = min(newline_count, 1) if depths["li"] else newline_count
                self._pending_newlines = max(self._pending_newlines, newline_count)
            if is_start and tag == "li":
                parent = element.getparent()
                item_counts[parent] += 1
                self._pending_marker = f"{item_counts[parent]}. " if parent.tag == "ol" else "- "
            elif is_start and tag in CELL_TAGS and element.getprevious() is not None:
                self._pending_marker, self._pending_space = "| ", True
            elif tag in ("li", *CELL_TAGS):
                self._pending_marker = ""
            text = element.text if is_start else element.tail
            if text and not depths["title"] and (is_start or element is not root):
                parent = element if is_start else element.getparent()
                self._append_text(text, parent, is_verbatim=bool(depths["pre"]))

    def _append_text(self, text: str, parent: HtmlElement, is_verbatim: bool) -> None:
        words = text if is_verbatim else " ".join(text.split())
        self._pending_space |= not is_verbatim and text[:1].isspace()
        if not words:
            return
        separator = "\n" * self._pending_newlines or " " * self._pending_space
        separator += self._pending_marker
        if re.search(r"\w", words):
            self.text_nodes.append((self._length + len(separator), parent))
        self._parts += separator, words
        self._length += len(separator) + len(words)
        self._pending_newlines, self._pending_marker = 0, ""
        self._pending_space = not is_verbatim and text[-1].isspace()
