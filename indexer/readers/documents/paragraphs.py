"""Segment running text wherever a question could start or end."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from ..question_patterns import (
    ANSWER_LABEL,
    NUMBER,
    QUESTION_LABEL,
    QUESTION_MARKS,
    has_question_mark,
    is_question_like,
)
from .model import LINK_STYLE, Kind

MAX_QUESTION_LINES = 5
MAX_SHORT_LINE_CHARACTERS = 45  # a line this short was not wrapped for lack of room
BULLET = re.compile(r"[ \t]*(?:>[ \t]*)*(?:[-*+•][ \t]+)?(?:<a [^<>]*>(?:</a>)?[ \t]*)?")
BOLD = re.compile(
    r"(?:<p>)?(?:(\*\*\*|\*\*|__|\*|_)(?![\s*_]).{1,500}?\1(?!\w)\??|<(b|strong)>.{1,500}?</\2>)",
    re.DOTALL,
)
LOCAL_LINK = re.compile(r"[\s>*+\d.-]*\[.{1,500}\]\(#\S*\)[\s*]*")
RUN_IN = re.compile(rf"[{QUESTION_MARKS}](?=:?\s+\S)")  # an answer on its question's line
RULE = re.compile(r"\s*([^\w\s]|_)(?: ?\1){2,}\s*")
TITLE = re.compile(rf".{{,{MAX_SHORT_LINE_CHARACTERS}}}(?<![.!,{QUESTION_MARKS}])")
CHECKLIST = re.compile(r":\s*\n(?:.*\? *\n){2,}")


class Segment(NamedTuple):
    start: int
    end: int
    markdown: str  # without its bullet
    kind: Kind
    style: str


class Item(NamedTuple):
    """A run of lines that could start with a question."""

    start: int
    text: str
    starts_paragraph: bool


def split_segments(text: str) -> list[Segment]:
    """Return the segments of `text`, which has no headings or code, each with its style."""
    lines = [line for line in text.split("\n") if line.strip()]
    is_run_in = sum(bool(RUN_IN.search(line)) for line in lines) > len(lines) / 2
    items = list(_iter_items(text, is_run_in))
    # A labelled question may continue after its question mark, if its answer has a label too.
    has_answer_label: dict[int, bool] = {}
    is_label_next = False
    for item in reversed(items):
        has_answer_label[item.start] = is_label_next
        prefix = _get_plain_prefix(item.text)
        is_label_next = bool(ANSWER_LABEL.match(prefix)) or (
            is_label_next and not QUESTION_LABEL.match(prefix)
        )
    starts_paragraph = {
        segment: item.starts_paragraph and segment.start == item.start
        for item in items
        for segment in _split_item(item.start, item.text, has_answer_label[item.start], is_run_in)
    }
    # If most questions start a paragraph, a line within a paragraph is not in their style.
    question_flags = [
        is_start
        for segment, is_start in starts_paragraph.items()
        if segment.kind is Kind.PLAIN and has_question_mark(segment.markdown)
    ]
    requires_start = question_flags.count(True) > question_flags.count(False) + 1
    inner_segments = _find_inner_segments(starts_paragraph) if requires_start else set()
    # Consecutive questions after a colon are a checklist within an answer.
    checklist_offsets = {
        offset for match in CHECKLIST.finditer(text) for offset in range(*match.span())
    }
    inner_segments.update(
        segment
        for segment in starts_paragraph
        if segment.start in checklist_offsets and segment.kind is Kind.PLAIN
    )
    return [
        segment._replace(style="inner") if segment in inner_segments else segment
        for segment in starts_paragraph
    ]


def _find_inner_segments(starts_paragraph: dict[Segment, bool]) -> set[Segment]:
    """Return the plain lines that follow more than a title, and numbered ones after a colon."""
    inner_segments = set()
    follows_question = follows_title = in_list = False
    for segment, is_start in starts_paragraph.items():
        in_list = in_list and not is_start
        is_plain = segment.style.startswith(("plain", "number") if in_list else "plain")
        if is_plain and not (is_start or follows_title):
            inner_segments.add(segment)
        line = segment.markdown.strip()
        follows_title = is_start and not follows_question and bool(TITLE.fullmatch(line))
        in_list = in_list or (line.endswith(":") and not follows_title)
        follows_question = has_question_mark(line)
    return inner_segments


def _iter_items(text: str, is_run_in: bool) -> Iterator[Item]:
    lines: list[str] = []
    start = offset = 0
    starts_paragraph = True
    for line in [*text.split("\n"), ""]:
        is_blank = not line.replace(">", "").strip() or bool(RULE.fullmatch(line))
        if lines and (
            is_blank or _is_item_start(line, lines) or (is_run_in and RUN_IN.search(line))
        ):
            yield Item(start, "\n".join(lines), starts_paragraph)
            lines, starts_paragraph = [], is_blank
        if not is_blank:
            start = start if lines else offset
            lines.append(line)
        offset += len(line) + 1


def _is_item_start(line: str, previous_lines: list[str]) -> bool:
    prefix = _get_plain_prefix(line)
    if _has_label_or_number(prefix) or ANSWER_LABEL.match(prefix):
        return True
    if re.match(r"[\s>]*[-*+•] ", line):
        return True
    if not has_question_mark(line) or BOLD.match(line.strip()):
        return has_question_mark(line)
    # The line ends in a question mark, but may be only the end of a wrapped question.
    first_prefix, last_line = _get_plain_prefix(previous_lines[0]), previous_lines[-1].rstrip()
    if QUESTION_LABEL.match(first_prefix):
        return False
    is_continuation = prefix[:1].islower() or (
        _has_label_or_number(first_prefix) and not last_line.endswith((".", "?"))
    )
    return not (is_continuation and len(last_line) > MAX_SHORT_LINE_CHARACTERS)


def _has_label_or_number(prefix: str) -> bool:
    return bool(QUESTION_LABEL.match(prefix) or NUMBER.match(prefix))


def _split_item(
    start: int, item: str, has_answer_label: bool, is_run_in: bool
) -> Iterator[Segment]:
    """Yield `item` as one segment, or as a question and the text that follows it."""
    bullet_end = match.end() if (match := BULLET.match(item)) else 0
    bullet, number = item[:bullet_end].strip()[:1], NUMBER.match(item, bullet_end)
    words_start = number.end() if number else bullet_end
    indent = len(item[: len(item) - len(item.lstrip())].expandtabs())
    kind = Kind.PLAIN
    style = f"number {indent // 4}" if number else f"plain {indent // 2} {bullet}"
    is_labelled = bool(QUESTION_LABEL.match(_get_plain_prefix(item[words_start:])))
    if LOCAL_LINK.fullmatch(item):
        style, end = LINK_STYLE, len(item)
    elif (bold := BOLD.match(item, words_start)) and _is_bold_title(bold, is_labelled):
        kind, style, end = Kind.EMPHASIS, f"{bold[1] or '**'} {style}", bold.end()
    else:
        may_run_in = bool(number or bullet or is_run_in)
        end = _find_question_end(item, is_labelled, has_answer_label, may_run_in)
    yield Segment(start, start + end, item[bullet_end:end], kind, style)
    if item[end:].strip():
        yield Segment(start + end, start + len(item), item[end:], Kind.PLAIN, "rest")


def _is_bold_title(bold: re.Match[str], is_labelled: bool) -> bool:
    """Return whether `bold` spans a whole question, and not just its label or a few words."""
    if is_labelled:
        return not QUESTION_LABEL.fullmatch(_get_plain_prefix(bold[0]))
    rest_of_line = bold.string[bold.end() :].partition("\n")[0].strip(" \\")
    is_whole_line = rest_of_line in ("", "<br>", "</p>")
    return is_whole_line or has_question_mark(re.sub(r"</\w+>$", "", bold[0]))


def _find_question_end(
    item: str, is_labelled: bool, has_answer_label: bool, may_run_in: bool
) -> int:
    """Return the offset at which the question that starts `item` ends, or the item's length."""
    if is_labelled and (answer := re.search(r"\s[*_]*(?:A|Ans|Answer)[*_]*:", item)):
        return answer.start()
    if is_labelled and has_answer_label:
        return len(item)
    lines = item.split("\n", MAX_QUESTION_LINES)[:MAX_QUESTION_LINES]
    for line, end in zip(lines, accumulate(len(line) + 1 for line in lines), strict=True):
        if has_question_mark(line):
            return end - 1
    if (is_labelled or may_run_in) and (mark := RUN_IN.search(lines[0])):
        return mark.end()
    first_line = lines[0].strip()
    is_short = len(first_line) <= MAX_SHORT_LINE_CHARACTERS
    if _has_label_or_number(_get_plain_prefix(item)):
        is_one_line = is_short or first_line.endswith(".")
    else:  # a statement, such as "My key is lost", with its answer on the next line
        is_title = is_question_like(first_line) or (is_short and first_line[-1:].isalnum())
        is_one_line = is_title and bool(re.match(r".*[^:,\n]\n\s*[A-Z](?s:.*)[.!]", item))
    return len(lines[0]) if is_one_line else len(item)


def _get_plain_prefix(text: str) -> str:
    """Return the start of the first line of `text`, without a bullet or emphasis."""
    line = text[:80].partition("\n")[0]
    return re.sub(r"^[\s>*+•-]+|[*_]|</?(?:b|strong|p)>", "", line).strip()
