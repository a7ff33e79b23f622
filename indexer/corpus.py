"""Group rows into entries, each with a canonical question and its paraphrases.

The rows of one entry can be anywhere in any file, so they are grouped in a temporary SQLite
database. Memory use stays flat, and every row is validated before the engine is contacted.
"""

import hashlib
import math
import random
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from esrerank.errors import InputError

from .database import open_temporary_database
from .entry_keys import ENTRY_KEY_COLUMN, EntryResolver, FormerKeys
from .groups import find_root, merge_groups
from .readers import Row, strip_html
from .readers.ids import compute_paraphrase_key, compute_text_digest
from .redaction import iter_words, load_common_words, redact_text
from .spreadsheets import unescape_formula

MAX_ID_BYTES = 512  # the engine's limit
MAX_REPORTED_ERRORS = 5
QUESTION_BODY_FIELD = "question_body"
LEARNED_ROW_COLUMN = "sessions"  # every version of `learn` writes it
FRAGMENT_SEPARATOR = "#"  # in the id of a page's question

# Receives the ids that do not identify an entry. The result may have other ids too.
FormerKeyLookup = Callable[[Collection[str]], FormerKeys]

SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -100000;
    CREATE TABLE entries (
        id TEXT UNIQUE, question TEXT, answer TEXT, extra BLOB, location TEXT, body TEXT
    );
    CREATE TABLE paraphrases (
        id TEXT, text TEXT, private INT, key TEXT, votes INT, PRIMARY KEY (id, text)
    ) WITHOUT ROWID;
    CREATE TABLE duplicate_bodies (id TEXT, text TEXT);
    CREATE INDEX duplicate_bodies_by_id ON duplicate_bodies (id);
"""
# A paraphrase that is also in the FAQ's own files is not private.
ON_PARAPHRASE_CONFLICT = """
    ON CONFLICT DO UPDATE SET
    private = private AND excluded.private, votes = votes + excluded.votes
"""
# Each row of a duplicates file is a vote. A paraphrase stays with the entries that have the most.
DELETE_OUTVOTED = """
    DELETE FROM paraphrases WHERE private AND (id, key) IN (
        SELECT id, key FROM (
            SELECT id, key, sum(votes) < max(sum(votes)) OVER (PARTITION BY key) AS outvoted
            FROM paraphrases JOIN entries USING (id) GROUP BY id, key
        ) WHERE outvoted
    )
"""


class Entry(NamedTuple):
    """The content of one document."""

    id: str
    question: str
    answer: str
    extra: bytes  # the other columns, as a JSON object
    source_location: str
    paraphrases: list[str]  # without the question
    private_paraphrases: list[str]  # the subset that came only from `--duplicates`
    redacted_paraphrases: Sequence[str] = ()  # what may be indexed and embedded of that subset
    question_body: str = ""  # a forum question's text, or a mail thread's first message
    duplicate_bodies: Sequence[str] = ()  # those of the rows that were merged into this entry

    @property
    def public_texts(self) -> list[str]:
        """The question, and then the editor's paraphrases."""
        return [self.question, *sorted({*self.paraphrases}.difference(self.private_paraphrases))]

    @property
    def encodable_paraphrases(self) -> list[str]:
        """The paraphrases that a model may embed or be tuned on."""
        return [*self.public_texts[1:], *self.redacted_paraphrases]

    @property
    def question_bodies(self) -> list[str]:
        """The entry's own question body, if any, and then those of its duplicates."""
        return [body for body in (self.question_body, *self.duplicate_bodies) if body]


class _EntryRecord(NamedTuple):
    """A row of the `entries` table."""

    id: str
    question: str
    answer: str
    extra: bytes
    location: str
    body: str


class _DuplicateLink(NamedTuple):
    entry_id: str
    target_reference: str  # an id, or a question's text
    is_public: bool  # whether the entry is kept if the target is missing


