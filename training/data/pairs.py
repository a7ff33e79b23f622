"""Pairs of texts, each with a label for their similarity."""

import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from esrerank.errors import InputError
from esrerank.indexer.readers import Columns, read_rows

# The columns of Quora, SICK and the STS benchmark.
TEXT_COLUMNS = [
    ("question1", "question2"),
    ("sentence_A", "sentence_B"),
    ("sentence1", "sentence2"),
]
FLAG_COLUMNS, SCORE_COLUMNS = ("is_duplicate", "label"), ("relatedness_score", "score")
FLAG_VALUES = {"1": 1.0, "1.0": 1.0, "true": 1.0, "0": 0.0, "0.0": 0.0, "false": 0.0}
MIN_PAIR_COUNT = 100
VALIDATION_FRACTION, MIN_VALIDATION_SIZE, MAX_VALIDATION_SIZE = 0.1, 30, 5000


class Pair(NamedTuple):
    first: str
    second: str
    label: float  # 1 for duplicates and 0 for others, or a score on any scale
    source_location: str


class PairSet(NamedTuple):
    name: str
    training: list[Pair]  # with labels from 0 to 1
    validation: list[Pair]

    @property
    def is_graded(self) -> bool:
        """Whether the labels are scores and not only 0 and 1."""
        return any(0 < pair.label < 1 for pair in self.training)


def read_pair_set(path: Path, validation_path: Path | None, seed: int) -> PairSet:
    """Read the pairs in `path`. Without a `validation_path`, hold some out, chosen by `seed`."""
    pairs = [pair for pair in read_pairs(path) if pair.second]
    labels = {pair.label for pair in pairs}
    if len(pairs) < MIN_PAIR_COUNT or len(labels) < 2:
        raise InputError(
            f"--pairs must have at least {MIN_PAIR_COUNT} pairs and 2 different labels, "
            f"got {len(pairs)} and {len(labels)} in {path}"
        )
    if validation_path:
        validation = [pair for pair in read_pairs(validation_path) if pair.second]
        if (label_count := len({pair.label for pair in validation})) < 2:
            raise InputError(
                f"--dev must have at least 2 different labels, "
                f"got {label_count} in {validation_path}"
            )
    else:
        random.Random(seed).shuffle(pairs)
        count = round(VALIDATION_FRACTION * len(pairs))
        count = min(MAX_VALIDATION_SIZE, max(MIN_VALIDATION_SIZE, count))
        validation, pairs = pairs[:count], pairs[count:]
    min_label, label_range = min(labels), max(labels) - min(labels)

    def scale_labels(unscaled: list[Pair]) -> list[Pair]:
        return [pair._replace(label=(pair.label - min_label) / label_range) for pair in unscaled]

    return PairSet(path.stem, scale_labels(pairs), scale_labels(validation))


def find_pair_columns(path: Path) -> Columns | None:
    """Return the two text columns of the table in `path`, or None if it does not hold pairs."""
    for first, second in TEXT_COLUMNS:
        columns = Columns(question=first, answer=second, id="")
        try:
            next(read_rows(path, columns))
        except (InputError, StopIteration):
            continue
        return columns
    return None


def read_pairs(path: Path) -> Iterator[Pair]:
    """Yield the pairs in the table `path`, with their labels as they are written."""
    # If no columns match, the reader reports what is wrong with the file.
    for row in read_rows(path, find_pair_columns(path) or Columns(*TEXT_COLUMNS[0], id="")):
        cells = {
            "_".join(name.lower().split()): str(value).lower() for name, value in row.extra.items()
        }
        yield Pair(row.question, row.answer, _parse_label(cells, row.where), row.where)


def _parse_label(cells: dict[str, str], location: str) -> float:
    flag = next((cells[name] for name in FLAG_COLUMNS if name in cells), "")
    score = next((cells[name] for name in SCORE_COLUMNS if name in cells), "")
    if flag in FLAG_VALUES:
        return FLAG_VALUES[flag]
    if not score:
        raise InputError(f"{location}: with no score, is_duplicate must be 0 or 1, got {flag!r}")
    try:
        if math.isfinite(number := float(score)):
            return number
    except ValueError:
        pass
    raise InputError(f"{location}: the score must be a number such as 4.5, got {score!r}")
