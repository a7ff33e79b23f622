"""Unlabeled text files."""

import gzip
from collections.abc import Iterable, Iterator
from pathlib import Path

from esrerank.errors import InputError


def read_texts(paths: Iterable[Path]) -> list[list[str]]:
    """Return the non-blank lines of each of `paths`. A directory means its .txt and .txt.gz."""
    sources = []
    for path in paths:
        files = [*path.glob("*.txt"), *path.glob("*.txt.gz")] if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path} has no .txt or .txt.gz file")
        sources += [list(filter(None, map(str.strip, read_lines(file)))) for file in sorted(files)]
    return [lines for lines in sources if lines]


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of the UTF-8 file `path`, which may be gzipped."""
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            yield from lines
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except (OSError, EOFError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
