"""Select the blocks of a document that are its questions.

An FAQ writes all its questions in one style: as headings, in bold, as an accordion's buttons, or
after "Q:". This module finds the styles whose blocks are mostly questions, and then selects the
other blocks of those styles too, such as "The app will not start".
"""

import re
from collections import defaultdict
from itertools import pairwise

from ..question_patterns import (
    ANSWER_LABEL,
    FAQ_NAME,
    NUMBER,
    ONLY_FAQ_NAME,
    is_unpunctuated_question,
)
from .model import LABELLED_STYLE, Block, Document, Kind
from .trimming import FILLER, trim_question

ANSWER_PART_HEADING = re.compile(
    r"(?i)(?:answer|solution|cause|problem|symptoms?|resolution|workaround|fix|explanation)\W*"
)
ADVICE = re.compile(r"(?:Always|Never|Do not|Don.t|Please|Make sure|Remember|Note that)\b.*[.!]")
# The evidence that each question gives for its style.
LABELLED_WEIGHT, FORMATTED_WEIGHT, PLAIN_WEIGHT = 4, 2, 1
MIN_STYLE_QUESTIONS = 2
# The share of a style's blocks that must be questions for its statements to be entries too.
MIN_FORMATTED_QUESTION_RATIO, MIN_PLAIN_QUESTION_RATIO = 1 / 3, 2 / 3
MAX_CAPTION_WORDS = 2
MAX_ADJACENT_GAP = 3  # characters between two blocks that have no text between them


def select_outline(blocks: list[Block]) -> list[Block]:
    """Return the headings in `blocks` that are not the title or part of an answer."""
    headings = [block for block in blocks if block.level]
    if len(headings) > 1 and headings[0].level == 1:
        title, *others = headings
        # A title names the FAQ. If it is the only question, though, the rest is its answer.
        is_only_question = (
            title.is_question
            and not FAQ_NAME.search(title.text)
            and not any(heading.may_be_question for heading in others)
        )
        if all(heading.level > 1 for heading in others) and not is_only_question:
            headings = others
    has_labels = any(block.is_labelled for block in blocks)
    # A sentence directly below a question is its answer, even if it is formatted as a heading.
    answers = {
        block
        for previous, block in pairwise(blocks)
        if previous.level and previous.is_question
        if block.start - previous.end <= MAX_ADJACENT_GAP and block.text.endswith(".")
    }
    answers |= _find_problem_subheadings(blocks, headings)
    outline: list[Block] = []
    for heading in headings:
        # Below "How do I install it?", a deeper "On Linux" is part of the answer.
        is_deeper = bool(outline) and heading.level > outline[-1].level
        is_nested = is_deeper and (
            outline[-1].is_question or ANSWER_PART_HEADING.fullmatch(heading.text)
        )
        is_answer = heading in answers or (has_labels and ANSWER_LABEL.match(heading.text))
        if heading.is_question or not (is_nested or is_answer):
            outline.append(heading)
    return outline


def is_caption(block: Block) -> bool:
    """Return whether `block` labels a part of an answer, as "Note: ..." and "On Linux" do."""
    if ADVICE.fullmatch(block.text):
        return True
    if block.may_be_question or NUMBER.match(block.text):
        return False
    is_short = block.text.count(" ") < MAX_CAPTION_WORDS
    return is_short or bool(re.search(r"^\w+( \d+)?:|:$", block.text))


def _find_problem_subheadings(blocks: list[Block], headings: list[Block]) -> set[Block]:
    """Return the captions below a statement, like "The app will not start", among questions."""
    next_blocks = dict(pairwise(blocks))
    headings_by_level = defaultdict[int, list[Block]](list)
    children = defaultdict[Block, list[Block]](list)
    ancestors: list[Block] = []
    for heading in headings:
        ancestors = [ancestor for ancestor in ancestors if ancestor.level < heading.level]
        if ancestors:
            children[ancestors[-1]].append(heading)
        headings_by_level[heading.level].append(heading)
        ancestors.append(heading)
    subheadings: set[Block] = set()
    for siblings in headings_by_level.values():
        if sum(heading.is_question for heading in siblings) <= len(siblings) / 2:
            continue
        for heading in siblings:
            has_own_text = heading in next_blocks and not next_blocks[heading].level
            if has_own_text and not is_caption(heading) and all(map(is_caption, children[heading])):
                subheadings.update(children[heading])
    return subheadings