class Counts(msgspec.Struct):
    """The size of a corpus. The field names are stored in the index's metadata."""

    entries: int = 0
    answers: int = 0
    duplicates: int = 0
    private_duplicates: int = 0


@contextmanager
def build_corpus(
    rows: Iterable[Row],
    duplicates: Iterable[Row] = (),
    fetch_former_keys: FormerKeyLookup = lambda _: {},
) -> Iterator["Corpus"]:
    """Yield the corpus of the FAQ's `rows`, with the private paraphrases in `duplicates`.

    `fetch_former_keys` is called at most once, if an id in `duplicates` may have changed.
    """
    with open_temporary_database("the rows") as database:
        yield Corpus(database, rows, duplicates, fetch_former_keys)


class Corpus:
    """The entries of one run. It can be iterated any number of times."""

    def __init__(
        self,
        database: sqlite3.Connection,
        rows: Iterable[Row],
        duplicates: Iterable[Row],
        fetch_former_keys: FormerKeyLookup,
    ) -> None:
        self.extra_columns: dict[str, bool] = {}  # whether each contains JSON objects
        self.skipped_links = self.folded_count = self.outvoted_count = 0
        self.has_html = self.has_question_bodies = self.has_duplicates_file = False
        self.unresolved_locations: list[str] = []  # of paraphrases that were not applied
        self.former_keys: FormerKeys = {}  # for the ids that `duplicates` still uses
        database.executescript(SCHEMA)
        self._execute = database.execute
        self._links: list[_DuplicateLink] = []
        self._errors: list[str] = []
        for row in rows:
            self._add_row(row)
        if self._errors:
            raise InputError("; ".join(self._errors))
        deferred_rows = []
        for row in duplicates:
            self.has_duplicates_file = True
            if self._has_unstable_id(row):
                deferred_rows.append(row)
            else:
                self._add_duplicate_row(row)
        if deferred_rows:
            self._add_rows_with_unstable_ids(deferred_rows, fetch_former_keys)
        self._fold_linked_entries()
        if self.has_duplicates_file:
            self.outvoted_count = self._execute(DELETE_OUTVOTED).rowcount
        self.counts, self.digest = self._compute_counts_and_digest()

    def __iter__(self) -> Iterator[Entry]:
        """Yield the entries in the order of the files."""
        for entry in self._iter_stored_entries():
            yield self._add_redacted_paraphrases(entry) if entry.private_paraphrases else entry

    def redact(self, text: str) -> str:
        """Return the words of a customer's `text` that may be indexed, without any numbers."""
        return redact_text(text, self._vocabulary)

    def hold_out(self, fraction: float, seed: int) -> list[tuple[str, str]]:
        """Remove a random `fraction` of the paraphrases, and return them as (entry id, text)."""
        entries = self._iter_stored_entries()
        paraphrases = [(entry.id, text) for entry in entries for text in entry.paraphrases]
        count = math.ceil(fraction * len(paraphrases))
        indices = random.Random(seed).sample(range(len(paraphrases)), count)
        removed = [paraphrases[index] for index in sorted(indices)]
        for paraphrase in removed:
            self._execute("DELETE FROM paraphrases WHERE id = ? AND text = ?", paraphrase)
        self.counts, self.digest = self._compute_counts_and_digest()
        vars(self).pop("_vocabulary", None)
        return removed

    @cached_property
    def _vocabulary(self) -> set[str]:
        """The words that may be indexed: common ones, and those that the FAQ itself publishes."""
        vocabulary = set(load_common_words())
        for entry in self._iter_stored_entries():
            vocabulary |= _collect_public_words(entry)
        return vocabulary

    def _add_redacted_paraphrases(self, entry: Entry) -> Entry:
        entry_words = _collect_public_words(entry)
        redacted = (
            redact_text(text, self._vocabulary, entry_words) for text in entry.private_paraphrases
        )
        # They are sorted again, since their original order depends on the removed words.
        return entry._replace(redacted_paraphrases=sorted(filter(None, redacted)))

    def _iter_stored_entries(self) -> Iterator[Entry]:
        """Yield the entries without their redacted paraphrases."""
        joined_rows = self._execute(
            "SELECT entries.*, text, private FROM entries LEFT JOIN paraphrases USING (id) "
            "ORDER BY entries.rowid"
        )
        for entry_id, group in groupby(joined_rows, itemgetter(0)):
            rows = list(group)
            record = _EntryRecord._make(rows[0][:-2])
            paraphrases = sorted(row[-2:] for row in rows if row[-2] not in (None, record.question))
            yield Entry(
                entry_id,
                record.question,
                record.answer,
                record.extra,
                record.location,
                paraphrases=[text for text, _ in paraphrases],
                private_paraphrases=[text for text, is_private in paraphrases if is_private],
                question_body=record.body,
                duplicate_bodies=self._get_duplicate_bodies(record),
            )

    def _add_row(self, row: Row) -> None:
        if len(row.id.encode()) > MAX_ID_BYTES:
            self._report_error(f"{row.where}: the id is longer than {MAX_ID_BYTES} bytes")
        extra, body = dict(row.extra), row.question_body
        if not body and isinstance(extra.get(QUESTION_BODY_FIELD), str):
            body = extra.pop(QUESTION_BODY_FIELD)
        for column, value in extra.items():
            self.extra_columns[column] = self.extra_columns.get(column) or _contains_object(value)
        self.has_html = self.has_html or strip_html(row.answer) != row.answer
        self.has_question_bodies = self.has_question_bodies or bool(body)
        entry_id = row.id or compute_paraphrase_key(row.question)
        extra_json = msgspec.json.encode(extra, order="sorted")
        record = _EntryRecord(entry_id, row.question, row.answer, extra_json, row.where, body)
        if not self._insert_record(record):
            existing = self._get_record(entry_id)
            if row.id:
                self._merge_records(existing, record)
            elif (existing.answer, existing.extra) != (row.answer, extra_json):
                # The same question has another answer, so it needs another id.
                entry_id = compute_text_digest(f"{entry_id} {row.answer} {extra_json.decode()}")
                self._insert_record(record._replace(id=entry_id))
            else:
                self._add_duplicate_body(entry_id, body)
        if row.duplicate_of:
            self._links.append(_DuplicateLink(entry_id, row.duplicate_of, row.public))

    def _merge_records(self, existing: _EntryRecord, new: _EntryRecord) -> None:
        """Keep the first row with an answer as canonical: one without may be a customer's text."""
        duplicate = new
        if new.answer and not existing.answer:
            self._execute(
                "UPDATE entries SET (question, answer, extra, location, body) = (?, ?, ?, ?, ?) "
                "WHERE id = ?",
                (new.question, new.answer, new.extra, new.location, new.body, new.id),
            )
            duplicate = existing
        elif new.answer and new.answer.split() != existing.answer.split():
            conflict = f"the id {new.id!r} has a different answer in {existing.location}"
            self._report_error(f"{new.location}: {conflict}")
        self._add_paraphrase(new.id, duplicate.question)
        self._add_duplicate_body(new.id, duplicate.body)

    def _has_unstable_id(self, row: Row) -> bool:
        """Return whether `row` names its entry only by an id that an edit of the FAQ can change."""
        if row.extra.get(ENTRY_KEY_COLUMN):
            return False
        return FRAGMENT_SEPARATOR in row.id + row.duplicate_of or self._has_positional_id(row)

    def _has_positional_id(self, row: Row) -> bool:
        return LEARNED_ROW_COLUMN in row.extra and row.id in self._entry_resolver.positional_ids

    def _add_rows_with_unstable_ids(self, rows: list[Row], fetch_keys: FormerKeyLookup) -> None:
        """Add `rows` of `--duplicates` to the entries that their ids meant in an earlier index."""
        references = {
            unescape_formula(reference)
            for row in rows
            for reference in (row.id, row.duplicate_of)
            if FRAGMENT_SEPARATOR in reference or self._has_positional_id(row)
        }
        resolver = self._entry_resolver
        known_keys = fetch_keys({id_ for id_ in references if not resolver.resolve_id(id_, "")})
        current_ids: dict[str, str] = {}  # empty if the entry is gone or ambiguous
        for reference in references:
            digest = compute_text_digest(reference)
            if entry_key := known_keys.get(digest):
                self.former_keys[digest] = entry_key
                current_ids[reference] = resolver.resolve_id(reference, entry_key) or ""
        for row in rows:
            entry_id, target_id = (
                current_ids.get(unescape_formula(id_), id_) for id_ in (row.id, row.duplicate_of)
            )
            current_id = self._find_entry_id(target_id if row.duplicate_of else entry_id)
            if current_id is None:
                self._skip_unresolved_row(row)
            elif not row.duplicate_of and unescape_formula(row.id) in current_ids:
                self._add_paraphrase(current_id, row.question, is_private=True)
            else:
                current_row = msgspec.structs.replace(row, id=entry_id, duplicate_of=target_id)
                self._add_duplicate_row(current_row)

    def _skip_unresolved_row(self, row: Row) -> None:
        self.skipped_links += 1
        self.unresolved_locations.append(row.where)

    def _add_duplicate_row(self, row: Row) -> None:
        """Add a row of `--duplicates`. Its question body is private too, and is never read."""
        if LEARNED_ROW_COLUMN in row.extra or ENTRY_KEY_COLUMN in row.extra:
            self._add_learned_row(row)
            return
        # A ticket's id may equal an entry's by coincidence, so the questions must match too.
        entry_id = self._find_entry_id(row.id) if row.duplicate_of else None
        if entry_id and _has_question(self._get_record(entry_id), row.question):
            self._links.append(_DuplicateLink(entry_id, row.duplicate_of, is_public=True))
        elif entry_id := self._find_entry_id(row.duplicate_of or row.id):
            self._add_paraphrase(entry_id, row.question, is_private=True)
        else:
            self.skipped_links += 1

    def _add_learned_row(self, row: Row) -> None:
        """Add a row that `learn` wrote, whose id may since have been assigned to another entry."""
        recorded_id = self._find_entry_id(row.id) or unescape_formula(row.id)
        entry_key = str(row.extra.get(ENTRY_KEY_COLUMN, ""))
        if entry_id := self._entry_resolver.resolve_id(recorded_id, entry_key):
            self._add_paraphrase(entry_id, row.question, is_private=True)
        else:
            self._skip_unresolved_row(row)

    @cached_property
    def _entry_resolver(self) -> EntryResolver:
        rows = self._execute("SELECT id, question, answer, extra FROM entries ORDER BY rowid")
        return EntryResolver(
            (entry_id, question, answer, str(msgspec.json.decode(extra).get("section", "")))
            for entry_id, question, answer, extra in rows
        )

    def _fold_linked_entries(self) -> None:
        """Fold each linked entry into the root of its chain. A cycle keeps one entry."""
        parents: dict[str, str] = {}
        orphan_ids = set()
        for entry_id, target_reference, is_public in self._links:
            if (target_id := self._find_entry_id(target_reference)) is None:
                self.skipped_links += 1
                if not is_public:
                    orphan_ids.add(entry_id)
            elif entry_id in parents:  # it duplicates two entries, which must not be merged
                self._add_paraphrase(target_id, self._get_record(entry_id).question)
            else:
                merge_groups(parents, entry_id, target_id)
        for entry_id in parents:
            self._fold_entry(self._get_record(entry_id), find_root(parents, entry_id))
        self.folded_count = len(parents)
        # Otherwise, deleting an entry would publish its customers' paraphrases as entries.
        for entry_id in orphan_ids:
            self._execute("DELETE FROM entries WHERE id = ? AND answer = ''", [entry_id])

    def _fold_entry(self, record: _EntryRecord, root_id: str) -> None:
        """Move `record`'s texts to the entry `root_id`, and delete `record`."""
        self._execute(
            "INSERT INTO paraphrases SELECT ?, text, private, key, votes FROM paraphrases "
            f"WHERE id = ? {ON_PARAPHRASE_CONFLICT}",
            (root_id, record.id),
        )
        self._execute("DELETE FROM paraphrases WHERE id = ?", [record.id])
        self._add_paraphrase(root_id, record.question)
        self._execute("UPDATE duplicate_bodies SET id = ? WHERE id = ?", (root_id, record.id))
        self._add_duplicate_body(root_id, record.body)
        self._execute(
            "UPDATE entries SET answer = ? WHERE id = ? AND answer = ''", (record.answer, root_id)
        )
        self._execute("DELETE FROM entries WHERE id = ?", [record.id])

    def _insert_record(self, record: _EntryRecord) -> bool:
        """Insert `record` unless its id exists, and return whether it was inserted."""
        cursor = self._execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?, ?)", record)
        return cursor.rowcount > 0

    def _get_record(self, entry_id: str) -> _EntryRecord:
        cursor = self._execute("SELECT * FROM entries WHERE id = ?", [entry_id])
        return _EntryRecord._make(cursor.fetchone())

    def _add_paraphrase(self, entry_id: str, text: str, *, is_private: bool = False) -> None:
        votes = int(is_private)
        self._execute(
            f"INSERT INTO paraphrases VALUES (?, ?, ?, ?, ?) {ON_PARAPHRASE_CONFLICT}",
            (entry_id, text, is_private, compute_paraphrase_key(text), votes),
        )

    def _add_duplicate_body(self, entry_id: str, body: str) -> None:
        if body:
            self._execute("INSERT INTO duplicate_bodies VALUES (?, ?)", (entry_id, body))

    def _get_duplicate_bodies(self, record: _EntryRecord) -> list[str]:
        if not self.has_question_bodies:
            return []
        rows = self._execute("SELECT text FROM duplicate_bodies WHERE id = ?", [record.id])
        return sorted({text for (text,) in rows} - {record.body})

    def _find_entry_id(self, reference: str) -> str | None:
        """Resolve `reference`: an id, or the question of an entry whose file gave it no id."""
        for entry_id in (reference, unescape_formula(reference), compute_paraphrase_key(reference)):
            if self._execute("SELECT 1 FROM entries WHERE id = ?", [entry_id]).fetchone():
                return entry_id
        return None

    def _compute_counts_and_digest(self) -> tuple[Counts, str]:
        """The digest is a sum of hashes, so it does not depend on the order of the entries."""
        counts, hash_sum = Counts(), 0
        for entry in self._iter_stored_entries():
            counts.entries += 1
            counts.answers += bool(entry.answer)
            counts.duplicates += len(entry.paraphrases)
            counts.private_duplicates += len(entry.private_paraphrases)
            content = msgspec.msgpack.encode(entry._replace(source_location=""))
            hash_sum += int.from_bytes(hashlib.sha256(content).digest())
        return counts, f"{hash_sum:x}"

    def _report_error(self, message: str) -> None:
        if len(self._errors) == MAX_REPORTED_ERRORS:
            raise InputError("; ".join([*self._errors, "and more"]))
        self._errors.append(message)


def _has_question(record: _EntryRecord, question: str) -> bool:
    """Return whether `record` asks `question`, which in version 0.2 lacked a guide's title."""
    title = str(msgspec.json.decode(record.extra).get("title", "")).rstrip(":")
    record_texts = (record.question, record.question.removeprefix(f"{title}: "))
    record_keys = set(map(compute_paraphrase_key, record_texts))
    keys = map(compute_paraphrase_key, (question, unescape_formula(question)))
    return not record_keys.isdisjoint(keys)


def _collect_public_words(entry: Entry) -> set[str]:
    texts = [*entry.public_texts, strip_html(entry.answer), *entry.question_bodies]
    return set(iter_words(" ".join(texts)))


def _contains_object(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_contains_object, value))
    return isinstance(value, dict)
