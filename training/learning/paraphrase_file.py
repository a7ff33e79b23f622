"""The CSV file that `learn` writes, and that `index --duplicates` and `train` read."""

import csv
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from esrerank.errors import InputError, RefusedError
from esrerank.indexer.entry_keys import ENTRY_KEY_COLUMN
from esrerank.indexer.readers import Columns, Row, compute_paraphrase_key, read_rows
from esrerank.indexer.readers.ids import compute_text_digest
from esrerank.indexer.spreadsheets import escape_formula, unescape_formula

from .faq import IndexContent

HEADER = ["question", "id", "sessions", ENTRY_KEY_COLUMN, "former_id", "note"]
UNRESOLVED_NOTE = "not applied: the entry is missing or ambiguous"
AMBIGUOUS_ENTRY_KEY = "ambiguous"  # resolves to no entry


class Paraphrase(NamedTuple):
    """A row of the file."""

    text: str
    id: str
    sessions: int
    entry_key: str = ""
    former_id: str = ""  # the entry's previous id, which old clicks in the logs still have
    note: str = ""  # empty if the row is applied

    @property
    def key(self) -> str:
        return compute_paraphrase_key(self.text)


def read_paraphrase_file(path: Path, index: IndexContent) -> list[Paraphrase]:
    """Return the rows of `path`, or none if it does not exist.

    Raises RefusedError if `learn` did not write `path`, because the caller is about to replace it.
    In a file without entry keys, a row whose entry `index` cannot identify is marked as
    ambiguous, so that it is not applied to an entry that gets its id later.
    """
    if not path.exists():
        return []
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        rows = [_parse_row(row) for row in read_rows(path, Columns("question", "", "id"))]
    except InputError as error:
        raise RefusedError(f"--out would replace what learn did not write: {error}") from error
    if ENTRY_KEY_COLUMN.encode() in path.read_bytes():
        return rows
    return [row._replace(entry_key=_infer_entry_key(row.id, index)) for row in rows]


def merge_paraphrases(
    previous: Iterable[Paraphrase], new: Iterable[Paraphrase]
) -> list[Paraphrase]:
    """Return, for each text, the row with the most sessions. `previous` wins a tie with `new`.

    Session counts are not added up, because two runs may have read the same logs.
    """
    best_by_key: dict[str, Paraphrase] = {}
    for row in (*previous, *new):
        best = best_by_key.get(row.key)
        if best is None:
            best_by_key[row.key] = row
        elif row.sessions > best.sessions:
            best_by_key[row.key] = row._replace(former_id=best.former_id)
    return sorted(best_by_key.values(), key=lambda row: (row.id, -row.sessions, row.text))


def write_paraphrase_file(path: Path, rows: Iterable[Paraphrase]) -> None:
    """Replace `path` with `rows` atomically, so that `index` never reads a partial file.

    A new file has mode 0600, since it holds users' text. A replaced file keeps its mode and group.
    """
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as directory:
            temporary = Path(directory) / target.name
            temporary.touch(0o600)
            with temporary.open("w", encoding="utf-8-sig", newline="") as file:  # BOM for Excel
                writer = csv.writer(file)
                writer.writerow(HEADER)
                writer.writerows([escape_formula(str(cell)) for cell in row] for row in rows)
            if target.exists():
                _copy_permissions(target, temporary)
            temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _infer_entry_key(entry_id: str, index: IndexContent) -> str:
    """Return the key for a row of version 0.2, or "" if `entry_id` still identifies its entry."""
    if former_key := index.former_keys.get(compute_text_digest(entry_id)):
        return former_key
    return "" if index.resolver.resolve_id(entry_id, "") else AMBIGUOUS_ENTRY_KEY


def _parse_row(row: Row) -> Paraphrase:
    cells = {name: unescape_formula(str(value)) for name, value in row.extra.items()}
    sessions = cells.pop("sessions", "")
    if not sessions.isdecimal() or not cells.keys() <= set(HEADER):
        raise InputError(f"{row.where} is not a question, an id and a number of sessions")
    return Paraphrase(
        unescape_formula(row.question), unescape_formula(row.id), int(sessions), **cells
    )


def _copy_permissions(source: Path, target: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        with suppress(PermissionError):  # the process is not a member of the group
            os.chown(target, -1, status.st_gid)
    target.chmod(status.st_mode)
