"""Read searches and clicks from the proxy's logs, or from a table of clicks."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec

from esrerank.errors import InputError
from esrerank.indexer.readers import (
    TABLE_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Columns,
    get_suffix,
    normalize_column_name,
    open_source,
    read_rows,
)

SESSION_COLUMNS = {"session", "sessionid"}
MAX_LINE_BYTES = 1 << 22
PROXY_LINE_PATTERN = re.compile(rb'"(?:searches|click)\\?"')  # also matches a wrapped line

Offset = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Search(msgspec.Struct):
    text: str
    ids: list[str] | None  # the entries that were shown, in order
    index: str | None = None
    start: Offset | None = msgspec.field(name="from", default=None)  # unknown in a table
    confidence: float | None = None
    reranked: bool = False
    answer: bool = False
    verdict: str | None = None  # absent in logs of version 0.2
    time: float | None = None


class Click(msgspec.Struct):
    text: str
    id: str
    session: str | None
    time: float | None = None


class _LogLine(msgspec.Struct):
    time: datetime | None = None
    message: str = ""
    searches: list[Search] = []
    index: str | None = None
    query: str = ""
    id: str = ""
    session: str | None = None
    # Docker's json-file driver and `journalctl -o json` each wrap a line in an object.
    log: str = ""
    MESSAGE: str = ""

    @property
    def timestamp(self) -> float | None:
        return self.time.timestamp() if self.time else None


_DECODER = msgspec.json.Decoder(_LogLine, strict=False)  # log shippers may retype numbers


def read_events(path: Path, index: str) -> Iterator[Search | Click]:
    """Yield the searches and clicks on `index` from `path`, a log or a table of clicks."""
    if get_suffix(path) in TABLE_SUFFIXES | WORKBOOK_SUFFIXES:
        return _read_click_table(path)
    return _read_log(path, index)


def _read_click_table(path: Path) -> Iterator[Search | Click]:
    """A table is trusted input, so each row yields a search that shows its entry."""
    try:
        for row in read_rows(path, Columns("query", "", "id", may_be_blank=True)):
            yield Search(row.question, [row.id] if row.id else [])
            if row.id:
                sessions = (
                    str(value)
                    for name, value in row.extra.items()
                    if normalize_column_name(name) in SESSION_COLUMNS
                )
                yield Click(row.question, row.id, next(sessions, None))
    except InputError as error:
        # The readers would advise options that only `index` has.
        problem = str(error).partition(": name it with")[0]
        raise InputError(f"{problem} (learn reads the columns query, id and session)") from error


def _read_log(path: Path, index: str) -> Iterator[Search | Click]:
    damaged_count = 0
    with open_source(path) as source:
        raw_lines = iter(partial(source.get_stream().readline, MAX_LINE_BYTES), b"")
        for line_index, text in enumerate(raw_lines):
            if line_index == 0 and _is_table_header(text):
                raise InputError(f"{source.name} is a table: give it as a file named *.csv")
            if not (line := _parse_log_line(text)):
                damaged_count += bool(PROXY_LINE_PATTERN.search(text))
            elif line.message == "click" and line.index in (index, None):
                yield Click(line.query, line.id, line.session, line.timestamp)
            elif line.message == "request":
                for search in line.searches:
                    if index in (search.index or index).split(","):
                        search.time = line.timestamp
                        yield search
    if damaged_count:
        source.on_warning(
            f"{source.name}: skipped {damaged_count:,} of the proxy's lines, which are damaged"
        )


def _is_table_header(text: bytes) -> bool:
    cells = re.split("[,;\t]", text.decode(errors="replace"))
    return {"query", "id"} <= set(map(normalize_column_name, cells))


def _parse_log_line(text: bytes) -> _LogLine | None:
    """Return None for another program's line or a truncated one. A prefix is skipped."""
    try:
        line = _DECODER.decode(text[text.find(b"{") : text.rfind(b"}") + 1])
    except (ValueError, RecursionError):
        return None
    wrapped = line.log or line.MESSAGE
    return _parse_log_line(wrapped.encode()) if wrapped else line