class QuestionFinder:
    """Finds the questions that are not headings. Below each heading, only one style counts."""

    def __init__(self, document: Document, headings: list[Block]) -> None:
        self.questions: set[Block] = set()
        self.parent_headings: set[Block | None] = set()  # those with such questions below them
        self._document, self._headings = document, headings
        self._next_blocks = dict(pairwise(document.blocks))
        self._question_headings = {heading for heading in headings if heading.is_question}
        self._first_question: Block | None = None
        self._select_questions()

    def has_text_between(self, block: Block, next_block: Block | None) -> bool:
        """Return whether content follows `block` before `next_block`, or the end if None."""
        end = next_block.start if next_block else len(self._document.text)
        return not FILLER.fullmatch(self._document.text, block.end, max(end, block.end))

    def _select_questions(self) -> None:
        blocks_by_style = defaultdict[str, list[Block]](list)
        parents: dict[Block, Block | None] = {}
        heading, headings = None, set(self._headings)
        for block in self._document.blocks:
            heading = block if block in headings else heading
            parents[block] = heading
            if not block.level:
                blocks_by_style[block.style].append(block)
        weights = {style: _compute_weight(blocks) for style, blocks in blocks_by_style.items()}
        headings_weight = LABELLED_WEIGHT * len(self._question_headings)
        for style in sorted(blocks_by_style, key=weights.__getitem__, reverse=True):
            blocks = blocks_by_style[style]
            if not weights[style] and blocks[0].kind is not Kind.TERM:
                continue
            # An answer is not searched for more questions, unless its heading is like "Need help?".
            is_prose = not self._document.is_web_page and blocks[0].kind is Kind.PLAIN
            if weights[style] <= headings_weight or (is_prose and style != LABELLED_STYLE):
                blocks = [
                    block for block in blocks if parents[block] not in self._question_headings
                ]
            selected = list(filter(self._matches_first_question, blocks))
            unclaimed = [block for block in blocks if parents[block] not in self.parent_headings]
            if unclaimed and not selected:
                selected = self._select_from_style(unclaimed)
            for block in selected:
                self._first_question = self._first_question or block
                self.questions.add(block)
                self.parent_headings.add(parents[block])

    def _matches_first_question(self, block: Block) -> bool:
        """One item of an accordion may differ from the others in a class."""
        first = self._first_question
        if not (first and self._document.is_web_page and block.is_question):
            return False
        tags, first_tags = (re.sub(r"\.\S*", "", style) for style in (block.style, first.style))
        return block.kind is first.kind and block.kind is not Kind.PLAIN and tags == first_tags

    def _select_from_style(self, blocks: list[Block]) -> list[Block]:
        """Return the questions among `blocks` of one style; none if it is not a question style."""
        kind = blocks[0].kind
        candidates = [block for block in blocks if block.may_be_question]
        if blocks[0].style == LABELLED_STYLE:
            return self._select_labelled(blocks[0], candidates)
        if kind is Kind.PLAIN:
            candidates = (
                [] if self._is_unanswered_list(candidates) else self._keep_answered(candidates)
            )
        # "Was this helpful?" appears many times, but counts once.
        distinct_count = len({block.text for block in candidates})
        has_enough = distinct_count >= MIN_STYLE_QUESTIONS
        is_faq_accordion = kind is Kind.TERM and self._document.is_named_faq
        if not (is_faq_accordion or (has_enough and distinct_count > len(candidates) / 2)):
            return []
        statement_count = self._count_statement_headings(blocks)
        heading_count = statement_count + len(self._question_headings)
        if is_faq_accordion:
            title_count = len({block.text for block in blocks})
            if title_count > max(FORMATTED_WEIGHT * heading_count + 1, len(blocks) / 2):
                return blocks
        if kind is Kind.PLAIN:
            min_count = max(MIN_STYLE_QUESTIONS + bool(statement_count), heading_count + 1)
            return self._add_statements(blocks, candidates) if distinct_count >= min_count else []
        if not has_enough or FORMATTED_WEIGHT * distinct_count <= statement_count:
            return []
        if len(candidates) / len(blocks) < MIN_FORMATTED_QUESTION_RATIO:
            return self._keep_answered([block for block in candidates if block.is_question])
        return blocks if kind is Kind.TERM else self._remove_answer_parts(blocks)

    def _select_labelled(self, first_block: Block, candidates: list[Block]) -> list[Block]:
        """A single "Q:" among several headings counts only directly below an FAQ's title."""
        if len(candidates) > 1 or len(self._headings) <= 1:
            return candidates
        follows_title = any(
            self._next_blocks.get(heading) is first_block
            and ONLY_FAQ_NAME.fullmatch(trim_question(heading.text))
            for heading in self._headings
        )
        return candidates if follows_title else []

    def _is_unanswered_list(self, candidates: list[Block]) -> bool:
        """A list of questions has no answers, even if a title follows it."""
        members = set(candidates)
        adjacent_count = sum(
            self._next_blocks.get(block) in members
            and not self.has_text_between(block, self._next_blocks[block])
            for block in candidates
        )
        return adjacent_count >= len(candidates) / 2

    def _remove_answer_parts(self, blocks: list[Block]) -> list[Block]:
        """Remove captions, and sentences like "Yes, at any time." directly below a question."""
        answer_starts = {
            next_block
            for block in blocks
            if block.is_question and (next_block := self._next_blocks.get(block))
            if next_block.text[-1:] in ".!" and not self.has_text_between(block, next_block)
        }
        return [
            block
            for block in blocks
            if block.is_question or not (block in answer_starts or is_caption(block))
        ]

    def _add_statements(self, blocks: list[Block], candidates: list[Block]) -> list[Block]:
        """Add the plain lines with no question mark that are laid out like the `candidates`."""
        selected = _add_numbered_statements(blocks, candidates)
        selected.update(block for block in blocks if is_unpunctuated_question(block.text))
        if len(candidates) / len(blocks) > MIN_PLAIN_QUESTION_RATIO:
            next_styles = {
                block: self._next_blocks[block].style
                for block in blocks
                if block in self._next_blocks
            }
            answer_styles = set(map(next_styles.get, candidates)) - {blocks[0].style, None}
            selected.update(block for block in blocks if next_styles.get(block) in answer_styles)
        return [block for block in blocks if block in selected]

    def _count_statement_headings(self, blocks: list[Block]) -> int:
        """Count the statement headings with text of their own, which may contain questions."""
        members = set(blocks)
        next_blocks = (
            self._next_blocks.get(heading)
            for heading in self._headings
            if not (heading.is_question or FAQ_NAME.search(heading.text))
        )
        return sum(block not in members and not block.level for block in next_blocks if block)

    def _keep_answered(self, candidates: list[Block]) -> list[Block]:
        """Of two adjacent questions, the first is only the end of an answer."""
        answered: set[Block] = set()
        for block in reversed(candidates):
            next_block = self._next_blocks.get(block)
            is_answer_next = next_block and not next_block.level and next_block not in answered
            if is_answer_next or self.has_text_between(block, next_block):
                answered.add(block)
        return [block for block in candidates if block in answered]


def _compute_weight(blocks: list[Block]) -> int:
    if blocks[0].style == LABELLED_STYLE:
        weight = LABELLED_WEIGHT
    else:
        weight = PLAIN_WEIGHT if blocks[0].kind is Kind.PLAIN else FORMATTED_WEIGHT
    return weight * len({block.text for block in blocks if block.may_be_question})


def _add_numbered_statements(blocks: list[Block], candidates: list[Block]) -> set[Block]:
    """Return `candidates` and the statements that fill the gaps in their numbering."""
    numbered = [(block, match[1]) for block in blocks if (match := NUMBER.match(block.text))]
    selected = set(candidates)
    if sum(block in selected for block, _ in numbered) <= len(candidates) / 2:
        return selected
    next_question_number, next_step_number = 1, 0
    for (block, number), (_, next_number) in pairwise([*numbered, (blocks[0], "")]):
        is_section = next_number.startswith(f"{number}.")
        if "." in number:  # the steps of an answer are not numbered like "2.3"
            selected.add(block)
        elif (
            block in selected
            or is_section
            or (int(number) == next_question_number != next_step_number)
        ):
            selected.add(block)
            next_question_number, next_step_number = int(number) + 1, 0
        else:
            next_step_number = int(number) + 1
    return selected
