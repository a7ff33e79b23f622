"""A segment: an immutable file of documents, with their vectors and secondary indices.

As in Lucene, a write adds a small segment and marks the rows that it replaces as deleted, and
merges keep the segments few. A segment holds hashes, vectors and ids, but no text.
"""

import hashlib
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..model import codec
from ..ranking.distance import VectorMatrix
from .columns import (
    Array,
    ColumnWriter,
    Mask,
    RaggedArray,
    Rows,
    SortedKeys,
    compute_offsets,
    map_columns,
    write_columns,
)
from .hamming import HammingIndex, quantize_binary, write_ivf

SUFFIX = ".segment"
SEQ_NO_BITS = 48  # of a log position; the bits above them hold the shard's number
MAX_SEQ_NO = 2**SEQ_NO_BITS - 1
NO_OWNER = -1  # of a zero vector, which stands for a passage that the model cannot read
HEADER_DTYPE = np.dtype(
    [
        ("key_hash", "<i8"),
        ("text_hash", "<i8"),
        ("seq_no", "<i8"),
        ("primary_term", "<i8"),
        ("shard", "<i4"),
        ("is_body_pending", "?"),
    ],
)

Headers = NDArray[np.void]


class RoutedId(NamedTuple):
    """Identifies a document within an index, whose shards may each have the same `id`."""

    id: str
    routing: str | None = None


class Record(NamedTuple):
    """One version of a document, as it is stored."""

    key: RoutedId
    encoding: bytes
    seq_no: int
    primary_term: int = 1
    shard: int = 0
    partitions: Sequence[str] = ()
    text_hash: int = 0  # of what was encoded, so that an unchanged text is not encoded again
    is_body_pending: bool = False  # only the title has been encoded so far


def compute_hashes(values: Iterable[object]) -> Rows:
    """Return a 64-bit hash of each of `values`, which is the same in every process."""
    encoded = map(msgspec.msgpack.encode, values)
    digests = [hashlib.blake2b(each, digest_size=8).digest() for each in encoded]
    return np.frombuffer(b"".join(digests), "<i8")


def hash_partitions(values: Iterable[str]) -> Rows:
    """Return the hashes of `values`, ignoring case, since a keyword field's normalizer may."""
    return compute_hashes({value.casefold() for value in values})


class DocumentTable(NamedTuple):
    """Documents by column. Each column has a row for each document."""

    headers: Headers
    keys: RaggedArray  # each RoutedId, in MessagePack
    metadata: RaggedArray  # each encoding, less its vectors
    partitions: RaggedArray
    titles: RaggedArray
    passages: RaggedArray

    @classmethod
    def from_records(cls, records: Sequence[Record], dimensions: int) -> "DocumentTable":
        """Return a table of `records`, whose vectors have `dimensions` components."""
        headers = np.empty(len(records), HEADER_DTYPE)
        headers["key_hash"] = compute_hashes(record.key for record in records)
        for name in ("text_hash", "seq_no", "primary_term", "shard", "is_body_pending"):
            headers[name] = [getattr(record, name) for record in records]
        parts = [codec.split_encoding(record.encoding) for record in records]
        metadata, titles, passages = zip(*parts, strict=True)
        keys = [msgspec.msgpack.encode(record.key) for record in records]
        partitions = [hash_partitions(record.partitions).tobytes() for record in records]
        return cls(
            headers,
            RaggedArray.from_bytes(keys, np.uint8),
            RaggedArray.from_bytes(metadata, np.uint8),
            RaggedArray.from_bytes(partitions, "<i8"),
            RaggedArray.from_bytes(titles, np.int8, dimensions),
            RaggedArray.from_bytes(passages, np.int8, dimensions),
        )

    @property
    def vector_count(self) -> int:
        return len(self.titles.values) + len(self.passages.values)

    def get_keys(self, rows: Rows) -> list[RoutedId]:
        """Return the key of each of `rows`."""
        return list(map(_KEY_DECODER.decode, self.keys.get_bytes(rows)))

    def get_encodings(self, rows: Rows) -> list[bytes]:
        """Return the encoding of each of `rows`."""
        parts = (column.get_bytes(rows) for column in (self.metadata, self.titles, self.passages))
        return list(map(codec.join_encoding, *parts))


class VectorColumn(NamedTuple):
    """The vectors of a segment's titles, or of its passages, ready to be searched."""

    by_document: RaggedArray
    owners: NDArray[np.int32]  # for each vector, its document's row or NO_OWNER
    matrix: VectorMatrix
    hamming_index: HammingIndex


class Segment:
    """The segment file at `path`, mapped into memory."""

    def __init__(self, path: Path) -> None:
        columns = map_columns(path)

        def get_parts(name: str, parts: Sequence[str]) -> list[Array]:
            return [columns[f"{name}.{part}"] for part in parts]

        def open_vector_column(name: str) -> VectorColumn:
            vectors = getattr(self.table, name)
            owners, codes, ivf = get_parts(name, ("owners", "codes", "ivf"))
            return VectorColumn(
                vectors, owners, VectorMatrix(vectors.values), HammingIndex(codes, ivf)
            )

        self.path = path
        self.table = DocumentTable(
            columns["headers"],
            *(RaggedArray(*get_parts(name, RaggedArray._fields)) for name in _RAGGED_COLUMNS),
        )
        self.titles, self.passages = map(open_vector_column, _VECTOR_COLUMNS)
        self.by_key = SortedKeys(*get_parts("by_key", SortedKeys._fields))
        self.by_text = SortedKeys(*get_parts("by_text", SortedKeys._fields))
        self.by_position = SortedKeys(*get_parts("by_position", SortedKeys._fields))
        self.by_partition = SortedKeys(*get_parts("by_partition", SortedKeys._fields))


