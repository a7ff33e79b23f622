"""Read the test queries. Some file formats also hold the entries to search."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from esrerank.errors import InputError
from esrerank.indexer.groups import merge_groups
from esrerank.indexer.readers import Columns, Row, read_paraphrases, read_rows
from esrerank.indexer.readers.ids import compute_paraphrase_key

from ..data.pairs import find_pair_columns, read_pairs


class LabeledQuery(NamedTuple):
    text: str
    id: str  # of the relevant entry; empty if the query is unanswerable
    source_location: str


def read_queries(paths: Sequence[Path], columns: Columns) -> list[LabeledQuery]:
    """Read the queries in `paths`, whose column names `columns` may give."""
    rows = read_paraphrases(paths, columns)
    return [LabeledQuery(row.question, row.duplicate_of or row.id, row.where) for row in rows]


def read_linked_rows(path: Path) -> Iterable[Row] | None:
    """Return the rows of `path` if it holds labeled pairs or a forum dump, or else None."""
    if path.is_dir() or ".xml" in path.suffixes:
        return read_rows(path)
    if not path.is_file():  # a pipe cannot be inspected and then read again
        return None
    return _read_pair_rows(path) if find_pair_columns(path) else None


def _read_pair_rows(path: Path) -> Iterator[Row]:
    """Every question is an entry, so those without a duplicate serve as distractors."""
    parents: dict[str, str] = {}
    questions: dict[str, Row] = {}
    for first, second, label, location in read_pairs(path):
        if label not in (0, 1):
            raise InputError(f"{location}: a pair's label must be 0 or 1, got {label}")
        pair = {compute_paraphrase_key(text): text for text in (first, second) if text}
        for key, text in pair.items():
            questions.setdefault(key, Row(location, text, id=key))
            if label:
                merge_groups(parents, key, next(iter(pair)))
    for key, question in questions.items():
        question.duplicate_of = parents.get(key, "")
        yield question
