"""Format groups of duplicates for a terminal or a spreadsheet."""

import csv
import io

from esrerank.indexer.duplicates import DuplicatePair
from esrerank.indexer.spreadsheets import escape_formula

from .terminal import format_cell

ID_WIDTH, QUESTION_WIDTH = 22, 90


def format_table(groups: list[list[DuplicatePair]]) -> str:
    """Return a block of lines for each of `groups`: its first entry, and then the duplicates."""
    blocks = []
    for number, pairs in enumerate(groups, 1):
        lines = [_format_line(str(number), pairs[0].duplicate_of, pairs[0].original)]
        lines += [
            _format_line(f"  {pair.similarity:.2f}", pair.id, pair.question) for pair in pairs
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) or "No duplicates."


def format_csv(groups: list[list[DuplicatePair]]) -> str:
    """Return `groups` as a file for `index --duplicates`, with formulas escaped."""
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(["group", *DuplicatePair._fields])
    for number, pairs in enumerate(groups, 1):
        for *texts, similarity in pairs:
            writer.writerow([number, *(escape_formula(str(cell)) for cell in texts), similarity])
    return output.getvalue()


def _format_line(label: str, entry_id: str, question: str) -> str:
    line = f"{label:<6} {format_cell(entry_id, ID_WIDTH)}  {format_cell(question, QUESTION_WIDTH)}"
    return line.rstrip()
