"""The input and output types of every reader."""

from dataclasses import dataclass
from typing import Any

import msgspec


@dataclass(frozen=True)
class Columns:
    """The column names that the user gave. A role that is None is found by its default names."""

    question: str | None = None
    answer: str | None = None
    id: str | None = None
    optional: bool = False  # whether the default names replace a named column that is missing
    may_be_blank: bool = False  # whether a table row with no question is skipped, not refused

    @property
    def skips_drafts(self) -> bool:
        """False for paraphrases and click logs, where "status" describes a support ticket."""
        return not (self.optional or self.may_be_blank)


class Row(msgspec.Struct, gc=False):
    """One question of an entry. Rows with the same id are paraphrases of one entry."""

    where: str  # the source location for messages, such as "faq.csv, row 12"
    question: str
    answer: str = ""
    id: str = ""
    duplicate_of: str = ""  # the id of the entry that this one duplicates
    extra: dict[str, Any] = {}  # the other columns that have a value
    public: bool = False  # whether it is published already, and so may be shown as a duplicate
    question_body: str = ""  # the text below a forum question's title, or a thread's first message


def to_text(value: object) -> str:
    """Return the typed `value` as the text that a CSV export would contain."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).replace("\r\n", "\n").replace("\r", "\n").strip()
