"""Identify an entry by its content, because an id may later be assigned to another entry.

`learn` stores an entry key with each paraphrase. The key is three digests: of the whole entry, of
its question and section, and of its answer. The last two are empty unless they are unique in the
FAQ, since a shared question or answer does not identify an entry.
"""

from collections import defaultdict
from collections.abc import Iterable

from .readers.ids import compute_paraphrase_key, compute_text_digest

ENTRY_KEY_COLUMN = "entry_key"
DIGEST_LENGTH = 12  # hexadecimal digits
SEPARATOR = "_"

# Entry keys by the digest of an id that the entry once had. An id may quote its question, and an
# index's metadata is also visible to callers who may not read that entry.
FormerKeys = dict[str, str]


class EntryResolver:
    """Maps the ids of one version of an FAQ to entry keys, and entry keys of any version to ids."""

    def __init__(self, entries: Iterable[tuple[str, str, str, str]]) -> None:
        """`entries` has the id, question, answer and section of each entry."""
        self._digests_by_id: dict[str, tuple[str, str, str]] = {}
        self._ids_by_digest: dict[str, list[str]] = defaultdict(list)
        ids_by_question = defaultdict(list)
        for entry_id, question, answer, section in entries:
            question_key = compute_paraphrase_key(question)
            ids_by_question[question_key].append(entry_id)
            title = f"{question_key} {section}"
            digests = (
                _compute_digest(f"entry {title} {answer}"),
                _compute_digest(f"question {title}"),
                _compute_digest(f"answer {answer}") if answer else "",
            )
            self._digests_by_id[entry_id] = digests
            for digest in filter(None, digests):
                self._ids_by_digest[digest].append(entry_id)
        # In a file without ids, the first entry with a repeated question has that question's key.
        self.positional_ids = frozenset(
            key for key, ids in ids_by_question.items() if len(ids) > 1 and key in ids
        )

    def __contains__(self, entry_id: str) -> bool:
        return entry_id in self._digests_by_id

    def compute_entry_key(self, entry_id: str) -> str:
        """Return the key of the entry `entry_id`, which must exist."""
        entry_digest, *part_digests = self._digests_by_id[entry_id]
        unique = [digest if len(self._get_ids(digest)) == 1 else "" for digest in part_digests]
        return SEPARATOR.join([entry_digest, *unique])

    def resolve_id(self, recorded_id: str, entry_key: str) -> str | None:
        """Return the current id of the entry that had `recorded_id` and `entry_key`.

        The entry may since have changed its id, its question or its answer. Returns None if it was
        deleted, or if the match is ambiguous. An empty `entry_key`, as in files of version 0.2,
        matches by id alone, unless that id is positional.
        """
        if not entry_key:
            is_stable = recorded_id in self and recorded_id not in self.positional_ids
            return recorded_id if is_stable else None
        digests = entry_key.split(SEPARATOR)
        if len(digests) != 3:
            return None
        identical, same_question, same_answer = map(self._get_ids, digests)
        if recorded_id in identical:
            return recorded_id
        if len(identical) == 1:
            return identical[0]
        # The same question under another id may be about another product, so the id must match.
        edited = {recorded_id} if same_question == [recorded_id] else set()
        edited.update(same_answer)
        return edited.pop() if len(edited) == 1 else None

    def _get_ids(self, digest: str) -> list[str]:
        return self._ids_by_digest.get(digest, [])


def _compute_digest(text: str) -> str:
    return compute_text_digest(text)[:DIGEST_LENGTH]