@dataclass(frozen=True, eq=False)
class LiveSegment:
    """A segment at one point in time. `is_live` is false for its deleted documents."""

    segment: Segment
    is_live: Mask

    @classmethod
    def from_segment(cls, segment: Segment) -> "LiveSegment":
        """Return `segment` with no document deleted."""
        return cls(segment, np.ones(len(segment.table.headers), bool))

    @cached_property
    def document_count(self) -> int:
        return int(np.count_nonzero(self.is_live))

    @cached_property
    def pending_body_count(self) -> int:
        return int(np.count_nonzero(self.segment.table.headers["is_body_pending"] & self.is_live))

    @cached_property
    def packed_mask(self) -> bytes:
        """`is_live`, as the manifest stores it."""
        return np.packbits(self.is_live).tobytes()

    @cached_property
    def excluded_vector_rows(self) -> list[Rows]:
        """For the titles and for the passages, the vectors that a search must skip."""
        columns = (self.segment.titles, self.segment.passages)
        return [np.flatnonzero(~self.is_searchable(column.owners)) for column in columns]

    def is_searchable(self, owners: NDArray[np.int32]) -> Mask:
        """Return whether each of `owners`, from a vector column, is a live document."""
        return self.is_live[owners] & (owners != NO_OWNER)

    def delete_rows(self, rows: Rows) -> "LiveSegment":
        """Return this segment with `rows` deleted too."""
        if not len(rows):
            return self
        is_live = self.is_live.copy()
        is_live[rows] = False
        return LiveSegment(self.segment, is_live)

    def find_keys(self, key_hashes: Rows) -> tuple[Rows, Rows]:
        """Return the positions of those of `key_hashes` that are live here, and their rows."""
        positions, rows = self.segment.by_key.find_keys(key_hashes)
        is_live = self.is_live[rows]
        return positions[is_live], rows[is_live]

    def find_versions(self, shard: int, first_seq_no: int, last_seq_no: int) -> Rows:
        """Return the live rows of `shard` whose `_seq_no` is in the given inclusive range."""
        base = shard << SEQ_NO_BITS
        rows = self.segment.by_position.find_range(base + first_seq_no, base + last_seq_no)
        return rows[self.is_live[rows]]

    def find_partitions(self, partition_hashes: Rows) -> Rows:
        """Return the live rows that are in any of the given partitions, in ascending order."""
        ranges = [self.segment.by_partition.find_range(key, key) for key in partition_hashes]
        rows = ranges[0] if len(ranges) == 1 else np.unique(np.concatenate([_NO_ROWS, *ranges]))
        return rows[self.is_live[rows]]


def make_segment_path(directory: Path) -> Path:
    """Return a path in `directory` that no segment has had."""
    return directory / f"{secrets.token_hex(8)}{SUFFIX}"


def write_segment(path: Path, sources: Sequence[tuple[DocumentTable, Mask]]) -> Segment:
    """Write the rows that each mask of `sources` selects from its table to `path`, in order.

    At least one row must be selected. Vectors are copied in chunks, so a merge needs little memory.
    """
    with write_columns(path) as writer:
        _write_headers(writer, np.concatenate([table.headers[mask] for table, mask in sources]))
        for name in _RAGGED_COLUMNS:
            _write_ragged_column(
                writer, name, [(getattr(table, name), mask) for table, mask in sources]
            )
    return Segment(path)


def _write_headers(writer: ColumnWriter, headers: Headers) -> None:
    writer.write_array("headers", headers)
    positions = headers["shard"].astype(np.int64) << SEQ_NO_BITS | headers["seq_no"]
    _write_sorted_keys(writer, "by_key", SortedKeys.from_keys(headers["key_hash"]))
    _write_sorted_keys(writer, "by_text", SortedKeys.from_keys(headers["text_hash"]))
    _write_sorted_keys(writer, "by_position", SortedKeys.from_keys(positions))


def _write_ragged_column(
    writer: ColumnWriter, name: str, sources: Sequence[tuple[RaggedArray, Mask]]
) -> None:
    """Write the selected rows of `sources` as the column `name`, with the indices built on it."""

    def iter_chunks() -> Iterator[Array]:
        return (chunk for column, mask in sources for chunk in column.iter_values(mask))

    lengths = np.concatenate([np.diff(column.offsets)[mask] for column, mask in sources])
    writer.write_array(f"{name}.offsets", compute_offsets(lengths))
    writer.write_chunks(f"{name}.values", iter_chunks(), like=sources[0][0].values)
    if name == "partitions":
        keys, rows = np.concatenate([*iter_chunks()]), np.arange(len(lengths)).repeat(lengths)
        _write_sorted_keys(writer, "by_partition", SortedKeys.from_keys(keys, rows))
    elif name in _VECTOR_COLUMNS:
        owners = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        owners[np.concatenate([~chunk.any(axis=1) for chunk in iter_chunks()])] = NO_OWNER
        codes = np.concatenate([quantize_binary(chunk) for chunk in iter_chunks()])
        writer.write_array(f"{name}.owners", owners)
        writer.write_array(f"{name}.codes", codes)
        with writer.open_column(f"{name}.ivf", np.dtype(np.uint8)) as file:
            write_ivf(codes, file.write)


def _write_sorted_keys(writer: ColumnWriter, name: str, index: SortedKeys) -> None:
    for part, array in index._asdict().items():
        writer.write_array(f"{name}.{part}", array)


_KEY_DECODER = msgspec.msgpack.Decoder(RoutedId)
_NO_ROWS = np.empty(0, np.int64)
_RAGGED_COLUMNS = DocumentTable._fields[1:]
_VECTOR_COLUMNS = ("titles", "passages")
