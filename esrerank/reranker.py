"""Re-ranking for Python programs, with no proxy."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from .dsl.response import get_field_texts
from .dsl.values import Json, as_list
from .errors import InputError
from .model import codec
from .model.documents import Document
from .model.encoder import Model, Vectors
from .ranking.distance import Scorer
from .ranking.rank import compute_scores, rank
from .ranking.ranker import Ranker
from .settings import Device


class Ranked(NamedTuple):
    position: int  # in the list that was given
    text: str
    similarity: float


class SearchResponse(Protocol):
    """A dict, or the official client's response."""

    def keys(self) -> Any: ...
    def __getitem__(self, key: str, /) -> Any: ...


class Reranker:
    """A model, by default the bundled one. It is safe to share between threads."""

    def __init__(self, model: str | Path | None = None, device: Device = "auto") -> None:
        self._ranker = Ranker(Model(model), Scorer(device))

    def encode(self, texts: Iterable[str]) -> Vectors:
        """Return an int8 row for each of `texts`, which is all zeros if it has no known token."""
        return self._ranker.model.encode(_validate_texts("texts", texts))

    def similarity(self, text: str, other: str) -> float:
        """Return exp(-L1) of `text` and `other`: about 0.25 if unrelated, and 0 if unreadable."""
        model, scorer = self._ranker.model, self._ranker.scorer
        vectors = model.encode([_validate_text("text", text), _validate_text("other", other)])
        distance = model.manifest.scale * scorer.compute_l1(vectors[:1], vectors[1:]).item()
        return math.exp(-distance) if vectors.any(axis=1).all() else 0.0

    def rerank(self, query: str, texts: Iterable[str]) -> list[Ranked]:
        """Return `texts` in order of relevance to `query`. Ties keep their order."""
        texts = _validate_texts("texts", texts)
        ranking = self._ranker.rank_texts(_validate_text("query", query), texts)
        similarities = [
            0.0 if math.isnan(distance) else math.exp(-distance)
            for distance in ranking.get_nearest_distances().tolist()
        ]
        order = ranking.adjusted_distances.argsort(kind="stable")  # unreadable texts come last
        return [Ranked(index, texts[index], similarities[index]) for index in order.tolist()]

    def rerank_reply(
        self,
        query: str,
        reply: SearchResponse,
        field: str = "question",
        *,
        answer_field: str | None = "answer",
        elsewhere: bool = True,
    ) -> Json:
        """Return a copy of the search response `reply`, with its hits re-ranked for `query`.

        A hit's title is `field` and its body is `answer_field`, in its `fields` or at the top level
        of its `_source`. `elsewhere` says whether the search covered more than the title.
        """
        hits = reply["hits"]["hits"]
        bm25_scores = np.array([hit.get("_score") for hit in hits], np.float64)
        if np.isnan(bm25_scores).any() or (np.diff(bm25_scores) > 0).any():
            raise InputError(
                "reply must be sorted by score, but its hits' scores are absent or rise"
            )
        stored = [
            codec.decode_base64(hit.get("fields", {}).get(codec.FIELD, [""])[0]) for hit in hits
        ]
        documents = [_read_document(hit, field, answer_field) for hit in hits]
        if hits and not any(stored) and not any(document.title for document in documents):
            raise InputError(
                f"no hit has a {field}: fetch it, or name the title's field in `field`"
            )

        ranker = self._ranker
        candidates = ranker.create_candidates(
            ranker.encode_documents(documents, stored), bm25_scores
        )
        text = _validate_text("query", query)
        ranking = rank(ranker.encode_query(text, searches_other_fields=elsewhere), candidates)
        if ranking.best is None:
            return dict(reply)
        order, scores = compute_scores(ranking.adjusted_distances, float(bm25_scores[-1]))
        ranked = [
            hits[index] | {"_score": score} for index, score in zip(order, scores, strict=True)
        ]
        return {**reply, "hits": reply["hits"] | {"max_score": scores[0], "hits": ranked}}


def _read_document(hit: Json, title_field: str, body_field: str | None) -> Document:
    def read_texts(field: str) -> list[str]:
        fields = {field: as_list(hit.get("_source", {}).get(field))} | hit.get("fields", {})
        return _validate_texts(field, get_field_texts(fields, [field]))

    title, *paraphrases = read_texts(title_field) or [""]
    body = tuple(read_texts(body_field)) if body_field else ()
    return Document(title, body or None, tuple(paraphrases))


def _validate_texts(name: str, texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise InputError(f"{name} must be a list of texts, got one str")
    return [_validate_text(f"{name}[{index}]", text) for index, text in enumerate(texts)]


def _validate_text(name: str, text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{name} must be a str, got {type(text).__name__}")
    return text.encode(errors="replace").decode()  # the tokenizer needs valid UTF-8
