"""Encode entries, and serialize them as the documents of a bulk request."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from esrerank.model import codec
from esrerank.model.documents import Document, encode_documents
from esrerank.model.encoder import Encoder

from .corpus import QUESTION_BODY_FIELD, Corpus, Entry
from .mapping import BODIES_FIELD, INPUT_KEY_FIELD, assign_field_names
from .privacy import build_paraphrase_fields
from .reuse import EncodingSource, compute_input_key, fetch_encodings

MAX_BATCH_TEXTS = 4000  # enough for the texts of each length to fill the encoder's batches
MAX_BATCH_CHARACTERS = 4_000_000

_EXTRA_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])


class BulkDocument(NamedTuple):
    id: str
    source: bytes
    source_location: str


def iter_document_batches(
    corpus: Corpus, model: Encoder, secret: str, encoding_source: EncodingSource | None
) -> Iterator[list[BulkDocument]]:
    """Yield `corpus`'s documents for the index whose key is `secret`.

    `model` encodes the entries for which `encoding_source` has no encoding.
    """
    field_names = assign_field_names(corpus.extra_columns)
    for entries in iter_entry_batches(corpus):
        inputs = [_build_model_input(entry) for entry in entries]
        stored = (
            fetch_encodings(encoding_source, model.manifest, inputs) if encoding_source else None
        )
        encodings = encode_documents(model, inputs, stored)
        batch = []
        for entry, model_input, encoding in zip(entries, inputs, encodings, strict=True):
            source = _build_visible_fields(entry, field_names)
            source[codec.FIELD] = codec.encode_base64(encoding)
            source[codec.ID_FIELD] = entry.id
            source[INPUT_KEY_FIELD] = compute_input_key(secret, model.manifest, model_input)
            if bodies := entry.question_bodies:
                source[BODIES_FIELD] = bodies
            source |= build_paraphrase_fields(entry, secret)
            batch.append(BulkDocument(entry.id, msgspec.json.encode(source), entry.source_location))
        yield batch


def iter_entry_batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Split `entries` into batches that `encode_entries` can process in bounded memory."""
    batch, text_count, character_count = [], 0, 0
    for entry in entries:
        batch.append(entry)
        text_count += 1 + len(entry.paraphrases)
        character_count += len(entry.question) + len(entry.answer) + len(entry.extra)
        character_count += sum(map(len, entry.question_bodies))
        if text_count >= MAX_BATCH_TEXTS or character_count >= MAX_BATCH_CHARACTERS:
            yield batch
            batch, text_count, character_count = [], 0, 0
    if batch:
        yield batch


def encode_entries(entries: Sequence[Entry], model: Encoder) -> list[str]:
    """Return the encoding of each of `entries` by `model`, in Base64, as an index stores it."""
    encodings = encode_documents(model, [_build_model_input(entry) for entry in entries])
    return [codec.encode_base64(encoding) for encoding in encodings]


def _build_model_input(entry: Entry) -> Document:
    """The answer comes first, so that its passages have the same indices with or without bodies."""
    return Document(
        title=entry.question,
        body=(entry.answer, *entry.question_bodies),
        paraphrases=tuple(entry.public_texts[1:]),
        private_paraphrases=tuple(entry.redacted_paraphrases),
    )


def _build_visible_fields(entry: Entry, field_names: dict[str, str]) -> dict[str, Any]:
    source: dict[str, Any] = {"question": entry.question, "answer": entry.answer}
    if entry.question_body:
        source[QUESTION_BODY_FIELD] = entry.question_body
    for column, value in _EXTRA_DECODER.decode(entry.extra).items():
        source[field_names[column]] = value
    return source
