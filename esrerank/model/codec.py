"""The stored form of a document: its vectors, and the hashes of its terms.

Everything shares one `binary` value, since the engine sorts a field's values. docs/formats.md has
the layout.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pybase64 import b64decode, b64encode_as_string

from .manifest import Manifest

FIELD = "esrerank_encoding"
ID_FIELD = "esrerank_id"  # `_id` as a doc value: reading `_id` itself unpacks the whole document
FORMAT = 3

HEADER_DTYPE = np.dtype(
    [
        ("format", "u1"),
        ("fingerprint", "V8"),
        ("title_vector_count", "u1"),  # of the title, and then of its paraphrases
        ("has_paraphrases", "u1"),  # whether any of those vectors is a paraphrase's
        ("has_lost_paraphrases", "u1"),  # another model encoded them, and their text is unknown
        ("has_body", "u1"),  # whether the body was read, even if it was empty
        ("passage_count", "<u2"),
        ("title_term_count", "<u2"),  # both counts include the separators
        ("body_term_count", "<u4"),
    ]
)
HEADER_SIZE = HEADER_DTYPE.itemsize
TERM_DTYPE = np.dtype("<u2")
SEPARATOR = 0  # ends each list of terms
TITLE_TERM_LISTS = 2  # the title's own terms, and then its code kinds and paraphrase terms

Vectors = NDArray[np.int8]
TermHashes = NDArray[np.uint16]
Indices = NDArray[np.int64]
NO_VECTORS: Vectors = np.empty((0, 1), np.int8)


class TitleSection(NamedTuple):
    """The part of an encoding that does not depend on the body."""

    vectors: Vectors
    terms: Sequence[int]
    extra_terms: Sequence[int]  # the title's code kinds, and the terms of its public paraphrases
    has_paraphrases: bool = False
    has_lost_paraphrases: bool = False


class BodySection(NamedTuple):
    vectors: Vectors  # one for each passage; zeros if the model can read none of its text
    terms: Sequence[Sequence[int]]  # one list for each passage
    is_read: bool = True  # False if the vectors are only an earlier format's summary of the body


class EncodingBatch(NamedTuple):
    """The contents of several encodings, concatenated."""

    headers: NDArray[np.void]
    vectors: Vectors  # for each document, its title vectors and then its passage vectors
    terms: TermHashes  # for each document, its title's lists and then one list for each passage

    def get_vector_groups(self) -> Indices:
        """Return, for each vector, twice its document's index, plus 1 if it is a passage's."""
        return _repeat_groups(self.headers["title_vector_count"], self.headers["passage_count"])

    def get_term_groups(self) -> Indices:
        """Return, for each term, twice its document's index, plus 1 if it is a passage's."""
        return _repeat_groups(self.headers["title_term_count"], self.headers["body_term_count"])


class DocumentVectors(NamedTuple):
    """Vectors for the nearest-neighbor search. An owner is the index of a vector's document."""

    title_vectors: Vectors
    title_owners: Indices
    passage_vectors: Vectors
    passage_owners: Indices


def decode_base64(value: str) -> bytes:
    """Return the bytes of the doc value `value`, or b"" if it is not Base64."""
    try:
        return b64decode(value + "=" * (-len(value) % 4))  # OpenSearch omits the padding
    except ValueError:
        return b""


def encode_base64(encoding: bytes) -> str:
    """Return `encoding` as the value of a `binary` field."""
    return b64encode_as_string(encoding)


def pack_encoding(fingerprint: bytes, title: TitleSection, body: BodySection | None) -> bytes:
    """Return the encoding of `title` and `body`, by the model that has `fingerprint`."""
    body = body or BodySection(title.vectors[:0], [], is_read=False)
    title_terms = _join_term_lists([title.terms, title.extra_terms])
    body_terms = _join_term_lists(body.terms)
    header = np.zeros((), HEADER_DTYPE)
    header["format"] = FORMAT
    header["fingerprint"] = fingerprint
    header["title_vector_count"] = len(title.vectors)
    header["has_paraphrases"] = title.has_paraphrases
    header["has_lost_paraphrases"] = title.has_lost_paraphrases
    header["has_body"] = body.is_read
    header["passage_count"] = len(body.vectors)
    header["title_term_count"] = len(title_terms)
    header["body_term_count"] = len(body_terms)
    sections = (header, title.vectors, body.vectors, title_terms, body_terms)
    return b"".join(section.tobytes() for section in sections)


def unpack_title(encoding: bytes) -> TitleSection | None:
    """Return the title section of `encoding`, or None unless it is an intact value of format 3."""
    if not (dimensions := _infer_dimensions(encoding)):
        return None
    batch = unpack_encodings([encoding], dimensions)
    header = batch.headers[0]
    terms = batch.terms[: header["title_term_count"] - 1].tolist()
    title_end = terms.index(SEPARATOR)
    return TitleSection(
        batch.vectors[: header["title_vector_count"]],
        terms[:title_end],
        terms[title_end + 1 :],
        bool(header["has_paraphrases"]),
        bool(header["has_lost_paraphrases"]),
    )


def unpack_encodings(encodings: Sequence[bytes], dimensions: int) -> EncodingBatch:
    """Return the contents of `encodings`, each of which is current or b""."""
    encodings = [encoding or _EMPTY_ENCODING for encoding in encodings]
    headers = np.frombuffer(b"".join([each[:HEADER_SIZE] for each in encodings]), HEADER_DTYPE)
    vector_counts = headers["passage_count"].astype(np.int64) + headers["title_vector_count"]
    spans = list(zip(encodings, (HEADER_SIZE + dimensions * vector_counts).tolist(), strict=True))
    vectors = np.frombuffer(b"".join([each[HEADER_SIZE:end] for each, end in spans]), np.int8)
    terms = np.frombuffer(b"".join([each[end:] for each, end in spans]), TERM_DTYPE)
    return EncodingBatch(headers, vectors.reshape(-1, dimensions), terms)


