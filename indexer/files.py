"""Read the rows of a run's input files, and detect a file that changes while it is read."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from esrerank.errors import InputError, RefusedError

from . import readers
from .readers import Columns, Row, list_input_files


class FileStamp(NamedTuple):
    """Identifies one version of a file or a directory."""

    inode: int | None  # None for a directory, whose files are opened one by one
    files: list[tuple[str, int, int]]  # each file's path, size and modification time


def read_rows(path: str | Path, columns: Columns = Columns(), **options: Any) -> Iterator[Row]:  # noqa: B008
    """Yield the rows of the file or directory at `path`, or of standard input for "-".

    `columns` names the columns that are not to be detected, and `options` go to the readers.
    Raises `RefusedError` if the input changes while it is read, and `InputError` if it is invalid.
    """
    rows = readers.read_rows(path, columns, **options)
    return _detect_changes([Path(path)], rows, options.get("include_formats", ()))


def iter_rows(
    paths: Iterable[Path],
    columns: Columns,
    *,
    may_be_empty: bool,
    skipped_counts: Counter[str] | None = None,
    **options: Any,
) -> Iterator[Row]:
    """Yield `read_rows` of each of `paths`, and add what it skips to `skipped_counts`.

    A file with no rows or drafts may be a failed export, and is refused unless `may_be_empty`.
    """
    counts = Counter[str]() if skipped_counts is None else skipped_counts
    for path in paths:
        previous_draft_count = counts["drafts"]
        row = None
        rows = read_rows(path, columns, on_skip=partial(add_skipped, counts), **options)
        for row in tqdm(rows, path.name, unit=" rows", leave=False, disable=None):
            yield row
        if row is None and counts["drafts"] == previous_draft_count and not may_be_empty:
            raise RefusedError(f"{path} has no rows: use --force if that is intended")


def add_skipped(skipped_counts: Counter[str], kind: str, count: int) -> None:
    """Add `count` inputs of `kind`, which is "drafts" or "files", to `skipped_counts`."""
    skipped_counts[kind] += count


def iter_paraphrases(paths: Sequence[Path], columns: Columns) -> Iterator[Row]:
    """Yield the rows of the `--duplicates` files at `paths`, which may use the FAQ's `columns`."""
    return _detect_changes(paths, readers.read_paraphrases(paths, columns))


def get_file_stamp(path: Path, include_formats: Collection[str] = ()) -> FileStamp | None:
    """Return the stamp of `path`, or None if it cannot be read again, as a pipe cannot.

    A directory's stamp covers the files that `read_rows` reads with `include_formats`.
    """
    with suppress(OSError, InputError):
        if path.is_dir():
            files = list_input_files(path, lambda _: None, include_formats)
            return FileStamp(None, [_stat_file(file) for file in files])
        if path.is_file():
            return FileStamp(path.stat().st_ino, [_stat_file(path)])
    return None


def _stat_file(path: Path) -> tuple[str, int, int]:
    stat = path.stat()
    return str(path), stat.st_size, stat.st_mtime_ns


def _detect_changes(
    paths: Sequence[Path], rows: Iterator[Row], include_formats: Collection[str] = ()
) -> Iterator[Row]:
    """Yield `rows`, and raise `RefusedError` if one of `paths` was modified meanwhile.

    A file that is replaced by a rename is still read whole, so that is no error.
    """
    with ExitStack() as open_files:
        for path in paths:
            with suppress(OSError):  # while a replaced file is open, its inode cannot be reused
                if path.is_file():
                    open_files.enter_context(path.open("rb"))
        stamps = {path: get_file_stamp(path, include_formats) for path in paths}
        try:
            yield from rows
        except InputError:  # a truncated file may look invalid
            _check_unchanged(stamps, include_formats)
            raise
        _check_unchanged(stamps, include_formats)


def _check_unchanged(
    stamps: dict[Path, FileStamp | None], include_formats: Collection[str]
) -> None:
    for path, old_stamp in stamps.items():
        if old_stamp is None or (new_stamp := get_file_stamp(path, include_formats)) == old_stamp:
            continue
        if old_stamp.inode is None or (new_stamp and new_stamp.inode == old_stamp.inode):
            raise RefusedError(
                f"{path} changed while it was being read: run again once it is complete"
            )
