"""Encode documents, for the indexer, the vector index, `/rerank` and the Python API alike."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from . import codec, legacy_codec
from .codec import BodySection, TitleSection
from .encoder import Encoder, Vectors
from .manifest import Manifest
from .passages import Passage, get_passage_text, split_body, split_passages, split_sentences
from .pooling import pool_paraphrases, pool_passages
from .terms import find_code_kinds, hash_term, hash_terms, split_terms

__all__ = ["Document", "encode_documents", "get_passage_text", "split_passages"]

MAX_TITLE_CHARACTERS = 2000  # of a title, and of each paraphrase
MAX_TITLE_SEGMENTS = 12
MAX_EXTRA_TERMS = 400
MAX_SHORT_TEXT_CHARACTERS = 200
AVERAGE_CHARACTERS_PER_TOKEN = 4
BATCH_TEXT_COUNT = 8000  # enough for texts of equal length to fill the encoder's batches


class Document(NamedTuple):
    """The texts of one entry."""

    title: str
    body: tuple[str, ...] | None = None  # a text for each field, plain or HTML; None if not read
    paraphrases: tuple[str, ...] = ()
    private_paraphrases: tuple[str, ...] = ()  # these give vectors, but no terms

    @classmethod
    def from_text(cls, text: str) -> "Document":
        """Return a document for `text`, which has no title. A long one gets its first sentence."""
        if len(text) <= MAX_SHORT_TEXT_CHARACTERS:
            return cls(text, ())
        sentences = split_sentences(text.lstrip()[:MAX_TITLE_CHARACTERS])
        return cls(sentences[0] if sentences else "", (text,))


class _EncodingTask(NamedTuple):
    """What is known of one document's encoding, and the texts that remain to be encoded."""

    title: TitleSection
    body: BodySection | None = None
    title_segments: Sequence[str] = ()
    paraphrases: Sequence[str] = ()
    passages: Sequence[Passage] | None = None  # None if `body` is final

    def get_texts(self) -> list[str]:
        sentences = [sentence for each in self.passages or () for sentence in each.sentences]
        return [*self.title_segments, *self.paraphrases, *sentences]


def encode_documents(
    model: Encoder, documents: Sequence[Document], stored: Sequence[bytes] | None = None
) -> list[bytes]:
    """Return the encoding of each of `documents` by `model`, in the current format.

    `stored` has each document's earlier encoding, of any format or model, or b"". Whatever `model`
    wrote there is reused, so a title that was encoded without its body is not encoded again. An
    encoding does not depend on the other documents.
    """
    encodings = list(stored) if stored is not None else [b""] * len(documents)
    tasks = (
        (index, _create_task(model.manifest, document, encoding))
        for index, (document, encoding) in enumerate(zip(documents, encodings, strict=True))
        if not _is_complete(model.manifest, document, encoding)
    )
    fingerprint = bytes.fromhex(model.manifest.fingerprint)
    for batch in _iter_task_batches(tasks):
        rows: dict[str, int] = {}  # a repeated text is encoded once
        task_rows = [
            [rows.setdefault(text, len(rows)) for text in task.get_texts()] for _, task in batch
        ]
        vectors = model.encode(list(rows))
        for (index, task), own_rows in zip(batch, task_rows, strict=True):
            encodings[index] = _finish_task(task, vectors[own_rows], fingerprint)
    return encodings


def _is_complete(manifest: Manifest, document: Document, encoding: bytes) -> bool:
    is_current = codec.is_current(encoding, manifest)
    return is_current and (document.body is None or codec.has_body(encoding))


def _create_task(manifest: Manifest, document: Document, stored: bytes) -> _EncodingTask:
    passages = None if document.body is None else split_body(document.body)
    stored_title = codec.unpack_title(stored)
    if stored_title and codec.is_current(stored, manifest):
        return _EncodingTask(stored_title, passages=passages)

    title_text = document.title[:MAX_TITLE_CHARACTERS]
    public = [text[:MAX_TITLE_CHARACTERS] for text in document.paraphrases]
    title = _analyze_title(title_text, public, stored_title.extra_terms if stored_title else ())
    if legacy := legacy_codec.unpack_vectors(stored, manifest):
        title_vectors, answer_vectors = legacy
        title = title._replace(vectors=title_vectors, has_paraphrases=len(title_vectors) > 1)
        body = BodySection(answer_vectors, [()] * len(answer_vectors), is_read=False)
        return _EncodingTask(title, body, passages=passages)

    if stored_title:
        had_paraphrases = stored_title.has_paraphrases or stored_title.has_lost_paraphrases
    else:
        had_paraphrases = legacy_codec.has_paraphrases(stored)
    return _EncodingTask(
        title._replace(has_lost_paraphrases=had_paraphrases),
        title_segments=_split_title(title_text, manifest.max_tokens),
        paraphrases=[*public, *document.private_paraphrases],
        passages=passages,
    )


def _analyze_title(
    title: str, paraphrases: Sequence[str], stored_extra_terms: Sequence[int]
) -> TitleSection:
    """Return a section with the terms of `title` and `paraphrases`, and no vectors yet."""
    terms = split_terms(title)
    kinds = [hash_term(kind) for kind in find_code_kinds(terms).values() if kind]
    paraphrase_terms = [term for text in paraphrases for term in hash_terms(text)]
    extra_terms = list(dict.fromkeys([*kinds, *paraphrase_terms, *stored_extra_terms]))
    hashes = [hash_term(term) for term in terms]
    return TitleSection(codec.NO_VECTORS, hashes, extra_terms[:MAX_EXTRA_TERMS])


def _split_title(title: str, max_tokens: int) -> list[str]:
    """Return `title`, and then in segments whatever the encoder would truncate."""
    width = AVERAGE_CHARACTERS_PER_TOKEN * max_tokens
    overflow = textwrap.wrap(title, width)[1:] if len(title) > width else []
    return [title, *overflow][:MAX_TITLE_SEGMENTS]


def _iter_task_batches(
    tasks: Iterable[tuple[int, _EncodingTask]],
) -> Iterator[list[tuple[int, _EncodingTask]]]:
    batch, text_count = [], 0
    for index, task in tasks:
        batch.append((index, task))
        text_count += len(task.get_texts())
        if text_count >= BATCH_TEXT_COUNT:
            yield batch
            batch, text_count = [], 0
    if batch:
        yield batch


def _finish_task(task: _EncodingTask, vectors: Vectors, fingerprint: bytes) -> bytes:
    """Return the encoding of `task`. `vectors` has a row for each of its texts."""
    title, body = task.title, task.body
    paraphrases_start = len(task.title_segments)
    sentences_start = paraphrases_start + len(task.paraphrases)
    if task.title_segments:
        title_vectors = _drop_zero_rows(vectors[:paraphrases_start])
        paraphrase_vectors = _drop_zero_rows(vectors[paraphrases_start:sentences_start])
        if len(paraphrase_vectors):
            pooled = pool_paraphrases(np.concatenate([title_vectors[:1], paraphrase_vectors]))
            title_vectors = np.concatenate([pooled, title_vectors[1:]])
        title = title._replace(vectors=title_vectors, has_paraphrases=len(paraphrase_vectors) > 0)
    if task.passages is not None:
        body = BodySection(
            pool_passages(task.passages, vectors[sentences_start:], title.vectors),
            [hash_terms(passage.text) for passage in task.passages],
        )
    return codec.pack_encoding(fingerprint, title, body)


def _drop_zero_rows(vectors: Vectors) -> Vectors:
    return vectors[vectors.any(axis=1)]
