"""FAQs with labelled searches, and synthetic searches that are generated from them."""

import random
import string
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from esrerank.errors import InputError
from esrerank.indexer.corpus import Corpus, build_corpus
from esrerank.indexer.readers import Columns, as_rows, read_rows
from esrerank.model.markup import strip_html
from esrerank.model.terms import STOP_WORDS, WORD

NO_ANSWERS = Columns(answer="")
# The kinds of search that a `match` on the title cannot find.
KINDS_BEYOND_TITLE = ("answer words", "code", "other field")
FILLER_SENTENCES = (
    "Hello, I hope that this is the right place to ask.",
    "Good morning to everyone on the support team.",
    "Sorry to bother you, and forgive me if this has come up before.",
    "I have been with you for about three years and have never had to write.",
    "A colleague recommended you to me last spring.",
    "I am not very good with these things, so please keep it simple.",
    "I looked around for an hour yesterday and could not work it out.",
    "My daughter usually helps me, but she is away this week.",
    "We have had a busy month here, with visitors and a lot of work.",
    "On the whole I am very pleased with everything.",
    "Any help would be much appreciated.",
    "Many thanks, and have a lovely weekend.",
)

Entry = dict[str, str]  # it has an id, a question and an answer


class Search(NamedTuple):
    text: str
    relevant_ids: frozenset[str]  # empty if the FAQ has no answer
    kind: str = "real"
    expanded_text: str = ""  # what the engine's synonyms turn `text` into, if they change it


class Task(NamedTuple):
    name: str
    entries: list[Entry]
    searches: list[Search]
    duplicates: list[dict[str, str]]


def read_task(directory: Path) -> Task:
    """Return the task in `directory`. A search that is listed with several ids has them all."""
    faq_path, test_path, train_path = (directory / f"{n}.csv" for n in ("faq", "test", "train"))
    entries = [
        {"id": row.id, "question": row.question, "answer": row.answer}
        for row in read_rows(faq_path)
    ]
    ids = {entry["id"] for entry in entries}
    if "" in ids or len(ids) < len(entries):
        raise InputError(
            f"{faq_path}: each entry must have a unique id, "
            f"got {len(ids - {''})} ids for {len(entries)} entries"
        )
    relevant_ids: dict[str, set[str]] = defaultdict(set)
    for row in read_rows(test_path, NO_ANSWERS):
        if row.id and row.id not in ids:
            raise InputError(f"{row.where}: faq.csv has no entry with the id {row.id!r}")
        relevant_ids[row.question] |= {row.id} - {""}
    if not any(relevant_ids.values()):
        raise InputError(f"{test_path}: no search has the id of an entry")
    train_rows = read_rows(train_path, NO_ANSWERS) if train_path.exists() else []
    duplicates = [{"id": row.id, "question": row.question} for row in train_rows if row.id]
    searches = [Search(text, frozenset(own_ids)) for text, own_ids in relevant_ids.items()]
    return Task(directory.resolve().name, entries, searches, duplicates)


def open_corpus(task: Task) -> AbstractContextManager[Corpus]:
    """Return the entries and duplicates of `task` as a corpus for the indexer."""
    entries = as_rows(task.name, task.entries, Columns())
    return build_corpus(entries, as_rows(task.name, task.duplicates, NO_ANSWERS))


def add_codes(task: Task, generator: random.Random) -> Task:
    """Return `task` with an error code in each answer, and a `sku` that only the engine reads."""

    def generate_code() -> str:
        return f"{generator.choice(['E', 'ERR-', '0x', 'KB'])}{generator.randint(1000, 99999)}"

    entries = []
    for entry in task.entries:
        error = generate_code() if entry["answer"] else ""
        answer = f"{entry['answer']} See error {error}." if error else ""
        entries.append(entry | {"answer": answer, "error": error, "sku": generate_code()})
    return task._replace(entries=entries)


