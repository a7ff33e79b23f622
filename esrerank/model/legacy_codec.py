"""Read the encodings of formats 1 and 2. Their term filters cannot be converted."""

from typing import NamedTuple

import numpy as np

from .codec import Vectors, is_from_model
from .manifest import Manifest

FORMAT_1_HEADER_DTYPE = np.dtype([("format", "u1"), ("fingerprint", "V8")])
FORMAT_2_HEADER_DTYPE = np.dtype(
    [
        ("format", "u1"),
        ("fingerprint", "V8"),
        ("title_vector_count", "u1"),
        ("answer_vector_count", "u1"),
        ("term_filters", "V293"),
    ]
)
MAX_TITLE_VECTORS = 9
FORMAT_1_MAX_DIMENSIONS = 256


class LegacyVectors(NamedTuple):
    title_vectors: Vectors  # the question's, and then its paraphrases'
    answer_vectors: Vectors  # the means of the answer's first 2 and first 16 sentences


def unpack_vectors(encoding: bytes, manifest: Manifest) -> LegacyVectors | None:
    """Return the vectors of `encoding`, if it is an intact legacy value from this model."""
    if not is_from_model(encoding, manifest):
        return None
    if encoding[0] == 1:
        payload = encoding[FORMAT_1_HEADER_DTYPE.itemsize :]
        title_count, answer_count = len(payload) // manifest.dimensions, 0
    elif (header := _read_format_2_header(encoding)) is not None:
        payload = encoding[FORMAT_2_HEADER_DTYPE.itemsize :]
        title_count = int(header["title_vector_count"])
        answer_count = int(header["answer_vector_count"])
    else:
        return None
    is_intact = len(payload) == (title_count + answer_count) * manifest.dimensions
    if not is_intact or title_count > MAX_TITLE_VECTORS:
        return None
    vectors = np.frombuffer(payload, np.int8).reshape(-1, manifest.dimensions)
    return LegacyVectors(vectors[:title_count], vectors[title_count:])


def has_paraphrases(encoding: bytes) -> bool:
    """Return whether `encoding` is a legacy value, from any model, with paraphrase vectors."""
    if encoding[:1] == b"\x01":
        return len(encoding) > FORMAT_1_HEADER_DTYPE.itemsize + FORMAT_1_MAX_DIMENSIONS
    header = _read_format_2_header(encoding)
    return header is not None and bool(header["title_vector_count"] > 1)


def _read_format_2_header(encoding: bytes) -> np.void | None:
    if encoding[:1] != b"\x02" or len(encoding) < FORMAT_2_HEADER_DTYPE.itemsize:
        return None
    return np.frombuffer(encoding, FORMAT_2_HEADER_DTYPE, count=1)[0]
