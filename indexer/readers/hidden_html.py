"""Find comments and hidden elements in HTML fragments, such as answers and Markdown.

A fragment may be plain text with angle brackets, and an answer is stored as it was written.
An HTML parser would alter both, so this module edits the source; `html_tree` parses whole pages.
"""

import re
from collections.abc import Iterator, Mapping

from esrerank.model.markup import BLOCK_TAGS, INLINE_TAGS, OFTEN_UNCLOSED_TAGS, TOKEN, VOID_TAGS

from .question_patterns import has_question_mark

ATTRIBUTE = re.compile(r"""([\w:-]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\{\{[^{}]*\}\}|\S+)))?""")
HIDDEN_HINT = re.compile(r"<!--|hidden|none|mso-hide|<template", re.IGNORECASE)
HIDDEN_STYLE = re.compile(
    r"""(?<![\w-])(?:display\s*:\s*["']?none|visibility\s*:\s*["']?hidden|mso-hide\s*:\s*all)""",
    re.IGNORECASE,
)
HIDDEN_CLASSES = {"hidden", "d-none", "is-hidden"}
# Such a class displays the element on wider screens, or when it is opened.
RESPONSIVE_CLASS = re.compile(r".*:(?:block|flex|grid|inline.*|table.*)|d-\w\w\w?-.*")
PANEL_NAME = re.compile(r"(?i)accordion|answer|collaps|expand|panel|spoiler|toggle|\btab(?!le)")
# A Markdown or HTML line that is a title: a heading, bold text, or the title of a panel.
TITLE_LINE = re.compile(r"\s*(?:#{1,6} |\*\*|<(?:h[1-6]|dt|summary|button|b|strong)\b)")
CONTEXT_CHARACTERS = 500

Range = tuple[int, int]


def is_hidden(attributes: Mapping[str, str]) -> bool:
    """Return whether an element with these `attributes` is not displayed."""
    if "hidden" in attributes or HIDDEN_STYLE.search(attributes.get("style", "")):
        return True
    classes = attributes.get("class", "").split()
    has_hidden_class = not HIDDEN_CLASSES.isdisjoint(classes)
    return has_hidden_class and not any(map(RESPONSIVE_CLASS.fullmatch, classes))


def is_panel(attributes: Mapping[str, str]) -> bool:
    """Return whether `attributes` declare a collapsed panel, which a reader can open."""
    return (
        attributes.get("hidden") == "until-found"
        or attributes.get("role") in ("tabpanel", "region")
        or "aria-labelledby" in attributes
        or bool(PANEL_NAME.search(f"{attributes.get('class', '')} {attributes.get('id', '')}"))
    )


def remove_hidden_html(fragment: str) -> str:
    """Return `fragment` without its comments and hidden elements, and otherwise unchanged."""
    if "<" not in fragment or not (ranges := list(find_hidden_ranges(fragment))):
        return fragment
    starts = [0, *(end for _, end in ranges)]
    ends = [*(start for start, _ in ranges), len(fragment)]
    return "".join(fragment[start:end] for start, end in zip(starts, ends, strict=True)).strip()


def find_hidden_ranges(fragment: str) -> Iterator[Range]:
    """Yield the offsets of each comment and hidden element in `fragment`, in order.

    A hidden block that is a collapsed panel, or the only text below a title, is not included.
    """
    if not HIDDEN_HINT.search(fragment):
        return
    tokens = list(TOKEN.finditer(fragment))
    element_ends = _find_element_ends(tokens, len(fragment))
    position = 0
    for token in tokens:
        start, name = token.start(), (token["name"] or "").lower()
        if start < position:
            continue
        if token["comment"]:
            yield token.span()
        elif start in element_ends and token["attributes"]:
            attributes = _parse_attributes(token["attributes"])
            end = element_ends[start]
            if name in BLOCK_TAGS | INLINE_TAGS and is_hidden(attributes):
                is_answer = name in BLOCK_TAGS and (
                    is_panel(attributes) or _is_between_titles(fragment, start, end)
                )
                if not is_answer:
                    position = end
                    yield start, end


def _parse_attributes(source: str) -> dict[str, str]:
    attributes = {name.lower(): "".join(values) for name, *values in ATTRIBUTE.findall(source)}
    if "classname" in attributes:  # JSX
        attributes["class"] = attributes["classname"]
    return attributes


def _find_element_ends(tokens: list[re.Match[str]], length: int) -> dict[int, int]:
    """Map the offset of each start tag to the end of its element, closing tags as HTML does."""
    element_ends: dict[int, int] = {}
    stack: list[tuple[str, int]] = []
    open_counts: dict[str, int] = {}
    for token in tokens:
        name = (token["name"] or "").lower()
        if not name or name in VOID_TAGS or token[0].endswith("/>"):
            continue
        closes_sibling = name in OFTEN_UNCLOSED_TAGS and bool(stack) and stack[-1][0] == name
        if closes_sibling or (token["slash"] and open_counts.get(name)):
            open_name = None
            while open_name != name:
                open_name, start = stack.pop()
                open_counts[open_name] -= 1
                is_own_tag = token["slash"] and open_name == name
                element_ends[start] = token.end() if is_own_tag else token.start()
        if not token["slash"]:
            stack.append((name, token.start()))
            open_counts[name] = open_counts.get(name, 0) + 1
    return element_ends | {start: length for _, start in stack}


def _is_between_titles(fragment: str, start: int, end: int) -> bool:
    """Return whether the range is the only text between two titles, or the fragment's ends."""
    before = fragment[max(start - CONTEXT_CHARACTERS, 0) : start].rstrip().rpartition("\n")[2]
    after = fragment[end : end + CONTEXT_CHARACTERS].lstrip().partition("\n")[0]
    before_text, after_text = (re.sub(r"<[^<>]*>", "", line).strip() for line in (before, after))
    follows_title = (
        not before_text
        or has_question_mark(before_text)
        or before.lstrip().startswith("#")
        or bool(re.search(r"</(?:h[1-6]|dt|summary|button|a)>$", before))
    )
    precedes_title = not after_text or has_question_mark(after_text) or TITLE_LINE.match(after)
    level, next_level = (len(line) - len(line.lstrip("#")) for line in (before, after))
    return follows_title and bool(precedes_title) and not 0 < level < next_level
