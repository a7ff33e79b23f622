"""Reuse the live index's encodings for the entries that a run has not changed.

Each document stores an input key: an HMAC of everything that determines its encoding. An encoding
is looked up by that key alone, so it is reused only if encoding the entry again would give the
same bytes. The key covers paraphrases as they are after redaction, so a word that the FAQ no
longer permits cannot survive in an old embedding. Indices of formats 1 and 2 have no keys.
"""

import hmac
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from elasticsearch import Elasticsearch

from esrerank import __version__
from esrerank.model import codec
from esrerank.model.documents import Document
from esrerank.model.manifest import Manifest

from .mapping import INPUT_KEY_FIELD

KEY_BYTES = 16


class EncodingSource(NamedTuple):
    """An index that has not been edited since it was built."""

    client: Elasticsearch
    index: str  # type: ignore[assignment]
    secret: str
    keys_per_search: int


def compute_input_key(secret: str, manifest: Manifest, document: Document) -> str:
    """Return the key of `document`'s encoding by `manifest`'s model, in the index of `secret`."""
    content = msgspec.msgpack.encode([__version__, codec.FORMAT, manifest.fingerprint, document])
    return hmac.digest(secret.encode(), content, "sha256")[:KEY_BYTES].hex()


def fetch_encodings(
    source: EncodingSource, manifest: Manifest, documents: Sequence[Document]
) -> list[bytes]:
    """Return `source`'s encoding of each of `documents` by `manifest`'s model, or b"" for none."""
    keys = [compute_input_key(source.secret, manifest, document) for document in documents]
    encodings_by_key = {}
    for start in range(0, len(keys), source.keys_per_search):
        response = source.client.search(
            index=source.index,
            ignore_unavailable=True,
            query={"terms": {INPUT_KEY_FIELD: keys[start : start + source.keys_per_search]}},
            size=source.keys_per_search,
            stored_fields="_none_",
            docvalue_fields=[{"field": INPUT_KEY_FIELD}, {"field": codec.FIELD}],
        )
        for hit in response["hits"]["hits"]:
            (key,), (value,) = hit["fields"][INPUT_KEY_FIELD], hit["fields"][codec.FIELD]
            encodings_by_key[key] = codec.decode_base64(value)
    return [encodings_by_key.get(key, b"") for key in keys]
