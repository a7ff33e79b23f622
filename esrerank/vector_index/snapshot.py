"""The contents of a store at one point in time: the segments of each index behind one name."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .columns import Rows
from .fields import IndexFields
from .segment import HEADER_DTYPE, MAX_SEQ_NO, Headers, LiveSegment

TITLE_SAMPLE_SIZE = 500


class IndexIdentity(NamedTuple):
    """A concrete index. One that is created again under the same name has another `uuid`."""

    name: str
    uuid: str


class IndexSnapshot(NamedTuple):
    """What the store holds of one concrete index."""

    identity: IndexIdentity
    fields: IndexFields
    segments: tuple[LiveSegment, ...] = ()
    has_titles: bool = False  # whether the first pass over the index is complete
    is_retired: bool = False  # it has been replaced, and serves until its replacement has titles

    @property
    def document_count(self) -> int:
        return sum(segment.document_count for segment in self.segments)

    def get_headers(
        self, shard: int, first_seq_no: int = 0, last_seq_no: int = MAX_SEQ_NO
    ) -> Headers:
        """Return the headers of `shard`'s documents whose `_seq_no` is in the inclusive range."""
        # Indexing and `np.concatenate` copy a structured array by field, at a tenth of this speed.
        headers = [
            live.segment.table.headers.take(live.find_versions(shard, first_seq_no, last_seq_no))
            for live in self.segments
        ]
        return np.frombuffer(b"".join(each.data for each in headers), HEADER_DTYPE)


Snapshot = tuple[IndexSnapshot, ...]


def select_serving_indices(snapshot: Snapshot) -> list[IndexSnapshot]:
    """Return the indices of `snapshot` that searches use, of which no two have the same name."""
    loaded = [index for index in snapshot if index.has_titles]
    current_last = sorted(loaded, key=lambda index: not index.is_retired)
    return list({index.identity.name: index for index in current_last}.values())


def has_other_titles(old: IndexSnapshot, new: IndexSnapshot) -> bool:
    """Return whether most of a sample of the ids in `new` have another title, or none, in `old`."""
    if not new.segments:
        return False
    table = new.segments[0].segment.table
    sample_rows = np.arange(min(TITLE_SAMPLE_SIZE, len(table.headers)))
    old_titles = [b""] * len(sample_rows)
    for live in old.segments:
        positions, rows = live.find_keys(table.headers["key_hash"][sample_rows])
        scatter(old_titles, positions, live.segment.table.titles.get_bytes(rows))
    width = table.titles.values.shape[1]  # the vectors after the first are the paraphrases'
    pairs = zip(old_titles, table.titles.get_bytes(sample_rows), strict=True)
    return 2 * sum(left[:width] != right[:width] for left, right in pairs) > len(sample_rows)


def find_encodings_by_text(indices: Iterable[IndexSnapshot], text_hashes: Rows) -> list[bytes]:
    """Return the encoding that `indices` hold for each of `text_hashes`, or b"" if none."""
    encodings = [b""] * len(text_hashes)
    for segment in (live.segment for index in indices for live in index.segments):
        positions, rows = segment.by_text.find_keys(text_hashes)
        scatter(encodings, positions, segment.table.get_encodings(rows))
    return encodings


def scatter(target: list[Any], positions: Rows, values: Sequence[object]) -> None:
    """Put each of `values` into `target`, at the same element of `positions`."""
    for position, value in zip(positions.tolist(), values, strict=True):
        target[position] = value
