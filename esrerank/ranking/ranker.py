"""A model with its ranking weights: it turns a search and its hits into the inputs of `rank`."""

import hashlib
import threading
from collections.abc import Sequence

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from ..errors import InputError
from ..model import codec
from ..model.documents import Document, encode_documents
from ..model.encoder import Encoder
from ..model.manifest import BUNDLED, Manifest, Weights
from .candidates import Candidates, Floats
from .distance import Scorer
from .features import CONFIDENCE_FEATURES, FEATURES
from .query import Query, encode_query
from .rank import Ranking, rank
from .statistics import IndexStatistics

DEFAULT_WEIGHTS_PATH = BUNDLED / "default-ranker.json"
CACHE_BYTES = 16_000_000
CACHE_ENTRY_OVERHEAD_BYTES = 300


def load_ranker_weights(manifest: Manifest) -> Weights:
    """Return the weights in `manifest`, with the default ones for whatever it lacks."""
    default = msgspec.json.decode(DEFAULT_WEIGHTS_PATH.read_bytes(), type=Weights)
    weights = manifest.ranker or default
    weights = replace(weights, relevance=weights.relevance or default.relevance)
    for network, known_names in (
        (weights.correction, FEATURES),
        (weights.confidence, CONFIDENCE_FEATURES),
        (weights.relevance, FEATURES),
    ):
        if network and (unknown_names := sorted(network.inputs.keys() - known_names)):
            raise InputError(
                f"the model's ranker has unknown inputs {unknown_names}: delete `ranker` from "
                "its manifest, or upgrade esrerank"
            )
    return weights


class Ranker:
    """It is safe to share between threads."""

    def __init__(self, model: Encoder, scorer: Scorer) -> None:
        self.model = model
        self.scorer = scorer
        self._weights = load_ranker_weights(model.manifest)
        # The key is a hash of the texts. An entry is therefore never stale, and gives a caller
        # nothing that the engine has not just sent to that caller.
        self._cache = LRUCache[bytes, bytes](
            CACHE_BYTES, getsizeof=lambda encoding: len(encoding) + CACHE_ENTRY_OVERHEAD_BYTES
        )
        self._cache_lock = threading.Lock()

    def encode_query(
        self,
        text: str,
        *,
        searches_other_fields: bool = True,
        statistics: IndexStatistics | None = None,
    ) -> Query:
        """Return `text` as a query for the index that has `statistics`.

        `searches_other_fields` says whether the engine searches more than the title.
        """
        return encode_query(
            self.model,
            self._weights,
            text,
            searches_other_fields=searches_other_fields,
            statistics=statistics,
        )

    def encode_documents(
        self, documents: Sequence[Document], stored: Sequence[bytes] | None = None
    ) -> list[bytes]:
        """Return what `model.documents.encode_documents` does, from a cache where possible."""
        stored = stored or [b""] * len(documents)
        keys = [_hash_document(*pair) for pair in zip(documents, stored, strict=True)]
        with self._cache_lock:
            encodings = [self._cache.get(key, b"") for key in keys]
        if misses := [index for index, encoding in enumerate(encodings) if not encoding]:
            new_encodings = encode_documents(
                self.model,
                [documents[index] for index in misses],
                [stored[index] for index in misses],
            )
            with self._cache_lock:
                for index, encoding in zip(misses, new_encodings, strict=True):
                    encodings[index] = self._cache[keys[index]] = encoding
        return encodings

    def create_candidates(
        self, encodings: Sequence[bytes], bm25_scores: Floats | None = None
    ) -> Candidates:
        """Return the candidates with `encodings`, each current or b"", and `bm25_scores`."""
        batch = codec.unpack_encodings(encodings, self.model.manifest.dimensions)
        return Candidates(batch, bm25_scores, self.scorer)

    def rank_texts(self, query_text: str, texts: Sequence[str]) -> Ranking:
        """Return the ranking of `texts`, which belong to no index, for `query_text`."""
        encodings = self.encode_documents([Document.from_text(text) for text in texts])
        query = self.encode_query(query_text, searches_other_fields=False)
        return rank(query, self.create_candidates(encodings))


def _hash_document(document: Document, stored: bytes) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode((document, stored))).digest()
