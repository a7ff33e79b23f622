"""Word vectors: GloVe's text files, and word2vec's text and binary ones."""

import gzip
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from esrerank.errors import InputError

from .texts import read_lines

Vector = NDArray[np.float32]


def read_vectors(path: Path, should_keep: Callable[[int, str], bool]) -> dict[str, Vector]:
    """Return the vectors in `path` by lower-case word, if `should_keep(rank in the file, word)`."""
    vectors: dict[str, Vector] = {}
    try:
        records = (
            _iter_binary_records(path) if ".bin" in path.suffixes else _iter_text_records(path)
        )
        for rank, (word, values) in enumerate(records):
            is_preferred = word.islower() or word.lower() not in vectors
            if is_preferred and should_keep(rank, word.lower()):
                vectors[word.lower()] = np.array(values, np.float32)
    except (OSError, EOFError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except ValueError as error:
        raise InputError(f"{path} is not a GloVe or word2vec file: {error}") from error
    widths = {len(vector) for vector in vectors.values()}
    if len(widths) != 1 or widths == {0}:
        raise InputError(f"the vectors in {path} must all have one width, got {sorted(widths)}")
    return vectors


def _iter_text_records(path: Path) -> Iterator[tuple[str, list[str]]]:
    lines = filter(None, map(str.strip, read_lines(path)))
    first_fields = next(lines, "").split()
    has_header = len(first_fields) == 2 and all(map(str.isdigit, first_fields))
    width = int(first_fields[1]) if has_header else len(first_fields) - 1
    for line in chain([] if has_header else [" ".join(first_fields)], lines):
        word, *values = line.rsplit(None, width) or [""]  # a few of GloVe's words hold spaces
        yield word, values


def _iter_binary_records(path: Path) -> Iterator[tuple[str, Vector]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        count, width = map(int, file.readline(100).split())
        for _ in range(count):
            word = b""
            while (byte := file.read(1)) != b" ":
                if not byte:
                    raise EOFError("the file is truncated")
                word += byte
            yield word.strip().decode(errors="replace"), np.frombuffer(file.read(4 * width), "<f4")
