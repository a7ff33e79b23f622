"""Encode hits, reusing whatever the indexer or the store has already computed."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..dsl.values import Json
from ..engine.searcher import Hit
from ..model import codec
from ..model.documents import Document
from .columns import Rows
from .fields import IndexFields, read_stored_encoding
from .segment import compute_hashes
from .snapshot import IndexSnapshot, find_encodings_by_text

MAX_CHUNK_CHARACTERS = 40_000  # about 0.2 s of encoding

EncodeDocuments = Callable[[Sequence[Document], Sequence[bytes]], list[bytes]]


class EncodedHits(NamedTuple):
    encodings: list[bytes]
    text_hashes: Rows


def encode_hit_fields(
    hit_fields: Sequence[Json],
    fields: IndexFields,
    known_indices: Sequence[IndexSnapshot],
    encode_documents: EncodeDocuments,
    *,
    include_body: bool,
) -> EncodedHits:
    """Return the encoding of each of `hit_fields`, which are the `fields` objects of hits.

    A text that `known_indices` hold, under any id, is not encoded again, and nor is a title that
    they hold without its body. Without `include_body`, only a stored encoding can have passages.
    """
    documents = [fields.read_document(each, include_body=include_body) for each in hit_fields]
    stored = list(map(read_stored_encoding, hit_fields))
    text_hashes = compute_hashes(zip(documents, stored, strict=True))
    title_hashes = compute_hashes(
        (document._replace(body=None), encoding)
        for document, encoding in zip(documents, stored, strict=True)
    )
    by_text = find_encodings_by_text(known_indices, text_hashes)
    by_title = find_encodings_by_text(known_indices, title_hashes)
    reusable = [
        text or title or own for text, title, own in zip(by_text, by_title, stored, strict=True)
    ]
    return EncodedHits(encode_documents(documents, reusable), text_hashes)


def iter_chunks(hits: Sequence[Hit], fields: IndexFields) -> Iterator[list[Hit]]:
    """Yield `hits` in runs that take a short time to encode, so that other work can interleave."""
    chunk, character_count = [], 0
    for hit in hits:
        chunk.append(hit)
        document = fields.read_document(hit.fields)
        character_count += sum(map(len, [document.title, *(document.body or ())]))
        if character_count >= MAX_CHUNK_CHARACTERS:
            yield chunk
            chunk, character_count = [], 0
    if chunk:
        yield chunk


def remove_bodies(encodings: Sequence[bytes]) -> list[bytes]:
    """Return `encodings` without anything that was derived from a body."""
    return list(map(codec.remove_body, encodings))
