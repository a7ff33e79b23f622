"""JSON and JSON Lines files."""

from collections.abc import Iterator
from typing import Any

import msgspec

from esrerank.errors import InputError

from ..row import Columns, Row
from ..source import Source
from . import rasa
from .nested import is_nested, read_nested
from .records import Item, read_records


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Return the rows of the records in `source`, with the key names in `columns`."""
    if _is_json_lines(source):
        first_record = next((item.record for item in _iter_lines(source)), None)
        if not is_nested(first_record, columns):
            return read_records(source, lambda: _iter_lines(source), columns)
        data = [item.record for item in _iter_lines(source)]
    else:
        data = _decode_json(source.read_text(), source.name, 1)
    if rasa_file := rasa.parse_json(data):
        data = rasa.build_records(source, rasa_file)
    return read_nested(source, data, columns)


def _is_json_lines(source: Source) -> bool:
    with source.open_text() as text:
        lines = filter(None, map(str.strip, text))
        first, second = next(lines, ""), next(lines, "")
    if not first or source.suffix in (".jsonl", ".ndjson"):
        return not first.startswith("[")
    return first.startswith("{") and first.endswith("}") and bool(second)


def _iter_lines(source: Source) -> Iterator[Item]:
    with source.open_text() as text:
        for line_number, line in enumerate(text, 1):
            if not line.isspace():
                record = _decode_json(line, source.name, line_number)
                yield Item(f"{source.name}, line {line_number}", record)


def _decode_json(text: str, name: str, line_number: int) -> Any:
    try:
        return msgspec.json.decode(text)
    except RecursionError as error:
        raise InputError(f"{name}, line {line_number}: JSON is nested too deeply") from error
    except msgspec.DecodeError as error:
        cause, _, offset = str(error).removesuffix(")").partition(" (byte ")
        valid_prefix = text.rstrip().encode()[: int(offset) if offset else None]
        line_number += valid_prefix.count(b"\n")
        cause = cause.removeprefix("JSON is malformed: ")
        raise InputError(f"{name}, line {line_number}: not valid JSON: {cause}") from error
