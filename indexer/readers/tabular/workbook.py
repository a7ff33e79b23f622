"""Excel and OpenDocument workbooks."""

import re
import zlib
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from itertools import chain, islice
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from esrerank.errors import InputError

from ..ids import compute_text_digest
from ..row import Columns, Row, to_text
from ..source import MEGABYTE, SkipReason, Source
from .table import (
    HEADER_SEARCH_ROWS,
    Cells,
    build_missing_header_error,
    find_header,
    guess_header,
    has_values,
    read_table,
)

MAX_UNPACKED_BYTES = 1000 * MEGABYTE
# calamine allocates 32 bytes for every cell between a sheet's outermost values, even empty ones.
MAX_BASE_AREA, MAX_AREA_PER_VALUE = 2**21, 50
FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^<>]*(?<!/)><(?!/)')
BLOCK_BYTES = 1 << 20
HIDDEN_ROW = SkipReason("row of a hidden sheet", "rows of hidden sheets", is_draft=True)


class Sheet(NamedTuple):
    name: str  # with the file's name, for messages
    sample: list[Cells]  # the rows that may hold the header
    rows: Iterator[Cells]
    is_visible: bool


class Extent(NamedTuple):
    value_count: int
    area: int  # the number of cells between the outermost values
    last_cell: str


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the visible sheets of `source`, with the column names in `columns`.

    A row that repeats one of an earlier sheet is skipped.
    """
    earlier_ids: dict[str, str] = {}
    repeat_count = 0
    for table in _iter_tables(source, columns):
        sheet_ids = {}
        for row in table:
            key = compute_text_digest(f"{row.question}\0{row.answer}\0{row.duplicate_of}")
            # Another row may refer to this one by an id that the earlier sheet did not give it.
            if key in earlier_ids and row.id in ("", earlier_ids[key]):
                repeat_count += 1
            else:
                sheet_ids[key] = row.id
                yield row
        earlier_ids |= sheet_ids
    if repeat_count:
        source.on_warning(
            f"{source.name}: skipped {repeat_count:,} rows that repeat an earlier sheet's"
        )


def _iter_tables(source: Source, columns: Columns) -> Iterator[Iterator[Row]]:
    """Yield the sheets that have a header. Columns are guessed only if none has one."""
    headerless_samples: dict[str, list[Cells]] = {}
    has_table, problem = False, ""
    for sheet in _iter_sheets(source):
        header = find_header(sheet.sample, columns)
        if not sheet.is_visible:
            if header:
                problem = f"{sheet.name}: skipped, because it is hidden: unhide it to read it"
                source.on_warning(problem)
                for _ in filter(any, islice(sheet.rows, header.row_number, None)):
                    source.count_skipped(HIDDEN_ROW)
        elif header:
            has_table = True
            rows = islice(sheet.rows, header.row_number - 1, None)
            yield read_table(source, sheet.name, header.row_number, rows, columns)
        elif has_values(sheet.sample):
            headerless_samples[sheet.name] = sheet.sample
        elif any(map(any, sheet.rows)):
            problem = f"{sheet.name}: no header in the first {HEADER_SEARCH_ROWS} rows"
    if headerless_samples and not has_table:
        for sheet in _iter_sheets(source):
            if sheet.name not in headerless_samples:
                continue
            if names := guess_header(sheet.name, sheet.sample, columns, source.on_warning):
                has_table = True
                del headerless_samples[sheet.name]
                yield read_table(source, sheet.name, 0, chain([names], sheet.rows), columns)
    if problem and not has_table:
        raise InputError(problem)
    for name, sample in headerless_samples.items():
        if not has_table:
            raise build_missing_header_error(name, sample, columns)
        if sum("?" in cell for cells in sample for cell in cells) > 1:
            source.on_warning(f"{name}: skipped, because it has no column named 'question'")


def _iter_sheets(source: Source) -> Iterator[Sheet]:
    try:
        _check_limits(source)
        with CalamineWorkbook.from_filelike(source.get_stream()) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.typ == SheetTypeEnum.WorkSheet:
                    rows = _iter_cells(workbook, metadata.name)
                    sample = list(islice(rows, HEADER_SEARCH_ROWS))
                    name = f"{source.name}, sheet {metadata.name!r}"
                    is_visible = metadata.visible == SheetVisibleEnum.Visible
                    yield Sheet(name, sample, chain(sample, rows), is_visible)
    except (CalamineError, BadZipFile, zlib.error, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{source.name}: not a readable workbook: {str(error)!r}") from error


def _check_limits(source: Source) -> None:
    if not is_zipfile(source.get_stream()):
        return
    with ZipFile(source.get_stream()) as archive:
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
        source.check_size("an unpacked workbook", unpacked_bytes, MAX_UNPACKED_BYTES)
        for member_name in archive.namelist():
            if match := re.fullmatch(r"xl/worksheets/([^/]+)\.xml", member_name):
                with archive.open(member_name) as xml:
                    extent = _measure_extent(xml)
                if extent.area > MAX_BASE_AREA + MAX_AREA_PER_VALUE * extent.value_count:
                    raise InputError(
                        f"{source.name}, {match[1]}: {extent.value_count:,} values are spread as "
                        f"far as cell {extent.last_cell}: delete the stray cells outside the table"
                    )


def _measure_extent(xml: IO[bytes]) -> Extent:
    value_count, remainder = 0, b""
    column_names: set[bytes] = set()
    row_numbers: list[int] = []
    while block := xml.read(BLOCK_BYTES):
        complete_rows, _, remainder = (remainder + block).rpartition(b"row>")
        if cells := FILLED_CELL.findall(complete_rows):
            value_count += len(cells)
            column_names.update(column_name for column_name, _ in cells)
            row_numbers += int(cells[0][1]), int(cells[-1][1])
    if not value_count:
        return Extent(0, 0, "")
    name_by_number = {_parse_column_number(name): name.decode() for name in column_names}
    width = max(name_by_number) - min(name_by_number) + 1
    height = max(row_numbers) - min(row_numbers) + 1
    last_cell = f"{name_by_number[max(name_by_number)]}{max(row_numbers)}"
    return Extent(value_count, width * height, last_cell)


def _parse_column_number(name: bytes) -> int:
    number = 0
    for letter in name:
        number = number * 26 + letter - ord("A") + 1
    return number


def _iter_cells(workbook: CalamineWorkbook, sheet_name: str) -> Iterator[Cells]:
    try:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        merged_ranges = []
    if not sheet.start:
        return
    first_row, first_column = sheet.start
    # A vertically merged cell applies to all its rows, but is stored only in the first.
    last_rows: dict[int, dict[int, int]] = {}
    for (top, left), (bottom, _) in merged_ranges:
        last_rows.setdefault(top, {})[left] = bottom
    merged_values: dict[int, tuple[int, Cells]] = {}
    margin = [""] * first_column
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for row_index, values in enumerate(rows):
        cells = margin + list(map(_format_value, values)) if row_index >= first_row else []
        for left, bottom in last_rows.get(row_index, {}).items():
            merged_values[left] = bottom, cells[left : left + 1]
        for left, (bottom, value) in merged_values.items():
            if row_index <= bottom:
                cells[left : left + 1] = value
        yield cells


def _format_value(value: object) -> str:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return value.isoformat() if isinstance(value, date | time) else to_text(value)
