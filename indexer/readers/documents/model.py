"""The document model that every format is parsed into, and the entries that are cut from it."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from unicodedata import normalize

from esrerank.errors import InputError

from ..question_patterns import (
    ANSWER_LABEL,
    FAQ_NAME,
    QUESTION_LABEL,
    has_question_mark,
    is_question_like,
)

MAX_QUESTION_CHARACTERS = 400  # for a question that has no label
LABELLED_STYLE = "Q:"
LINK_STYLE = "link"  # a block that is one link within the page
TITLE_SEARCH_BLOCKS = 3
# For each mark that is not closed, a markup parser scans the rest of the paragraph or the page.
MAX_UNCLOSED_MARKS = 1000


class Kind(Enum):
    HEADING = auto()
    TERM = auto()  # the title of a collapsible panel, such as <summary>, or a <dt>
    EMPHASIS = auto()  # bold text, or a heading that is not part of the outline
    PLAIN = auto()


@dataclass(eq=False)
class Container:
    """A range of the text that forms a unit, such as one item of an accordion."""

    start: int
    end: int
    parent: "Container | None" = None
    anchor: str = ""


@dataclass(eq=False)
class Block:
    """A heading, a line or a paragraph: anything that could be a question."""

    text: str  # without markup
    start: int  # offsets in the document's text
    end: int
    position: int  # the line or page number, for messages
    kind: Kind
    style: str  # equal for all blocks that are formatted alike
    level: int = 0  # of a heading; 0 for other blocks
    anchor: str = ""  # written by the author, and so stable enough for an id
    container: Container | None = None
    generated_anchor: str = ""  # assigned by the format's renderer, and used only for links

    @cached_property
    def is_labelled(self) -> bool:
        return bool(QUESTION_LABEL.match(re.sub(r"^(?:[^\w-]|\d|- )+", "", self.text)))

    @cached_property
    def is_question(self) -> bool:
        """Whether it ends in a question mark or has a label."""
        return self.is_labelled or has_question_mark(self.text)

    @cached_property
    def may_be_question(self) -> bool:
        """Like `is_question`, but a formatted block only has to be worded like a question."""
        return self.is_labelled or (
            len(self.text) <= MAX_QUESTION_CHARACTERS
            and (self.is_question if self.kind is Kind.PLAIN else is_question_like(self.text))
            and not ANSWER_LABEL.match(self.text)
        )


@dataclass
class Entry:
    question: str
    answer: str
    position: int
    section: str = ""
    anchor: str = ""
    generated_anchor: str = ""
    may_be_question: bool = True  # whether it is worded or labelled as a question
    in_faq_section: bool = False  # whether it is below a heading such as "FAQ"
    nested_question_count: int = 0  # the questions within its answer
    paraphrases: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return count_characters(self.question) + count_characters(self.answer)


@dataclass
class Document:
    text: str  # answers are cut from this: Markdown source, or rendered text
    blocks: list[Block]
    location: str = ""  # for messages
    position_unit: str = "line"  # what `Block.position` counts; "" if it has no meaning
    id: str = ""
    title: str = ""
    names: list[str] = field(default_factory=list)  # its titles and its file's name
    article_text: str = ""  # the answer, if the whole document is one entry
    has_declared_title: bool = False  # whether metadata, and not a heading, gives the title
    declared_entries: list[Entry] = field(default_factory=list)  # from JSON-LD or front matter
    is_declared_question: bool = False  # whether its metadata has a "question"
    is_text_markup: bool = False  # Markdown, text, AsciiDoc, MediaWiki or reStructuredText
    # A web page also has headings above menus, forms and advertisements. In any other document,
    # every heading with text below it can be an entry, exactly as it was written.
    is_web_page: bool = False
    trims_headings: bool = False  # whether entries omit their headings' numbers and labels

    @property
    def is_named_faq(self) -> bool:
        return any(map(FAQ_NAME.search, self.names))

    def get_location(self, position: int) -> str:
        """Return the source location of the line or page `position`, for messages."""
        unit = self.position_unit
        return f"{self.location}, {unit} {position}" if unit else self.location

    def set_title(self, declared_title: str, file_stem: str) -> None:
        """Set the title to `declared_title`, or else the first heading, or else `file_stem`.

        `article_text` becomes the text without the heading that gives the title.
        """
        title, text = declared_title, self.text
        heading = next((block for block in self.blocks[:TITLE_SEARCH_BLOCKS] if block.level), None)
        is_first = heading and (heading.level == 1 or heading is self.blocks[0])
        if heading and is_first and title in ("", heading.text):
            title, text = heading.text, text[: heading.start] + text[heading.end :]
        self.title = " ".join(title.split()) or re.sub(r"[-_]+", " ", file_stem)
        self.names = [self.title, file_stem]
        self.has_declared_title = bool(declared_title)
        self.article_text = text.strip()

    def generate_anchors(
        self, build_anchor: Callable[[str], str], separator: str, first_suffix: int
    ) -> None:
        """Set each heading's `generated_anchor` to `build_anchor` of its text.

        Repeats are numbered after `separator`, starting at `first_suffix`.
        """
        counts: Counter[str] = Counter()
        for block in self.blocks:
            if block.level and (anchor := build_anchor(block.text)):
                suffix = f"{separator}{first_suffix + counts[anchor] - 1}" if counts[anchor] else ""
                block.generated_anchor = anchor + suffix
                counts[anchor] += 1


def check_unclosed_marks(location: str, mark_count: int) -> None:
    """Raise `InputError` if `mark_count`, of the document at `location`, exceeds the limit."""
    if mark_count > MAX_UNCLOSED_MARKS:
        raise InputError(
            f"{location}: at most {MAX_UNCLOSED_MARKS:,} inline marks, tags or brackets may be "
            f"unclosed, got {mark_count:,} or more: close them, or escape them"
        )


def count_characters(text: str) -> int:
    """Return the number of characters in `text` that are not whitespace."""
    return sum(map(len, text.split()))


def build_slug(text: str) -> str:
    """Return the anchor that GitHub and most site generators give to the heading `text`."""
    return re.sub(r"[^\w -]", "", normalize("NFC", text).lower()).strip().replace(" ", "-")
