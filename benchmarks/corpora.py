"""FAQs of any size: entries that have labelled questions, padded with real sentences."""

import csv
import random
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from harness import DATA, read_csv

from esrerank.training.data.texts import read_texts

MAX_DISTINCT_QUESTIONS = 100_000  # a larger FAQ repeats its filler questions, with other answers
# Filler answers draw on this many sentences, so that the baseline can embed them in minutes.
ANSWER_SENTENCE_COUNT = 20_000
LONG_ANSWER_CHARACTERS = 20_000


class Corpus(NamedTuple):
    """An FAQ of `size` entries. If `long` is true, each answer is padded to a long article."""

    size: int
    long: bool = False

    @classmethod
    def from_argument(cls, argument: str) -> "Corpus":
        """Parse an `argument` such as `125` or `125-long`."""
        return cls(int(argument.removesuffix("-long")), argument.endswith("-long"))

    @property
    def title(self) -> str:
        return f"{self.size:,}{' long' * self.long}"

    @property
    def index(self) -> str:
        return f"bench-{self.size}{'-long' * self.long}"

    @property
    def directory(self) -> Path:
        return DATA / ("stackfaq" if self.size < MAX_DISTINCT_QUESTIONS else "quora")

    def iter_entries(self) -> Iterator[dict[str, str]]:
        """Yield the labelled entries and then the filler. A missing answer gets three sentences."""
        labelled_entries, texts = read_csv(self.directory / "faq.csv"), _load_texts()
        filler_questions = texts[: MAX_DISTINCT_QUESTIONS - len(labelled_entries)]
        answer_sentences, generator = texts[:ANSWER_SENTENCE_COUNT], random.Random(0)
        for number in range(self.size):
            if number < len(labelled_entries):
                entry = labelled_entries[number]
            else:
                question = filler_questions[number % len(filler_questions)]
                entry = {"id": f"filler-{number}", "question": question, "answer": ""}
            padding_count = 500 if self.long else 0 if entry["answer"] else 3
            lines = [entry["answer"], *generator.choices(answer_sentences, k=padding_count)]
            answer = "\n".join(lines).strip()[:LONG_ANSWER_CHARACTERS]
            yield entry | {"answer": answer, "category": f"c{number % 40}"}

    def read_questions(self) -> list[dict[str, str]]:
        """Return the test questions, each with the `id` of its entry."""
        return read_csv(self.directory / "test.csv")


@cache
def _load_texts() -> list[str]:
    texts = list(chain(*read_texts([DATA / "text"])))
    random.Random(0).shuffle(texts)
    return texts


def iter_unlabelled_questions() -> Iterator[str]:
    """Iterate over Quora's training questions, each once."""
    with (DATA / "quora/pairs-train.tsv").open(encoding="utf-8", newline="") as file:
        pairs = list(csv.DictReader(file, delimiter="\t"))
    return iter(dict.fromkeys(pair[key] for pair in pairs for key in ("question1", "question2")))


def write_csv(path: Path, records: Iterable[dict[str, str]]) -> Path:
    """Write `records` to `path`, with the first one's keys as the header, and return `path`."""
    first = next(records := iter(records))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, first)
        writer.writeheader()
        writer.writerows(chain([first], records))
    return path
