"""Cut a document into entries: each question or heading, and the text up to the next one."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from ..question_patterns import ANSWER_LABEL, FAQ_NAME, NUMBER, ONLY_FAQ_NAME
from .model import (
    LABELLED_STYLE,
    LINK_STYLE,
    TITLE_SEARCH_BLOCKS,
    Block,
    Container,
    Document,
    Entry,
    Kind,
    count_characters,
)
from .questions import QuestionFinder, is_caption, select_outline
from .trimming import FILLER, trim_answer, trim_question

MAX_SECTION_INTRODUCTION_CHARACTERS = 400
MAX_SECTION_TITLE_CHARACTERS = 60
MAX_LABEL_CHARACTERS = 15
CONTENTS_KEY_CHARACTERS = 40
MIN_OWN_TEXT_RATIO = 1 / 5  # of an answer's text, outside a table of contents
# The levels of the boundaries that are not headings, which are deeper than any heading.
SECTION_LEVEL, QUESTION_LEVEL = 7, 8
CONTENTS_TITLE = re.compile(r"(?i)(?:table of )?contents|index|toc")
CONTENTS_PLACEHOLDER = re.compile(r"(?i)(?:[\W_]*toc)+[\W_]*")  # such as "[TOC]"


class SplitResult(NamedTuple):
    entries: list[Entry]
    unassigned_size: int  # the characters that are in no entry and in no table of contents
    unassigned_text: str = ""  # that text, without the title
    unanswered: Sequence[Block] = ()  # the questions that have no answer, and so no entry


def split_at_questions(document: Document) -> SplitResult:
    """Return an entry for each question of `document`, and what remains."""
    blocks = _merge_labels(document)
    contents = _find_table_of_contents(document, blocks)
    document = replace(document, blocks=[block for block in blocks if block not in contents])
    return _Splitter(document, [block for block in blocks if block in contents]).split_text()


def split_at_headings(document: Document) -> tuple[str, list[Entry]]:
    """Return the text of `document` before its first section, and an entry for each section."""
    title_block = _find_title_block(document)
    headings = [
        block
        for block in document.blocks
        if block.level and block.text and block is not title_block
    ]
    if not headings:
        return document.article_text, []
    opening_ranges = [(headings[0].start, len(document.text))]
    opening_ranges += [(title_block.start, title_block.end)] if title_block else []
    entries: list[Entry] = []
    ancestors: list[Block] = []
    for previous, heading, next_heading in _iter_neighbors(headings):
        ancestors = [ancestor for ancestor in ancestors if ancestor.level < heading.level]
        end = next_heading.start if next_heading else len(document.text)
        text = document.text[heading.end : end].strip()
        section = _trim_heading(ancestors[-1].text) if ancestors else ""
        if not FILLER.fullmatch(text) and not CONTENTS_TITLE.fullmatch(heading.text):
            question = _trim_heading(heading.text)
            if section and is_caption(heading):  # "On Linux" is unclear without "Installation"
                question = f"{section.rstrip(':')}: {question}"
            anchor = heading.anchor or _get_section_anchor(previous, heading)
            entries.append(
                Entry(question, text, heading.position, section, anchor, heading.generated_anchor)
            )
        ancestors.append(heading)
    return _join_text_outside(document.text, opening_ranges), entries


def _trim_heading(text: str) -> str:
    return trim_question(text) or text


def _get_section_anchor(previous: Block | None, heading: Block) -> str:
    """Return the id of the nearest container that `heading` opens, such as a <section>."""
    container = heading.container
    while container and not container.anchor:
        container = container.parent
    is_opened_here = container and container.start > (previous.start if previous else -1)
    return container.anchor if container and is_opened_here else ""


def _find_title_block(document: Document) -> Block | None:
    blocks = document.blocks if document.is_web_page else document.blocks[:TITLE_SEARCH_BLOCKS]
    matches = (block for block in blocks if block.text == document.title)
    return max(matches, key=lambda block: block.level > 0, default=None)


def _iter_neighbors(blocks: Iterable[Block]) -> Iterable[tuple[Block | None, Block, Block | None]]:
    blocks = list(blocks)
    return zip([None, *blocks], blocks, [*blocks[1:], None], strict=False)


def _join_text_outside(text: str, ranges: list[tuple[int, int]]) -> str:
    parts, position = [], 0
    for start, end in [*sorted(ranges), (len(text), len(text))]:
        if start > position and not FILLER.fullmatch(text, position, start):
            parts.append(text[position:start].strip())
        position = max(position, end)
    return "\n\n".join(part for part in parts if not CONTENTS_PLACEHOLDER.fullmatch(part))


def _merge_labels(document: Document) -> list[Block]:
    """Merge each block that is only a label or number, like "Question 3", with the next one."""
    blocks: list[Block] = []
    for block in document.blocks:
        can_merge = blocks and (document.is_web_page or not block.level)
        if can_merge and _is_label_of(blocks[-1], block):
            label = blocks.pop()
            separator = ":" if label.is_labelled else "."
            text = f"{label.text.rstrip(':.)')}{separator} {block.text}"
            block = replace(
                block, text=text, start=label.start, anchor=block.anchor or label.anchor
            )
        has_label = not block.level and block.is_labelled and block.style != LINK_STYLE
        if has_label and trim_question(block.text):
            block = replace(block, style=LABELLED_STYLE)
        blocks.append(block)
    return blocks


def _is_label_of(label: Block, block: Block) -> bool:
    if len(label.text) > MAX_LABEL_CHARACTERS:
        return False
    if label.is_labelled and not trim_question(label.text):
        return not ANSWER_LABEL.match(block.text) and (block.is_question or not label.level)
    is_title = block.is_question or block.kind is not Kind.PLAIN
    return not label.level and is_title and bool(re.fullmatch(r"\d[\d.)]*", label.text))


def _find_table_of_contents(document: Document, blocks: list[Block]) -> set[Block]:
    """Return the runs of local links, and of questions and numbered titles that recur later."""
    keys = {
        block: re.sub(r"\W+", "", trim_question(block.text))[:CONTENTS_KEY_CHARACTERS].lower()
        for block in blocks
        if block.level or block.may_be_question or NUMBER.match(block.text)
    }
    last_blocks = {key: block for block, key in keys.items()}
    recurring = {
        block for block, key in keys.items() if not block.level and last_blocks[key] is not block
    }
    # A table of contents is often out of date, so one title between recurring ones also counts.
    recurring |= {
        block
        for previous, block, next_block in _iter_neighbors(blocks)
        if block in keys and not block.level and previous in recurring and next_block in recurring
    }
    if not document.is_web_page:  # there, an answer that is only code has no block
        recurring -= {
            block
            for block, next_block in pairwise(blocks)
            if not FILLER.fullmatch(document.text, block.end, next_block.start)
        }
    contents: set[Block] = set()
    for is_listed, group in groupby(
        blocks, lambda block: block.style == LINK_STYLE or block in recurring
    ):
        run = list(group)
        has_targets = any(block.may_be_question or block.style == LINK_STYLE for block in run)
        if is_listed and len(run) > 1 and has_targets:
            contents.update(run)
    return contents


class _Splitter:
    def __init__(self, document: Document, contents: list[Block]) -> None:
        self.document, self.contents = document, contents
        self.outline = select_outline(document.blocks)
        self.finder = QuestionFinder(document, self.outline)
        self.questions = [block for block in document.blocks if block in self.finder.questions]
        self.question_style_counts = Counter(
            heading.style for heading in self.outline if heading.may_be_question
        )
        starts = [block.start for block in (*self.outline, *self.questions) if block.is_question]
        # Text between the first question and the last is not a menu or a footer.
        self.body_range = range(min(starts, default=len(document.text)) + 1, max(starts, default=0))

    def split_text(self) -> SplitResult:
        levels, text = self._find_boundaries(), self.document.text
        entries: list[Entry] = []
        pending: list[Entry] = []  # adjacent "Q:" lines, which share the answer below the last
        ancestors: list[Block] = []
        unanswered: dict[Block, None] = {}
        unassigned_size = self._count_own_characters(0, len(text))
        title_block = _find_title_block(self.document)
        assigned_ranges = [
            (block.start, block.end) for block in (*self.contents, title_block) if block
        ]
        for previous, block, next_block in _iter_neighbors(levels):
            ancestors = [ancestor for ancestor in ancestors if levels[ancestor] < levels[block]]
            item, end = _find_extent(text, previous, block, next_block)
            entry = self._build_entry(block, end, ancestors)
            entry.anchor = entry.anchor or _get_item_anchor(block, item)
            own_size = self._count_own_characters(block.end, end)
            is_parent = next_block and levels[next_block] > levels[block]
            child_level = levels[next_block] if next_block and is_parent else 0
            unassigned_size -= count_characters(text[block.start : block.end])
            is_label_pair = next_block and block.style == next_block.style == LABELLED_STYLE
            is_assigned = True
            if is_label_pair and not entry.answer and text.count("\n", block.end, end) < 2:
                pending.append(entry)
            elif levels[block] != SECTION_LEVEL and self._is_entry(
                block, entry, own_size, child_level, next_block
            ):
                if entry.answer:
                    questions = [*(earlier.question for earlier in pending), entry.question]
                    entry.question, *entry.paraphrases = questions
                entries += [entry] if entry.answer else [*pending, entry]
                unassigned_size -= own_size
                pending = []
                for ancestor in ancestors:
                    unanswered.pop(ancestor, None)
            else:
                pending = []  # they were a table of contents
                is_assigned = not (own_size and entry.answer)
                if entries and block.is_question and not entry.answer:
                    unanswered[block] = None
            if is_assigned:
                assigned_ranges.append((block.start, end))
            ancestors.append(block)
        unassigned_text = _join_text_outside(text, assigned_ranges)
        return SplitResult(entries, max(unassigned_size, 0), unassigned_text, list(unanswered))

    def _find_boundaries(self) -> dict[Block, int]:
        """Return the blocks at which an answer ends, in order, each with its level."""
        headings, questions = set(self.outline), self.finder.questions
        levels: dict[Block, int] = {}
        last_boundary, section_level, has_sections = None, 0, False
        for _, block, next_block in _iter_neighbors(self.document.blocks):
            precedes_question = next_block in questions and not self.finder.has_text_between(
                block, next_block
            )
            if block in headings:
                question = last_boundary if last_boundary in questions else None
                if question and self._is_in_answer(block, question, section_level):
                    continue
                levels[block] = section_level = block.level
                if next_block and self._is_category(block, next_block):
                    levels[block] -= 1
            elif precedes_question and self._is_section(block, last_boundary, has_sections):
                levels[block], has_sections = SECTION_LEVEL, True
            elif block in questions and (block.may_be_question or not precedes_question):
                levels[block] = QUESTION_LEVEL
            else:
                continue
            last_boundary = block
        return levels

    def _is_category(self, heading: Block, next_block: Block) -> bool:
        """A web page may give its sections the same level as its questions, in another style."""
        return (
            next_block.level == heading.level
            and next_block.style != heading.style
            and not heading.may_be_question
            and not self.finder.has_text_between(heading, next_block)
        )

    def _is_in_answer(self, heading: Block, question: Block, section_level: int) -> bool:
        """Return whether `heading` is part of the answer to `question`, which is not a heading."""
        if heading.is_question:
            return False
        item = question.container
        while item and item.end < heading.end:
            item = item.parent
        if item and len(_slice_blocks(self.questions, item.start, item.end)) == 1:
            return True
        is_section = heading in self.finder.parent_headings and self.finder.has_text_between(
            question, heading
        )
        return not is_section and 1 < section_level < heading.level

    def _is_section(self, block: Block, last_boundary: Block | None, has_sections: bool) -> bool:
        """Return whether `block`, directly above a question, is a title though not a heading."""
        # Such a line may also end an answer, unless the first question had one above it.
        is_title_position = (
            not last_boundary
            or bool(last_boundary.level)
            or (has_sections and self.finder.has_text_between(last_boundary, block))
        )
        if block in self.finder.questions:
            is_title = is_title_position or block.kind is Kind.TERM or NUMBER.match(block.text)
            return bool(is_title) and not block.may_be_question
        text = trim_question(block.text)
        return (
            is_title_position
            and not block.style.startswith(("button", LINK_STYLE))  # a tab, or "Back to top"
            and (block.kind is not Kind.PLAIN or text[:1].isupper())
            and len(text) <= MAX_SECTION_TITLE_CHARACTERS
            and not re.search(r"[.!?,;]\W*$|: \S|://|^- ", block.text)
            and not (block.level or ONLY_FAQ_NAME.fullmatch(text) or ANSWER_LABEL.match(text))
        )

    def _build_entry(self, block: Block, end: int, ancestors: list[Block]) -> Entry:
        text = self.document.text[block.end : end]
        titles = [ancestor.text for ancestor in ancestors]
        in_faq_section = any(map(FAQ_NAME.search, titles))
        if block.level and not self.document.is_web_page:
            is_wrapped = text.lstrip().startswith(("</summary>", "#" * block.level + " "))
            question, answer = block.text, trim_answer(text) if is_wrapped else text.strip()
            if self.document.trims_headings:
                question, answer = _trim_heading(question), trim_answer(text) or answer
                titles = list(map(_trim_heading, titles))
        else:
            question, answer = trim_question(block.text), trim_answer(text)
            if not question and block.start in self.body_range:  # such as "Questions"
                question = block.text
            titles = [
                trim_question(title) for title in titles if not ONLY_FAQ_NAME.fullmatch(title)
            ]
        answer_blocks = _slice_blocks(self.document.blocks, block.end, end)
        return Entry(
            question,
            answer,
            block.position,
            section=titles[-1] if titles else "",
            anchor=block.anchor,
            generated_anchor=block.generated_anchor,
            may_be_question=block.may_be_question,
            in_faq_section=in_faq_section,
            nested_question_count=len({inner.text for inner in answer_blocks if inner.is_question}),
        )

    def _is_entry(
        self, block: Block, entry: Entry, own_size: int, child_level: int, next_block: Block | None
    ) -> bool:
        """`child_level` is the level of `next_block` if that is deeper than `block`, else 0."""
        is_web_page, in_body = self.document.is_web_page, block.start in self.body_range
        if not entry.question or CONTENTS_PLACEHOLDER.fullmatch(entry.answer):
            return False
        is_formatted_question = block.is_question and block.kind is not Kind.PLAIN
        is_mostly_links = own_size < MIN_OWN_TEXT_RATIO * count_characters(entry.answer)
        if is_mostly_links and not is_formatted_question:
            follows_question = in_body or (not is_web_page and block.start >= self.body_range.start)
            return follows_question and not child_level and not CONTENTS_TITLE.fullmatch(block.text)
        if not block.level:
            return bool(entry.answer) or block.style == LABELLED_STYLE
        is_faq_title = bool(ONLY_FAQ_NAME.fullmatch(block.text))
        if not is_web_page and child_level < SECTION_LEVEL:
            return not ((child_level or is_faq_title) and FILLER.fullmatch(entry.answer))
        if not entry.answer or (is_faq_title and (child_level or not in_body)):
            return False
        has_question_style = self.question_style_counts[block.style] > 1
        if child_level and next_block:  # its text may only introduce the questions below it
            has_subheading = next_block.level > 0 and not next_block.may_be_question
            is_long = own_size > MAX_SECTION_INTRODUCTION_CHARACTERS
            return is_long or (has_question_style and (block.is_question or has_subheading))
        if has_question_style or in_body:
            return True
        # On a web page, "Still have questions?" and "Follow us" have styles of their own.
        if self.questions or max(self.question_style_counts.values(), default=0) > 1:
            return block.is_question and not re.search(r"(?i)question|help", block.text)
        return True

    def _count_own_characters(self, start: int, end: int) -> int:
        """Count the characters from `start` to `end` that are not in a table of contents."""
        text = self.document.text
        listed_blocks = _slice_blocks(self.contents, start, end)
        listed_size = sum(
            count_characters(text[block.start : block.end]) for block in listed_blocks
        )
        return count_characters(text[start:end]) - listed_size


def _slice_blocks(blocks: list[Block], start: int, end: int) -> list[Block]:
    first_index = bisect_left(blocks, start, key=lambda block: block.start)
    return blocks[first_index : bisect_left(blocks, end, key=lambda block: block.start)]


def _find_extent(
    text: str, previous: Block | None, block: Block, next_block: Block | None
) -> tuple[Container | None, int]:
    """Return the widest container with no other boundary, and where the block's answer ends."""
    start = previous.start if previous else -1
    end = next_block.start if next_block else len(text)
    item, group = None, block.container
    while group and group.start > start and group.end <= end:
        item, group = group, group.parent
    # The last answer of a group ends with its item or its group, before the rest of the page.
    if not (next_block and group and group.end > end):
        for container in (item, group):
            if container and not FILLER.fullmatch(text, block.end, max(container.end, block.end)):
                return item, min(end, container.end)
    return item, end


def _get_item_anchor(block: Block, item: Container | None) -> str:
    """Return the id of the nearest container within `item`, which has no other question."""
    container = block.container if item else None
    while container and container is not item and not container.anchor:
        container = container.parent
    return container.anchor if container else ""
