"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TextIO

from esrerank.errors import InputError

from ..row import Columns, Row
from ..source import Source
from .table import (
    HEADER_SEARCH_ROWS,
    Cells,
    build_missing_header_error,
    find_header,
    guess_header,
    has_values,
    read_table,
)

SEPARATORS = ",;\t|"
MAX_CELL_CHARACTERS = 10_000_000  # also bounds the text that an unclosed quote can consume


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the table in `source`, with the column names in `columns`."""
    samples = _parse_samples(source)
    headers = {
        separator: header
        for separator, sample in samples.items()
        if (header := find_header(sample, columns))
    }
    if headers:
        separator = max(
            headers, key=lambda key: (headers[key].role_count, _is_mostly_split(samples[key]))
        )
        header_row_number, guessed_rows = headers[separator].row_number, []
    elif all(map(has_values, samples.values())):
        # Commas rank last, because they are also common within the cells of other tables.
        separator = max(
            samples,
            key=lambda key: (_is_uniform(samples[key]), _is_mostly_split(samples[key]), key != ","),
        )
        names = guess_header(source.name, samples[separator], columns, source.on_warning)
        if not names:
            raise build_missing_header_error(source.name, samples[separator], columns)
        header_row_number, guessed_rows = 0, [names]
    else:  # the first rows are empty: so is the file, unless its table starts too far down
        with source.open_text() as text:
            lines = islice(text, HEADER_SEARCH_ROWS, None)
            if any(line.strip(SEPARATORS + '" \n') for line in lines):
                raise InputError(f"{source.name}: no header in the first {HEADER_SEARCH_ROWS} rows")
        return
    with source.open_text() as text:
        _read_separator_line(text)
        rows = _parse_rows_strictly(source.name, text, separator, header_row_number or 1)
        yield from read_table(
            source, source.name, header_row_number, chain(guessed_rows, rows), columns
        )


def count_header_roles(source: Source, columns: Columns) -> int:
    """Return the number of roles in `columns` that the best header row of `source` names.

    Pipe separators are ignored, since Markdown documents contain such tables.
    """
    samples = (sample for separator, sample in _parse_samples(source).items() if separator != "|")
    headers = (find_header(sample, columns) for sample in samples)
    return max((header.role_count for header in headers if header), default=0)


def is_grid(source: Source) -> bool:
    """Return whether one separator splits the first lines of `source` into equally many cells."""
    return any(map(_is_uniform, _parse_samples(source).values()))


def _parse_samples(source: Source) -> dict[str, list[Cells]]:
    """Return the first rows as each separator splits them, the most likely separator first."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    default_separators = "\t" + SEPARATORS if source.suffix == ".tsv" else SEPARATORS
    with source.open_text() as text:
        separators = _read_separator_line(text) or default_separators
        lines = list(islice(text, HEADER_SEARCH_ROWS))
    samples: dict[str, list[Cells]] = {}
    for separator in separators:
        try:
            sample = list(_parse_rows(lines, separator))
        except csv.Error as error:
            raise InputError(f"{source.name}: {error}") from error
        if len(lines) == HEADER_SEARCH_ROWS > len(sample) > 1:
            sample.pop()  # rows span several lines, so the last may be truncated
        samples[separator] = sample
    return samples


def _is_mostly_split(sample: list[Cells]) -> bool:
    return sum(len(cells) > 1 for cells in sample) > sum(len(cells) == 1 for cells in sample)


def _is_uniform(sample: list[Cells]) -> bool:
    widths = {len(cells) for cells in sample if "".join(cells).strip()}
    return len(widths) == 1 and widths != {1}


def _read_separator_line(text: TextIO) -> str:
    """Consume Excel's "sep=;" line and return its separator, or rewind and return ""."""
    if match := re.fullmatch(r'"?sep=([^" \n])"?[,;\t ]*\n?', text.readline(), re.IGNORECASE):
        return match[1]
    text.seek(0)
    return ""


def _parse_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Cells]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _parse_rows_strictly(
    name: str, text: TextIO, separator: str, row_number: int
) -> Iterator[Cells]:
    """Yield the rows from `row_number` on. A lenient parser would merge rows at a stray quote."""
    for _ in islice(_parse_rows(text, separator), row_number - 1):
        pass
    row_lines: list[str] = []

    def record_lines() -> Iterator[str]:
        for line in text:
            row_lines.append(line)
            yield line

    rows = _parse_rows(record_lines(), separator, strict=True)
    while True:
        try:
            yield next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            # Many TSV writers never quote, so a cell may start with a quoted word.
            if separator != "\t" or len(row_lines) > 1:
                raise InputError(
                    f"{name}, row {row_number}: a quote is not closed, or a quote within a quoted "
                    f"cell is not doubled ({str(error)!r})"
                ) from error
            yield row_lines[0].split("\t")
        row_lines.clear()
        row_number += 1