def generate_literal_searches(task: Task, count: int, generator: random.Random) -> Iterator[Search]:
    """Yield `count` searches of each kind that quote an entry of `task`, from `add_codes`."""

    def sample_keywords(entry: Entry) -> str:
        words = _extract_keywords(entry["question"])
        indices = generator.sample(range(len(words)), min(len(words), generator.randint(1, 3)))
        return " ".join(words[index] for index in sorted(indices))

    def truncate_question(entry: Entry) -> str:
        words = entry["question"].split()
        *complete, last = words[: generator.randint(min(3, len(words)), len(words))]
        return " ".join([*complete, last[: max(2, len(last) // 2)]])

    def quote_answer(entry: Entry) -> str:
        words, length = strip_html(entry["answer"]).split(), generator.randint(2, 6)
        start = generator.randrange(max(1, len(words) - length))
        return " ".join(words[start : start + length])[:200]

    def quote_error_code(entry: Entry) -> str:
        return entry["error"] and generator.choice(["", "error "]) + entry["error"]

    factories: dict[str, Callable[[Entry], str]] = {
        "keywords": sample_keywords,
        "half-typed": truncate_question,
        "answer words": quote_answer,
        "code": quote_error_code,
        "other field": lambda entry: entry["sku"],
    }
    for kind, create_text in factories.items():
        for entry in generator.choices(task.entries, k=count):
            if text := create_text(entry):
                yield Search(text, frozenset([entry["id"]]), kind)


def generate_synonym_searches(task: Task, count: int, generator: random.Random) -> Iterator[Search]:
    """Yield searches that name an entry of `task` by a synonym that only the engine knows."""
    vocabulary = [word for search in task.searches for word in _extract_keywords(search.text)]
    for entry in generator.choices(task.entries, k=count) if vocabulary else ():
        words = WORD.findall(entry["question"])[:20]
        starts = [index for index, word in enumerate(words) if _extract_keywords(word)]
        if not starts:
            continue
        start = generator.choice(starts[len(starts) // 2 :])
        end = start + generator.randint(1, 2)
        acronym = "".join(generator.choices(string.ascii_uppercase, k=3))
        phrase = " ".join(generator.choices(vocabulary, k=generator.randint(1, 2)))
        synonym = generator.choice([acronym, phrase])
        text = " ".join([*words[:start], synonym, *words[end:]])
        expanded_text = " ".join([*words[:start], synonym, *words[start:]])
        yield Search(text, frozenset([entry["id"]]), "synonym", expanded_text)


def generate_altered_searches(task: Task, count: int, generator: random.Random) -> Iterator[Search]:
    """Yield the real searches of `task`, reduced to keywords or embedded in a long message."""
    for search in generator.choices(task.searches, k=count):
        if text := " ".join(_extract_keywords(search.text)[-4:]):
            yield Search(text, search.relevant_ids, "terse")
    for search in generator.choices(task.searches, k=count // 2):
        message = generator.sample(FILLER_SENTENCES, generator.randint(3, 8))
        message.insert(generator.randint(1, len(message)), f"{search.text.rstrip('.?')}?")
        yield Search(" ".join(message), search.relevant_ids, "long")


def generate_off_topic_searches(
    other_tasks: Sequence[Task], count: int, generator: random.Random
) -> Iterator[Search]:
    """Yield searches of `other_tasks`, single keywords of those, and random letters."""
    for task in generator.choices(other_tasks, k=count) if other_tasks else ():
        text = generator.choice(task.searches).text
        yield Search(text, frozenset(), "off-topic")
        if (keywords := _extract_keywords(text)) and generator.random() < 0.5:
            yield Search(max(keywords, key=len), frozenset(), "off-topic word")
    for _ in range(count // 2):
        lengths = [generator.randint(5, 9) for _ in range(generator.randint(1, 3))]
        words = ("".join(generator.choices(string.ascii_lowercase, k=size)) for size in lengths)
        yield Search(" ".join(words), frozenset(), "nonsense")


def _extract_keywords(text: str) -> list[str]:
    return [word for word in WORD.findall(text.lower()) if word not in STOP_WORDS]