def extract_vectors(encodings: Sequence[bytes], dimensions: int) -> DocumentVectors:
    """Return the vectors of `encodings`, each of which is current or b"". Owners ascend."""
    batch = unpack_encodings(encodings, dimensions)
    owners, is_passage = np.divmod(batch.get_vector_groups(), 2)
    is_title = is_passage == 0
    is_readable_passage = ~is_title & batch.vectors.any(axis=1)
    return DocumentVectors(
        batch.vectors[is_title],
        owners[is_title],
        batch.vectors[is_readable_passage],
        owners[is_readable_passage],
    )


def is_from_model(encoding: bytes, manifest: Manifest) -> bool:
    """Return whether the model of `manifest` wrote `encoding`, in any format."""
    return encoding[_FINGERPRINT_SLICE].hex() == manifest.fingerprint


def is_current(encoding: bytes, manifest: Manifest) -> bool:
    """Return whether `encoding` is an intact value of format 3 from the model of `manifest`."""
    if not is_from_model(encoding, manifest):
        return False
    return _infer_dimensions(encoding, manifest.dimensions) == manifest.dimensions


def has_body(encoding: bytes) -> bool:
    """Return whether the document's body was read into the current `encoding`."""
    return bool(encoding and _read_header(encoding)["has_body"])


def remove_body(encoding: bytes) -> bytes:
    """Return the current `encoding` without anything that was derived from the body."""
    if not encoding:
        return encoding
    metadata, title_vectors, _ = split_encoding(encoding)
    header = np.frombuffer(metadata, HEADER_DTYPE, count=1).copy()
    header["has_body"] = header["passage_count"] = header["body_term_count"] = 0
    title_terms_end = HEADER_SIZE + TERM_DTYPE.itemsize * int(header["title_term_count"][0])
    return header.tobytes() + title_vectors + metadata[HEADER_SIZE:title_terms_end]


def split_encoding(encoding: bytes) -> tuple[bytes, bytes, bytes]:
    """Return the metadata, the title vectors and the passage vectors of the current `encoding`."""
    title_vector_count, passage_count, *term_counts = _read_counts(encoding)
    terms_start = len(encoding) - TERM_DTYPE.itemsize * sum(term_counts)
    vector_size = (terms_start - HEADER_SIZE) // max(1, title_vector_count + passage_count)
    passages_start = HEADER_SIZE + title_vector_count * vector_size
    metadata = encoding[:HEADER_SIZE] + encoding[terms_start:]
    return metadata, encoding[HEADER_SIZE:passages_start], encoding[passages_start:terms_start]


def join_encoding(metadata: bytes, title_vectors: bytes, passage_vectors: bytes) -> bytes:
    """Return the encoding that `split_encoding` split into these three parts."""
    return metadata[:HEADER_SIZE] + title_vectors + passage_vectors + metadata[HEADER_SIZE:]


def _read_counts(encoding: bytes) -> tuple[int, int, int, int]:
    return np.frombuffer(encoding, _COUNTS_DTYPE, count=1).tolist()[0]


def _read_header(encoding: bytes) -> np.void:
    return np.frombuffer(encoding, HEADER_DTYPE, count=1)[0]


def _infer_dimensions(encoding: bytes, default: int = 1) -> int | None:
    """Return the size of a vector of `encoding`, or None unless it is an intact value of format 3.

    `default` is returned for an intact value that has no vector.
    """
    if len(encoding) < HEADER_SIZE or encoding[0] != FORMAT:
        return None
    title_vector_count, passage_count, title_term_count, body_term_count = _read_counts(encoding)
    terms_start = len(encoding) - TERM_DTYPE.itemsize * (title_term_count + body_term_count)
    if terms_start < HEADER_SIZE or title_term_count < TITLE_TERM_LISTS:
        return None
    terms = np.frombuffer(encoding, TERM_DTYPE, offset=terms_start)
    title_list_count = title_term_count - int(np.count_nonzero(terms[:title_term_count]))
    body_list_count = body_term_count - int(np.count_nonzero(terms[title_term_count:]))
    is_terminated = terms[title_term_count - 1] == terms[-1] == SEPARATOR
    if (title_list_count, body_list_count) != (
        TITLE_TERM_LISTS,
        passage_count,
    ) or not is_terminated:
        return None
    if not (vector_count := title_vector_count + passage_count):
        return default if terms_start == HEADER_SIZE else None
    dimensions, remainder = divmod(terms_start - HEADER_SIZE, vector_count)
    return None if remainder else dimensions


def _repeat_groups(title_counts: NDArray[np.integer], body_counts: NDArray[np.integer]) -> Indices:
    counts = np.empty(2 * len(title_counts), np.int64)
    counts[0::2], counts[1::2] = title_counts, body_counts
    return np.arange(len(counts)).repeat(counts)


def _join_term_lists(term_lists: Sequence[Sequence[int]]) -> TermHashes:
    return np.array([term for terms in term_lists for term in (*terms, SEPARATOR)], TERM_DTYPE)


_FINGERPRINT_SLICE = slice(1, 9)  # the same in every format
_COUNTS = ["title_vector_count", "passage_count", "title_term_count", "body_term_count"]
_COUNTS_DTYPE = HEADER_DTYPE[_COUNTS]
_EMPTY_ENCODING = pack_encoding(bytes(8), TitleSection(NO_VECTORS, [], []), None)
