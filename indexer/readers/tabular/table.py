"""Convert a grid of cells, from a text file or a sheet, to rows."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from esrerank.errors import InputError

from ..columns import (
    SECTION_NAME,
    UTTERANCES,
    Header,
    build_missing_column_error,
    find_role_candidates,
    normalize_column_name,
    parse_header,
)
from ..drafts import get_draft_values, is_draft
from ..hidden_html import remove_hidden_html
from ..ids import compute_paraphrase_key, normalize_id
from ..question_patterns import is_question_like
from ..row import Columns, Row
from ..source import DRAFT, Source, WarningCallback
from . import qna_maker

HEADER_SEARCH_ROWS = 50
# In a table with no header: the share of the question column's cells that are like questions, and
# the factor by which the answer column has more words than any other.
MIN_QUESTION_RATIO = 1 / 3
MIN_ANSWER_LENGTH_FACTOR = 2
MAX_HEADER_CELL_WORDS = 4

Cells = list[str]


class HeaderMatch(NamedTuple):
    role_count: int
    row_number: int  # from 1


def find_header(sample: Sequence[Cells], columns: Columns) -> HeaderMatch | None:
    """Return the first row of `sample` that names the most roles of `columns`, or None."""
    best_match, max_width = None, 0
    for row_number, cells in enumerate(sample, 1):
        names = _get_values(cells)
        candidates = find_role_candidates(names, columns)
        role_count = sum(map(bool, candidates.values())) if candidates["question"] else 0
        # A single "question" below rows of the same width is a value, in a column such as "type".
        is_plausible = role_count > 1 or max_width < max(len(names), 2)
        if is_plausible and role_count > (best_match.role_count if best_match else 0):
            best_match = HeaderMatch(role_count, row_number)
        max_width = max(max_width, len(names))
    return best_match


def guess_header(
    name: str, sample: Sequence[Cells], columns: Columns, on_warning: WarningCallback
) -> Cells:
    """Return column names for the headerless table `name`, or [] if `sample` is ambiguous.

    Nothing is guessed if `columns` has any setting. A guess is reported to `on_warning`.
    """
    rows = [cells for cells in sample if _get_values(cells)]
    if columns != Columns() or len(set(map(len, rows))) != 1:
        return []
    table = {index: cells for index, cells in enumerate(zip(*rows, strict=True)) if any(cells)}
    question_counts = {index: sum(map(is_question_like, cells)) for index, cells in table.items()}
    question_index = max(question_counts, key=question_counts.__getitem__)
    if question_counts[question_index] / len(rows) <= MIN_QUESTION_RATIO:
        return []
    if not _has_sentences(rows[0]):
        return []
    del table[question_index]
    names = [f"column {index + 1}" for index in range(len(rows[0]))]
    description = f"{names[question_index]} is read as the questions"
    names[question_index] = "question"
    if table:
        # Spaces are counted, and not words, because ids have none.
        space_counts = sorted(
            (sum(cell.strip().count(" ") for cell in cells), index)
            for index, cells in table.items()
        )
        max_count, answer_index = space_counts[-1]
        second_count = space_counts[-2][0] if len(space_counts) > 1 else 0
        if max_count <= MIN_ANSWER_LENGTH_FACTOR * second_count:
            return []
        description += f", and {names[answer_index]} as the answers"
        names[answer_index] = "answer"
    on_warning(f"{name}: no header row, so {description}")
    return names


def build_missing_header_error(name: str, sample: Sequence[Cells], columns: Columns) -> InputError:
    """Return the error for the table `name`, whose `sample` has no header for `columns`."""
    row_number, names = max(enumerate(map(_get_values, sample), 1), key=lambda row: len(row[1]))
    location = f"{name}, row {row_number}"
    header = "question,id" if columns.optional else "question,answer"
    remedy = f"add a first row that names the columns, such as {header!r}"
    # Passing one of the first row's values as a column name would lose that row.
    if not columns.question and _has_sentences(names):
        return InputError(f"{location}: no header row: {remedy}")
    error = build_missing_column_error(location, "question", names, columns)
    return InputError(f"{error}, or {remedy}")


def has_values(rows: Sequence[Cells]) -> bool:
    """Return whether any of `rows` has a cell that is not blank."""
    return any(map(_get_values, rows))


def read_table(
    source: Source, name: str, header_row_number: int, rows: Iterator[Cells], columns: Columns
) -> Iterator[Row]:
    """Convert `rows`, the table `name` of `source`, with the column names in `columns`.

    The first of `rows` is the header, and is row `header_row_number` in messages.
    """
    cells = [cell.strip() for cell in next(rows)]
    while not cells[-1]:
        cells.pop()
    names = [cell or f"column {number}" for number, cell in enumerate(cells, 1)]
    # An unnamed column on the left is a margin, or the row numbers that pandas and R write.
    margin_width = cells.index(_get_values(cells)[0])
    header = parse_header(f"{name}, row {header_row_number}", names[margin_width:], columns)
    body = _pad_rows(name, enumerate(rows, header_row_number + 1), len(names), header)
    if columns.skips_drafts and any(map(get_draft_values, header.others)):
        body = _skip_drafts(source, body, names, header)
    converted = _convert_rows(body, names, header, columns.may_be_blank)
    return qna_maker.convert_rows(converted) if qna_maker.is_export(names) else converted


def _pad_rows(
    name: str, rows: Iterator[tuple[int, Cells]], width: int, header: Header
) -> Iterator[tuple[str, Cells]]:
    """Yield each row's location and cells, with one empty cell more than the header has."""
    padding = [""] * (width + 1)
    for row_number, cells in rows:
        location = f"{name}, row {row_number}"
        if len(cells) > width and (excess := _get_values(cells[width:])):
            raise InputError(
                f"{location}: more cells than the header's {width}, from "
                f"{excess[0][:40]!r} on: quote the cell, or name the column"
            )
        if len(cells) == 1 and header.answer and cells[0].strip():
            raise InputError(
                f"{location}: one cell, {cells[0][:40]!r}, where the header has {width}: "
                "add the separators, or quote the cell that this line continues"
            )
        yield location, cells + padding[len(cells) :]


def _skip_drafts(
    source: Source, rows: Iterator[tuple[str, Cells]], names: Cells, header: Header
) -> Iterator[tuple[str, Cells]]:
    """Omit the drafts, and the later rows that only add a paraphrase to one."""
    draft_ids: set[str] = set()
    for location, cells in rows:
        fields = dict(zip(names, cells, strict=False))
        id_ = fields[header.id].strip() if header.id else ""
        is_paraphrase = header.answer and not fields[header.answer].strip()
        if is_draft({name: fields[name] for name in header.others}):
            source.count_skipped(DRAFT)
            draft_ids.add(id_)
        elif not (id_ and id_ in draft_ids and is_paraphrase):
            draft_ids.discard(id_)
            yield location, cells


def _convert_rows(
    rows: Iterator[tuple[str, Cells]], names: Cells, header: Header, may_be_blank: bool
) -> Iterator[Row]:
    # A role that has no column reads the padding cell.
    question_index, answer_index, id_index, duplicate_index = (
        names.index(column) if column else len(names)
        for column in (header.question, header.answer, header.id, header.duplicate_of)
    )
    other_indices = {column: names.index(column) for column in header.others}
    paraphrase_indices = [names.index(column) for column in header.paraphrases]
    has_question_lists = header.answer and re.fullmatch(
        UTTERANCES, normalize_column_name(header.question)
    )
    section_fields: dict[str, str] = {}
    for location, cells in rows:
        row = Row(
            location,
            cells[question_index].strip(),
            remove_hidden_html(cells[answer_index].strip()),
            normalize_id(cells[id_index].strip()),
            normalize_id(cells[duplicate_index].strip()),
        )
        for column, index in other_indices.items():
            if value := cells[index].strip():
                row.extra[column] = remove_hidden_html(value)
        paraphrases = []
        if paraphrase_indices:
            paraphrases = _split_paraphrases([cells[index] for index in paraphrase_indices])
        if has_question_lists:
            row.question, *paraphrases = _split_paraphrases([row.question, *paraphrases]) or [""]
        if paraphrases:
            row.question = row.question or paraphrases.pop(0)
            row.id = row.id or compute_paraphrase_key(row.question)
        if not row.question:
            section_fields |= _parse_section_row(row, header, may_be_blank)
        # Files that were concatenated repeat the header.
        elif row.question != header.question or not set(_get_values(cells)) <= set(names):
            row.extra = section_fields | row.extra
            yield row
            for paraphrase in paraphrases:
                yield Row(location, paraphrase, row.answer, row.id, extra=row.extra)


def _parse_section_row(row: Row, header: Header, may_be_blank: bool) -> dict[str, str]:
    """Return the category that a row with no question gives to the rows below it.

    Such a row may also have a number, but any other value is an error unless `may_be_blank`.
    """
    section_fields = {
        column: value
        for column, value in row.extra.items()
        if re.fullmatch(SECTION_NAME, normalize_column_name(column))
    }
    has_text = any(
        column not in section_fields and not value.isdigit() for column, value in row.extra.items()
    )
    if (row.answer or row.duplicate_of or has_text) and not may_be_blank:
        raise InputError(f"{row.where}: no question in column {header.question!r}")
    return section_fields


def _has_sentences(cells: Cells) -> bool:
    """A row with sentences contains values, and is not a header in an unsupported language."""
    return any(
        re.search(r"\?| [a-z]{3,}\.$", cell) or len(cell.split()) > MAX_HEADER_CELL_WORDS
        for cell in cells
    )


def _split_paraphrases(cells: Cells) -> Cells:
    """A cell may contain several paraphrases, separated by newlines or "|"."""
    return _get_values(re.split(r"[\n|]", "\n".join(cells)))


def _get_values(cells: Cells) -> Cells:
    return [value for cell in cells if (value := cell.strip())]
